//! `vswitchctl history`, the authors of flows, and debug logs.

use vswitch_tests::{require, wait_until};

use super::*;

/// The lines without their times and clients.
fn history(switch: &Switch, arguments: &str) -> Vec<String> {
    let lines = switch
        .sh(&format!("vswitchctl history {arguments} | sed -E 's/^[^)]*(\\)|the switch): //'"));
    lines.lines().map(String::from).collect()
}

#[test]
fn it_has_each_kind_of_change_and_none_that_failed() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-appctl time/stop
               of() { ovs-ofctl -O OpenFlow15 \"$@\"; }
               of add-meter br0 meter=1,kbps,band=type=drop,rate=9
               of add-group br0 group_id=2,type=all,bucket=p2
               of add-tlv-map br0 '{class=1,type=2,len=4}->tun_metadata0'
               of add-flow br0 cookie=7,udp,actions=group:2
               of add-flow br0 table=1,hard_timeout=5,actions=p1
               of mod-flows br0 table=1,actions=p3
               printf 'arp,actions=drop\\nactions=group:9' | of --bundle add-flows br0 - 2>/dev/null || true
               of del-groups br0
               ovs-appctl time/warp 6000
               ovs-vsctl set port p1 tag=5 external_ids:a=1 -- del-port p2
               ovs-vsctl set-controller br0 unix:absent");
    assert_eq!(
        history(&switch, "--kind flow,group,meter"),
        [
            "added meter in br0: meter=1 kbps bands=type=drop rate=9",
            "added group in br0: group_id=2,type=all,bucket=bucket_id:0,actions=output:2",
            "added flow in br0: TLV map {class=0x1,type=0x2,len=4}->tun_metadata0",
            "added flow in br0: table=0,cookie=0x7,udp,actions=group:2",
            "added flow in br0: table=1,hard_timeout=5,actions=output:p1",
            "modified flow in br0: table=1,hard_timeout=5,actions=output:p3 (was actions=output:p1)",
            "deleted group in br0: group_id=2,type=all,bucket=bucket_id:0,actions=output:2",
            "deleted flow in br0: table=0,cookie=0x7,udp,actions=group:2 (with its group)",
            "deleted flow in br0: table=1,hard_timeout=5,actions=output:p3 (hard timeout)",
            "deleted meter in br0: all 1, since the bridge's controllers or fail_mode changed",
        ]
    );
    assert_eq!(
        history(&switch, "P1 tag modified --kind db"),
        ["modified row Port p1: external_ids+={a=\"1\"} tag=5 (was [])"]
    );
    assert_eq!(history(&switch, "-n 1 ports br0"), ["modified row Bridge br0: ports-=p2"]);
    assert_eq!(history(&switch, "--client 'the switch'").len(), 2);
    for nothing in ["br", "--since 2999-01-01", "--client ovs-ofctl --kind database"] {
        assert!(history(&switch, nothing).is_empty(), "{nothing}");
    }
    assert_eq!(history(&switch, "--since 1h"), history(&switch, ""));
}

#[test]
fn a_drop_names_its_author_after_a_crash_a_restart_and_a_take_over() {
    require!();
    let mut switch = dummies("", "in_port=p2 actions=p1");
    switch.write("nightly.sh", "#!/bin/sh\novs-ofctl add-flow br0 udp,in_port=p1,actions=drop\n");
    switch.sh("chmod +x nightly.sh; ./nightly.sh");
    let change = json(&switch, "history --last 1")[0].take();
    let client = change["client"].as_str().unwrap();
    assert!(
        client.starts_with("ovs-ofctl (pid ") && client.ends_with("run by nightly.sh)"),
        "{client}"
    );

    let restarts: [fn(&mut Switch); 4] = [
        |_| {},
        |switch| (switch.kill(), switch.resume("vswitchd --enable-dummy")).1,
        |switch| (switch.stop(), switch.resume("vswitchd --enable-dummy")).1,
        |switch| switch.take_over("vswitchd --enable-dummy --take-over"),
    ];
    for restart in restarts {
        restart(&mut switch);
        receive(&switch, "p1", [1]);
        let origin = &json(&switch, "drops")[0]["culprits"][0]["flow"]["origin"];
        assert_eq!(origin["client"], client);
        let seconds =
            |time: &Value| switch.sh(&format!("date +%s -d {time}")).parse::<i64>().unwrap();
        assert!(seconds(&origin["time"]).abs_diff(seconds(&change["time"])) <= 4);
        for command in ["drops --flows", "trace br0 in_port=p1,udp"] {
            assert_has(&switch.sh(&format!("vswitchctl {command}")), &[&format!(" by {client}")]);
        }
        assert_has(
            &switch.sh("vswitchctl trace br0 in_port=p2"),
            &["Last flow: table 0", "by vswitchctl (pid"],
        );
    }
}

#[test]
fn it_follows_and_names_a_remote_client_by_its_address() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-vsctl set-controller br0 ptcp:6653:127.0.0.1");
    let mut follower = switch.spawn("vswitchctl history --follow --json --kind flow");
    wait_until("the port", || {
        switch.try_sh("ovs-ofctl add-flow tcp:127.0.0.1 arp,actions=drop").is_ok()
    });
    follower.await_log("arp");
    switch.sh("ovs-ofctl del-flows br0");
    follower.await_log("deleted");
    assert!(follower.terminate().success());
    let changes = Vec::from_iter(follower.log().lines().map(|line| line.parse::<Value>().unwrap()));
    assert!(
        changes.len() == 2 && changes[0]["client"].as_str().unwrap().starts_with("tcp:127.0.0.1:"),
        "{changes:?}"
    );
}

#[test]
fn a_debug_log_has_the_messages_decoded() {
    require!();
    let switch = dummies("", "");
    switch.sh("ovs-appctl vlog/set dbg; ovs-ofctl add-flow br0 udp,actions=p2; ovs-vsctl set port p1 tag=5");
    receive(&switch, "p1", [4000]);
    for text in [
        "sends flow mod: add table=0,udp,actions=output:2",
        "is ovs-vsctl (pid",
        r#""row":{"tag":5}"#,
        "miss: in_port=p1,udp,",
        "tp_src=4000,tp_dst=53 actions=p2",
    ] {
        switch.daemon().await_log(text);
    }
}
