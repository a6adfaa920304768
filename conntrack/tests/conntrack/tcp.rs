//! TCP's states and windows.

use crate::frames::*;
use crate::tracker::*;

/// So near the top that the numbers wrap.
const ISN: u32 = u32::MAX - 500;

/// A segment whose numbers count from the start of each stream. The server's starts at 0.
fn client(flags: &'static str, seq: u32, ack: u32, len: usize) -> Vec<u8> {
    let seq = ISN.wrapping_add(seq);
    tcp_with(CLIENT, SERVER, Segment { flags, seq, ack, len, scale: Some(2), sack: None })
}

fn server(flags: &'static str, seq: u32, ack: u32, len: usize) -> Vec<u8> {
    let ack = ISN.wrapping_add(ack);
    tcp_with(SERVER, CLIENT, Segment { flags, seq, ack, len, scale: Some(4), sack: None })
}

fn checking() -> Tracker {
    let tracker = Tracker::default();
    tracker.ct.set_tcp_sequence_check(true);
    tracker
}

/// The client may then send 16,000 bytes.
fn established(tracker: Tracker) -> Tracker {
    let (syn, syn_ack) = (client("S", 0, 0, 0), server("S.", 0, 1, 0));
    for frame in [syn, syn_ack, client(".", 1, 1, 0), server(".", 1, 1, 0)] {
        assert_ne!(tracker.commit(&frame), "inv");
    }
    tracker
}

/// The connection's state as it is dumped, and its timeout.
fn status(tracker: &Tracker) -> String {
    let [connection] = &tracker.ct.dump(None, tracker.now)[..] else {
        panic!("not one connection")
    };
    let line = connection.to_string();
    let (_, state) = line.trim_end_matches(')').split_once("state=").unwrap();
    format!("{state} {}", connection.timeout.as_secs())
}

#[test]
fn a_connection_opens_closes_and_reopens() {
    for tracker in [Tracker::default(), checking()] {
        let steps = [
            (client("S", 0, 0, 0), "new", "SYN_SENT 120"),
            (server("S.", 0, 1, 0), "est|rpl", "SYN_RECV 60"),
            (server("S.", 0, 1, 0), "est|rpl", "SYN_RECV 60"),
            (client(".", 1, 1, 10), "est", "ESTABLISHED 432000"),
            (client("F.", 11, 1, 0), "est", "CLOSING 120"),
            (server(".", 1, 12, 5), "est|rpl", "TIME_WAIT 60"),
            (server("F.", 6, 12, 0), "est|rpl", "TIME_WAIT 30"),
            (client(".", 12, 7, 0), "est", "TIME_WAIT 120"),
            (client("S", 900_000, 0, 0), "new", "SYN_SENT 120"),
            (server("R.", 0, 900_001, 0), "est|rpl", "TIME_WAIT 10"),
            (server("S", 5, 0, 0), "new", "SYN_SENT 120"),
        ];
        for (step, (frame, state, after)) in steps.into_iter().enumerate() {
            assert_eq!((step, &*tracker.commit(&frame), &*status(&tracker)), (step, state, after));
        }
    }
}

#[test]
fn both_ends_may_open_at_once() {
    let tracker = checking();
    let syns = [client("S", 0, 0, 0), server("S", 0, 0, 0)];
    let answers = [client("S.", 0, 1, 0), server("S.", 0, 1, 0), client(".", 1, 1, 9)];
    for frame in syns.iter().chain(&answers) {
        assert_ne!(tracker.commit(frame), "inv");
    }
    assert_eq!(status(&tracker), "ESTABLISHED 432000");
}

#[test]
fn only_a_syn_or_an_ack_opens_a_connection() {
    let tracker = Tracker::default();
    for flags in ["", "SF", "SR", "F", "S.", "F.", "R", "R.", "FR."] {
        assert_eq!(tracker.commit(&tcp(CLIENT, SERVER, flags)), "inv", "{flags}");
    }
    assert!(tracker.dump().is_empty());
}

#[test]
fn the_client_alone_cannot_establish_a_connection() {
    for tracker in [Tracker::default(), checking()] {
        tracker.commit(&client("S", 0, 0, 0));
        for flags in ["S.", ".", "F."] {
            assert_eq!(tracker.track(&client(flags, 1, 1, 0)), "inv", "{flags}");
        }
    }
}

