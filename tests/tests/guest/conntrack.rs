//! Our connection tracking beside that of OVS's kernel datapath.
//!
//! Both get the same flows and the same packets. The flows write each packet's `ct_state` and
//! `ct_mark` into its Ethernet addresses, so the frames that come out must be equal, NAT included.
//! The flows and scripts stay clear of the deliberate differences that the manual lists.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{
    Icmpv4Type, Icmpv6Type, IpHeaders, PacketBuilder, PacketBuilderStep, icmpv4, icmpv6,
};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use vswitch_tests::{Host, RawSocket, Switch};

use crate::machine;

const FLOWS: &str = "
    ip,actions=ct(zone=1,nat,table=1)
    ipv6,actions=ct(zone=1,nat,table=1)
    table=1,priority=1,actions=resubmit(,2)
    table=1,priority=2,in_port=near,ct_state=+trk+new,ip,actions=ct(commit,zone=1,exec(set_field:7->ct_mark),table=2)
    table=1,priority=2,in_port=near,ct_state=+trk+new,ipv6,actions=ct(commit,zone=1,exec(set_field:7->ct_mark),table=2)
    table=1,in_port=near,ct_state=+trk+new,ip,ct_nw_dst=10.0.0.100,actions=ct(commit,zone=1,nat(dst=10.0.0.2:8080),table=2)
    table=1,in_port=near,ct_state=+trk+new,ipv6,ct_ipv6_dst=fd00::100,actions=ct(commit,zone=1,nat(dst=[fd00::2]:8080),table=2)
    table=1,in_port=near,ct_state=+trk+new,ip,nw_dst=10.0.0.3,actions=ct(commit,zone=1,nat(src=10.0.0.50),table=2)
    table=1,in_port=near,ct_state=+trk+new,ipv6,ipv6_dst=fd00::3,actions=ct(commit,zone=1,nat(src=fd00::50),table=2)
    table=1,ct_state=+trk+rel-rpl,ip,actions=ct(commit,zone=1,nat,table=2)
    table=1,ct_state=+trk+rel-rpl,ipv6,actions=ct(commit,zone=1,nat,table=2)
    table=2,actions=move:ct_state[0..7]->eth_src[0..7],move:ct_mark[0..7]->eth_dst[0..7],resubmit(,3)
    table=3,in_port=near,actions=output:far
    table=3,in_port=far,actions=output:near";

