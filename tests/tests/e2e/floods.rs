//! One port floods, and the others carry on. `scripts/bench` measures how fast.

use serde_json::Value;
use vswitch_tests::{Switch, require, wait_until};

const FLOWS: &str = "
    ip,actions=ct(table=1)
    table=1,priority=2,ct_state=+est,actions=normal
    table=1,priority=1,ct_state=+new,udp,tp_dst=5000,actions=ct(commit),normal
    table=1,priority=1,ct_state=+new,tcp,actions=ct(commit),normal
    table=1,priority=0,udp,actions=move:udp_src->reg0[0..15],normal";

/// Floods until a small table is `overrun`. Each time, the others must open new connections
/// and pass traffic on them, though the last flood's state is still there.
fn survive(flood: &str, overrun: impl Fn(&Switch) -> bool) {
    let switch = Switch::start();
    switch.add_bridge("br0", "fail_mode=secure other_config:mac-table-size=100");
    switch.sh("ovs-vsctl set Open_vSwitch . other_config:flow-limit=100
               ovs-appctl dpctl/ct-set-maxconns 2000");
    switch.add_flows("br0", FLOWS);
    let roles = ["sender", "receiver", "flooder", "flooded"];
    let pods = roles.map(|role| switch.add_pod("br0", role, "type=afxdp", ""));
    let mut command = format!("vswitch-load --flood {flood}");
    for (role, pod) in roles.iter().zip(&pods) {
        command += &format!(" --{role}-netns {}", pod.netns());
    }
    for (number, role) in [(1, "sender"), (2, "receiver")] {
        command += &format!(" --{role}-interface eth0 --{role}-mac 02:00:00:00:00:0{number}");
    }

    let mut host = 1;
    let mut load = || {
        host += 1;
        // Each flood starts with the same frames, so a slow machine needs a longer one.
        let seconds = 0.2 * f64::from(host);
        let addresses = format!("--sender-ip 10.0.0.1 --receiver-ip 10.0.0.{host}");
        let report =
            switch.sh(&format!("{command} {addresses} --connections 10 --seconds {seconds}"));
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["wrong_pps"], 0);
        report["delivered_pps"] != 0
    };
    wait_until("the flood to overrun its table", || load() && overrun(&switch));
    wait_until("traffic to pass after that", load);
    let learned = switch.sh("ovs-appctl fdb/show br0");
    assert!(learned.contains("02:00:00:00:00:02"), "{learned}");
}

#[test]
fn varied_headers() {
    require!();
    survive("headers", |switch| switch.sh("ovs-appctl dpctl/dump-flows").lines().count() >= 100);
}

#[test]
fn syns() {
    require!();
    survive("syns", |switch| switch.drops("conntrack_full") > 0);
}

#[test]
fn fragments() {
    require!();
    survive("fragments", |switch| switch.drops("reassembly") > 0);
}

#[test]
fn source_addresses() {
    require!();
    survive("macs", |switch| switch.sh("ovs-appctl fdb/show br0").lines().count() > 100);
}
