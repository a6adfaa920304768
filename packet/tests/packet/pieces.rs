//! Segmentation, coalescing and fragmentation.

use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::{CannotSegment, Packet, Pool, coalesce};
use vswitch_property::for_all;

use crate::frames::{self, MACS, Protocol, assert_checksums, assert_fresh, bytes, extracted, ipv6};

/// The frames that `packet` stands for, as they go on the wire.
pub fn wire_frames(packet: &Packet) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    let finish = |mut segment: Box<Packet>| {
        assert_fresh(&segment);
        assert_eq!(
            segment.key.0[..key::HEADER_WORDS.start],
            packet.key.0[..key::HEADER_WORDS.start]
        );
        assert_eq!(segment.tunnel_options(), packet.tunnel_options());
        segment.finish_checksum();
        frames.push(segment.bytes().to_vec());
    };
    packet.segment(&mut Pool::default(), finish).unwrap();
    frames
}

pub fn large(frame: &[u8], segment_size: u16) -> Box<Packet> {
    let mut packet = frames::partial(frame);
    packet.offload.segment_size = segment_size;
    packet
}

fn fragments(frame: &[u8], size: u16) -> Vec<Vec<u8>> {
    let (mut packet, mut fragments) = (extracted(frame), Vec::new());
    (packet.fragment_size, packet.fragment_id) = (size, 0x1234);
    packet.fragment(&mut Pool::default(), |piece| fragments.push(piece.bytes().to_vec())).unwrap();
    assert_eq!(packet.wire_len(), fragments[0].len());
    fragments
}

fn coalesced(frames: &[Vec<u8>]) -> impl ExactSizeIterator<Item = Box<Packet>> {
    let mut packets = frames.iter().map(|frame| extracted(frame)).collect();
    coalesce(&mut packets, &mut Pool::default());
    packets.into_iter()
}

#[test]
fn segments_carry_the_payload_with_right_checksums() {
    for_all(200, (frames::tcp_or_udp(1..5000), 100..1500u16), |(frame, size)| {
        let mut packet = large(&frame, size);
        let header_len = if packet.key.get(key::IP_PROTO) == ip_proto::TCP.into() { 20 } else { 8 };
        packet.set(key::PKT_MARK, 7);
        packet.set_tunnel_options(&[1, 2, 3, 0]);
        let frames = wire_frames(&packet);
        assert_eq!(packet.wire_len(), frames[0].len());

        let payloads = frames.iter().map(|frame| extracted(frame).l4()[header_len..].to_vec());
        assert!(payloads.eq(packet.l4()[header_len..].chunks(size.into())));
        for (segment, frame) in packet.segments().unwrap().zip(&frames) {
            assert_checksums(frame);
            let mut headers = Vec::new();
            segment.append_headers(&mut headers);
            assert_eq!(&[&headers, segment.payload].concat(), frame);
        }
    });
}

#[test]
fn tcp_segments_share_out_numbers_and_flags() {
    let ip = "0800 4500002d ffff4000 40060000 0a000001 0a000002";
    let frame =
        bytes(&format!("{MACS} {ip} 00010002 fffffffe 00000000 50990200 00000000 0102030405"));
    let fields =
        |frame: &Vec<u8>| hex::encode([&frame[18..20], &frame[38..42], &frame[47..48]].concat());
    let segments: Vec<_> = wire_frames(&large(&frame, 2)).iter().map(fields).collect();
    assert_eq!(segments, ["fffffffffffe90", "00000000000010", "00010000000219"]);
}

#[test]
fn segmentation_sees_through_labels_but_refuses_other_protocols() {
    let cases = (frames::of(Protocol::Tcp, 3000), frames::of(Protocol::Icmp, 3000));
    for_all(20, cases, |(tcp, ping)| {
        let mut packet = large(&tcp, 1000);
        let (plain, ip_type) = (wire_frames(&packet), packet.key.get(key::ETH_TYPE) as u16);
        packet.push_mpls(eth_type::MPLS, 0x1140).unwrap();
        packet.push_mpls(eth_type::MPLS, 0x2040).unwrap();
        let popped = wire_frames(&packet).into_iter().map(|frame| {
            let mut segment = extracted(&frame);
            segment.pop_mpls(eth_type::MPLS);
            segment.pop_mpls(ip_type);
            segment.bytes().to_vec()
        });
        assert!(popped.eq(plain));

        let ping = large(&ping, 1000);
        assert_eq!(ping.segment(&mut Pool::default(), drop), Err(CannotSegment));
    });
}

