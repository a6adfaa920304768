//! FTP and TFTP: what is expected, and what NAT does to the control connection.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_conntrack::{Filter, Helper, Masked, Request};
use vswitch_packet::{Checksum, checksum, key};
use vswitch_property::for_all;

use crate::frames::{Segment, tcp, tcp_carrying, udp, udp_with};
use crate::tracker::{CLIENT, Tracker, commit, dnat, nat, packet, snat, state, to};

const SERVER: &str = "10.0.0.2:21";
const PUBLIC: &str = "192.168.100.200:4000";
const PORT: &str = "PORT 10,0,0,1,19,136\r\n";
const PUBLIC_PORT: &str = "PORT 192,168,100,200,19,136\r\n";

fn ftp(request: Request) -> Request {
    Request { helper: Some(Helper::Ftp), ..request }
}

fn text(src: &str, dst: &str, [seq, ack]: [u32; 2], text: impl AsRef<[u8]>) -> Vec<u8> {
    tcp_carrying(src, dst, Segment { flags: ".", seq, ack, ..Segment::default() }, text.as_ref())
}

/// Opens a control connection, in which each end's first byte has the number 1.
fn open(
    tracker: &Tracker,
    [client, service]: [&str; 2],
    [public, server]: [&str; 2],
    how: Request,
) {
    tracker.run(&tcp(client, service, "S"), &[nat(0), ftp(how)]);
    let answer = Segment { flags: "S.", ack: 1, ..Segment::default() };
    tracker.run(&tcp_carrying(server, public, answer, b""), &[nat(0)]);
    tracker.run(&text(client, service, [1, 1], ""), &[nat(0)]);
}

fn plain() -> Tracker {
    let tracker = Tracker::default();
    open(&tracker, [CLIENT, SERVER], [CLIENT, SERVER], commit(0));
    tracker
}

fn hidden() -> Tracker {
    let tracker = Tracker::default();
    tracker.ct.set_tcp_sequence_check(true);
    open(&tracker, [CLIENT, SERVER], [PUBLIC, SERVER], snat(0, to("192.168.100.200")));
    tracker
}

fn active_data() -> Vec<u8> {
    tcp("10.0.0.2:20", "10.0.0.1:5000", "S")
}

#[test]
fn a_data_connection_is_related_and_inherits() {
    let tracker = Tracker::default();
    let (mark, label) = (Masked { value: 5, mask: !0 }, Masked { value: 1 << 100, mask: !0 });
    open(&tracker, [CLIENT, SERVER], [CLIENT, SERVER], Request { mark, label, ..commit(0) });
    assert_eq!(tracker.track(&active_data()), "new");
    tracker.track(&text(CLIENT, SERVER, [1, 1], PORT));
    assert_eq!(tracker.track(&tcp("10.0.0.3:20", "10.0.0.1:5000", "S")), "new");
    assert_eq!(state(&tracker.run(&active_data(), &[nat(1)])), "new");
    for requests in [&[nat(0)][..], &[nat(0), commit(0), nat(0)]] {
        let first = tracker.run(&active_data(), requests);
        assert_eq!(state(&first), "new|rel");
        let fields = [key::CT_MARK, key::CT_LABEL, key::CT_TP_DST];
        assert_eq!(fields.map(|field| first.key.get(field)), [5, 1 << 100, 21]);
    }
    assert_eq!(tracker.track(&tcp("10.0.0.1:5000", "10.0.0.2:20", "S.")), "est|rel|rpl");
    assert_eq!(tracker.track(&tcp("10.0.0.2:19", "10.0.0.1:5000", "S")), "new", "it is used up");
    assert_eq!(tracker.dump().iter().filter(|line| line.ends_with(",helper=ftp")).count(), 1);
}

#[test]
fn an_expectation_expires_is_replaced_and_goes_with_its_connection() {
    let endings: [fn(&mut Tracker); 3] = [
        |tracker| tracker.wait(1),
        |tracker| drop(tracker.track(&text(CLIENT, SERVER, [23, 1], "PORT 10,0,0,1,9,9\r\n"))),
        |tracker| {
            tracker.ct.flush(&Filter::default());
            tracker.commit(&tcp(CLIENT, SERVER, "S"));
        },
    ];
    for end in endings {
        let mut tracker = plain();
        tracker.track(&text(CLIENT, SERVER, [1, 1], PORT));
        tracker.wait(299);
        assert_eq!(tracker.track(&active_data()), "new|rel");
        end(&mut tracker);
        assert_eq!(tracker.track(&active_data()), "new");
    }
}

