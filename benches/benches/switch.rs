//! The cost of a packet in the classifier, in the cache, and through a whole pipeline.
//!
//! The pipeline is `examples/node.flows`, or the file that `VSWITCH_FLOWS` names, with the groups
//! file beside it. It must connect the same two pods on ports 3 and 4.

use std::path::PathBuf;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use vswitch_dataplane::{BATCH, ThreadConfig};
use vswitch_rig::frames::{Endpoint, udp};
use vswitch_rig::{Replay, Rig};

const FROM: u32 = 3;
const TO: u32 = 4;

/// A request and a reply for each of `count` connections, in a scattered order.
fn connections(count: u32) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
    let client = Endpoint::new("9a:1c:f6:e0:ef:d2", "100.96.0.2:0");
    let server = Endpoint::new("56:57:02:3a:33:b2", "100.96.0.3:0");
    let ends =
        (0..count).map(|index| (u64::from(index) * 7919 % u64::from(count)) as u32).map(|n| {
            (
                client.with_port(10_000 + (n % 50_000) as u16),
                server.with_port(5000 + (n / 50_000) as u16),
            )
        });
    ends.map(|(client, server)| (udp(client, server), udp(server, client))).unzip()
}

fn measure(
    criterion: &mut Criterion,
    (group, case): (&str, u32),
    rig: &Rig,
    cached: bool,
    count: u32,
) {
    let mut engine = rig.engine(if cached { ThreadConfig::default().flow_limit } else { 0 });
    let (requests, replies) = connections(count);
    rig.receive(&mut engine, FROM, &requests);
    rig.receive(&mut engine, TO, &replies);
    let mut source = Replay::new(&requests);
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function(BenchmarkId::from_parameter(case), |bencher| {
        bencher.iter(|| rig.replay(&mut engine, FROM, &mut source, BATCH));
    });
    assert_eq!(rig.port(TO).sent.get().packets, rig.port(FROM).received.get().packets);
}

/// With the cache off and one table, nearly all the time is the lookup's.
fn classifier(criterion: &mut Criterion) {
    for rules in [1_000, 100_000] {
        let rig = Rig::new(TO);
        let rule = |n: u32| {
            let (address, length) =
                (std::net::Ipv4Addr::from(n.wrapping_mul(0x9e37_79b1) | 1 << 31), 25 + n % 8);
            format!(
                "priority={},udp,nw_dst={address}/{length},tp_dst={},actions=drop\n",
                1 + n % 100,
                n % 1000
            )
        };
        rig.flows(&((0..rules).map(rule).collect::<String>() + "priority=0,actions=4")).unwrap();
        measure(criterion, ("classifier, by rules", rules), &rig, false, 1000);
    }
}

fn cache_hit(criterion: &mut Criterion) {
    for entries in [1, 10_000] {
        let rig = Rig::new(TO);
        rig.flows("udp,actions=move:udp_src->reg0[0..15],output:4").unwrap();
        measure(criterion, ("cache hit, by entries", entries), &rig, true, entries);
    }
}

fn pipeline(criterion: &mut Criterion) {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/node.flows");
    let flows = std::env::var_os("VSWITCH_FLOWS").map_or(own.into(), PathBuf::from);
    let cases = [(true, 1), (true, 10_000), (true, 1_000_000), (false, 10_000)];
    for (cached, count) in cases {
        let rig = Rig::new(64);
        rig.groups(&std::fs::read_to_string(flows.with_extension("groups")).unwrap()).unwrap();
        rig.flows(&std::fs::read_to_string(&flows).unwrap()).unwrap();
        let group =
            if cached { "pipeline, by connections" } else { "pipeline uncached, by connections" };
        measure(criterion, (group, count), &rig, cached, count);
    }
}

criterion_group!(benches, classifier, cache_hit, pipeline);
criterion_main!(benches);
