//! Large frames that no virtio-net header describes, or that no packet holds.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_packet::undescribed::{self, Pieces};
use vswitch_packet::{Checksum, Offload, Packet, Pool, VlanLimit, oversize};
use vswitch_property::for_all;

use crate::frames::{self, Protocol, SCTP, assert_checksums, bytes, extracted};
use crate::pieces::{large, wire_frames};

fn restored(frame: &[u8], pieces: Pieces) -> Option<Vec<Packet>> {
    let (pool, mut packets) = (&mut Pool::default(), Vec::new());
    undescribed::restore(pool.copy_in(frame), pieces, pool, |it| packets.push(*it)).ok()?;
    Some(packets)
}

#[test]
fn big_tcp_stands_for_the_same_segments_once_split() {
    let cases = (frames::of(Protocol::Tcp, 0), 66_000..190_000, 500..9000u16);
    for_all(20, cases, |(empty, len, segment_size)| {
        let payload: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let headers = large(&empty, segment_size);
        let (l3, mut frame) = (headers.l3_offset().unwrap(), [headers.bytes(), &payload].concat());
        let length_at = if frame[l3] >> 4 == 4 { l3 + 2 } else { l3 + 4 };
        frame[length_at..][..2].fill(0);

        let mut segments = Vec::new();
        let cut = |mut piece: Box<Packet>| {
            piece.extract(VlanLimit::Two);
            segments.extend(wire_frames(&piece));
        };
        oversize::split(&frame, headers.offload, &mut Pool::default(), cut).unwrap();
        let sequence = |tcp: &[u8]| u32::from_be_bytes(tcp[4..8].try_into().unwrap());
        assert_eq!(segments.len(), payload.chunks(segment_size.into()).len());
        for (index, part) in payload.chunks(segment_size.into()).enumerate() {
            assert_checksums(&segments[index]);
            let segment = extracted(&segments[index]);
            let offset = sequence(segment.l4()).wrapping_sub(sequence(headers.l4()));
            assert_eq!((offset, &segment.l4()[20..]), (index as u32 * segment_size as u32, part));
        }
    });
}

#[test]
fn the_state_of_segmented_udp_is_read_from_its_headers() {
    for_all(50, frames::of(Protocol::Udp, 5000), |frame| {
        let sent = large(&frame, 1200);
        let packets = restored(sent.bytes(), Pieces::Segments(1200)).unwrap();
        assert_eq!(wire_frames(&packets[0]), wire_frames(&sent));
    });
}

#[test]
fn sctp_is_cut_between_its_chunks() {
    let chunk = |n: u8| [&[0, 3, 1, 244][..], &[n; 496]].concat();
    let mut frame = bytes(SCTP)[..46].to_vec();
    frame.extend((0..5).flat_map(chunk));
    let ip_len = frame.len() as u16 - 14;
    frame[16..18].copy_from_slice(&ip_len.to_be_bytes());

    let mut packets = restored(&frame, Pieces::Segments(u16::MAX)).unwrap();
    let chunks: Vec<_> = packets.iter().map(|packet| packet.bytes()[46..].to_vec()).collect();
    assert_eq!(chunks, [[chunk(0), chunk(1)].concat(), [chunk(2), chunk(3)].concat(), chunk(4)]);
    for packet in &mut packets {
        packet.offload.checksum = Checksum::Unverified;
        assert!(packet.verify_checksum());
    }
}

#[test]
fn damaged_frames_are_cut_or_refused_without_a_panic() {
    let (cut, refused) = (Cell::new(0), Cell::new(0));
    let frame = prop_oneof![Just(bytes(SCTP)), frames::short()];
    let cases = (frame, vec(any::<(Index, u8)>(), 0..3), 0..60u16, any::<bool>(), 0..70u16);
    for_all(5000, cases, |(mut frame, damage, size, fragments, start)| {
        for (at, byte) in damage {
            *at.get_mut(&mut frame[12..]) = byte;
        }
        let pieces = if fragments { Pieces::Fragments(size) } else { Pieces::Segments(size) };
        if restored(&frame, pieces).is_some() { &cut } else { &refused }.update(|count| count + 1);

        let checksum = Checksum::Partial { start, offset: 16 };
        let offload = Offload { checksum, segment_size: size };
        oversize::split(&frame, offload, &mut Pool::default(), drop).ok();
    });
    let (cut, refused) = (cut.get(), refused.get());
    assert!(cut > 500 && refused > 500, "{cut} cut, {refused} refused");
}
