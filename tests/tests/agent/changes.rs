//! Bundles, and changes to flows, groups and meters.

use std::collections::BTreeSet;

use vswitch_openflow::Version::V15;
use vswitch_tests::require;

use crate::mock::channel::{ATOMIC, CLOSE, COMMIT, DISCARD, OPEN};
use crate::mock::node::Node;
use crate::mock::wire::*;

#[test]
fn a_bundle_takes_effect_at_its_commit_and_a_discarded_one_never() {
    require!();
    let mut node = Node::start();
    for id in [1, 2] {
        node.of.step(id, OPEN, ATOMIC);
        let flows = node.of.flows(&format!("table=1,reg0={id} actions=drop"));
        node.of.add_to_bundle(id, ATOMIC, &flows[0]);
        node.of.step(id, CLOSE, ATOMIC);
    }
    assert_eq!(node.flows("table=1"), [""; 0]);
    node.of.step(1, DISCARD, ATOMIC);
    node.of.step(2, COMMIT, ATOMIC);
    assert_eq!(node.flows("table=1"), ["table=1, reg0=0x2 actions=drop"]);
}

#[test]
fn ten_thousand_bundles_are_open_at_once() {
    require!();
    let mut node = Node::start();
    let of = &mut node.of;
    for step in [OPEN, CLOSE, COMMIT] {
        for id in 0..10_000 {
            if step == CLOSE {
                of.add_to_bundle(id, ATOMIC, &flow_mod(ADD, &exact(reg(0), id), &[]));
            }
            of.send(&of.control(id, step, ATOMIC));
        }
        (0..10_000).for_each(|id| of.expect_step(id, step));
    }
    let flows = node.flows("");
    assert_eq!(flows.iter().filter(|flow| flow.starts_with("priority=200,reg0=")).count(), 10_000);
}

#[test]
fn bundled_flows_are_added_modified_and_deleted_strictly() {
    require!();
    let mut node = Node::start();
    node.of.commit_flows(
        "table=1,priority=200,ip actions=goto_table:2
         table=1,priority=200,tcp actions=goto_table:2
         table=1,priority=190,ip actions=goto_table:2",
    );
    node.of.commit_flows(
        "modify_strict table=1,priority=200,ip actions=goto_table:3
         delete_strict table=1,priority=190,ip
         delete_strict table=1,priority=200,arp",
    );
    let left = [
        "table=1, priority=200,ip actions=goto_table:3",
        "table=1, priority=200,tcp actions=goto_table:2",
    ];
    assert_eq!(node.flows("table=1"), left);
}

#[test]
fn a_traceflow_flow_ends_with_its_hard_timeout() {
    require!();
    let mut node = Node::with_stopped_clock(V15);
    node.of.commit_flows("table=1,hard_timeout=300,ip,ip_dscp=7 actions=controller(id=AGENT)");
    for (millis, flows) in [(299_000, 1), (2_000, 0)] {
        node.switch.sh(&format!("ovs-appctl time/warp {millis}"));
        assert_eq!(node.flows("table=1").len(), flows);
    }
}

#[test]
fn lone_flow_mods_add_and_delete_and_one_deletes_by_cookie_in_every_table() {
    require!();
    let mut node = Node::start();
    let flows = "cookie=0x1030000000001,table=1,ip actions=drop
                 cookie=0x1030000000002,table=200,ip actions=drop
                 cookie=0x1040000000001,table=1,arp actions=drop
                 table=2,arp actions=drop
                 delete_strict table=2,arp
                 delete_strict priority=0";
    for change in node.of.flows(flows) {
        node.of.send(&change);
    }
    assert_eq!(node.flows("").len(), 3);
    node.of.send(&delete_flows(0x03 << 40, 0xff << 40));
    assert_eq!(node.flows(""), ["cookie=0x1040000000001, table=1, arp actions=drop"]);
}

#[test]
fn bundled_groups_precede_their_flows_and_may_have_no_buckets() {
    require!();
    let mut node = Node::start();
    let copies = "group_id=2,type=all,bucket=bucket_id:0,actions=set_field:0x1->reg1,resubmit(,1),\
                  bucket=bucket_id:1,actions=set_field:0x2->reg1,resubmit(,1)";
    node.of.commit_with_groups(
        &format!("group_id=1,type=select\n{copies}"),
        "udp actions=group:1,group:2
         table=1 actions=controller(id=AGENT)",
    );
    let assert_copies = |node: &mut Node, expected: &[u32]| {
        node.of.inject(&udp_frame(1, b""));
        expected.iter().for_each(|&copy| assert_eq!(node.of.packet_in().reg(1), copy));
    };
    assert_copies(&mut node, &[1, 2]);

    let select = "group_id=1,type=select,bucket=bucket_id:0,weight:100,\
                  actions=set_field:0x3->reg1,resubmit(,1)";
    node.of
        .commit_with_groups(&format!("modify {select}\ndelete group_id=2"), "udp actions=group:1");
    assert_copies(&mut node, &[3]);
    assert_eq!(node.dump("groups"), [select]);
}

