use rand::Rng;
use vswitch_packet::{Checksum, Pool, VlanLimit, checksum};

use crate::frames::{self, Protocol, bytes, extracted, plain_sum, repeat};

#[test]
fn the_sum_agrees_with_a_plain_one() {
    repeat(500, |rng| {
        let data: Vec<u8> = (0..rng.random_range(0..200)).map(|_| rng.random()).collect();
        assert_eq!(checksum::fold(checksum::sum(&data)), plain_sum(&data));
    });
    for data in [vec![0; 64], vec![0xff; 65535], vec![0xff; 65536]] {
        assert_eq!(checksum::fold(checksum::sum(&data)), plain_sum(&data));
    }
}

#[test]
fn verifying_finds_a_flipped_bit_and_ignores_padding() {
    repeat(500, |rng| {
        let frame = frames::any(rng);
        let mut padded = extracted(&[&frame[..], b"padding"].concat());
        assert!(padded.verify_checksum());
        assert_eq!(padded.offload.checksum, Checksum::Verified);

        let mut damaged = extracted(&frame);
        let at = rng.random_range(0..damaged.l4().len());
        damaged.l4_mut()[at] ^= 1 << rng.random_range(0..8);
        assert!(!damaged.verify_checksum());
    });
    let mut bad_ip_header = extracted(&bytes(&frames::UDP.replace("66bc", "66bd")));
    assert!(!bad_ip_header.verify_checksum());
}

#[test]
fn a_partial_checksum_is_detected_and_finished() {
    repeat(300, |rng| {
        let protocol = if rng.random() { Protocol::Tcp } else { Protocol::Udp };
        let frame = frames::random(rng, protocol, 33);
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
    repeat(20, |rng| {
        let frame = frames::any(rng);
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
