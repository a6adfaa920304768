//! Queries, and errors related to a connection.

use vswitch_conntrack::Request;

use crate::frames::*;
use crate::tracker::*;

/// A client, its public address, a service, the server behind it, and a router.
const FAMILIES: [[&str; 5]; 2] = [
    ["10.0.0.1", "192.0.2.1", "10.96.0.1", "10.0.0.2", "10.9.9.9"],
    ["fd00::1", "2001:db8::1", "fd96::1", "fd00::2", "fd99::9"],
];

fn at(address: &str, port: u16) -> String {
    std::net::SocketAddr::new(address.parse().unwrap(), port).to_string()
}

#[test]
fn what_is_neither_a_query_nor_an_error_is_invalid() {
    let tracker = Tracker::default();
    assert_eq!(tracker.commit(&pong("10.0.0.2", "10.0.0.1", 7)), "inv");
    assert_eq!(tracker.commit(&icmp("10.0.0.1", "10.0.0.2", [9, 0], [0; 4], &[])), "inv");
    for discovery in 133..=137 {
        let frame = icmp("fd00::1", "fd00::2", [0, discovery], [0; 4], &[0; 16]);
        assert_eq!(tracker.commit(&frame), "inv");
    }
}

#[test]
fn hosts_that_share_an_id_each_get_their_own_replies() {
    for [client, public, other, server, _] in FAMILIES {
        let (tracker, request) = (Tracker::default(), [snat(0, to(public))]);
        tracker.expect(&ping(client, server, 7), &request, &ping(public, server, 7), "new|snat");
        let second = tracker.run(&ping(other, server, 7), &request);
        let id = u16::from_be_bytes([second.l4()[4], second.l4()[5]]);
        assert_eq!(second.bytes(), ping(public, server, id));
        for (host, id) in [(client, 7), (other, id)] {
            let (reply, delivered) = (pong(server, public, id), pong(server, host, 7));
            tracker.expect(&reply, &[nat(0)], &delivered, "est|rpl|dnat");
        }
        let (lost, told) = (ping(public, server, id), ping(other, server, 7));
        let (sent, delivered) = (error(server, public, &lost), error(server, other, &told));
        tracker.expect(&sent, &[nat(0)], &delivered, "rel|rpl|dnat");
    }
}

#[test]
fn a_reply_that_becomes_all_zeros_has_a_right_checksum() {
    let [client, public, other, server, _] = FAMILIES[0];
    let (tracker, request) = (Tracker::default(), [snat(0, to(public))]);
    let bare =
        |src, dst, kind, [high, low]: [u8; 2]| icmp(src, dst, [kind, 0], [high, low, 0, 0], &[]);
    tracker.run(&bare(other, server, 8, [0, 0]), &request);
    let sent = tracker.run(&bare(client, server, 8, [0, 0]), &request);
    let id = [sent.l4()[4], sent.l4()[5]];
    assert_ne!(id, [0, 0]);
    let delivered = tracker.run(&bare(server, public, 0, id), &[nat(0)]);
    assert_eq!(delivered.l4(), [0, 0, 0xff, 0xff, 0, 0, 0, 0]);
}

#[test]
fn errors_are_translated_inside_and_out() {
    type Build = fn(&str, &str) -> Vec<u8>;
    let protocols: [Build; 2] = [udp, |src, dst| tcp(src, dst, ".")];
    for ([client, public, service, server, router], build) in
        FAMILIES.into_iter().flat_map(|family| protocols.map(|build| (family, build)))
    {
        let tracker = Tracker::default();
        let (inside, outside) = (at(client, 4000), at(public, 5000));
        let (front, back) = (at(service, 443), at(server, 80));
        let (sent, twice) = (build(&inside, &front), |zone| [nat(zone), nat(zone)]);

        tracker.run(&sent, &[snat(1, to(&outside))]);
        let complaint = error(router, public, &build(&outside, &front));
        tracker.expect(&complaint, &twice(1), &error(router, client, &sent), "rel|rpl|dnat");
        let complaint = error(client, service, &build(&front, &inside));
        let delivered = error(public, service, &build(&front, &outside));
        tracker.expect(&complaint, &twice(1), &delivered, "rel|snat");

        tracker.run(&sent, &[dnat(2, to(&back))]);
        for sender in [server, router] {
            let complaint = error(sender, client, &build(&inside, &back));
            tracker.expect(&complaint, &twice(2), &error(service, client, &sent), "rel|rpl|snat");
        }
    }
}

#[test]
fn a_quote_may_end_after_eight_bytes() {
    let (tracker, public) = (Tracker::default(), "192.0.2.1:5000");
    tracker.run(&tcp(CLIENT, SERVER, "S"), &[snat(0, to(public))]);
    let short = |to, src| error("10.0.0.2", to, &tcp(src, SERVER, "S")[..ETHERNET_LEN + 28]);
    let (sent, delivered) = (short("192.0.2.1", public), short("10.0.0.1", CLIENT));
    tracker.expect(&sent, &[nat(0)], &delivered, "rel|rpl|dnat");
}

#[test]
fn errors_neither_establish_nor_replace_nor_prolong_a_connection() {
    let (mut tracker, request) = (Tracker::default(), udp(CLIENT, SERVER));
    let complaint = error("10.0.0.2", "10.0.0.1", &request);
    tracker.commit(&request);
    let forced = tracker.run(&complaint, &[Request { force: true, ..commit(0) }]);
    assert_eq!(state(&forced), "rel|rpl");
    assert_eq!(tracker.track(&request), "new");
    tracker.wait(29);
    assert_eq!(tracker.track(&complaint), "rel|rpl");
    tracker.wait(1);
    assert_eq!(tracker.commit(&complaint), "inv");
}

#[test]
fn an_error_must_quote_a_packet_of_its_receiver() {
    let (tracker, request) = (Tracker::default(), udp(CLIENT, SERVER));
    tracker.commit(&request);
    assert_eq!(tracker.track(&error("10.0.0.2", "10.0.0.3", &request)), "inv");
    let quotes = [&request[..ETHERNET_LEN + 19], &fragment(&request, 1, 8..13, false)];
    for quote in quotes {
        assert_eq!(tracker.track(&error("10.0.0.2", "10.0.0.1", quote)), "inv");
    }
}
