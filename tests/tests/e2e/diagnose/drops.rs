//! `vswitchctl drops`.

use vswitch_tests::require;

use super::*;

/// `PORT REASON PACKETS TABLE COOKIE` for each flow that has dropped.
fn culprits(switch: &Switch) -> Vec<String> {
    let mut lines = Vec::new();
    for drops in json(switch, "drops").as_array().unwrap() {
        for it in drops["culprits"].as_array().unwrap() {
            let (port, reason) = (&drops["port"], &drops["reason"]);
            let (packets, table, cookie) =
                (&it["packets"], &it["table"]["id"], &it["flow"]["cookie"]);
            lines.push(format!("{port} {reason} {packets} {table} {cookie}").replace('"', ""));
        }
    }
    lines
}

#[test]
fn each_drop_is_charged_to_its_flow() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-appctl time/stop; ovs-appctl dpctl/ct-set-limits zone=1,limit=1
               ovs-ofctl -O OpenFlow13 add-meter br0 meter=1,pktps,burst,band=type=drop,rate=1,burst_size=1");
    switch.add_flows(
        "br0",
        "udp,tp_src=1 actions=resubmit(,5),resubmit(,1)
         udp,tp_src=2 actions=ct(table=1)
         udp,tp_src=3 actions=goto_table:6
         cookie=0x4,udp,tp_src=4 actions=meter:1,goto_table:2
         cookie=0x5,udp,tp_src=8/0xfff8 actions=ct(commit,zone=1),goto_table:2
         cookie=0x1,table=1,udp,tp_src=1 actions=drop
         cookie=0x2,table=1,udp,tp_src=2 actions=drop
         table=2 actions=p3",
    );
    receive(&switch, "p2", [1]);
    receive(&switch, "p1", [1, 2, 2, 2, 3, 4, 4, 4, 8, 9, 1]);
    let expected = [
        "p1 meter 2 0 0x4",
        "p1 no_output 3 1 0x2",
        "p1 no_output 2 1 0x1",
        "p1 table_miss 1 6 null",
        "p1 zone_limit 1 0 0x5",
        "p2 no_output 1 1 0x1",
    ];
    assert_eq!(culprits(&switch), expected);

    // What scripts read.
    let plain = "p1 table_miss 1\np1 no_output 5\np1 meter 2\np1 zone_limit 1\np2 no_output 1";
    assert_eq!(switch.sh("vswitchctl drops"), plain);

    switch.sh("ovs-vsctl del-port p1");
    switch.add_port("br0", "p1", "type=dummy");
    assert_eq!(culprits(&switch), expected[5..]);
}

#[test]
fn the_example_can_be_traced_and_outlasts_its_flow() {
    require!();
    let switch = dummies("", "ip,ct_state=-trk actions=ct(table=0)\npriority=7,udp actions=drop");
    receive(&switch, "p1", [4000]);
    let report = switch.sh("vswitchctl drops --flows");
    let place = "in bridge br0, table 0: priority=7,udp actions=drop";
    assert_has(&report, &["p1 no_output 1\n", &format!("  1 {place}\n"), "tp_src=4000"]);
    let (_, example) = report.split_once("such as ").unwrap();
    assert_has(&switch.sh(&format!("vswitchctl trace br0 '{example}'")), &["Pass 2", place]);

    switch.sh("vswitchctl del-flows br0");
    assert_has(&switch.sh("vswitchctl drops --flows"), &["drop (since changed or deleted)"]);
}

#[test]
fn of_several_flows_that_could_drop_the_one_that_did_is_charged() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-appctl time/stop
               ovs-ofctl -O OpenFlow13 add-meter br0 meter=1,pktps,burst,band=type=drop,rate=1,burst_size=1");
    switch.add_flows(
        "br0",
        "cookie=0x1,udp,tp_src=1 actions=meter:1,goto_table:1
         cookie=0x2,table=1,udp,tp_src=1 actions=meter:1,p3
         cookie=0x3,udp,tp_src=2 actions=goto_table:1
         cookie=0x4,table=1,udp,tp_src=2 actions=write_actions(p1)",
    );
    receive(&switch, "p1", [1, 2]);
    assert_eq!(culprits(&switch), ["p1 meter 1 1 0x2", "p1 same_port 1 1 0x4"]);
}
