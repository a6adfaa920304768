//! Statistics, packet-outs, port events and errors.

use vswitch_openflow::Version::V15;
use vswitch_tests::{RawSocket, require};

use crate::mock::channel::{ATOMIC, COMMIT, OPEN};
use crate::mock::decode::{items, number, properties};
use crate::mock::node::Node;
use crate::mock::wire::*;

#[test]
fn meter_stats_count_the_packets_that_the_band_dropped() {
    require!();
    let mut node = Node::with_stopped_clock(V15);
    for id in 256..=258 {
        node.of.send(&meter_mod(ADD, id, PKTPS_BURST, 5, 10));
    }
    node.of.commit_flows("udp actions=meter:257,controller(id=AGENT)");
    (0..25).for_each(|port| node.of.inject(&udp_frame(port, b"")));
    let stats = node.of.query(METER_STATS, &bytes![ANY, 0u32]);
    let dropped = items(&stats, 4).map(|meter| (number(&meter[..4]), number(&meter[40..48])));
    assert_eq!(dropped.collect::<Vec<_>>(), [(256, 0), (257, 15), (258, 0)]);
    (0..10).for_each(|port| assert_eq!(node.of.packet_in().packet(), udp_frame(port, b"")));
}

#[test]
fn flow_desc_filters_by_cookie_and_table_and_has_duration_and_packet_count() {
    const DURATION: u8 = 0;
    const PACKET_COUNT: u8 = 4;
    require!();
    let mut node = Node::with_stopped_clock(V15);
    node.of.commit_flows(
        "cookie=0x11,udp actions=goto_table:1
         cookie=0x12,table=1,udp actions=drop
         cookie=0x22,table=1,tcp actions=drop",
    );
    (0..3).for_each(|port| node.of.inject(&udp_frame(port, b"")));
    node.switch.sh("ovs-appctl time/warp 7000");
    assert_eq!(node.of.dump(u8::MAX, 0x10, 0xf0).len(), 2);
    let [flow] = &node.of.dump(1, 0x10, 0xf0)[..] else { panic!("one flow passes both filters") };
    assert_eq!(flow.cookie, 0x12);
    assert_eq!([flow.statistics[&DURATION], flow.statistics[&PACKET_COUNT]], [7 << 32, 3]);
}

#[test]
fn a_packet_out_sets_fields_and_goes_to_a_port_or_a_table() {
    require!();
    let mut node = Node::start();
    let pod = node.add_pod("pod", "02:00:00:00:00:02", "10.0.0.2");
    let port = node.db.row("Interface", "pod")["ofport"].as_u64().unwrap() as u32;
    node.of.commit_flows(
        "udp actions=controller(id=AGENT,userdata=00)
         table=5,udp actions=controller(id=AGENT,userdata=05)",
    );
    let mark = set_field(&masked(reg(0), 0x20u32, 0xf0));
    for in_port in [port, CONTROLLER] {
        let actions = bytes![mark, resubmit(5), output(TABLE)];
        node.of.send(&packet_out(in_port, &actions, &udp_frame(1, b"")));
        for table in [5, 0] {
            let packet_in = node.of.packet_in();
            assert_eq!((packet_in.userdata(), packet_in.reg(0)), (&[table][..], 0x20));
            assert_eq!(packet_in.fields[&IN_PORT], bytes![in_port]);
        }
    }
    let capture = RawSocket::open(&pod, "eth0");
    node.of.send(&packet_out(CONTROLLER, &output(port), &udp_frame(1, b"rejected by policy")));
    assert_eq!(capture.receive_from("rejected"), "rejected by policy");
}

#[test]
fn port_status_describes_a_port_that_comes_and_goes() {
    const ADDED: u8 = 0;
    const DELETED: u8 = 1;
    require!();
    let mut node = Node::start();
    let number = node.add_internal_port("host");
    node.db.delete_port("host");
    let mut events = std::iter::repeat_with(|| node.of.event(PORT_STATUS).body);
    for reason in [ADDED, DELETED] {
        let port = events.find(|event| event[0] == reason).unwrap().split_off(8);
        assert_eq!(port[..6], bytes![number, port.len() as u16]);
        assert_eq!(port[16..32], bytes![*b"host", [0; 12]]);
        let layout = properties(&port[40..]).map(|(kind, value)| (kind, value.len()));
        assert_eq!(layout.collect::<Vec<_>>(), [(0, 28)], "one property, for Ethernet");
    }
}

/// The request that the next reply, an error, quotes.
fn quote(node: &mut Node) -> Vec<u8> {
    let mut error = node.of.reply();
    assert_eq!(error.kind, ERROR);
    error.body.split_off(4)
}

#[test]
fn an_error_quotes_the_request_and_so_names_the_bundle() {
    const BUNDLE: u32 = 0x0102_0304;
    require!();
    let mut node = Node::start();
    let names_bundle = |quote: &[u8], kind| quote[1] == kind && quote[8..12] == bytes![BUNDLE];
    let lacks_eth_type = flow_mod(ADD, &exact(IPV4_DST, [10, 0, 0, 1]), &[]);
    let xid = node.of.send(&lacks_eth_type);
    assert_eq!(quote(&mut node)[..64], lacks_eth_type.encode(6, xid)[..64]);

    node.of.step(BUNDLE, OPEN, ATOMIC);
    node.of.add_to_bundle(BUNDLE, ATOMIC, &lacks_eth_type);
    assert!(names_bundle(&quote(&mut node), BUNDLE_ADD));

    // A missing group is found only at the commit, which then changes nothing.
    for flow in node.of.flows("table=1,tcp actions=drop\ntable=1,udp actions=group:9") {
        node.of.add_to_bundle(BUNDLE, ATOMIC, &flow);
    }
    node.of.send(&node.of.control(BUNDLE, COMMIT, ATOMIC));
    assert!(names_bundle(&quote(&mut node), BUNDLE_ADD));
    assert!(names_bundle(&quote(&mut node), BUNDLE_CONTROL));
    assert_eq!(node.flows("table=1"), [""; 0]);
}