/// Tells our frames from those that the pods' own stacks send.
const MAC: [u8; 6] = [2, 0xee, 0xee, 0xee, 0xee, 0];
const STATE_AT: usize = 11;
const STATES: [&str; 8] = ["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];

const SNAT: u8 = 1 << 6;
const DNAT: u8 = 1 << 7;

const NEAR: usize = 0;
const FAR: usize = 1;

/// One switch, and the two ends at which packets go in and come out.
struct Bench {
    ends: [RawSocket; 2],
    _hosts: (Switch, [Host; 2]),
}

impl Bench {
    fn new(switch: Switch) -> Self {
        switch.sh("ovs-vsctl add-br br0 -- set Bridge br0 fail_mode=secure");
        let pods = ["near", "far"].map(|name| switch.add_pod("br0", name, "", ""));
        switch.write("flows", FLOWS);
        switch.sh("ovs-ofctl -O OpenFlow15 add-flows br0 flows");
        let ends = pods.each_ref().map(|pod| RawSocket::open(pod, "eth0"));
        Self { ends, _hosts: (switch, pods) }
    }

    fn pass(&self, from: usize, frame: &[u8]) -> Option<Vec<u8>> {
        self.ends[from].send(frame);
        let mut frame = self.ends[1 - from].receive_within(Duration::from_secs(10), &MAC[..5])?;
        // The kernel adds `snat` to `dnat` in the original direction, with the source unchanged.
        if from == NEAR && frame[STATE_AT] & DNAT != 0 {
            frame[STATE_AT] &= !SNAT;
        }
        Some(frame)
    }
}

/// The two switches, and where they have differed.
struct Comparison {
    benches: [Bench; 2],
    story: String,
    differences: Vec<String>,
    packets: usize,
}

impl Comparison {
    fn start() -> Self {
        machine::sh("modprobe openvswitch");
        let benches = [Switch::start(), Switch::stock_in_kernel()].map(Bench::new);
        Self { benches, story: String::new(), differences: Vec::new(), packets: 0 }
    }

    /// Returns the frame that the kernel let out, or `None` if ours was another.
    fn pass(&mut self, from: usize, what: &str, frame: &[u8]) -> Option<Vec<u8>> {
        let [ours, kernels] = self.benches.each_ref().map(|bench| bench.pass(from, frame));
        self.packets += 1;
        self.story += &format!(" {}{what}", [">", "<"][from]);
        if ours != kernels {
            let [ours, kernels] = [ours, kernels].map(|frame| describe(frame.as_deref()));
            self.differences.push(format!("{}\n  ours:   {ours}\n  kernel: {kernels}", self.story));
            return None;
        }
        Some(kernels.expect("the flows send every packet on"))
    }

    fn finish(self) {
        println!("{} packets compared", self.packets);
        assert!(self.differences.is_empty(), "{}", self.differences.join("\n"));
    }
}

fn describe(frame: Option<&[u8]>) -> String {
    let Some(frame) = frame else { return "dropped".into() };
    let states = STATES.iter().enumerate().filter(|(bit, _)| frame[STATE_AT] >> bit & 1 == 1);
    format!("{:?} {frame:02x?}", states.map(|(_, name)| name).collect::<Vec<_>>())
}

/// A connection's two ends as each side addresses its packets: the source, then the destination.
type Tuples = [[SocketAddr; 2]; 2];

/// Without NAT, with DNAT and with SNAT, in both families.
fn connections(port: u16) -> Vec<Tuples> {
    let families = ["10.0.0.", "fd00::"].into_iter().flat_map(|prefix| {
        let end =
            |host: u8, port| SocketAddr::new(format!("{prefix}{host}").parse().unwrap(), port);
        let client = end(1, port);
        [
            [[client, end(2, 80)], [end(2, 80), client]],
            [[client, end(100, 80)], [end(2, 8080), client]],
            [[client, end(3, 80)], [end(3, 80), end(50, port)]],
        ]
    });
    families.collect()
}

fn ip([source, destination]: [SocketAddr; 2]) -> PacketBuilderStep<IpHeaders> {
    let frame = PacketBuilder::ethernet2(MAC, MAC);
    match (source.ip(), destination.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => frame.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => frame.ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!("a connection has one family"),
    }
}

const PAYLOAD: &[u8] = b"long enough for any link";

fn udp(ends: [SocketAddr; 2]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(ends).udp(ends[0].port(), ends[1].port()).write(&mut frame, PAYLOAD).unwrap();
    frame
}

/// The client's port serves as the identifier.
fn echo(ends: [SocketAddr; 2], id: u16, is_reply: bool) -> Vec<u8> {
    let mut frame = Vec::new();
    match (ends[0].is_ipv4(), is_reply) {
        (true, false) => ip(ends).icmpv4_echo_request(id, 1).write(&mut frame, PAYLOAD),
        (true, true) => ip(ends).icmpv4_echo_reply(id, 1).write(&mut frame, PAYLOAD),
        (false, false) => ip(ends).icmpv6_echo_request(id, 1).write(&mut frame, PAYLOAD),
        (false, true) => ip(ends).icmpv6_echo_reply(id, 1).write(&mut frame, PAYLOAD),
    }
    .unwrap();
    frame
}

fn port_unreachable(ends: [SocketAddr; 2], about: &[u8]) -> Vec<u8> {
    let (mut frame, quoted) = (Vec::new(), &about[14..]);
    let v4 = Icmpv4Type::DestinationUnreachable(icmpv4::DestUnreachableHeader::Port);
    let v6 = Icmpv6Type::DestinationUnreachable(icmpv6::DestUnreachableCode::Port);
    match ends[0].is_ipv4() {
        true => ip(ends).icmpv4(v4).write(&mut frame, quoted),
        false => ip(ends).icmpv6(v6).write(&mut frame, quoted),
    }
    .unwrap();
    frame
}

/// `flags` has the letters that tcpdump prints, with `A` for its dot.
fn tcp(ends: [SocketAddr; 2], flags: &str, sequence: u32, acknowledged: u32) -> Vec<u8> {
    let mut segment = ip(ends).tcp(ends[0].port(), ends[1].port(), sequence, 60_000);
    for flag in flags.chars() {
        segment = match flag {
            'S' => segment.syn(),
            'A' => segment.ack(acknowledged),
            'F' => segment.fin(),
            'R' => segment.rst(),
            'P' => segment.psh(),
            _ => unreachable!("no such flag"),
        };
    }
    let mut frame = Vec::new();
    segment.write(&mut frame, if flags.contains('P') { PAYLOAD } else { &[] }).unwrap();
    frame
}

/// Plays the segments of `script`, numbered as two honest ends would, until the switches differ.
fn play_tcp(comparison: &mut Comparison, tuples: Tuples, script: &[(usize, &str)]) {
    const FIRST: [u32; 2] = [1000, 500_000];
    comparison.story = format!("{:?}", tuples[NEAR]);
    let mut next = FIRST.map(|first| first + 1);
    for &(from, flags) in script {
        let segment = match flags.contains('S') {
            true => tcp(tuples[from], flags, FIRST[from], FIRST[1 - from] + 1),
            false => tcp(tuples[from], flags, next[from], next[1 - from]),
        };
        if comparison.pass(from, flags, &segment).is_none() {
            return;
        }
        // Until a handshake is complete, the kernel checks the numbers, and nothing is received.
        if script.starts_with(&HANDSHAKE) {
            next[from] += u32::from(flags.contains('F'));
            next[from] += if flags.contains('P') { PAYLOAD.len() as u32 } else { 0 };
        }
    }
}

const HANDSHAKE: [(usize, &str); 3] = [(NEAR, "S"), (FAR, "SA"), (NEAR, "A")];

#[test]
#[ignore = "needs a guest"]
fn everyday_exchanges_are_treated_as_the_kernel_does() {
    let mut comparison = Comparison::start();
    let data = [(NEAR, "PA"), (FAR, "PA")];
    let close = [(NEAR, "FA"), (FAR, "A"), (FAR, "FA"), (NEAR, "A")];
    let scripts = [
        [&HANDSHAKE[..], &data, &close, &HANDSHAKE[..2]].concat(),
        [&HANDSHAKE[..], &[(FAR, "R")], &data].concat(),
        [&[(NEAR, "S"), (NEAR, "S"), (FAR, "RA")][..], &data].concat(),
        [&data[..], &data, &close].concat(),
        vec![(FAR, "SA"), (NEAR, "FA"), (NEAR, "R"), (NEAR, "SF"), (NEAR, ""), (FAR, "S")],
    ];
    for (port, script) in (2000..).zip(scripts) {
        connections(port).into_iter().for_each(|it| play_tcp(&mut comparison, it, &script));
    }
    for [near, far] in connections(3000) {
        comparison.story = format!("{near:?}");
        comparison.pass(FAR, "stray udp", &udp(far));
        comparison.pass(FAR, "stray error", &port_unreachable(far, &udp(near)));
        comparison.pass(NEAR, "udp", &udp(near));
        if let Some(request) = comparison.pass(NEAR, "udp", &udp(near)) {
            comparison.pass(FAR, "error", &port_unreachable(far, &request));
        }
        if let Some(reply) = comparison.pass(FAR, "udp", &udp(far)) {
            comparison.pass(NEAR, "error", &port_unreachable(near, &reply));
        }
        comparison.pass(NEAR, "udp", &udp(near));

        // A port in a NAT range would be taken for the echo's identifier.
        if far[0].port() != 8080 {
            comparison.pass(FAR, "stray pong", &echo(far, 9, true));
            for _ in 0..2 {
                comparison.pass(NEAR, "ping", &echo(near, 9, false));
                comparison.pass(FAR, "pong", &echo(far, 9, true));
            }
        }
    }
    comparison.finish();
}

#[test]
#[ignore = "needs a guest"]
fn random_tcp_is_treated_as_the_kernel_does() {
    let (mut comparison, mut random) = (Comparison::start(), SmallRng::seed_from_u64(1));
    let flags = ["S", "SA", "A", "A", "PA", "PA", "FA", "FA", "R"];
    for port in 10_000..10_300 {
        let tuples = *connections(port).choose(&mut random).unwrap();
        let mut script = HANDSHAKE[..random.random_range(0..=3)].to_vec();
        script.extend(
            (0..6).map(|_| (random.random_range(0..2), *flags.choose(&mut random).unwrap())),
        );
        // The two differ in when a SYN may replace a connection that is ending.
        let ends_at = script.iter().position(|(_, flags)| flags.contains(['F', 'R']));
        let tail = script.split_off(ends_at.unwrap_or(script.len()));
        script.extend(tail.into_iter().filter(|&(_, flags)| flags != "S"));
        play_tcp(&mut comparison, tuples, &script);
    }
    comparison.finish();
}
