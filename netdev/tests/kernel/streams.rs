//! Real TCP and UDP between stacks whose offloads are left at their defaults.

use std::net::{TcpListener, UdpSocket};
use std::thread;

use nix::poll::poll;
use nix::sys::socket::{setsockopt, sockopt};
use vswitch_dataplane::{Batch, Offloads};
use vswitch_netdev::PortKind::{self, AfXdp, System};
use vswitch_packet::{Checksum, Offload, Pool, VlanLimit};

use crate::sandbox::{Pod, sandbox, sh};
use crate::transfer::echo;
use crate::wiring::{DEADLINE, INTERNAL, Port, await_link, frame, jumbo_mtu};

/// Does what the data plane does for a port that lacks offloads.
fn adapt(batch: Batch, offloads: Offloads) -> Batch {
    let mut adapted = Batch::new();
    for packet in batch {
        if packet.offload.segment_size == 0 || offloads.segmentation {
            adapted.push(packet);
        } else {
            packet.segment(&mut Pool::default(), |segment| adapted.push(segment)).unwrap();
        }
    }
    if !offloads.checksum {
        adapted.iter_mut().for_each(|packet| packet.finish_checksum());
    }
    adapted
}

/// Joins the ports for as long as `traffic` runs, and returns the longest frame from each.
fn splice(mut ports: [Port; 2], traffic: impl FnOnce() + Send) -> [usize; 2] {
    let mut longest = [0; 2];
    thread::scope(|scope| {
        let traffic = scope.spawn(traffic);
        while !traffic.is_finished() {
            poll(&mut ports.iter().flat_map(Port::readiness).collect::<Vec<_>>(), 10u8).unwrap();
            for (from, to) in [(0, 1), (1, 0)] {
                let batch = ports[from].poll();
                longest[from] =
                    batch.iter().map(|p| p.bytes().len()).fold(longest[from], usize::max);
                let mut batch = adapt(batch, ports[to].io.offloads);
                ports[to].transmit(0, &mut batch);
            }
        }
    });
    longest
}

fn address(pod: &Pod, host: u8) {
    pod.sh(&format!(
        "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6
         ip addr add 10.0.0.{host}/24 dev eth0; ip addr add fd00::{host}/64 dev eth0 nodad"
    ));
}

async fn two_pods(kinds: [PortKind; 2], settings: &str) -> ([Pod; 2], [Port; 2]) {
    let pods = [Pod::with("p0", settings), Pod::with("p1", settings)];
    let ports = [Port::open("p0", kinds[0]).await, Port::open("p1", kinds[1]).await];
    address(&pods[0], 1);
    address(&pods[1], 2);
    (pods, ports)
}

#[test]
fn tcp_crosses_each_pair_of_kinds() {
    for kinds in [[System, System], [AfXdp, AfXdp], [System, AfXdp]] {
        let jumbo = jumbo_mtu(kinds[1]);
        for (mtu, server) in [(1500, "10.0.0.2:80"), (1500, "[fd00::2]:80"), (jumbo, "10.0.0.2:80")]
        {
            sandbox(async || {
                let (pods, ports) = two_pods(kinds, &format!("mtu {mtu}")).await;
                let listener = pods[1].enter(|| TcpListener::bind(server).unwrap());
                let longest = splice(ports, || echo(listener, &pods[0]));
                let stayed_whole = longest.map(|len| len > mtu + 14);
                assert_eq!(stayed_whole, kinds.map(|kind| kind == System), "{longest:?}");
            });
        }
    }
}

#[test]
fn tcp_crosses_between_a_pod_and_the_host() {
    sandbox(async || {
        let pod = Pod::new("p0");
        address(&pod, 1);
        let ports = [Port::open("p0", System).await, Port::open("gw0", INTERNAL).await];
        sh("ip addr add 10.0.0.2/24 dev gw0; ip link set gw0 up");
        let listener = TcpListener::bind("10.0.0.2:80").unwrap();
        let longest = splice(ports, || echo(listener, &pod));
        assert!(longest.iter().all(|&len| len > 1514), "{longest:?}");
    });
}

#[test]
fn a_large_datagram_keeps_its_offload_state() {
    sandbox(async || {
        let (pods, [mut from, mut to]) = two_pods([System, System], "address 2:0:0:0:0:2").await;
        pods[0].sh("ip neigh add 10.0.0.2 dev eth0 lladdr 2:0:0:0:0:2");
        let sender = pods[0].enter(|| UdpSocket::bind("10.0.0.1:0").unwrap());
        let receiver = pods[1].enter(|| UdpSocket::bind("10.0.0.2:53").unwrap());
        receiver.set_read_timeout(Some(DEADLINE)).unwrap();
        setsockopt(&sender, sockopt::UdpGsoSegment, &1000).unwrap();
        let data = frame(0, 30_500);
        sender.send_to(&data, "10.0.0.2:53").unwrap();

        let mut large = Batch::new();
        while large.is_empty() {
            large.extend(from.receive(1).into_iter().filter(|packet| packet.bytes().len() > 1514));
        }
        assert_eq!(large[0].bytes()[42..], data);
        assert_eq!(large[0].offload.segment_size, 1000);
        assert_eq!(large[0].offload.checksum, Checksum::Partial { start: 34, offset: 6 });
        to.transmit(0, &mut large);
        for expected in data.chunks(1000) {
            let mut datagram = [0; 2000];
            let len = receiver.recv(&mut datagram).unwrap();
            assert_eq!(&datagram[..len], expected);
        }
    });
}

#[test]
fn a_tagged_large_segment_keeps_its_offload_state() {
    sandbox(async || {
        sh("ip link add p0 up type veth peer name p1; ip link set p1 up");
        await_link("p0");
        let (mut from, mut to) = (Port::open("p0", System).await, Port::open("p1", System).await);
        let mut bytes = Vec::new();
        etherparse::PacketBuilder::ethernet2([2; 6], [4; 6])
            .single_vlan(7.try_into().unwrap())
            .ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
            .tcp(1000, 80, 1, 1000)
            .write(&mut bytes, &frame(0, 60_000))
            .unwrap();
        let checksum = Checksum::Partial { start: 38, offset: 16 };
        let offload = Offload { checksum, segment_size: 1448 };
        let mut packets = from.packets(std::slice::from_ref(&bytes));
        packets[0].offload = offload;
        packets[0].extract(VlanLimit::One);
        assert_eq!(from.transmit(0, &mut packets).packets, 1);
        let packet = &to.receive(1)[0];
        assert!(packet.bytes() == bytes);
        assert_eq!(packet.offload, offload);
    });
}
