//! States, marks and timeouts of protocols other than TCP.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_conntrack::{Masked, Request, Zone, untrack};
use vswitch_packet::{Checksum, Pool, key};
use vswitch_property::for_all;

use crate::frames::*;
use crate::tracker::*;

#[test]
fn a_connection_is_new_until_it_is_answered() {
    let exchanges = [
        (udp(CLIENT, SERVER), udp(SERVER, CLIENT)),
        (tcp(CLIENT, SERVER, "S"), tcp(SERVER, CLIENT, "S.")),
        (ping("10.0.0.1", "10.0.0.2", 7), pong("10.0.0.2", "10.0.0.1", 7)),
        (ping("fd00::1", "fd00::2", 7), pong("fd00::2", "fd00::1", 7)),
        (raw("10.0.0.1", "10.0.0.2", 47, &[1; 8]), raw("10.0.0.2", "10.0.0.1", 47, &[2; 8])),
    ];
    for (request, reply) in exchanges {
        let tracker = Tracker::default();
        assert_eq!(tracker.track(&request), "new");
        assert!(tracker.dump().is_empty());
        assert_eq!(tracker.commit(&request), "new");
        assert_eq!(tracker.commit(&request), "new");
        assert_eq!(tracker.track(&reply), "est|rpl");
        assert_eq!(tracker.track(&request), "est");
        assert_eq!(tracker.dump().len(), 1);
    }
}

#[test]
fn sctp_is_tracked_by_its_ports() {
    let tracker = Tracker::default();
    let send = |src, dst, ports: [u8; 4]| {
        let mut packet = packet(&raw(src, dst, 132, &[&ports[..], &[0; 8]].concat()));
        packet.offload.checksum = Checksum::Verified;
        tracker.ct.execute(&mut packet, &commit(0), tracker.now).unwrap();
        state(&packet)
    };
    assert_eq!(send("10.0.0.1", "10.0.0.2", [0, 1, 0, 2]), "new");
    assert_eq!(send("10.0.0.2", "10.0.0.1", [0, 2, 0, 1]), "est|rpl");
    assert_eq!(send("10.0.0.2", "10.0.0.1", [0, 2, 0, 3]), "new");
}

#[test]
fn two_quick_queries_from_one_socket_are_no_stream() {
    let (request, reply, mut tracker) =
        (udp(CLIENT, SERVER), udp(SERVER, CLIENT), Tracker::default());
    for frame in [&request, &reply, &request, &reply] {
        tracker.commit(frame);
    }
    tracker.wait(29);
    assert_eq!(tracker.ct.len(tracker.now), 1);
    tracker.wait(1);
    assert!(tracker.dump().is_empty());
}

#[test]
fn connections_last_exactly_their_timeout() {
    let (request, reply) = (udp(CLIENT, SERVER), udp(SERVER, CLIENT));
    let cases: [(&[&[u8]], u64); 5] = [
        (&[&request], 30),
        (&[&request, &reply], 30),
        (&[&request, &reply, &request], 120),
        (&[&ping("10.0.0.1", "10.0.0.2", 7)], 30),
        (&[&raw("10.0.0.1", "10.0.0.2", 47, &[])], 600),
    ];
    for (frames, timeout) in cases {
        let mut tracker = Tracker::default();
        for frame in frames {
            tracker.wait(20);
            tracker.commit(frame);
        }
        tracker.wait(timeout - 1);
        assert_eq!(tracker.ct.len(tracker.now), 1);
        tracker.wait(1);
        assert!(tracker.dump().is_empty());
        assert_eq!(tracker.track(&reply), "new");
        assert_eq!(tracker.ct.len(tracker.now), 0);
    }
}

