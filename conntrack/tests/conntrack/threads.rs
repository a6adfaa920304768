//! Threads that race on one table.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use vswitch_conntrack::{Conntrack, Filter, NatRange, Request, Zone, untrack};
use vswitch_packet::{Packet, Time, key};

use crate::frames::udp;
use crate::tracker::*;

/// Sends packets between the server and numbered clients.
struct Sender<'a>(&'a Conntrack, Box<Packet>);

impl<'a> Sender<'a> {
    fn new(ct: &'a Conntrack) -> Self {
        Self(ct, packet(&udp("10.0.0.1:80", SERVER)))
    }

    fn send(&mut self, client: u32, is_reply: bool, request: &Request, now: Time) -> &Packet {
        let Self(ct, packet) = self;
        let mut ends = [0x0b00_0000 + client, 0x0a00_0002];
        ends.rotate_left(is_reply.into());
        untrack(packet);
        packet.set(key::IPV4_SRC, ends[0].into());
        packet.set(key::IPV4_DST, ends[1].into());
        packet.set(key::TP_SRC, 80);
        ct.execute(packet, request, now).unwrap();
        packet
    }
}

/// Runs `work` on two threads that start together.
fn race<T: Send>(work: impl Fn(bool) -> T + Sync) -> [T; 2] {
    let (start, work) = (&Barrier::new(2), &work);
    thread::scope(|scope| {
        let spawn = |second| {
            scope.spawn(move || {
                start.wait();
                work(second)
            })
        };
        [false, true].map(spawn).map(|thread| thread.join().unwrap())
    })
}

#[test]
fn both_directions_committed_at_once_make_one_connection() {
    let ct = Conntrack::default();
    let [one, other] = race(|is_reply| {
        let mut sender = Sender::new(&ct);
        let send = |client| state(sender.send(client, is_reply, &commit(0), Time(0)));
        (0..20_000).map(send).collect::<Vec<_>>()
    });
    for (one, other) in one.iter().zip(&other) {
        assert!(matches!((&**one, &**other), ("new", "est|rpl") | ("est|rpl", "new")));
    }
    assert_eq!(ct.len(Time(0)), 20_000);
}

#[test]
fn racing_commits_agree_on_ports_and_share_none() {
    let range = NatRange { ports: Some(1024..=65535), ..to("192.0.2.1") };
    let (ct, request) = (Conntrack::default(), snat(0, range));
    let [one, other] = race(|_| {
        let mut sender = Sender::new(&ct);
        let port = |client| sender.send(client, false, &request, Time(0)).key.get(key::TP_SRC);
        (0..20_000).map(port).collect::<Vec<_>>()
    });
    assert!(one == other);
    assert_eq!(one.into_iter().collect::<HashSet<_>>().len(), 20_000);
}

#[test]
fn live_connections_outlast_growth_expiry_and_flushes_around_them() {
    let (ct, clock) = (Conntrack::default(), AtomicU64::new(0));
    let now = || Time(0) + Duration::from_millis(clock.load(Relaxed));
    let mut sender = Sender::new(&ct);
    for client in 0..100 {
        sender.send(client, false, &commit(0), now());
    }
    let traffic = |second: bool| {
        let mut sender = Sender::new(&ct);
        for step in 0..30_000 {
            assert_eq!(state(sender.send(step % 100, true, &nat(0), now())), "est|rpl");
            let churn = Request { force: true, ..commit(1 + step as u16 % 2) };
            sender.send(step, second, &churn, now());
            clock.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let threads = scope.spawn(|| race(traffic));
        while !threads.is_finished() {
            ct.sweep(now());
            ct.flush(&Filter { zone: Some(Zone(1)), ..Filter::default() });
            assert_eq!(ct.dump(Some(Zone(0)), now()).len(), 100);
        }
    });
    assert_eq!(ct.len(now()), ct.dump(None, now()).len());
    ct.flush(&Filter::default());
    assert_eq!([0, 1, 2].map(|zone| ct.zone_limit(Zone(zone), now()).count), [0; 3]);
}
