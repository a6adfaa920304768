//! What a subscriber hears of connections.

use std::net::SocketAddr;
use std::sync::mpsc;

use vswitch_conntrack::{Changes, ConnectionId, Flow, Masked, Request, Scope, Transport, Zone};

use crate::frames::{tcp, udp};
use crate::tracker::{CLIENT, SERVER, Tracker, commit, dnat, snat, to};

const SERVICE: &str = "10.96.0.1:53";

fn redirection(server: &str) -> ConnectionId {
    let [original, reply] = [[CLIENT, SERVICE], [server, CLIENT]].map(|ends| {
        let [src, dst] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
        let transport = Transport::Ports { src: src.port(), dst: dst.port() };
        Flow { src: src.ip(), dst: dst.ip(), transport }
    });
    ConnectionId { zone: Zone(1), protocol: 17, original, reply }
}

fn marking(zone: u16, value: u32) -> Request {
    Request { mark: Masked { value, mask: u32::MAX }, ..commit(zone) }
}

fn heard(tracker: &Tracker) -> Vec<ConnectionId> {
    tracker.ct.take_changes(usize::MAX).connections
}

fn mark_of(tracker: &Tracker, id: ConnectionId) -> Option<u32> {
    tracker.ct.connection(&id, Scope::Deletable, tracker.now).map(|it| it.mark)
}

#[test]
fn of_unmarked_connections_only_redirections_are_reported_as_they_come_and_go() {
    let (mut tracker, (wake, woken)) = (Tracker::default(), mpsc::channel());
    tracker.ct.subscribe(Scope::Deletable, move || wake.send(()).unwrap());
    for request in [dnat(0, to(SERVER)), dnat(1, to(SERVER)), snat(2, to(SERVER)), commit(3)] {
        tracker.run(&udp(CLIENT, SERVICE), &[request]);
    }
    tracker.run(&tcp(CLIENT, SERVICE, "S"), &[dnat(1, to(SERVER))]);
    let (old, new) = (redirection(SERVER), redirection("10.0.0.3:80"));
    assert_eq!(heard(&tracker), [old]);

    tracker.wait(30);
    tracker.run(&udp(CLIENT, SERVICE), &[dnat(1, to("10.0.0.3:80"))]);
    assert_eq!(heard(&tracker), [old, new]);
    assert_eq!(woken.try_iter().count(), 2);
    tracker.ct.flush_connection(&old);
    assert_eq!([old, new].map(|it| mark_of(&tracker, it)), [None, Some(0)]);

    tracker.ct.unsubscribe();
    tracker.ct.flush_connection(&new);
    assert_eq!(mark_of(&tracker, new), None);
    assert_eq!(tracker.ct.take_changes(1), Changes::default());
}

#[test]
fn a_connection_is_followed_from_its_mark_until_it_is_over() {
    let tracker = Tracker::default();
    tracker.ct.subscribe(Scope::Deletable, || ());
    tracker.run(&tcp(CLIENT, SERVER, "S"), &[marking(0, 1), commit(1)]);
    tracker.run(&tcp(SERVER, CLIENT, "S."), &[commit(1)]);
    assert_eq!(heard(&tracker), []);

    (0..2).for_each(|_| drop(tracker.run(&tcp(CLIENT, SERVER, "."), &[marking(1, 1)])));
    let [id] = heard(&tracker)[..] else { panic!("one change") };
    assert_eq!(mark_of(&tracker, id), Some(1));
    tracker.run(&tcp(CLIENT, SERVER, "R"), &[commit(1)]);
    assert_eq!(mark_of(&tracker, id), None);
    assert!(tracker.ct.connection(&id, Scope::All, tracker.now).is_some());
}

#[test]
fn a_subscriber_to_all_hears_of_each_new_state() {
    let tracker = Tracker::default();
    tracker.ct.subscribe(Scope::All, || ());
    for (from, to, flags, changes) in
        [(CLIENT, SERVER, "S", 1), (SERVER, CLIENT, "S.", 1), (CLIENT, SERVER, ".", 1)]
            .into_iter()
            .chain([(CLIENT, SERVER, ".", 0), (CLIENT, SERVER, "R", 1)])
    {
        tracker.run(&tcp(from, to, flags), &[commit(1)]);
        assert_eq!(heard(&tracker).len(), changes, "{flags}");
    }
}

#[test]
fn a_subscriber_finds_a_connection_however_soon_it_looks() {
    let (tracker, (wake, woken)) = (Tracker::default(), mpsc::sync_channel(0));
    tracker.ct.subscribe(Scope::Deletable, move || wake.send(()).unwrap());
    for port in 1..=500 {
        std::thread::scope(|scope| {
            let frame = udp(&format!("10.0.0.1:{port}"), SERVICE);
            let tracker = &tracker;
            scope.spawn(move || tracker.run(&frame, &[dnat(1, to(SERVER))]));
            woken.recv().unwrap();
            assert_eq!(mark_of(tracker, heard(tracker)[0]), Some(0));
        });
    }
}

#[test]
fn each_queue_is_bounded_and_says_when_it_overflowed() {
    let tracker = Tracker::default();
    tracker.ct.subscribe(Scope::Deletable, || ());
    let rush = |request: Request| {
        for port in 1..=17_000 {
            tracker.run(&udp(&format!("10.0.0.1:{port}"), SERVICE), std::slice::from_ref(&request));
        }
    };
    let take = |most| {
        let Changes { connections, has_more, lost_redirected, lost_others } =
            tracker.ct.take_changes(most);
        (connections.len(), has_more, [lost_redirected, lost_others])
    };
    rush(marking(2, 1));
    assert_eq!(take(4), (4, true, [false, true]));
    rush(dnat(1, to(SERVER)));
    assert_eq!(take(0), (16_384, true, [true, false]));
    assert_eq!(take(20_000), (16_380, false, [false, false]));
    let listed = [20_000, 5].map(|most| tracker.ct.connections_in(Scope::Deletable, most).len());
    assert_eq!(listed, [2 * 17_000, 2 * 5]);
}
