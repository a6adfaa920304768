//! A dry run must predict what the tracker then does, and leave no trace in it.

use vswitch_conntrack::{CommitError, ConnectionHint, DryRun, NatRange, Request, Zone};

use crate::frames::*;
use crate::isolation::open;
use crate::tracker::*;

/// Tries `requests` in a dry run, then runs them. Returns the state of the packet, which is from port 1.
#[track_caller]
fn predict(tracker: &Tracker, frame: &[u8], requests: &[Request]) -> Result<String, CommitError> {
    let (before, mut dry_run) = (tracker.dump(), DryRun::new(&tracker.ct));
    let (mut predicted, mut real) = (packet(frame), packet(frame));
    let verdict = (requests.iter())
        .try_for_each(|request| dry_run.execute(1, &mut predicted, request, tracker.now).map(drop));
    assert_eq!(tracker.dump(), before);

    let run = |request| {
        tracker.ct.execute_from(1, &mut real, request, ConnectionHint::default(), tracker.now)
    };
    assert_eq!(verdict, requests.iter().try_for_each(run));
    verdict?;
    assert_eq!((predicted.key, predicted.bytes()), (real.key, real.bytes()));
    Ok(state(&real))
}

#[test]
fn a_translated_connection_is_followed_from_its_opening_to_its_reopening() {
    const SERVICE: &str = "10.96.0.1:443";
    let (tracker, pipeline) = (Tracker::default(), [nat(1), dnat(1, to(SERVER)), nat(1)]);
    for (frame, expected) in [
        (tcp(CLIENT, SERVICE, "S"), "new|dnat"),
        (tcp(SERVER, CLIENT, "S."), "est|rpl|snat"),
        (tcp(CLIENT, SERVICE, "."), "est|dnat"),
        (tcp(CLIENT, SERVICE, "R"), "est|dnat"),
        (tcp(CLIENT, SERVICE, "S"), "new|dnat"),
    ] {
        assert_eq!(predict(&tracker, &frame, &pipeline).unwrap(), expected);
    }
}

#[test]
fn nat_avoids_the_ports_of_live_connections_until_there_are_none() {
    let tracker = Tracker::default();
    let request = [snat(0, NatRange { ports: Some(5000..=5007), ..to("192.0.2.1") })];
    let send = |host| predict(&tracker, &udp(&format!("10.1.0.{host}:4000"), SERVER), &request);
    (1..=8).for_each(|host| assert_eq!(send(host).unwrap(), "new|snat"));
    assert_eq!(send(9), Err(CommitError::NatExhausted));
}

#[test]
fn a_zone_at_its_limit_refuses_only_new_connections() {
    let tracker = Tracker::default();
    tracker.ct.set_zone_limit(Zone(1), 1);
    let send = |source| predict(&tracker, &udp(source, SERVER), &[commit(1)]);
    assert!(send(CLIENT).is_ok() && send(CLIENT).is_ok());
    assert_eq!(send("10.0.0.3:1"), Err(CommitError::ZoneLimit));
}

#[test]
fn a_port_at_its_share_is_refused_though_there_is_room() {
    let tracker = Tracker::default();
    tracker.ct.set_max_connections(1050);
    let frame = |port| udp(&format!("10.0.0.1:{port}"), SERVER);
    for port in 1..1024 {
        let packet = &mut packet(&frame(port));
        tracker
            .ct
            .execute_from(1, packet, &commit(0), ConnectionHint::default(), tracker.now)
            .unwrap();
    }
    assert!(predict(&tracker, &frame(1024), &[commit(0)]).is_ok());
    assert_eq!(predict(&tracker, &frame(1025), &[commit(0)]), Err(CommitError::TableFull));
}

#[test]
fn a_flood_gives_way_in_a_full_range() {
    let tracker = Tracker::default();
    let request = [snat(0, NatRange { ports: Some(5000..=5007), ..to("192.0.2.1") })];
    assert_eq!(open(&tracker, 2, 0..8, &request[0]), 8);
    let send = |host| predict(&tracker, &tcp(&format!("10.1.0.{host}:1"), SERVER, "S"), &request);
    (1..=2).for_each(|host| assert_eq!(send(host).unwrap(), "new|snat"));
    assert_eq!(send(3), Err(CommitError::NatExhausted));
}

#[test]
fn a_packet_that_looks_like_a_translated_one_still_needs_room() {
    let tracker = Tracker::default();
    tracker.ct.set_zone_limit(Zone(1), 1);
    let request = [snat(1, to("192.0.2.1"))];
    assert!(predict(&tracker, &udp(CLIENT, SERVER), &request).is_ok());
    let own = udp("192.0.2.1:4000", SERVER);
    assert_eq!(predict(&tracker, &own, &request), Err(CommitError::ZoneLimit));
}

#[test]
fn a_port_at_its_share_of_a_zone_is_refused_though_there_is_room() {
    let tracker = Tracker::default();
    tracker.ct.set_zone_limit(Zone(1), 1050);
    assert_eq!(open(&tracker, 2, 0..1, &commit(1)), 1);
    assert_eq!(open(&tracker, 1, 0..1050, &commit(1)), 1024);
    assert_eq!(predict(&tracker, &udp(CLIENT, SERVER), &[commit(1)]), Err(CommitError::ZoneLimit));
}
