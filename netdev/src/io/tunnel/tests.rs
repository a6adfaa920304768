//! Tunnel ports on two nodes that a veth joins, against each other and against Linux's VXLAN.

#[expect(dead_code, reason = "shared with the tests of the other ports")]
#[path = "../../../tests/kernel/sandbox.rs"]
mod sandbox;
#[path = "../../../tests/kernel/transfer.rs"]
mod transfer;

use std::collections::HashSet;
use std::net::{IpAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, poll};
use vswitch_dataplane::{Batch, DropReason, Drops, PortIo, Tally};
use vswitch_packet::key::{self, TunnelFlags};
use vswitch_packet::tunnel::Kind;
use vswitch_packet::{Key, Packet, Pool, VlanLimit};

use self::sandbox::{DEADLINE, Pod, sandbox, sh};
use self::transfer::echo;
use crate::{PortKind, Ports};

/// The near node's second address and the far node's, for each family.
const ENDPOINTS: [[&str; 2]; 2] = [["192.0.2.11", "192.0.2.2"], ["fd00::11", "fd00::2"]];

/// A port as the data plane drives it.
#[derive(Default)]
struct End {
    io: PortIo,
    pool: Pool,
    drops: Drops,
}

impl End {
    fn open(kind: Kind) -> Self {
        Self {
            io: super::open(kind, kind.default_port(), &Default::default()).unwrap(),
            ..Self::default()
        }
    }

    fn readiness(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.io
            .rx
            .iter()
            .flat_map(|queue| queue.readiness())
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
    }

    fn poll(&mut self) -> Batch {
        let mut batch = Batch::new();
        for queue in &mut self.io.rx {
            queue.receive(&mut self.pool, &mut batch, &self.drops);
        }
        batch.iter_mut().for_each(|packet| _ = packet.extract(VlanLimit::One));
        batch
    }

    /// Receives until the packets stand for `count` frames.
    #[track_caller]
    fn receive(&mut self, count: usize) -> Batch {
        let (mut batch, start) = (Batch::new(), Instant::now());
        while on_the_wire(&batch).len() < count {
            assert!(start.elapsed() < DEADLINE, "dropped {:?}", self.dropped());
            poll(&mut self.readiness().collect::<Vec<_>>(), 10u8).unwrap();
            batch.extend(self.poll());
        }
        batch
    }

    fn send(&mut self, packets: &mut [Box<Packet>]) -> Tally {
        self.io.tx[0].transmit(packets, &mut self.pool, &self.drops)
    }

    fn dropped(&self) -> Vec<(DropReason, u64)> {
        self.drops.iter().collect()
    }
}

/// Joins this namespace to a new one, and returns that.
fn far_node(veth_settings: &str) -> Pod {
    let addresses = |device: &str, host: u8| {
        format!(
            "echo 0 > /proc/sys/net/ipv6/conf/{device}/disable_ipv6
             ip addr add 192.0.2.{host}/24 dev {device}; ip addr add fd00::{host}/64 dev {device} nodad"
        )
    };
    let far = Pod::with("u0", veth_settings);
    sh(&[addresses("u0", 1), addresses("u0", 11), "ip link set lo up".into()].join("\n"));
    far.sh(&addresses("eth0", 2));
    far
}

fn tunnel([source, destination]: [&str; 2]) -> Key {
    let mut key = Key::ZERO;
    let fields = [(key::TUN_IPV4_SRC, key::TUN_IPV6_SRC), (key::TUN_IPV4_DST, key::TUN_IPV6_DST)];
    for (address, (ipv4, ipv6)) in [source, destination].into_iter().zip(fields) {
        match address.parse().unwrap() {
            IpAddr::V4(address) => key.set(ipv4, address.to_bits().into()),
            IpAddr::V6(address) => key.set(ipv6, address.to_bits()),
        }
    }
    key.set(key::TUN_ID, 0xab_cdef);
    key.set(key::TUN_TOS, 0xba);
    key.set(key::TUN_TTL, 9);
    key
}

/// A TCP frame that stands for segments of `segment_size`.
fn tcp(tunnel: &Key, payload_len: usize, segment_size: u16) -> Box<Packet> {
    let [high, low] = (40 + payload_len as u16).to_be_bytes();
    let ethernet = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0];
    let ip = [0x45, 0, high, low, 0, 1, 0x40, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let tcp = [0, 1, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0x50, 0x10, 1, 0, 0, 0, 0, 0];
    let payload: Vec<u8> = (0..payload_len).map(|at| (at % 251) as u8).collect();
    let mut packet = Pool::default().copy_in(&[&ethernet[..], &ip, &tcp, &payload].concat());
    (packet.key, packet.offload.segment_size) = (*tunnel, segment_size);
    packet.extract(VlanLimit::One);
    packet
}

