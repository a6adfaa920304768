//! Dumps, flushes and limits.

use vswitch_conntrack::{CommitError, Detail, Filter, Masked, Request, Zone, ZoneLimit};

use crate::frames::*;
use crate::tracker::*;

fn open(tracker: &Tracker, zone: u16, port: u16) -> Result<(), CommitError> {
    let mut packet = packet(&udp(&format!("10.0.0.1:{port}"), SERVER));
    tracker.ct.execute(&mut packet, &commit(zone), tracker.now)
}

#[test]
fn connections_are_printed_as_ovs_prints_them() {
    let tracker = Tracker::default();
    let (mark, label) = (Masked { value: 1, mask: !0 }, Masked { value: 5, mask: !0 });
    tracker.run(&tcp(CLIENT, SERVER, "S"), &[Request { mark, label, ..commit(1) }]);
    tracker.commit(&ping("fd00::1", "fd00::2", 7));
    tracker.commit(&raw("10.0.0.1", "10.0.0.2", 47, &[]));
    let tcp = "tcp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=4000,dport=80),\
               reply=(src=10.0.0.2,dst=10.0.0.1,sport=80,dport=4000)";
    let lines = [
        "47,orig=(src=10.0.0.1,dst=10.0.0.2,sport=0,dport=0),\
         reply=(src=10.0.0.2,dst=10.0.0.1,sport=0,dport=0)",
        "icmpv6,orig=(src=fd00::1,dst=fd00::2,id=7,type=128,code=0),\
         reply=(src=fd00::2,dst=fd00::1,id=7,type=129,code=0)",
        &format!("{tcp},zone=1,mark=1,labels=0x5,protoinfo=(state=SYN_SENT)"),
    ];
    assert_eq!(tracker.dump(), lines);
    let detail = Detail { more: true, statistics: true };
    assert_eq!(
        tracker.ct.dump(Some(Zone(1)), tracker.now)[0].display(detail).to_string(),
        format!(
            "{tcp},id=0,zone=1,status=0,timeout=120,mark=1,labels=0x5,\
             protoinfo=(state_orig=SYN_SENT,state_reply=CLOSED,flags_orig=0,flags_reply=0)"
        )
    );
}

#[test]
fn a_flush_removes_what_its_filter_matches() {
    let complete =
        "ct_nw_src=10.0.0.1,ct_nw_dst=10.0.0.2,ct_nw_proto=17,ct_tp_src=4000,ct_tp_dst=80";
    let backwards =
        "ct_nw_src=10.0.0.2,ct_nw_dst=10.0.0.1,ct_nw_proto=17,ct_tp_src=80,ct_tp_dst=4000";
    // Marks name the connections that are left.
    let cases: [(Option<u16>, &str, &str, &[u32]); 10] = [
        (None, "", "", &[]),
        (Some(1), "", "", &[0, 3]),
        (None, complete, "", &[1, 2, 3]),
        (Some(1), complete, "", &[0, 2, 3]),
        (None, backwards, "", &[1, 2, 3]),
        (None, "ct_nw_dst=10.0.0.2", "", &[2, 3]),
        (None, "ct_nw_proto=17", "ct_nw_src=10.0.0.3, ct_tp_src=0x35", &[0, 1, 3]),
        (None, "ct_ipv6_src=fd00::1,ct_nw_proto=58,icmp_id=7,icmp_type=128", "", &[0, 1, 2]),
        (None, "ct_nw_proto=58,icmp_id=8", "", &[0, 1, 2, 3]),
        (None, "ct_ipv6_src=::a00:1", "", &[0, 1, 2, 3]),
    ];
    for (zone, original, reply, left) in cases {
        let tracker = Tracker::default();
        let connections = [
            (udp(CLIENT, SERVER), commit(0)),
            (udp(CLIENT, SERVER), commit(1)),
            (udp(CLIENT, "10.96.0.1:53"), dnat(1, to("10.0.0.3"))),
            (ping("fd00::1", "fd00::2", 7), commit(2)),
        ];
        for (value, (frame, request)) in (0..).zip(connections) {
            tracker.run(&frame, &[Request { mark: Masked { value, mask: !0 }, ..request }]);
        }
        tracker.ct.flush(&Filter::parse(zone.map(Zone), original, reply).unwrap());
        let mut marks: Vec<_> = tracker.ct.dump(None, tracker.now).iter().map(|c| c.mark).collect();
        marks.sort();
        assert_eq!(marks, left, "{zone:?} {original} {reply}");
    }
}

#[test]
fn a_bad_filter_says_why() {
    let cases = [
        ("ct_foo=1", "invalid conntrack tuple field: ct_foo"),
        ("ct_nw_src=fd00::1", "\"fd00::1\" is not a valid value for ct_nw_src"),
        ("ct_nw_proto=256", "\"256\" is not a valid value for ct_nw_proto"),
        ("ct_nw_proto", "\"\" is not a valid value for ct_nw_proto"),
        ("ct_nw_proto=6,ct_nw_proto=17", "ct_nw_proto is given twice, with different values"),
        ("ct_nw_src=10.0.0.1,ct_ipv6_dst=::1", "IPv4 and IPv6 addresses are mixed"),
        ("ct_tp_dst=80", "ct_tp_src and ct_tp_dst need ct_nw_proto to be 6, 17 or 132"),
        (
            "ct_nw_proto=6,icmp_id=1",
            "icmp_id, icmp_type and icmp_code need ct_nw_proto to be 1 or 58",
        ),
    ];
    for (text, message) in cases {
        assert_eq!(Filter::parse(None, text, "").unwrap_err().to_string(), message);
    }
}

#[test]
fn a_zone_has_its_own_limit_or_the_default() {
    let tracker = Tracker::default();
    tracker.ct.set_default_zone_limit(1);
    tracker.ct.set_zone_limit(Zone(7), 2);
    tracker.ct.set_zone_limit(Zone(65535), 0);
    let admitted = |zone| (0..5).filter(|&port| open(&tracker, zone, port).is_ok()).count();
    assert_eq!([6, 7, 65535].map(admitted), [1, 2, 5]);
    let usage = |zone, limit, count| ZoneLimit { zone: Zone(zone), limit, count };
    assert_eq!(tracker.ct.zone_limits(tracker.now), [usage(7, 2, 2), usage(65535, 0, 5)]);
    tracker.ct.delete_zone_limit(Zone(7));
    assert_eq!(tracker.ct.zone_limit(Zone(7), tracker.now), usage(7, 1, 2));
    assert_eq!(open(&tracker, 7, 9), Err(CommitError::ZoneLimit));
}

#[test]
fn an_expired_connection_does_not_hold_the_last_place() {
    for refusal in [CommitError::TableFull, CommitError::ZoneLimit] {
        let mut tracker = Tracker::default();
        match refusal {
            CommitError::TableFull => tracker.ct.set_max_connections(500),
            _ => tracker.ct.set_zone_limit(Zone(0), 500),
        }
        (0..500).try_for_each(|port| open(&tracker, 0, port)).unwrap();
        tracker.wait(20);
        (0..500).filter(|&port| port != 321).try_for_each(|port| open(&tracker, 0, port)).unwrap();
        assert_eq!(open(&tracker, 0, 1000), Err(refusal));
        tracker.wait(10);
        assert_eq!(open(&tracker, 0, 1000), Ok(()));
        assert_eq!(open(&tracker, 0, 1001), Err(refusal));
    }
}
