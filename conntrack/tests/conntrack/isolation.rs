//! What a port that floods leaves for the others.

use std::ops::Range;

use vswitch_conntrack::{CommitError, ConnectionHint, NatRange, Request, Zone};
use vswitch_packet::key;

use crate::frames::*;
use crate::tracker::*;

const FLOODER: u8 = 1;
const VICTIM: u8 = 2;

/// Sends a SYN from each of `ports` of the host on port `source`, and counts those committed.
pub fn open(tracker: &Tracker, source: u8, ports: Range<u16>, request: &Request) -> usize {
    let mut packet = packet(&tcp(&format!("10.0.{source}.1:1"), SERVER, "S"));
    let sender = packet.key.get(key::IPV4_SRC);
    let commit = |port: u16| -> Result<(), CommitError> {
        vswitch_conntrack::untrack(&mut packet);
        packet.set(key::IPV4_SRC, sender);
        packet.set(key::TP_SRC, port.into());
        tracker.ct.execute_from(
            source.into(),
            &mut packet,
            request,
            ConnectionHint::default(),
            tracker.now,
        )
    };
    ports.map(commit).filter(Result::is_ok).count()
}

#[test]
fn a_syn_flood_leaves_established_connections_and_room_for_new_ones() {
    let mut tracker = Tracker::default();
    tracker.ct.set_max_connections(3201);
    open(&tracker, VICTIM, 1..2, &commit(0));
    tracker.track(&tcp(SERVER, "10.0.2.1:1", "S."));
    tracker.track(&tcp("10.0.2.1:1", SERVER, "."));
    // The second time, on what expired connections gave back.
    for _ in 0..2 {
        assert_eq!(open(&tracker, FLOODER, 0..5000, &commit(0)), 3000);
        assert_eq!(open(&tracker, FLOODER, 0..10, &commit(1)), 0);
        assert_eq!(tracker.track(&tcp("10.0.2.1:1", SERVER, ".")), "est");
        assert_eq!(open(&tracker, VICTIM, 2..500, &commit(0)), 200);
        tracker.wait(120);
    }
}

#[test]
fn a_limited_zone_is_shared_only_among_the_ports_that_use_it() {
    let tracker = Tracker::default();
    tracker.ct.set_default_zone_limit(1601);
    assert_eq!(open(&tracker, FLOODER, 0..2000, &commit(1)), 1601);

    open(&tracker, VICTIM, 0..1, &commit(2));
    assert_eq!(open(&tracker, FLOODER, 0..2000, &commit(2)), 1500);
    assert_eq!(open(&tracker, VICTIM, 1..200, &commit(2)), 100);
    assert_eq!(tracker.ct.zone_limit(Zone(2), tracker.now).count, 1601);
}

#[test]
fn a_syn_flood_cannot_keep_a_range_of_ports_from_others() {
    let tracker = Tracker::default();
    let request = snat(0, NatRange { ports: Some(5000..=5099), ..to("192.0.2.1") });
    assert_eq!(open(&tracker, FLOODER, 0..200, &request), 100);
    assert_eq!(open(&tracker, VICTIM, 0..20, &request), 20);
    assert_eq!(open(&tracker, FLOODER, 200..400, &request), 0);
    assert_eq!(tracker.dump().iter().filter(|line| line.contains("src=10.0.2.1")).count(), 20);
}

#[test]
fn established_connections_keep_their_ports_from_anyone() {
    let tracker = Tracker::default();
    let request = snat(0, NatRange { ports: Some(5000..=5019), ..to("192.0.2.1") });
    assert_eq!(open(&tracker, FLOODER, 5000..5020, &request), 20);
    for port in 5000..5020 {
        tracker.run(&tcp(SERVER, &format!("192.0.2.1:{port}"), "S."), &[nat(0)]);
        tracker.run(&tcp(&format!("10.0.1.1:{port}"), SERVER, "."), &[nat(0)]);
    }
    assert_eq!(open(&tracker, VICTIM, 0..5, &request), 0);
}