fn on_the_wire(packets: &[Box<Packet>]) -> Vec<Vec<u8>> {
    let (mut frames, pool) = (Vec::new(), &mut Pool::default());
    let mut finish = |mut frame: Box<Packet>| {
        frame.finish_checksum();
        frames.push(frame.bytes().to_vec());
    };
    for packet in packets {
        match packet.offload.segment_size {
            0 => finish(pool.duplicate(packet)),
            _ => packet.segment(pool, &mut finish).unwrap(),
        }
    }
    frames
}

#[test]
fn frames_arrive_in_order_with_their_tunnel_fields() {
    for (kind, options) in [(Kind::Geneve, &[1, 4, 0x80, 1, 5, 6, 7, 8][..]), (Kind::Vxlan, &[])] {
        sandbox(async || {
            let far = far_node("");
            let (mut near, mut far) = (End::open(kind), far.enter(|| End::open(kind)));
            for endpoints in ENDPOINTS {
                let lens = (0..100).map(|number| number / 10 * 37 % 100);
                let mut sent: Batch = lens.map(|len| tcp(&tunnel(endpoints), len, 0)).collect();
                sent.iter_mut().for_each(|packet| packet.set_tunnel_options(options));
                assert_eq!(near.send(&mut sent).packets, 100);
                let received = far.receive(100);
                assert_eq!(on_the_wire(&received), on_the_wire(&sent));
                assert!(received.iter().all(|packet| packet.key == sent[0].key));
                assert!(received.iter().all(|packet| packet.tunnel_options() == options));
            }
        });
    }
}

#[test]
fn a_large_frame_crosses_in_few_pieces_unless_the_underlay_cuts_it() {
    for (settings, pieces) in [("", 2), ("gso_max_segs 1", 47)] {
        sandbox(async || {
            let far = far_node(settings);
            let mut ends = [End::open(Kind::Geneve), far.enter(|| End::open(Kind::Geneve))];
            for endpoints in ENDPOINTS {
                let mut sent = [tcp(&tunnel(endpoints), 65_000, 1390)];
                assert_eq!(ends[0].send(&mut sent), Tally { packets: 1, bytes: 65_054 });
                let received = ends[1].receive(47);
                assert!(on_the_wire(&received) == on_the_wire(&sent));
                assert_eq!(received.len(), pieces);
            }
        });
    }
}

#[test]
fn the_mark_passes_through_the_host() {
    sandbox(async || {
        sh("ip link set lo up");
        let (mut end, mut marked) = (End::open(Kind::Geneve), tunnel(["127.0.0.1"; 2]));
        marked.set(key::PKT_MARK, 0x8000_0007);
        end.send(&mut [tcp(&marked, 10, 0)]);
        assert_eq!(end.receive(1)[0].key.get(key::PKT_MARK), 0x8000_0007);
    });
}

#[test]
fn each_flow_keeps_one_of_many_source_ports() {
    sandbox(async || {
        let far = far_node("");
        let peer = far.enter(|| UdpSocket::bind("192.0.2.2:4789").unwrap());
        peer.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut near = End::open(Kind::Vxlan);
        let mut source_port = |flow| {
            let mut packet = tcp(&tunnel(ENDPOINTS[0]), 10, 0);
            packet.set(key::TP_SRC, flow);
            near.send(&mut [packet]);
            peer.recv_from(&mut [0; 100]).unwrap().1.port()
        };
        let ports: Vec<_> = (0..64).map(&mut source_port).collect();
        assert!((0..64).map(source_port).eq(ports.iter().copied()));
        assert!(ports.iter().all(|&port| port > 62_000), "services listen on the lower ports");
        assert!(HashSet::<u16>::from_iter(ports).len() > 16);
    });
}