#[test]
fn neither_end_may_play_the_others_part_in_a_handshake() {
    let tracker = established(Tracker::default());
    assert_eq!(tracker.track(&server("S", 0, 0, 0)), "inv");
    assert_eq!(tracker.track(&client("S.", 0, 1, 0)), "inv");
    assert_eq!(tracker.track(&client("R", 1, 0, 0)), "est");
    assert_eq!(tracker.track(&server("S", 0, 0, 0)), "inv");
}

#[test]
fn a_refused_connection_admits_nothing_more() {
    let tracker = Tracker::default();
    tracker.commit(&client("S", 0, 0, 0));
    assert_eq!(tracker.track(&server("R.", 0, 1, 0)), "est|rpl");
    assert_eq!(tracker.track(&server(".", 1, 1, 0)), "new");
}

#[test]
fn segments_outside_the_scaled_window_change_nothing() {
    let tracker = established(checking());
    let strays = [
        client(".", 16_002, 1, 1),
        client(".", 0u32.wrapping_sub(20_000), 1, 1),
        client(".", 1, 100_000, 1),
        server("R", 1 << 30, 0, 0),
    ];
    for frame in &strays {
        assert_eq!(tracker.commit(frame), "inv");
    }
    assert_eq!(status(&tracker), "ESTABLISHED 432000");
    assert_eq!(tracker.track(&client(".", 15_000, 1, 1000)), "est");
    assert_eq!(established(Tracker::default()).track(&strays[0]), "est");
}

#[test]
fn a_refusal_must_acknowledge_the_syn() {
    let tracker = checking();
    tracker.commit(&client("S", 0, 0, 0));
    assert_eq!(tracker.track(&server("R", 0, 0, 0)), "inv");
    assert_eq!(tracker.track(&server("S.", 0, 1 << 20, 0)), "inv");
    assert_eq!(tracker.track(&client("S", 0, 0, 0)), "new");
}

#[test]
fn a_transfer_survives_segments_that_the_tracker_missed() {
    let tracker = established(checking());
    for round in 0..1000 {
        let (seq, end) = (1 + round * 8000, 1 + (round + 1) * 8000);
        if round % 3 != 1 {
            assert_eq!(tracker.track(&client(".", seq, 1, 8000)), "est");
        }
        if round % 3 != 2 {
            assert_eq!(tracker.track(&server(".", 1, end, 0)), "est|rpl");
        }
    }
}

#[test]
fn a_connection_picked_up_in_mid_stream_is_not_checked() {
    let tracker = checking();
    assert_eq!(tracker.commit(&client(".", 5000, 9000, 10)), "new");
    assert_eq!(status(&tracker), "ESTABLISHED 300");
    assert_eq!(tracker.track(&server(".", 9000, 5010, 0)), "est|rpl");
    assert_eq!(tracker.track(&client(".", 5_000_000, 9000, 10)), "est");
    assert_eq!(status(&tracker), "ESTABLISHED 432000");
}

#[test]
fn turning_checks_off_and_on_hangs_nothing() {
    let tracker = established(checking());
    for (check, seq) in [(false, 1 << 20), (true, 1 << 21)] {
        tracker.ct.set_tcp_sequence_check(check);
        assert_eq!(tracker.track(&client(".", seq, 1, 10)), "est");
    }
}

#[test]
fn an_answered_syn_replaces_a_connection_whose_close_was_missed() {
    let tracker = established(checking());
    assert_eq!(tracker.track(&client("S", 1 << 30, 0, 0)), "est");
    assert_eq!(status(&tracker), "ESTABLISHED 432000");
    assert_eq!(tracker.track(&server("S.", 1 << 29, (1 << 30) + 1, 0)), "est|rpl");
    assert_eq!(status(&tracker), "SYN_RECV 60");
    assert_eq!(tracker.track(&client(".", (1 << 30) + 1, (1 << 29) + 1, 0)), "est");
}

#[test]
fn a_reset_brings_expiry_forward() {
    let mut tracker = established(Tracker::default());
    tracker.wait(1000);
    assert_eq!(tracker.ct.len(tracker.now), 1);
    tracker.track(&server("R", 1, 0, 0));
    tracker.wait(10);
    assert_eq!(tracker.ct.len(tracker.now), 0);
}
