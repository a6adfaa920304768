//! Translation, and the choice of addresses and ports.

use std::collections::HashSet;

use vswitch_conntrack::{CommitError, Masked, NatRange, Request};
use vswitch_packet::{Checksum, checksum, key};

use crate::frames::*;
use crate::tracker::*;

const SERVICE: &str = "10.96.0.1:443";

fn source_port(tracker: &Tracker, src: &str, request: &Request) -> Result<u16, CommitError> {
    let mut packet = packet(&udp(src, SERVER));
    tracker.ct.execute(&mut packet, request, tracker.now)?;
    Ok(packet.key.get(key::TP_SRC) as u16)
}

#[test]
fn the_first_packet_decides_the_translation() {
    let families = [
        [CLIENT, SERVICE, SERVER, "10.0.0.3:1"],
        ["[fd00::1]:4000", "[fd96::1]:443", "[fd00::2]:80", "[fd00::3]:1"],
    ];
    for [client, service, server, other] in families {
        let tracker = Tracker::default();
        let (first, later) = ([dnat(1, to(server))], [dnat(1, to(other))]);
        tracker.expect(&tcp(client, service, "S"), &first, &tcp(client, server, "S"), "new|dnat");
        let (from_server, from_service) = (tcp(server, client, "S."), tcp(service, client, "S."));
        tracker.expect(&from_server, &[nat(1)], &from_service, "est|rpl|snat");
        tracker.expect(&from_server, &[commit(1)], &from_server, "est|rpl");
        tracker.expect(&tcp(client, service, "."), &later, &tcp(client, server, "."), "est|dnat");
    }
}

#[test]
fn a_range_does_nothing_without_commit() {
    let (frame, request) = (udp(CLIENT, SERVICE), Request { commit: false, ..dnat(1, to(SERVER)) });
    Tracker::default().expect(&frame, &[request], &frame, "new");
}

#[test]
fn a_translated_packet_finds_its_connection_and_is_translated_once() {
    let tracker = Tracker::default();
    let mark = Request { mark: Masked { value: 5, mask: !0 }, ..commit(1) };
    let pipeline = [nat(1), dnat(1, to(SERVER)), mark, nat(1), snat(1, to("192.0.2.1"))];
    tracker.expect(&udp(CLIENT, SERVICE), &pipeline, &udp(CLIENT, SERVER), "new|dnat");
    tracker.expect(&udp(SERVER, CLIENT), &pipeline, &udp(SERVICE, CLIENT), "est|rpl|snat");
    tracker.expect(&udp(CLIENT, SERVICE), &pipeline, &udp(CLIENT, SERVER), "est|dnat");
    let only = "udp,orig=(src=10.0.0.1,dst=10.96.0.1,sport=4000,dport=443),\
                reply=(src=10.0.0.2,dst=10.0.0.1,sport=80,dport=4000),zone=1,mark=5";
    assert_eq!(tracker.dump(), [only]);
}

#[test]
fn a_redirected_packet_may_be_committed_again_after_another_zone() {
    let tracker = Tracker::default();
    let mark = Request { mark: Masked { value: 5, mask: !0 }, ..commit(1) };
    let out = [dnat(1, to(SERVER)), nat(2), mark];
    let exchange = |sent, answered| {
        tracker.expect(&tcp(CLIENT, SERVICE, sent), &out, &tcp(CLIENT, SERVER, sent), "new");
        let (answer, seen) = (tcp(SERVER, CLIENT, answered), tcp(SERVICE, CLIENT, answered));
        tracker.expect(&answer, &[nat(1)], &seen, "est|rpl|snat");
    };
    exchange("S", "S.");
    exchange(".", "R.");
    exchange(".", "R.");
    let kept = tracker.ct.dump(None, tracker.now);
    assert!(kept.len() == 1 && kept[0].mark == 0);
}

#[test]
fn a_commit_whose_replies_would_reach_another_host_is_refused() {
    let tracker = Tracker::default();
    tracker.run(&udp(CLIENT, SERVER), &[snat(0, to("192.0.2.1"))]);
    assert_eq!(source_port(&tracker, "192.0.2.1:4000", &commit(0)), Err(CommitError::NatExhausted));
}

#[test]
fn a_packet_rewritten_between_two_runs_is_tracked_afresh() {
    let tracker = Tracker::default();
    let mut packet = tracker.run(&udp(CLIENT, SERVICE), &[dnat(1, to(SERVER))]);
    packet.set(key::TP_DST, 81);
    tracker.ct.execute(&mut packet, &commit(1), tracker.now).unwrap();
    assert_eq!((state(&packet), tracker.dump().len()), ("new".into(), 2));
}

#[test]
fn a_hairpin_is_translated_in_two_zones() {
    let (tracker, pod, gateway) = (Tracker::default(), "10.0.0.2:4000", "10.0.0.254:4000");
    let out = [nat(1), dnat(1, to(SERVER)), commit(1), snat(2, to("10.0.0.254"))];
    tracker.expect(&tcp(pod, SERVICE, "S"), &out, &tcp(gateway, SERVER, "S"), "new|snat");
    let back = [nat(2), nat(1)];
    tracker.expect(&tcp(SERVER, gateway, "S."), &back, &tcp(SERVICE, pod, "S."), "est|rpl|snat");
    assert_eq!(tracker.dump().len(), 2);
}