#[test]
fn a_group_of_thousands_of_buckets_is_built_with_insert_buckets() {
    /// The most that the agent puts in one message.
    const PART: usize = 700;
    require!();
    let mut node = Node::start();
    for (command, endpoints) in [("add", 0..4000), ("modify", 10_000..13_000)] {
        let bucket = |(id, endpoint)| {
            let actions = format!("set_field:{endpoint:#x}->reg3,set_field:0x50/0xffff->reg4");
            format!(",bucket=bucket_id:{id},weight:100,actions={actions},resubmit(,1)")
        };
        let buckets: Vec<_> = endpoints.clone().map(|n| n + 1).enumerate().map(bucket).collect();
        let mut groups = format!("{command} group_id=1,type=select{}", buckets[..PART].concat());
        for part in buckets[PART..].chunks(PART) {
            groups +=
                &format!("\ninsert_bucket group_id=1,command_bucket_id=last{}", part.concat());
        }
        node.of.commit_with_groups(
            &groups,
            "udp actions=group:1\ntable=1 actions=controller(id=AGENT)",
        );

        // A dump splits the group over several records.
        let dumped = node.dump("groups").concat().replace("group_id=1,type=select", "");
        assert!(dumped == buckets.concat(), "the buckets are dumped in order after {command}");

        let parts_used = (1..=200).map(|port| {
            node.of.inject(&udp_frame(port, b""));
            let endpoint = node.of.packet_in().reg(3) - 1;
            endpoints.clone().position(|it| it == endpoint).expect("a current endpoint") / PART
        });
        assert_eq!(parts_used.collect::<BTreeSet<_>>().len(), buckets.len().div_ceil(PART));
    }
}

#[test]
fn deleting_all_groups_and_meters_takes_the_flows_that_use_them() {
    require!();
    let mut node = Node::start();
    node.of.delete_groups_and_meters();
    node.of.send(&meter_mod(ADD, 256, PKTPS_BURST, 5000, 10_000));
    node.of.commit_with_groups(
        "group_id=1,type=select\ngroup_id=2,type=all",
        "table=1,tcp actions=group:1
         table=1,udp actions=meter:256,controller(id=AGENT)
         table=1,arp actions=NORMAL",
    );
    assert_eq!(node.flows("table=1").len(), 3);
    node.of.delete_groups_and_meters();
    assert_eq!(node.flows("table=1"), ["table=1, arp actions=NORMAL"]);
    assert_eq!([node.dump("groups"), node.dump("meters")], [[""; 0]; 2]);
}

#[test]
fn meters_of_packets_and_of_bits_are_added_modified_and_deleted() {
    require!();
    let mut node = Node::start();
    for id in 256..=258 {
        node.of.send(&meter_mod(ADD, id, PKTPS_BURST, 5000, 10_000));
    }
    node.of.send(&meter_mod(ADD, 1, KBPS_BURST, 100, 200));
    node.of.send(&meter_mod(MODIFY, 1, KBPS_BURST, 300, 400));
    node.of.send(&delete_meter(257));
    let expected = [
        ["meter=1 kbps burst bands=", "type=drop rate=300 burst_size=400"],
        ["meter=256 pktps burst bands=", "type=drop rate=5000 burst_size=10000"],
        ["meter=258 pktps burst bands=", "type=drop rate=5000 burst_size=10000"],
    ];
    assert_eq!(node.dump("meters"), expected.concat());
}

#[test]
fn a_connection_is_served_in_order_without_barriers() {
    require!();
    let mut node = Node::start();
    let of = &mut node.of;
    of.commit_flows("priority=0 actions=goto_table:1");
    // Nothing waits for a reply, and each message needs the one before it.
    for id in 1..=50 {
        of.send(&delete_flows(1, u64::MAX));
        of.send(&delete_meter(ANY));
        of.send(&meter_mod(ADD, id, PKTPS_BURST, 5000, 10_000));
        let flow =
            format!("table=1,cookie=1 actions=meter:{id},controller(id=AGENT,userdata={id:02x})");
        of.send(&of.control(id, OPEN, ATOMIC));
        of.add_to_bundle(id, ATOMIC, &of.flows(&flow)[0]);
        of.send(&of.control(id, COMMIT, ATOMIC));
        of.inject(&udp_frame(1, b""));
    }
    (1..=50).for_each(|id| [OPEN, COMMIT].into_iter().for_each(|step| of.expect_step(id, step)));
    (1..=50).for_each(|id| assert_eq!(of.packet_in().userdata(), [id]));
}
