//! Changing and comparing flows and groups under traffic.

use vswitch_tests::{Connection, TcpServer, Udp, require};

use super::{json, outcome};
use crate::two_pods;

/// Forwards through table `through`, and counts UDP on the way.
fn pipeline(through: u8) -> String {
    format!(
        "priority=2,udp,actions=normal\npriority=1,actions=goto_table:{through}\n\
         table={through},actions=normal\n"
    )
}

#[test]
fn replacing_flows_loses_no_packet_and_no_counter() {
    require!();
    let (switch, a, b) = two_pods("");
    switch.write("one.flows", &pipeline(1));
    switch.write("two.flows", &pipeline(2));
    switch.sh("vswitchctl replace-flows br0 one.flows");
    a.await_ping("10.0.0.2");
    let at_b = Udp::bind(&b, 7);
    Udp::bind(&a, 0).send("10.0.0.2:7", b"counted");
    at_b.receive();

    let difference = "-priority=1 actions=resubmit(,1)\n+priority=1 actions=goto_table:2\n\
                      -table=1  actions=NORMAL\n+table=2  actions=NORMAL";
    let dry_run = "vswitchctl replace-flows --dry-run br0 two.flows";
    assert_eq!(outcome(&switch, dry_run), (0, difference.into()));
    assert_eq!(outcome(&switch, "vswitchctl diff-flows br0 two.flows"), (2, difference.into()));

    let _server = TcpServer::start(&b, 80);
    let mut connection = Connection::open(&a, "10.0.0.2:80");
    let pipeline_drops = || switch.sh("ovs-appctl dpctl/show-drops");
    let drops = pipeline_drops();
    connection.busy_during(|| {
        switch.sh(
            "for file in two one two one two; do vswitchctl replace-flows br0 $file.flows; done",
        );
    });
    assert_eq!(pipeline_drops(), drops);
    assert_eq!(outcome(&switch, "vswitchctl diff-flows br0 two.flows"), (0, String::new()));
    assert_eq!(switch.packets("br0", "udp", "NORMAL"), 1);
}

#[test]
fn single_changes_steer_traffic() {
    require!();
    let (switch, a, b) = two_pods("");
    a.await_ping("10.0.0.2");
    switch.write("all.groups", "group_id=2,type=all,bucket=mod_tp_dst:3,output:pod-b");
    let ports = [1, 2, 3, 4].map(|port| Udp::bind(&b, port));
    for (arrives_at, commands) in [
        (2, "add-flow br0 udp,actions=mod_tp_dst:2,output:pod-b"),
        (3, "add-groups br0 all.groups; vswitchctl mod-flows br0 udp,actions=group:2"),
        (4, "mod-group br0 group_id=2,type=all,bucket=mod_tp_dst:4,output:pod-b"),
        (1, "del-groups br0"),
        (
            2,
            "add-group br0 group_id=1,type=all,bucket=mod_tp_dst:2,output:pod-b; \
             vswitchctl add-flow br0 udp,actions=group:1",
        ),
        (1, "del-flows br0 udp"),
    ] {
        switch.sh(&format!("vswitchctl {commands}"));
        Udp::bind(&a, 0).send("10.0.0.2:1", commands.as_bytes());
        assert_eq!(ports[arrives_at - 1].receive(), commands.as_bytes());
    }
}

#[test]
fn a_pasted_dump_loads_and_a_slip_loads_nothing() {
    require!();
    let (switch, _a, _b) = two_pods("");
    switch.add_flows("br0", &pipeline(1));
    let dump = switch.sh("vswitchctl dump-flows br0; vswitchctl del-flows br0");
    let pasted = format!("\u{feff}# saved\r\n\r\n{}  \r\n", dump.replace('\n', " \r\n  "));
    for (slip, complaint) in [
        ("ip,nw_dts=1.2.3.4,actions=1", r#"8:4: unknown keyword "nw_dts"; did you mean "nw_dst"?"#),
        ("ip actions=dec_tll", r#"8:12: unknown action "dec_tll"; did you mean "dec_ttl"?"#),
        ("actions=output:pod_a", r#"8:16: unknown port "pod_a"; did you mean "pod-a"?"#),
    ] {
        switch.write("f", &format!("{pasted}{slip}"));
        let expected = (1, format!("vswitchctl: f:{complaint}"));
        assert_eq!(outcome(&switch, "vswitchctl add-flows br0 f"), expected);
        assert_eq!(json(&switch, "dump-aggregate br0")["flows"], 0);
    }
    switch.add_flows("br0", &pasted);
    assert_eq!(json(&switch, "dump-aggregate br0")["flows"], 4);
}
