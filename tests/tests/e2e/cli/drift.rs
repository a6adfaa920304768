//! A file's flows, probes and `external_ids`, and finding where the switch differs from it.

use serde_json::json;
use vswitch_tests::{Host, Switch, require, wait_until};

use super::{json, outcome};

const FILE: &str = r#"
[switch]
external_ids = { site = "lab" }

[bridge.br0]
controllers = ["punix:br0.one"]
controller_inactivity_probe = 30000
external_ids = { "example.org/owner" = "net team" }
flows = """
# Pods may ping.
priority=10,in_port=pod1,actions=pod2
priority=10,in_port=pod2,actions=pod1
priority=20,tcp,actions=drop
priority=30,arp,actions=learn(table=9,eth_src),flood
"""

[bridge.br0.port]
pod1 = { interface_external_ids = { iface-id = "vm1" } }
pod2 = { external_ids = { rack = "7" } }
"#;

const DRIFT: &str = "vswitchctl apply --dry-run --exit-code host.toml";

fn host_with_pods() -> (Host, [Host; 2]) {
    let host = Host::new();
    host.write("host.toml", FILE);
    let pods = [1, 2].map(|n| host.pod(&format!("pod{n}"), "", &format!("10.0.0.{n}/24")));
    (host, pods)
}

#[test]
fn drift_in_any_of_them_shows_and_is_mended() {
    require!();
    let (host, [pod, _other]) = host_with_pods();
    let switch = Switch::run(host, "vswitchd");
    let (status, preview) = outcome(&switch, DRIFT);
    assert!(
        status == 2 && preview.contains("+flow: priority=10,in_port=pod1 actions=output:pod2"),
        "{preview}"
    );
    switch.sh("vswitchctl apply host.toml");
    pod.await_ping("10.0.0.2");
    assert_eq!(
        switch.sh("ovs-vsctl get open . external_ids:site -- get controller br0 inactivity_probe \
                   -- get interface pod1 external_ids:iface-id -- get-fail-mode br0"),
        "lab\n30000\nvm1\nsecure"
    );
    for (change, line) in [
        ("ovs-ofctl del-flows br0 tcp", "+flow: priority=20,tcp actions=drop"),
        ("ovs-ofctl add-flow br0 udp,actions=drop", "-flow: udp actions=drop"),
        ("ovs-vsctl set controller br0 inactivity_probe=0", "-controller_inactivity_probe = 0"),
        ("ovs-vsctl set port pod2 external_ids:rack=8", "+external_ids = { rack = \"7\" }"),
    ] {
        assert_eq!(outcome(&switch, DRIFT), (0, String::new()), "before {change}");
        switch.sh(change);
        let (status, preview) = outcome(&switch, DRIFT);
        assert!(status == 2 && preview.lines().any(|it| it == line), "{change}: {preview}");
        assert_eq!(json(&switch, "apply --dry-run host.toml")[0]["action"], "change");
        switch.sh("vswitchctl apply host.toml");
    }
    assert!(
        switch.packets("br0", "in_port=pod1", "priority=10") > 0,
        "a flow that stays keeps its counters"
    );

    // Others' keys are no drift, stay when the file's go, and are not exported.
    switch.sh("ovs-vsctl set port pod2 external_ids:theirs=1");
    assert_eq!(outcome(&switch, DRIFT), (0, String::new()));
    assert_eq!(
        json(&switch, "export")["bridge"]["br0"]["port"]["pod2"],
        json!({"external_ids": {"rack": "7"}})
    );
    switch.sh("vswitchctl export | vswitchctl apply --dry-run --exit-code -; sed /rack/s/{.*}/{}/ host.toml | vswitchctl apply -");
    assert_eq!(
        switch.sh("ovs-vsctl --if-exists get port pod2 external_ids:rack external_ids:theirs"),
        "\n\"1\""
    );
}

#[test]
fn the_daemon_loads_its_files_flows_and_a_reload_changes_only_what_differs() {
    require!();
    let (host, [pod, _other]) = host_with_pods();
    let mut switch = Switch::run(host, "vswitchd --config host.toml");
    pod.await_ping("10.0.0.2");
    assert_eq!(outcome(&switch, DRIFT), (0, String::new()));
    switch.write("host.toml", &FILE.replace("20,tcp", "20,udp"));
    switch.take_over("vswitchd --config host.toml --take-over");
    assert_eq!(outcome(&switch, DRIFT), (0, String::new()));
    let changes = switch.sh("vswitchctl history --client config | cut -d : -f 4-");
    assert_eq!(changes.lines().count(), 2, "{changes}");
}

#[test]
fn a_fault_in_them_has_its_place_and_changes_nothing() {
    require!();
    let switch = Switch::start();
    for (right, wrong, cause) in [
        ("20,tcp", "20,tpc", "host.toml:13:13: unknown keyword \"tpc\"; did you mean \"tcp\"?"),
        ("actions=pod1", "actions=output:pod3", "host.toml:12:41: unknown port \"pod3\""),
        ("controllers = ", "# ", "host.toml:7:31: this key needs controllers"),
        ("rack", "\"a b\"", "host.toml:19:27: a key of external_ids may not"),
        ("priority", "# priority", "the flows of br0 are empty"),
    ] {
        switch.write("host.toml", &FILE.replace(right, wrong).replace('\n', "\r\n"));
        let (status, complaint) = outcome(&switch, "vswitchctl apply host.toml");
        assert!(status == 1 && complaint.contains(cause), "{complaint}");
    }
    assert_eq!(switch.sh("vswitchctl list-br"), "");
}

#[test]
fn flows_that_wait_for_a_port_are_an_error_until_it_comes() {
    require!();
    let host = Host::new();
    host.write("host.toml", FILE);
    let switch = Switch::run(host, "vswitchd --config host.toml");
    let (status, findings) = outcome(&switch, "vswitchctl check");
    assert!(
        status == 1 && findings.contains("lacks the flows of --config: host.toml:11:"),
        "{findings}"
    );
    let [pod, _other] =
        [1, 2].map(|n| switch.pod(&format!("pod{n}"), "", &format!("10.0.0.{n}/24")));
    pod.await_ping("10.0.0.2");
    wait_until("health", || outcome(&switch, "vswitchctl check").0 == 0);
}

#[test]
fn a_running_bridges_flows_can_move_into_the_file() {
    require!();
    let switch = Switch::start();
    switch.sh("vswitchctl add-br br0; vswitchctl add-meter br0 meter=1,kbps,bands=type=drop,rate=9
               vswitchctl add-flow br0 ip,actions=meter:1,normal");
    assert!(
        outcome(&switch, "vswitchctl dump-flows --no-stats br0").1.contains("add -O OpenFlow15")
    );
    let dump = || switch.sh("vswitchctl dump-flows -O OpenFlow15 --no-stats br0 | sort");
    let flows = dump();
    switch.write("host.toml", &format!("[bridge.br0]\nflows = {flows:?}"));
    // The bridge becomes secure, which deletes its meters.
    switch.sh("vswitchctl apply host.toml");
    assert_eq!(dump(), flows);
}
