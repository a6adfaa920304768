//! What a subscriber hears of UDP connections with destination NAT.

use std::sync::mpsc;

use vswitch_conntrack::{Changes, UdpDnat, Zone};

use crate::frames::{tcp, udp};
use crate::tracker::{CLIENT, SERVER, Tracker, commit, dnat, snat, to};

const SERVICE: &str = "10.96.0.1:53";

fn redirection(server: &str) -> UdpDnat {
    let [original, reply] =
        [[CLIENT, SERVICE], [server, CLIENT]].map(|ends| ends.map(|end| end.parse().unwrap()));
    UdpDnat { zone: Zone(1), original, reply }
}

#[test]
fn only_redirections_are_reported_as_they_come_and_go() {
    let (mut tracker, (wake, woken)) = (Tracker::default(), mpsc::channel());
    tracker.ct.subscribe(move || wake.send(()).unwrap());
    for request in [dnat(0, to(SERVER)), dnat(1, to(SERVER)), snat(2, to(SERVER)), commit(3)] {
        tracker.run(&udp(CLIENT, SERVICE), &[request]);
    }
    tracker.run(&tcp(CLIENT, SERVICE, "S"), &[dnat(1, to(SERVER))]);
    let (old, new) = (redirection(SERVER), redirection("10.0.0.3:80"));
    assert_eq!(tracker.ct.take_changes().redirections, [old]);

    tracker.wait(30);
    tracker.run(&udp(CLIENT, SERVICE), &[dnat(1, to("10.0.0.3:80"))]);
    assert_eq!(tracker.ct.take_changes().redirections, [old, new]);
    assert_eq!(woken.try_iter().count(), 2);
    tracker.ct.flush_redirection(&old);
    assert_eq!([old, new].map(|it| tracker.ct.mark_of(&it, tracker.now)), [None, Some(0)]);

    tracker.ct.unsubscribe();
    tracker.ct.flush_redirection(&new);
    assert_eq!(tracker.ct.mark_of(&new, tracker.now), None);
    assert_eq!(tracker.ct.take_changes(), Changes::default());
}

#[test]
fn a_subscriber_finds_a_connection_however_soon_it_looks() {
    let (tracker, (wake, woken)) = (Tracker::default(), mpsc::sync_channel(0));
    tracker.ct.subscribe(move || wake.send(()).unwrap());
    for port in 1..=500 {
        std::thread::scope(|scope| {
            let frame = udp(&format!("10.0.0.1:{port}"), SERVICE);
            let tracker = &tracker;
            scope.spawn(move || tracker.run(&frame, &[dnat(1, to(SERVER))]));
            woken.recv().unwrap();
            let created = tracker.ct.take_changes().redirections[0];
            assert_eq!(tracker.ct.mark_of(&created, tracker.now), Some(0));
        });
    }
}

#[test]
fn the_queue_is_bounded_and_says_when_it_overflowed() {
    let tracker = Tracker::default();
    tracker.ct.subscribe(|| ());
    for port in 1..=17_000 {
        tracker.run(&udp(&format!("10.0.0.1:{port}"), SERVICE), &[dnat(1, to(SERVER))]);
    }
    let changes = tracker.ct.take_changes();
    assert_eq!((changes.redirections.len(), changes.overflowed), (16_384, true));
    assert_eq!(tracker.ct.take_changes(), Changes::default());
    assert_eq!([20_000, 5].map(|most| tracker.ct.redirections(most).len()), [17_000, 5]);
}
