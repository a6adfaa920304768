//! The cost of turning a frame into a key, and of summing its bytes.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use etherparse::{PacketBuilder, VlanId};
use vswitch_packet::{ParseStatus, Pool, VlanLimit, checksum};

const PAYLOAD: [u8; 18] = [0; 18];

fn frames() -> [(&'static str, Vec<u8>); 5] {
    let ethernet = || PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let ipv4 = || ethernet().ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    let tagged = ethernet().single_vlan(VlanId::ZERO).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    let ipv6 = || ethernet().ipv6([0xfd; 16], [0xfc; 16], 64);
    let mut frames = ["udp", "tcp", "vlan_tcp", "tcp6", "icmp6"].map(|name| (name, Vec::new()));
    let [(_, udp), (_, tcp), (_, vlan_tcp), (_, tcp6), (_, icmp6)] = &mut frames;
    ipv4().udp(4000, 53).write(udp, &PAYLOAD).unwrap();
    ipv6().icmpv6_echo_request(1, 1).write(icmp6, &PAYLOAD).unwrap();
    for (ip, frame) in [(ipv4(), tcp), (tagged, vlan_tcp), (ipv6(), tcp6)] {
        ip.tcp(4000, 80, 1, 1000).ack(1).write(frame, &PAYLOAD).unwrap();
    }
    frames
}

fn extract(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("extract");
    for (name, frame) in frames() {
        let mut packet = Pool::default().copy_in(&frame);
        assert_eq!(packet.extract(VlanLimit::One), ParseStatus::Valid);
        group.bench_function(name, |bencher| {
            bencher.iter(|| black_box(&mut packet).extract(VlanLimit::One));
        });
    }
}

fn sum(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("checksum");
    for len in [26, 128, 1480, 65_000] {
        let bytes = vec![0xa5; len];
        group.bench_function(len.to_string(), |bencher| {
            bencher.iter(|| checksum::sum(black_box(&bytes)));
        });
    }
}

criterion_group!(benches, extract, sum);
criterion_main!(benches);