#[test]
fn only_a_whole_command_at_the_start_of_a_line_that_names_its_sender_counts() {
    let cases: [(&[&str], bool); 13] = [
        (&["port  10,0,0,1,19,136\n"], true),
        (&["TYPE I\r\nEPRT !1!10.0.0.1!5000!\r\n"], true),
        (&["NOOP\r", "\n", PORT], true),
        (&["STOR ", PORT], false),
        (&["STOR PORT 10,0,0,1,19,136\r\n"], false),
        (&["PORT 10,0,0,1,19,136"], false),
        (&["PORT 10,0,0,3,19,136\r\n"], false),
        (&["PORT 10,0,0,1,275,136\r\n"], false),
        (&["EPRT |1|10.0.0.3|5000|\r\n"], false),
        (&["EPRT |2|10.0.0.1|5000|\r\n"], false),
        (&["EPRT |1|10.0.0.1|70536|\r\n"], false),
        (&["227 (10,0,0,1,19,136)\r\n"], false),
        (&["229 (|||5000|)\r\n"], false),
    ];
    for (segments, counts) in cases {
        let (tracker, mut seq) = (plain(), 1);
        for segment in segments {
            tracker.track(&text(CLIENT, SERVER, [seq, 1], segment));
            seq += segment.len() as u32;
        }
        assert_eq!(tracker.track(&active_data()) == "new|rel", counts, "{segments:?}");
        assert_eq!(tracker.track(&tcp("10.0.0.2:20", "10.0.0.3:5000", "S")), "new");
    }
}

#[test]
fn a_helper_attaches_at_any_commit_of_its_protocol() {
    let tracker = Tracker::default();
    let tftp = Request { helper: Some(Helper::Tftp), ..commit(0) };
    tracker.run(&tcp(CLIENT, SERVER, "S"), &[tftp, ftp(nat(0))]);
    assert!(!tracker.dump()[0].contains("helper"));
    tracker.run(&tcp(CLIENT, SERVER, "S"), &[ftp(commit(0))]);
    assert!(tracker.dump()[0].ends_with(",helper=ftp"));

    let balance_then_admit =
        [dnat(0, to("10.0.0.2")), Request { helper: Some(Helper::Tftp), ..commit(0) }];
    tracker.run(&udp_with(CLIENT, "10.96.0.1:69", b"\0\x02file\0octet\0"), &balance_then_admit);
    assert_eq!(tracker.track(&udp("10.0.0.2:777", CLIENT)), "new|rel");
}

#[test]
fn source_nat_rewrites_port_and_all_later_numbers() {
    let (tracker, twice) = (hidden(), [Request::default(), nat(0), nat(0)]);
    for _retransmission in 0..2 {
        let out = text(PUBLIC, SERVER, [1, 1], PUBLIC_PORT);
        tracker.expect(&text(CLIENT, SERVER, [1, 1], PORT), &twice, &out, "est|snat");
    }
    let (answer, out) =
        (text(SERVER, PUBLIC, [1, 30], "200\n"), text(SERVER, CLIENT, [1, 23], "200\n"));
    tracker.expect(&answer, &twice, &out, "est|rpl|dnat");
    let out = text(PUBLIC, SERVER, [30, 5], "LIST\r\n");
    tracker.expect(&text(CLIENT, SERVER, [23, 5], "LIST\r\n"), &twice, &out, "est|snat");
    let sack = |dst, sack| {
        let segment =
            Segment { flags: ".", seq: 5, ack: 1, sack: Some(sack), ..Segment::default() };
        tcp_carrying(SERVER, dst, segment, b"")
    };
    tracker.expect(&sack(PUBLIC, (30, 36)), &twice, &sack(CLIENT, (23, 29)), "est|rpl|dnat");

    let (data, accept) =
        (tcp("10.0.0.2:20", "192.168.100.200:5000", "S"), Request { commit: true, ..nat(0) });
    tracker.expect(&data, &[nat(0), accept], &active_data(), "new|rel|dnat");
}