#[test]
fn the_key_describes_the_connection() {
    let tracker = Tracker::default();
    let marked = |value: u32, mask: u32| Request {
        mark: Masked { value, mask },
        label: Masked { value: u128::from(value) << 96, mask: u128::from(mask) << 96 },
        ..commit(3)
    };
    tracker.run(&udp(CLIENT, SERVER), &[marked(0x11ff, 0xff00), marked(0x22, 0xff)]);
    let mut reply =
        tracker.run(&udp(SERVER, CLIENT), &[Request { commit: false, ..marked(0, !0) }]);
    let expected = [
        (key::CT_ZONE, 3),
        (key::CT_MARK, 0x1122),
        (key::CT_LABEL, 0x1122 << 96),
        (key::CT_PROTO, 17),
        (key::CT_IPV4_SRC, 0x0a00_0001),
        (key::CT_IPV4_DST, 0x0a00_0002),
        (key::CT_TP_SRC, 4000),
        (key::CT_TP_DST, 80),
    ];
    assert_eq!(expected.map(|(bits, _)| (bits, reply.key.get(bits))), expected);
    untrack(&mut reply);
    assert_eq!(reply.key, packet(&udp(SERVER, CLIENT)).key);

    let elsewhere = tracker.run(&udp(SERVER, CLIENT), &[nat(3), nat(4)]);
    assert_eq!((state(&elsewhere), elsewhere.key.get(key::CT_MARK)), ("new".into(), 0));
}

#[test]
fn force_turns_a_connection_round() {
    let (tracker, force) = (Tracker::default(), Request { force: true, ..commit(0) });
    tracker.commit(&udp(CLIENT, SERVER));
    assert_eq!(state(&tracker.run(&udp(SERVER, CLIENT), &[nat(0), force.clone()])), "new");
    assert_eq!(tracker.track(&udp(CLIENT, SERVER)), "est|rpl");
    assert_eq!(state(&tracker.run(&udp(SERVER, CLIENT), &[force])), "est");
    assert_eq!(tracker.dump().len(), 1);
}

#[test]
fn damaged_packets_are_invalid() {
    let tracker = Tracker::default();
    for frame in [udp(CLIENT, SERVER), tcp(CLIENT, SERVER, "S"), ping("fd00::1", "fd00::2", 1)] {
        for len in 0..frame.len() {
            assert_eq!(tracker.commit(&frame[..len]), "inv");
        }
        let mut corrupt = frame.clone();
        *corrupt.last_mut().unwrap() ^= 1;
        assert_eq!(tracker.commit(&corrupt), "inv");
        assert_eq!(tracker.commit(&fragment(&frame, 1, 0..24, true)), "inv");
    }
    assert!(tracker.dump().is_empty());
}

#[test]
fn mangled_packets_never_panic() {
    let syn = Segment { flags: "S", scale: Some(3), ..Segment::default() };
    let six = tcp_with("[fd00::1]:1", "[fd00::2]:2", syn);
    let frames = [
        tcp_with(CLIENT, SERVER, syn),
        tcp(SERVER, CLIENT, "S."),
        error("10.0.0.9", "10.0.0.1", &tcp(CLIENT, SERVER, "S")),
        error("fd00::9", "fd00::1", &fragment(&six, 1, 0..24, true)),
        fragment(&six, 1, 0..24, true),
        fragment(&six, 1, 24..32, false),
        fragment(&udp(CLIENT, SERVER), 1, 0..8, true),
        fragment(&udp(CLIENT, SERVER), 1, 8..13, false),
        six,
    ];
    let random_port = vswitch_conntrack::NatRange { random: true, ..Default::default() };
    let request = snat(0, random_port);
    // Four times in five, a byte that is the number of an IPv6 extension header or of ICMP.
    let byte = (0..5usize, any::<u8>()).prop_map(|(choice, other)| [0, 1, 44, 60, other][choice]);
    let mangled = (0..frames.len(), vec((any::<Index>(), byte), 0..4));
    for_all(100, vec(mangled, 0..1100), |packets| {
        let (tracker, mut pool) = (Tracker::default(), Pool::default());
        tracker.ct.set_tcp_sequence_check(true);
        for (choice, damage) in packets {
            let mut frame = frames[choice].clone();
            for (at, byte) in damage {
                *at.get_mut(&mut frame[12..]) = byte;
            }
            let mut packet = packet(&frame);
            packet.offload.checksum = Checksum::Verified;
            if packet.key.get(key::IP_FRAG) != 0 {
                tracker.ct.reassemble(packet, Zone(0), 0, &mut pool, tracker.now);
            } else if tracker.ct.execute(&mut packet, &request, tracker.now).is_ok() {
                assert!(!state(&packet).is_empty());
            }
        }
    });
}
