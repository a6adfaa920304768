use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_packet::{Checksum, Pool, VlanLimit, checksum};
use vswitch_property::for_all;

use crate::frames::{self, bytes, extracted, plain_sum};

#[test]
fn the_sum_agrees_with_a_plain_one() {
    for_all(500, vec(any::<u8>(), 0..200), |data| {
        assert_eq!(checksum::fold(checksum::sum(&data)), plain_sum(&data));
    });
    for data in [vec![0; 64], vec![0xff; 65535], vec![0xff; 65536]] {
        assert_eq!(checksum::fold(checksum::sum(&data)), plain_sum(&data));
    }
}

#[test]
fn verifying_finds_a_flipped_bit_and_ignores_padding() {
    for_all(500, (frames::short(), any::<Index>(), 0..8u8), |(frame, at, bit)| {
        let mut padded = extracted(&[&frame[..], b"padding"].concat());
        assert!(padded.verify_checksum());
        assert_eq!(padded.offload.checksum, Checksum::Verified);

        let mut damaged = extracted(&frame);
        let at = at.index(damaged.l4().len());
        damaged.l4_mut()[at] ^= 1u8 << bit;
        assert!(!damaged.verify_checksum());
    });
    let mut bad_ip_header = extracted(&bytes(&frames::UDP.replace("66bc", "66bd")));
    assert!(!bad_ip_header.verify_checksum());
}

#[test]
fn a_partial_checksum_is_detected_and_finished() {
    for_all(300, frames::tcp_or_udp(33), |frame| {
        let sent = frames::partial(&frame);
        let mut received = Pool::default().copy_in(sent.bytes());
        received.detect_partial_checksum();
        assert_eq!(received.offload, sent.offload);
        received.finish_checksum();
        assert_eq!((received.bytes(), received.offload.checksum), (&frame[..], Checksum::Verified));

        let mut complete = Pool::default().copy_in(&frame);
        complete.detect_partial_checksum();
        assert_eq!(complete.offload.checksum, Checksum::Unverified);
    });
}

#[test]
fn sctp_is_finished_with_a_crc() {
    let mut packet = extracted(&bytes(&frames::SCTP.replace("85c4f026", "00000000")));
    assert!(!packet.verify_checksum());
    packet.detect_partial_checksum();
    packet.finish_checksum();
    assert_eq!(packet.bytes(), bytes(frames::SCTP));
    assert!(extracted(packet.bytes()).verify_checksum());
}

#[test]
fn a_partial_checksum_cannot_change_a_header_after_extraction() {
    for_all(20, frames::short(), |frame| {
        let len = frame.len().min(100) as u16;
        for (start, offset) in (0..len).flat_map(|start| [0, 2, 6, 8, 16].map(|at| (start, at))) {
            let mut packet = Pool::default().copy_in(&frame);
            packet.offload.checksum = Checksum::Partial { start, offset };
            packet.extract(VlanLimit::Two);
            packet.finish_checksum();
            let seen = packet.key;
            packet.extract_again();
            assert_eq!(packet.key, seen, "{start} and {offset} in {}", hex::encode(&frame));
        }
    });
}
