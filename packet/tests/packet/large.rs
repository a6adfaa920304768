//! Large frames that no virtio-net header describes, or that no packet holds.

use rand::Rng;
use vswitch_packet::undescribed::{self, Pieces};
use vswitch_packet::{Checksum, Offload, Packet, Pool, VlanLimit, oversize};

use crate::frames::{self, Protocol, SCTP, assert_checksums, bytes, extracted, repeat};
use crate::pieces::{large, wire_frames};

fn restored(frame: &[u8], pieces: Pieces) -> Option<Vec<Packet>> {
    let (pool, mut packets) = (&mut Pool::default(), Vec::new());
    undescribed::restore(pool.copy_in(frame), pieces, pool, |it| packets.push(*it)).ok()?;
    Some(packets)
}

#[test]
fn big_tcp_stands_for_the_same_segments_once_split() {
    repeat(20, |rng| {
        let (len, segment_size) = (rng.random_range(66_000..190_000), rng.random_range(500..9000));
        let payload: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let headers = large(&frames::random(rng, Protocol::Tcp, 0), segment_size);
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
    repeat(50, |rng| {
        let sent = large(&frames::random(rng, Protocol::Udp, 5000), 1200);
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
    let (mut cut, mut refused) = (0, 0);
    repeat(5000, |rng| {
        let mut frame = if rng.random() { frames::any(rng) } else { bytes(SCTP) };
        for _ in 0..rng.random_range(0..3) {
            let at = rng.random_range(12..frame.len());
            frame[at] = rng.random();
        }
        let size = rng.random_range(0..60);
        let pieces = if rng.random() { Pieces::Segments(size) } else { Pieces::Fragments(size) };
        *if restored(&frame, pieces).is_some() { &mut cut } else { &mut refused } += 1;

        let checksum = Checksum::Partial { start: rng.random_range(0..70), offset: 16 };
        let offload = Offload { checksum, segment_size: size };
        oversize::split(&frame, offload, &mut Pool::default(), drop).ok();
    });
    assert!(cut > 500 && refused > 500, "{cut} cut, {refused} refused");
}