#[test]
fn clients_that_share_a_port_each_get_their_own_replies() {
    let (tracker, request) = (Tracker::default(), snat(0, to("192.0.2.1")));
    let clients: Vec<_> = (1..=200).map(|host| format!("10.0.1.{host}:4000")).collect();
    let ports: Vec<_> =
        clients.iter().map(|c| source_port(&tracker, c, &request).unwrap()).collect();
    assert_eq!(ports[0], 4000);
    for (client, port) in clients.iter().zip(ports) {
        assert!(port >= 1024);
        let reply = udp(SERVER, &format!("192.0.2.1:{port}"));
        tracker.expect(&reply, &[nat(0)], &udp(SERVER, client), "est|rpl|dnat");
    }
}

#[test]
fn a_full_port_range_is_refused_until_a_connection_expires() {
    let mut tracker = Tracker::default();
    let request = snat(0, NatRange { ports: Some(5000..=5099), ..to("192.0.2.1") });
    let port =
        |tracker: &Tracker, host| source_port(tracker, &format!("10.0.1.{host}:1"), &request);
    let ports: HashSet<_> = (0..100).map(|host| port(&tracker, host).unwrap()).collect();
    assert_eq!(ports, (5000..=5099).collect());
    assert_eq!(port(&tracker, 100), Err(CommitError::NatExhausted));
    assert_eq!(tracker.ct.len(tracker.now), 100);
    tracker.wait(30);
    assert!(port(&tracker, 100).is_ok());
}

#[test]
fn the_zero_address_changes_only_a_port_that_clashes() {
    let (tracker, request) = (Tracker::default(), snat(0, to("0.0.0.0")));
    let alone = udp("10.0.0.1:700", SERVER);
    tracker.expect(&alone, std::slice::from_ref(&request), &alone, "new");
    tracker.run(&udp("10.0.0.1:701", SERVICE), &[dnat(0, to(SERVER))]);
    let port = source_port(&tracker, "10.0.0.1:701", &request).unwrap();
    assert!((600..1024).contains(&port) && ![700, 701].contains(&port));
}

#[test]
fn two_services_may_lead_one_client_port_to_one_server() {
    let (tracker, request) = (Tracker::default(), [dnat(0, to(SERVER))]);
    let services = [SERVICE, "10.96.0.2:443"];
    let ports = services.map(|to| tracker.run(&udp(CLIENT, to), &request).key.get(key::TP_SRC));
    for (service, port) in services.into_iter().zip(ports) {
        let reply = udp(SERVER, &format!("10.0.0.1:{port}"));
        tracker.expect(&reply, &[nat(0)], &udp(service, CLIENT), "est|rpl|snat");
    }
}

#[test]
fn a_closed_connection_gives_up_its_tuple() {
    let tracker = Tracker::default();
    tracker.run(&tcp(CLIENT, SERVICE, "S"), &[dnat(0, to(SERVER))]);
    tracker.track(&tcp(SERVER, CLIENT, "R."));
    assert_eq!(tracker.commit(&tcp(CLIENT, SERVER, "S")), "new");
    assert_eq!(tracker.dump().len(), 1);
}

#[test]
fn clients_are_spread_over_an_address_range() {
    let addresses = Some("192.0.2.8".parse().unwrap()..="192.0.2.11".parse().unwrap());
    let request = [snat(0, NatRange { addresses, persistent: true, ..NatRange::default() })];
    let address = |host, server| {
        let frame = udp(&format!("10.0.1.{host}:1"), server);
        Tracker::default().run(&frame, &request).key.get(key::IPV4_SRC)
    };
    let used: HashSet<_> = (0..40).map(|host| address(host, SERVER)).collect();
    assert_eq!(used, (0xc000_0208..=0xc000_020b).collect());
    assert!((0..10).all(|host| address(host, SERVER) == address(host, SERVICE)));
}

#[test]
fn random_ports_ignore_the_clients_own() {
    let request = snat(0, NatRange { random: true, ..to("192.0.2.1") });
    let ports = (0..8).map(|_| source_port(&Tracker::default(), CLIENT, &request).unwrap());
    assert!(ports.collect::<HashSet<_>>().len() > 1);
}

#[test]
fn a_range_of_the_other_family_is_refused() {
    let refusal = source_port(&Tracker::default(), CLIENT, &snat(0, to("fd00::1")));
    assert_eq!(refusal, Err(CommitError::NatExhausted));
}

#[test]
fn a_large_packet_keeps_its_partial_checksum() {
    let (tracker, segment) =
        (Tracker::default(), Segment { flags: ".", len: 65_000, ..Segment::default() });
    let mut frame = tcp_with(CLIENT, SERVICE, segment);
    let pseudo_header = checksum::pseudo_header(&frame[26..30], &frame[30..34], 6, 65_020);
    frame[50..52].copy_from_slice(&checksum::fold(pseudo_header).to_be_bytes());
    let mut packet = packet(&frame);
    packet.offload.checksum = Checksum::Partial { start: 34, offset: 16 };
    tracker.ct.execute(&mut packet, &dnat(0, to(SERVER)), tracker.now).unwrap();
    assert!(matches!(packet.offload.checksum, Checksum::Partial { .. }));
    packet.finish_checksum();
    assert!(packet.bytes() == tcp_with(CLIENT, SERVER, segment));
}