#[test]
fn what_cannot_pass_is_counted_and_the_rest_goes_on() {
    sandbox(async || {
        let far = far_node("");
        let (mut near, mut far) = (End::open(Kind::Vxlan), far.enter(|| End::open(Kind::Vxlan)));
        for endpoints in ENDPOINTS {
            let (may_fragment, mut whole) = (tunnel(endpoints), tunnel(endpoints));
            whole.set(key::TUN_FLAGS, TunnelFlags::DONT_FRAGMENT.bits().into());
            let mut sent = [
                tcp(&Key::ZERO, 10, 0),
                tcp(&tunnel(["192.0.2.1", "198.51.100.1"]), 10, 0),
                tcp(&whole, 6000, 2000),
                tcp(&may_fragment, 6000, 2000),
            ];
            let stranger = UdpSocket::bind((endpoints[0], 0)).unwrap();
            stranger.send_to(b"no tunnel header", (endpoints[1], 4789)).unwrap();
            assert_eq!(near.send(&mut sent), Tally { packets: 1, bytes: 6054 });
            assert!(on_the_wire(&far.receive(3)) == on_the_wire(&sent[3..]));
        }
        assert_eq!(near.dropped(), [(DropReason::OverMtu, 2), (DropReason::NoRoute, 4)]);
        assert_eq!(far.dropped(), [(DropReason::BadTunnelHeader, 2)]);

        let taken = super::open(Kind::Geneve, 4789, &Default::default()).err().unwrap().to_string();
        assert!(taken.contains("UDP port") && taken.contains("in use"), "{taken}");
    });
}

#[test]
fn a_frame_behind_many_bad_datagrams_is_not_taken_for_an_empty_socket() {
    sandbox(async || {
        sh("ip link set lo up");
        let (mut end, stranger) = (End::open(Kind::Vxlan), UdpSocket::bind("127.0.0.1:0").unwrap());
        (0..100).for_each(|_| _ = stranger.send_to(b"no header", "127.0.0.1:4789").unwrap());
        end.send(&mut [tcp(&tunnel(["127.0.0.1"; 2]), 10, 0)]);
        while end.poll().is_empty() {
            assert!(end.io.rx[0].has_backlog(), "dropped {:?}", end.dropped());
        }
        assert!(end.poll().is_empty() && !end.io.rx[0].has_backlog());
        assert_eq!(end.dropped(), [(DropReason::BadTunnelHeader, 100)]);
    });
}

/// Joins the host's interface to the tunnel while `traffic` runs, and returns the longest frame
/// that came out of the tunnel.
fn splice(mut host: End, mut port: End, tunnel: &Key, traffic: impl FnOnce() + Send) -> usize {
    thread::scope(|scope| {
        let (traffic, mut longest) = (scope.spawn(traffic), 0);
        while !traffic.is_finished() {
            poll(&mut host.readiness().chain(port.readiness()).collect::<Vec<_>>(), 10u8).unwrap();
            let (mut outgoing, mut incoming) = (host.poll(), port.poll());
            for packet in &mut outgoing {
                packet.key.0[key::TUNNEL_WORDS].copy_from_slice(&tunnel.0[key::TUNNEL_WORDS]);
            }
            for packet in &incoming {
                assert!(packet.wire_len() <= 14 + 1430);
                longest = longest.max(packet.bytes().len());
            }
            port.send(&mut outgoing);
            host.send(&mut incoming);
        }
        longest
    })
}

#[test]
fn tcp_crosses_to_a_kernel_vxlan_device() {
    let checksums = ["udpcsum", "noudpcsum udp6zerocsumtx"];
    for (endpoints @ [near, far], checksum) in
        ENDPOINTS.iter().flat_map(|&e| checksums.map(|c| (e, c)))
    {
        sandbox(async || {
            let node = far_node("");
            node.sh(&format!(
                "ip link add vx0 up mtu 1430 type vxlan id 0xabcdef dstport 4789 \
                     local {far} remote {near} {checksum}
                 ip addr add 10.0.0.2/24 dev vx0"
            ));
            let (ports, kind) =
                (Ports::new(Path::new("/run/switch")), PortKind::Internal { mac: None });
            let (io, _attachment) = ports.open("gw0", kind).await.unwrap();
            sh("ip addr add 10.0.0.1/24 dev gw0; ip link set gw0 up mtu 1430");

            let listener = TcpListener::bind("10.0.0.1:80").unwrap();
            let (host, port) = (End { io, ..End::default() }, End::open(Kind::Vxlan));
            let longest = splice(host, port, &tunnel(endpoints), || echo(listener, &node));
            assert!(longest > 1500, "Linux left no frame unsegmented");
        });
    }
}
