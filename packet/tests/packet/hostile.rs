//! No frame, offload state or order of actions panics.

use rand::Rng;
use rand::rngs::StdRng;
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::tunnel::{self, Encapsulation, Kind};
use vswitch_packet::{Checksum, Mac, Packet, Pool, VlanLimit, Words, coalesce, neighbour};

use crate::frames::{self, bytes, ipv6, repeat};

fn damaged_frame(rng: &mut StdRng) -> Vec<u8> {
    let mut frame = match rng.random_range(0..8) {
        0 => bytes(frames::SCTP),
        1 => neighbour::arp_request(Mac::BROADCAST, 1.into(), 2.into()),
        2 => neighbour::solicitation(Mac::BROADCAST, 1.into(), 2.into()),
        3 => ipv6(0, &format!("2b00000000000000 2c02040100000000 {0:032x} 11000000 {0:056x}", 0)),
        _ => frames::any(rng),
    };
    for _ in 0..rng.random_range(0..4) {
        let at = rng.random_range(12..frame.len());
        frame[at] =
            if rng.random() { rng.random() } else { frame[at] ^ 1 << rng.random_range(0..8) };
    }
    if rng.random_ratio(1, 8) {
        frame.truncate(rng.random_range(0..frame.len()));
    }
    frame
}

fn act(rng: &mut StdRng, packet: &mut Packet, pool: &mut Pool) {
    let kind = if rng.random() { Kind::Geneve } else { Kind::Vxlan };
    let mut pieces = Vec::new();
    match rng.random_range(0..14) {
        0 => _ = packet.push_vlan(eth_type::VLAN, rng.random()),
        1 => packet.pop_vlan(),
        2 => _ = packet.push_mpls(eth_type::MPLS, rng.random()),
        3 => packet.pop_mpls(if rng.random() { eth_type::IPV4 } else { eth_type::IPV6 }),
        4 => packet.finish_checksum(),
        5 => _ = packet.verify_checksum(),
        6 => packet.detect_partial_checksum(),
        7 => packet.truncate(rng.random_range(0..400)),
        8 => _ = packet.segment(pool, |piece| pieces.push(piece)),
        9 => _ = packet.fragment(pool, |piece| pieces.push(piece)),
        10 => _ = packet.decapsulate(kind),
        11 => {
            let (mac, tunnel) = (Mac::BROADCAST, Words(rng.random()));
            _ = packet.encapsulate(&Encapsulation::new(kind, 1, mac, mac, &tunnel, &[]));
            let (datagram, stride) =
                (packet.l4().get(8..).unwrap_or_default(), rng.random_range(0..200));
            tunnel::unpack(kind, datagram, stride, &tunnel, pool, |piece| pieces.push(piece));
        }
        _ => packet.rewrite(rng.random_range(key::HEADER_WORDS), rng.random(), rng.random()),
    }
    coalesce(&mut pieces, pool);
    pieces.into_iter().for_each(|piece| pool.recycle(piece));
}

#[test]
fn damaged_frames_survive_any_actions() {
    let mut pool = Pool::default();
    repeat(20_000, |rng| {
        let mut packet = pool.copy_in(&damaged_frame(rng));
        let mut sometimes =
            |limit| if rng.random_ratio(1, 3) { rng.random_range(0..limit) } else { 0 };
        (packet.offload.segment_size, packet.fragment_size) = (sometimes(60), sometimes(100));
        if let (start @ 1.., offset) = (sometimes(120), sometimes(20)) {
            packet.offload.checksum = Checksum::Partial { start, offset };
        }
        packet.extract(if rng.random() { VlanLimit::One } else { VlanLimit::Two });
        for _ in 0..8 {
            act(rng, &mut packet, &mut pool);
            assert!(packet.l4().len() <= packet.bytes().len());
            assert!(packet.wire_len() <= packet.bytes().len() + 8);
        }
        pool.recycle(packet);
    });
}
