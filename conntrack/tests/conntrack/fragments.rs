//! Reassembly.

use std::ops::Range;

use vswitch_conntrack::{Reassembly, Zone};
use vswitch_packet::{Pool, key};

use crate::frames::*;
use crate::tracker::*;

/// A UDP datagram of each family, with `len` bytes behind the IP header.
fn datagrams(len: usize) -> [Vec<u8>; 2] {
    let payload: Vec<u8> = (8..len).map(|at| at as u8).collect();
    [udp_with(CLIENT, SERVER, &payload), udp_with("[fd00::1]:1", "[fd00::2]:2", &payload)]
}

/// The packet's mark is its source, to tell whose metadata the whole packet has.
fn offer(tracker: &Tracker, frame: &[u8], zone: u16, source: u32) -> Reassembly {
    let mut packet = packet(frame);
    packet.key.set(key::PKT_MARK, source.into());
    tracker.ct.reassemble(packet, Zone(zone), source, &mut Pool::default(), tracker.now)
}

/// Sends parts of a datagram of 64 bytes, and gives a letter for the fate of each.
fn fates(tracker: &Tracker, whole: &[u8], parts: &[Range<usize>]) -> String {
    let fate = |part: &Range<usize>| match offer(
        tracker,
        &fragment(whole, 0, part.clone(), part.end != 64),
        0,
        0,
    ) {
        Reassembly::Whole(packet) => {
            assert_eq!(packet.bytes(), whole);
            'W'
        }
        Reassembly::Held => 'h',
        Reassembly::Rejected => 'r',
    };
    parts.iter().map(fate).collect()
}

#[test]
fn fragments_are_judged_as_linux_judges_them() {
    let cases: [(&[Range<usize>], &str, u64); 8] = [
        (&[0..32, 32..64], "hW", 0),
        (&[48..64, 0..16, 16..48], "hhW", 0),
        // Duplicates do no harm.
        (&[0..16, 16..32, 0..16, 8..24, 32..64], "hhrrW", 0),
        // An overlap, data past the end, an end before data, or no data, spoils the datagram.
        (&[0..32, 24..40, 32..64], "hrh", 1),
        (&[16..24, 0..32, 32..64], "hrh", 1),
        (&[32..64, 64..72, 0..32], "hrh", 1),
        (&[64..72, 32..64], "hr", 1),
        (&[0..32, 32..32, 32..64], "hrh", 1),
    ];
    for whole in datagrams(64) {
        for (parts, expected, abandoned) in cases {
            let tracker = Tracker::default();
            assert_eq!(fates(&tracker, &whole, parts), expected, "{parts:?}");
            assert_eq!(tracker.ct.sweep(tracker.now).fragments_expired, abandoned, "{parts:?}");
        }
    }
}

#[test]
fn ipv4_trims_an_odd_length_and_ipv6_refuses_it() {
    let (tracker, [four, six]) = (Tracker::default(), datagrams(64));
    assert_eq!(fates(&tracker, &four, &[0..35, 32..64]), "hW");
    assert_eq!(fates(&tracker, &six, &[0..35, 32..64]), "rh");
}

#[test]
fn a_first_ipv6_fragment_needs_its_transport_header() {
    let tiny = fragment(&tcp("[fd00::1]:1", "[fd00::2]:2", "S"), 1, 0..8, true);
    assert!(matches!(offer(&Tracker::default(), &tiny, 0, 0), Reassembly::Rejected));
}

#[test]
fn an_oversized_datagram_is_rejected() {
    let (tracker, [four, six]) = (Tracker::default(), datagrams(64));
    for whole in [&four, &six] {
        let beyond = fragment(whole, 1, 65_528..65_544, false);
        assert!(matches!(offer(&tracker, &beyond, 0, 0), Reassembly::Rejected));
    }
    // The payload would fit, but not with its header.
    offer(&tracker, &fragment(&four, 2, 0..60_000, true), 0, 0);
    let last = fragment(&four, 2, 60_000..65_530, false);
    assert!(matches!(offer(&tracker, &last, 0, 0), Reassembly::Rejected));
    assert_eq!(tracker.ct.sweep(tracker.now).fragments_expired, 1);
}