#[test]
fn every_form_is_translated_in_both_families() {
    let ipv4 = [CLIENT, "10.96.100.100:21", "192.168.100.200:4000", SERVER];
    let ipv6 = ["[fd00::1]:4000", "[fd96::100]:21", "[fd77:1::200]:4000", "[fd00::2]:21"];
    let cases = [
        (ipv4, "EPRT |1|10.0.0.1|5000|\r\n", "EPRT |1|192.168.100.200|5000|\r\n"),
        (ipv6, "EPRT |2|FD00:0:0:0:0:0:0:1|5000|\r\n", "EPRT |2|fd77:1::200|5000|\r\n"),
        (ipv4, "227 Passive (10,0,0,2,19,136).\r\n", "227 Passive (10,96,100,100,19,136).\r\n"),
        (ipv4, "229 Passive (|||5000|)\r\n", "229 Passive (|||5000|)\r\n"),
        (ipv6, "229 Passive (|||5000|)\r\n", "229 Passive (|||5000|)\r\n"),
    ];
    let at = |end: &str, port| format!("{}:{port}", end.rsplit_once(':').unwrap().0);
    for ([client, service, public, server], line, translated) in cases {
        let tracker = Tracker::default();
        let [sender, alias, peer] = if line.starts_with("EPRT") {
            open(&tracker, [client, server], [public, server], snat(0, to(public)));
            [client, public, server]
        } else {
            open(&tracker, [client, service], [client, server], dnat(0, to(server)));
            [server, service, client]
        };
        let out = tracker.run(&text(sender, peer, [1, 1], line), &[nat(0)]);
        assert_eq!(out.bytes(), text(alias, peer, [1, 1], translated), "{line}");
        let data = |to| tcp(&at(peer, 7), &at(to, 5000), "S");
        let accept = Request { commit: true, ..nat(0) };
        tracker.expect(&data(alias), &[accept], &data(sender), "new|rel|dnat");
    }
}

#[test]
fn two_hidden_clients_that_announce_one_port_get_different_ones() {
    let (tracker, other, public) = (hidden(), "10.0.0.3:4001", "192.168.100.200:4001");
    open(&tracker, [other, SERVER], [public, SERVER], snat(0, to(public)));
    tracker.run(&text(CLIENT, SERVER, [1, 1], PORT), &[nat(0)]);
    let out = tracker.run(&text(other, SERVER, [1, 1], "PORT 10,0,0,3,19,136\r\n"), &[nat(0)]);
    assert_eq!(out.bytes(), text(public, SERVER, [1, 1], "PORT 192,168,100,200,19,137\r\n"));
    for (port, client) in [(5000, "10.0.0.1:5000"), (5001, "10.0.0.3:5000")] {
        let data = tcp("10.0.0.2:20", &format!("192.168.100.200:{port}"), "S");
        tracker.expect(
            &data,
            &[commit(0), nat(0)],
            &tcp("10.0.0.2:20", client, "S"),
            "new|rel|dnat",
        );
    }
}

#[test]
fn a_partial_checksum_stays_right() {
    let mut command = packet(&text(CLIENT, SERVER, [1, 1], PORT));
    let sum = checksum::pseudo_header(&[10, 0, 0, 1], &[10, 0, 0, 2], 6, command.l4().len());
    command.l4_mut()[16..18].copy_from_slice(&checksum::fold(sum).to_be_bytes());
    command.offload.checksum = Checksum::Partial { start: 34, offset: 16 };
    let tracker = hidden();
    tracker.ct.execute(&mut command, &nat(0), tracker.now).unwrap();
    assert_eq!(command.offload.checksum, Checksum::Partial { start: 34, offset: 16 });
    command.finish_checksum();
    assert_eq!(command.bytes(), text(PUBLIC, SERVER, [1, 1], PUBLIC_PORT));
}

#[test]
fn a_retransmission_agrees_with_the_first_copy_however_it_is_cut() {
    let padded = "PORT 010,000,000,001,019,136\r\n";
    let sent = [PORT, padded, "NOOP\r\n"].concat();
    let received = [PUBLIC_PORT, PUBLIC_PORT, "NOOP\r\n"].concat();
    // The numbers wrap within the first edit.
    let (tracker, first) = (Tracker::default(), u32::MAX - 9);
    let send = |range: std::ops::Range<usize>| {
        let frame = text(CLIENT, SERVER, [first.wrapping_add(range.start as u32), 1], &sent[range]);
        tracker.run(&frame, &[ftp(snat(0, to(PUBLIC)))])
    };
    send(0..PORT.len());
    send(PORT.len()..sent.len());
    for cut in 0..=sent.len() {
        let (head, tail) = (send(0..cut), send(cut..sent.len()));
        let (one, other) = received.split_at(head.l4().len() - 20);
        assert_eq!(head.bytes(), text(PUBLIC, SERVER, [first, 1], one));
        assert_eq!(
            tail.bytes(),
            text(PUBLIC, SERVER, [first.wrapping_add(one.len() as u32), 1], other)
        );
    }
}

