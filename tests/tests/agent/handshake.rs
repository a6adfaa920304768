//! From the first hello to named tables.

use vswitch_openflow::Version::V15;
use vswitch_tests::require;

use crate::mock::channel::{CONTROLLER_ID, Channel};
use crate::mock::decode::{COOKIE, REASON, TABLE_ID, items, number};
use crate::mock::node::Node;
use crate::mock::wire::*;

/// Where a table's name is in its record.
const NAME: std::ops::Range<usize> = 8..40;

#[test]
fn hello_has_version_6_in_its_header_and_only_a_bitmap() {
    require!();
    let node = Node::start();
    // The channel checks the header of every message.
    let elements = Channel::dial(&node.switch, V15).hello();
    assert_eq!(elements, property(1, &bytes![1u32 << 1 | 1 << 6]));
}

#[test]
fn features_are_the_first_reply_and_name_the_datapath() {
    require!();
    let mut node = Node::start();
    let mut of = Channel::dial(&node.switch, V15);
    of.hello();
    let features = of.ask(&Message::new(FEATURES_REQUEST, vec![]));
    assert_eq!(features.len(), 24);
    let id = format!("{:016x}", number(&features[..8]));
    assert_eq!(node.db.row("Bridge", "br-int")["datapath_id"], id);
}

#[test]
fn set_config_turns_events_on_and_truncates_nothing() {
    require!();
    let mut node = Node::start();
    let mut late = Channel::dial(&node.switch, V15);
    late.hello();
    late.set_controller_id(CONTROLLER_ID);
    late.settle();
    node.of.commit_flows("udp actions=controller(id=AGENT)");

    let mut provoke = |port: &str, frame: &[u8]| {
        let number = node.add_internal_port(port);
        node.of.event(PORT_STATUS);
        node.of.inject(frame);
        node.of.packet_in();
        number
    };
    provoke("missed", &udp_frame(1, b"missed"));
    late.set_config();
    late.settle();
    let frame = udp_frame(1, &[7; 1400]);
    let port = provoke("seen", &frame);

    let first_addition =
        std::iter::repeat_with(|| late.event(PORT_STATUS)).find(|it| it.body[0] == 0);
    assert_eq!(first_addition.unwrap().body[8..12], bytes![port]);
    assert!(late.event(PACKET_IN).body.ends_with(&frame), "the first packet-in is the whole frame");
}

#[test]
fn a_packet_in_goes_only_to_the_controller_id_in_the_action() {
    require!();
    let mut node = Node::start();
    let mut other = Channel::connect(&node.switch, V15);
    other.set_controller_id(7);
    other.settle();
    node.of.commit_flows(
        "udp,tp_src=1 actions=controller(id=AGENT)
         udp,tp_src=2 actions=controller(id=7)
         udp,tp_src=3 actions=controller(id=AGENT),controller(id=7)",
    );
    let frames = [0, 1, 2, 3].map(|port| udp_frame(port, b""));
    frames[1..].iter().for_each(|frame| node.of.inject(frame));
    for (channel, own) in [(&mut node.of, 1), (&mut other, 2)] {
        assert_eq!(channel.packet_in().packet(), frames[own]);
        assert_eq!(channel.packet_in().packet(), frames[3]);
    }
}

#[test]
fn packet_in_format_2_carries_userdata_even_for_reason_0() {
    require!();
    let mut node = Node::start();
    node.of.commit_flows(
        "udp actions=goto_table:9
         table=9,cookie=0x1234,udp actions=controller(id=AGENT,reason=no_match,userdata=01.02)",
    );
    node.of.inject(&udp_frame(1, b""));
    let packet_in = node.of.packet_in();
    assert_eq!(packet_in.userdata(), [1, 2]);
    assert_eq!(packet_in.properties[&REASON], [0]);
    assert_eq!(packet_in.properties[&TABLE_ID], [9]);
    assert_eq!(packet_in.properties[&COOKIE], bytes![0u32, 0x1234u64]);
}

fn table_records(of: &mut Channel) -> Vec<Vec<u8>> {
    items(&of.query(TABLE_FEATURES, &[]), 0).map(Vec::from).collect()
}

#[test]
fn table_features_list_every_table_without_a_name_in_one_part() {
    require!();
    let records = table_records(&mut Node::start().of);
    assert!(records.iter().map(|record| record[2]).eq(0..=253));
    assert!(records.iter().all(|record| record[NAME] == [0; 32]));
}

#[test]
fn table_names_sent_in_interleaved_parts_show_in_the_stock_tool() {
    require!();
    let mut node = Node::start();
    let mut records = table_records(&mut node.of);
    for (table, name) in [(0, "PipelineRootClassifier"), (130, "ServiceLB"), (253, "Output")] {
        records[table][NAME][..name.len()].copy_from_slice(name.as_bytes());
    }
    let xid = 0x7000_0000;
    for (part, flags) in records.chunks(100).zip([MORE, MORE, 0]) {
        node.of.commit_flows("table=130,ip actions=goto_table:253");
        assert_eq!(node.of.dump(130, 0, 0).len(), 1);
        node.of.send_as(xid, &Message::multipart(TABLE_FEATURES, flags, &part.concat()));
    }
    let (answered, reply) = node.of.reply_with_xid();
    assert_eq!((answered, reply.kind), (xid, MULTIPART_REPLY));
    assert_eq!(reply.body, bytes![TABLE_FEATURES, 0u16, 0u32, records.concat()]);

    let dump = node.ofctl("--names --no-stats dump-flows br-int table=ServiceLB");
    assert_eq!(dump.trim(), "table=ServiceLB, ip actions=goto_table:Output");

    // The next agent is given the names, and sends them back in one part.
    node.reconnect();
    assert_eq!(table_records(&mut node.of), records);
    assert_eq!(node.of.query(TABLE_FEATURES, &records.concat()), records.concat());
}

#[test]
fn echoes_are_answered_and_a_reply_with_a_fresh_xid_is_taken() {
    require!();
    let mut node = Node::start();
    node.of.send(&Message::new(ECHO_REPLY, vec![]));
    assert_eq!(node.of.ask(&Message::new(ECHO_REQUEST, vec![])), [0; 0]);
}

#[test]
fn the_datapath_features_are_found_through_the_pid_file() {
    require!();
    let node = Node::start();
    let socket = "$PWD/ovs-vswitchd.$(cat ovs-vswitchd.pid).ctl";
    let features = node.switch.sh(&format!("ovs-appctl -t {socket} dpif/show-dp-features br-int"));
    for name in ["CT state", "CT zone", "CT mark", "CT label", "CT state NAT"] {
        assert!(features.lines().any(|line| line == format!("{name}: Yes")), "{name}:\n{features}");
    }
}