#[test]
fn fragments_expire_whether_or_not_they_are_swept() {
    for (whole, timeout) in datagrams(64).into_iter().zip([30, 60]) {
        let mut tracker = Tracker::default();
        assert_eq!(fates(&tracker, &whole, &[0..8, 8..16]), "hh");
        tracker.wait(timeout - 1);
        assert_eq!(tracker.ct.sweep(tracker.now).fragments_expired, 0);
        tracker.wait(1);
        assert_eq!(fates(&tracker, &whole, &[16..32, 32..64]), "hh");
        tracker.wait(timeout);
        assert_eq!(tracker.ct.sweep(tracker.now).fragments_expired, 4);
    }
}

#[test]
fn many_fragments_are_tracked_as_one_packet_and_leave_as_they_came() {
    for whole in datagrams(60_000) {
        let tracker = Tracker::default();
        let piece = |at| fragment(&whole, 0, at..at + 400, at + 400 < 60_000);
        let pieces: Vec<_> = (0..60_000).step_by(400).map(piece).collect();
        let last = pieces.iter().rev().map(|piece| offer(&tracker, piece, 0, 0)).last();
        let Some(Reassembly::Whole(mut packet)) = last else { panic!("{last:?}") };
        tracker.ct.execute(&mut packet, &commit(0), tracker.now).unwrap();
        assert_eq!(state(&packet), "new");
        let mut sent = Vec::new();
        packet.fragment(&mut Pool::default(), |piece| sent.push(piece.bytes().to_vec())).unwrap();
        assert!(sent == pieces);
    }
}

#[test]
fn zones_are_kept_apart_and_the_last_fragment_gives_the_metadata() {
    let (tracker, [whole, _]) = (Tracker::default(), datagrams(64));
    let halves = [fragment(&whole, 9, 0..32, true), fragment(&whole, 9, 32..64, false)];
    assert!(matches!(offer(&tracker, &halves[0], 1, 10), Reassembly::Held));
    assert!(matches!(offer(&tracker, &halves[1], 2, 20), Reassembly::Held));
    for (half, zone, source) in [(&halves[1], 1, 11), (&halves[0], 2, 21)] {
        let Reassembly::Whole(packet) = offer(&tracker, half, zone, source) else { panic!() };
        assert_eq!(packet.key.get(key::PKT_MARK), source.into());
    }
}

#[test]
fn congestion_in_one_fragment_marks_the_whole() {
    let [_, whole] = datagrams(64);
    for (first, last, expected) in [(2, 3, Some(3)), (2, 2, Some(2)), (0, 3, None)] {
        let tracker = Tracker::default();
        let [_, outcome] = [(0..32, first), (32..64, last)].map(|(part, ecn)| {
            let mut frame = packet(&fragment(&whole, 0, part.clone(), part.start == 0));
            frame.set(key::IP_ECN, ecn);
            offer(&tracker, frame.bytes(), 0, 0)
        });
        let ecn =
            if let Reassembly::Whole(it) = outcome { Some(it.key.get(key::IP_ECN)) } else { None };
        assert_eq!(ecn, expected);
    }
}

#[test]
fn sources_that_spray_leave_room_for_others() {
    let (mut tracker, [whole, _]) = (Tracker::default(), datagrams(64));
    let spray = |tracker: &Tracker, source: u16| {
        let junk = |id| offer(tracker, &fragment(&whole, id, 0..8000, true), source, source.into());
        (0..).map(junk).take_while(|fate| matches!(fate, Reassembly::Held)).count() * 8000
    };
    let held: Vec<_> = (1..=8).map(|source| spray(&tracker, source)).collect();
    assert!(held[0] > 2 << 20 && held[0] < 4 << 20 && held.iter().sum::<usize>() < 16 << 20);
    assert_eq!(fates(&tracker, &whole, &[0..32, 32..64]), "hW");
    tracker.wait(30);
    assert_eq!(spray(&tracker, 1), held[0]);
}
