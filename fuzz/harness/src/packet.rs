//! Extraction, and then any order of rewrites, tags, checksum work and cutting.
//!
//! An input is a frame, and then the steps to take.

use vswitch_packet::key::{self, eth_type};
use vswitch_packet::tunnel::{Encapsulation, Kind};
use vswitch_packet::{Checksum, Key, Mac, Packet, Pool, VlanLimit, Words, coalesce};

use crate::frames::{self, Cut, assert_key_is_fresh, extracted, has_right_checksums, pieces};
use crate::input::{self, Choices};
use crate::scenarios;

const MAX_STEPS: usize = 12;
const KINDS_OF_STEP: u8 = 14;
const SEGMENT: u8 = 9;
/// Cutting into more pieces than this only takes longer.
const MAX_PIECES: usize = 64;

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input).map(Choices);
    let mut packet = frames::receive(parts.next().expect("there is always one part"));
    for step in parts.take(MAX_STEPS) {
        take_step(&mut packet, step);
        assert!(packet.l4().len() <= packet.bytes().len());
        // A fragment of IPv6 gains a header.
        assert!(packet.wire_len() <= packet.bytes().len() + 8);
    }
}

fn take_step(packet: &mut Packet, mut step: Choices) {
    let kinds = [Kind::Geneve, Kind::Vxlan];
    match step.byte() % KINDS_OF_STEP {
        0 => _ = packet.push_vlan(step.one_of(&[eth_type::VLAN, eth_type::QINQ]), step.u16()),
        1 => packet.pop_vlan(),
        2 => _ = packet.push_mpls(eth_type::MPLS, u32::from_be_bytes(step.bytes())),
        3 => packet.pop_mpls(step.u16()),
        4 => packet.finish_checksum(),
        5 => _ = packet.verify_checksum(),
        6 => packet.detect_partial_checksum(),
        7 => packet.truncate(step.u16().into()),
        8 => _ = packet.extract(step.one_of(&[VlanLimit::One, VlanLimit::Two])),
        SEGMENT => segment(packet),
        10 => fragment(packet, step.u16()),
        11 => _ = packet.decapsulate(step.one_of(&kinds)),
        12 => {
            let (kind, mac) = (step.one_of(&kinds), Mac::BROADCAST);
            let tunnel =
                Words(std::array::from_fn(|word| match key::TUNNEL_WORDS.contains(&word) {
                    true => step.u64(),
                    false => 0,
                }));
            _ = packet.encapsulate(&Encapsulation::new(kind, 1, mac, mac, &tunnel, step.0));
        }
        _ => rewrite(packet, usize::from(step.byte()) % key::WORDS, step.u64(), step.u64()),
    }
}

/// A rewrite keeps the key in step with the bytes, and checksums as right or wrong as they were.
fn rewrite(packet: &mut Packet, word: usize, value: u64, mask: u64) {
    packet.rewrite(word, value, mask);

    // Earlier steps may have left headers in the key that extraction would not reach.
    let mut fresh = extracted(packet.bytes());
    let was_right = has_right_checksums(&fresh);
    // An ICMP message of nothing but zeros has the wrong one of the two, which sums cannot tell.
    let is_icmp = fresh.key.get(key::IP_PROTO) == key::ip_proto::ICMP.into();
    let was_blank = is_icmp && fresh.l4().iter().all(|&byte| byte == 0);
    fresh.rewrite(word, !value, mask);
    assert_key_is_fresh(&fresh);
    assert!(was_blank || has_right_checksums(&fresh) == was_right);
}

/// Joining segments must not change what goes on the wire.
fn segment(packet: &Packet) {
    if packet.bytes().len() > usize::from(packet.offload.segment_size) * MAX_PIECES {
        return;
    }
    let mut segments = pieces(packet, Cut::Segments);
    let bytes = |packet: Box<Packet>| packet.bytes().to_vec();
    let sent: Vec<_> = segments.iter().map(|segment| segment.bytes().to_vec()).collect();
    coalesce(&mut segments, &mut Pool::default());
    let again = segments.into_iter().flat_map(|joined| match joined.offload.segment_size {
        0 => vec![joined],
        _ => pieces(&joined, Cut::Segments),
    });
    assert_eq!(again.map(bytes).collect::<Vec<_>>(), sent);
}

fn fragment(packet: &mut Packet, size: u16) {
    packet.fragment_size = size.max((packet.bytes().len() / MAX_PIECES * 2) as u16);
    for fragment in pieces(packet, Cut::Fragments) {
        assert!(!matches!(fragment.offload.checksum, Checksum::Partial { .. }));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let large = frames::ENDS.map(|ends| frames::tcp(ends, ".", [1, 1], &[7; 70]));
    let frames = scenarios::frames().into_iter().chain(large);
    let seed = |(number, frame): (usize, Vec<u8>)| {
        let word = key::HEADER_WORDS.start + number % key::HEADER_WORDS.len();
        let rewrite = [[KINDS_OF_STEP - 1, word as u8].as_slice(), &[0x5a; 16]].concat();
        let other = vec![number as u8 % KINDS_OF_STEP, 0, 64];
        input::join(&[[&[0, 24][..], &frame].concat(), rewrite, other, vec![SEGMENT]])
    };
    frames.enumerate().map(seed).chain([large_inside_a_tunnel()]).collect()
}

fn large_inside_a_tunnel() -> Vec<u8> {
    let header =
        Encapsulation::new(Kind::Vxlan, 1, Mac::BROADCAST, Mac::BROADCAST, &Key::ZERO, &[]);
    let mut packet = extracted(&frames::tcp(frames::ENDS[0], ".", [1, 1], &[7; 70]));
    let start = packet.l4_offset().expect("it is IP") + header.overhead();
    packet.encapsulate(&header).expect("it is small");
    let (is_partial, segment_size, offset) = (0b100, 24, 16);
    input::join(&[
        [&[is_partial, segment_size, start as u8, offset], packet.bytes()].concat(),
        vec![SEGMENT],
    ])
}