#[test]
fn coalescing_undoes_segmentation() {
    for_all(50, (frames::of(Protocol::Tcp, 3000..20_000), 500..1500u16), |(frame, size)| {
        let frames = wire_frames(&large(&frame, size));
        let mut joined = coalesced(&frames);
        let mut packet = joined.next().unwrap();
        assert_eq!((joined.len(), packet.offload.segment_size), (0, size));
        assert_fresh(&packet);
        packet.finish_checksum();
        assert_eq!(packet.bytes(), frame);
    });
}

#[test]
fn coalescing_never_changes_what_goes_on_the_wire() {
    #[derive(Clone, Debug)]
    enum Damage {
        Pad,
        SwapWith(usize),
        FlipBit(Index, u8),
        Rewrite(usize, u64, u64),
    }
    let damage = prop_oneof![
        Just(Damage::Pad),
        (0..5usize).prop_map(Damage::SwapWith),
        (any::<Index>(), 0..8u8).prop_map(|(at, bit)| Damage::FlipBit(at, bit)),
        (key::HEADER_WORDS, any::<[u64; 2]>())
            .prop_map(|(word, [value, mask])| Damage::Rewrite(word, value, mask)),
    ];
    for_all(1000, (frames::of(Protocol::Tcp, 95), 0..5usize, damage), |(frame, victim, damage)| {
        let mut frames = wire_frames(&large(&frame, 20));
        match damage {
            Damage::Pad => frames[victim].push(0),
            Damage::SwapWith(other) => frames.swap(victim, other),
            Damage::FlipBit(at, bit) => *at.get_mut(&mut frames[victim]) ^= 1 << bit,
            Damage::Rewrite(word, value, mask) => {
                let mut packet = extracted(&frames[victim]);
                packet.rewrite(word, value, mask);
                frames[victim] = packet.bytes().to_vec();
            }
        }
        let cut_again = coalesced(&frames).flat_map(|packet| match packet.offload.segment_size {
            0 => vec![packet.bytes().to_vec()],
            _ => wire_frames(&packet),
        });
        assert_eq!(cut_again.collect::<Vec<_>>(), frames);
    });
}

#[test]
fn segments_with_different_metadata_stay_apart() {
    for_all(10, frames::of(Protocol::Tcp, 400), |frame| {
        let frames = wire_frames(&large(&frame, 100));
        let mut packets: Vec<_> = frames.iter().map(|frame| extracted(frame)).collect();
        packets[3].set(key::TUN_ID, 1);
        coalesce(&mut packets, &mut Pool::default());
        assert!(packets.iter().map(|packet| packet.l4().len()).eq([320, 120]));
    });
}

#[test]
fn ipv4_fragments_repeat_only_the_options_that_are_to_be_copied() {
    let ipv4 = |fields, options, data| {
        let mut frame = bytes(&format!(
            "{MACS} 0800 4700 {fields} 40110000 0a000001 0a000002 {options} {data}"
        ));
        let checksum = !frames::plain_sum(&frame[14..42]);
        frame[24..26].copy_from_slice(&checksum.to_be_bytes());
        frame
    };
    let whole =
        ipv4("002f 000b0000", "07030401 94040000", "03e807d000130000 0001020304050607 08090a");
    let expected = [
        ipv4("0024 000b2000", "07030401 94040000", "03e807d000130000"),
        ipv4("0024 000b2001", "01010101 94040000", "0001020304050607"),
        ipv4("001f 000b0002", "01010101 94040000", "08090a"),
    ];
    assert_eq!(fragments(&whole, 36), expected);
    assert_eq!(fragments(&whole, 1500), [whole]);
}

#[test]
fn ipv6_fragments_get_their_header_back() {
    let whole = ipv6(0, "1100010400000000 03e807d000130000 0001020304050607 08090a");
    let expected = [
        ipv6(0, "2c00010400000000 1100000100001234 03e807d000130000 0001020304050607"),
        ipv6(0, "2c00010400000000 1100001000001234 08090a"),
    ];
    assert_eq!(fragments(&whole, 72), expected);
}