#[test]
fn numbers_stay_right_after_many_edits() {
    let tracker = hidden();
    for count in 0..200 {
        let [sent, received] = [PORT, PUBLIC_PORT].map(|line| 1 + count * line.len() as u32);
        let ack = tracker.run(&text(SERVER, PUBLIC, [1, received], ""), &[nat(0)]);
        assert_eq!(ack.bytes(), text(SERVER, CLIENT, [1, sent], ""));
        let out = text(PUBLIC, SERVER, [received, 1], PUBLIC_PORT);
        tracker.expect(&text(CLIENT, SERVER, [sent, 1], PORT), &[nat(0)], &out, "est|snat");
    }
}

#[test]
fn a_command_that_would_outgrow_its_packet_is_refused() {
    let tracker = Tracker::default();
    let full = format!("{PORT}{}", "x".repeat(65_535 - 40 - PORT.len()));
    let mut command = packet(&text(CLIENT, SERVER, [1, 1], full));
    assert!(tracker.ct.execute(&mut command, &ftp(snat(0, to(PUBLIC))), tracker.now).is_err());
}

#[test]
fn damaged_lines_at_any_numbers_leave_sound_packets() {
    let lines = [PORT, "EPRT |1|10.0.0.1|5000|\r\n", "227 (10,0,0,2,1,1)\r\n", "229 (|||1|)\r\n"];
    #[derive(Clone, Debug)]
    enum Damage {
        None,
        Truncate(Index),
        Overwrite(Index, u8),
    }
    let damage = prop_oneof![
        2 => Just(Damage::None),
        1 => any::<Index>().prop_map(Damage::Truncate),
        1 => any::<(Index, u8)>().prop_map(|(at, byte)| Damage::Overwrite(at, byte)),
    ];
    let stray = prop_oneof![2 => Just(0), 1 => -60..60, 1 => any::<i32>()];
    for_all(50, vec((0..lines.len(), damage, stray), 0..900), |segments| {
        let (tracker, mut next) = (hidden(), [1_u32; 2]);
        tracker.ct.set_tcp_sequence_check(false);
        for (choice, damage, stray) in segments {
            let (mut line, way) = (lines[choice].as_bytes().to_vec(), choice / 2);
            match damage {
                Damage::None => {}
                Damage::Truncate(at) => line.truncate(at.index(line.len())),
                Damage::Overwrite(at, byte) => *at.get_mut(&mut line) = byte,
            }
            let numbers =
                [next[way], next[1 - way]].map(|number| number.wrapping_add_signed(stray));
            next[way] += if stray == 0 { line.len() as u32 } else { 0 };
            let [src, dst] = [[CLIENT, SERVER], [SERVER, PUBLIC]][way];
            let out = tracker.run(&text(src, dst, numbers, line), &[nat(0)]);
            let mut copy = packet(out.bytes());
            assert!(copy.verify_checksum() && copy.l4() == &out.bytes()[34..]);
        }
    });
}

#[test]
fn tftp_expects_the_answer_from_a_new_port() {
    let (service, server, answerer) = ("10.96.0.1:69", "10.0.0.2:69", "10.0.0.2:777");
    let cases = [
        (commit(0), server, CLIENT, answerer, "new|rel"),
        (snat(0, to("1.1.1.1:9")), server, "1.1.1.1:9", answerer, "new|rel|dnat"),
        (dnat(0, to(server)), service, CLIENT, "10.96.0.1:777", "new|rel|snat"),
    ];
    for (how, target, client, seen_as, flags) in cases {
        let (tracker, how) = (Tracker::default(), [Request { helper: Some(Helper::Tftp), ..how }]);
        for not_a_request in [&b""[..], b"\0", b"\0\x03data"] {
            tracker.run(&udp_with(CLIENT, target, not_a_request), &how);
            assert_eq!(tracker.track(&udp(answerer, client)), "new");
        }
        tracker.run(&udp_with(CLIENT, target, b"\0\x01file\0octet\0"), &how);
        assert_eq!(tracker.track(&udp("10.0.0.3:777", client)), "new");
        let accept = Request { commit: true, ..nat(0) };
        tracker.expect(&udp(answerer, client), &[accept], &udp(seen_as, CLIENT), flags);
        assert_eq!(tracker.run(&udp(CLIENT, seen_as), &[nat(0)]).bytes(), udp(client, answerer));
    }
}
