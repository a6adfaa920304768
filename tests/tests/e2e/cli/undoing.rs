//! Changes that `apply` takes back: those that fail halfway, and those that nobody confirms.

use serde_json::json;
use vswitch_tests::{Host, Switch, require, wait_until};

use super::{json, outcome};

const FILE: &str = "[bridge.br0]\nfail_mode = 'secure'\n[bridge.br0.port]\neth0 = { qos = { type = 'linux-noop' } }\n";

/// A host whose only address is on its bridge, and a neighbour.
fn managed_over_its_bridge() -> (Switch, Host) {
    let switch = Switch::start();
    let neighbour = switch.pod("eth0", "", "10.0.0.2/24");
    switch.write("host.toml", FILE);
    switch.sh("vswitchctl apply host.toml
               vswitchctl add-meter br0 meter=1,kbps,bands=type=drop,rate=100000
               vswitchctl add-group br0 group_id=1,type=all,bucket=actions=normal
               vswitchctl add-flow br0 actions=meter:1,group:1
               vswitchctl add-flow br0 udp,actions=mod_vlan_vid:5,normal");
    switch.configure("br0", "10.0.0.1/24");
    // No route leads to the first one's gateway any more.
    switch.sh("ip route add 10.5.0.1 dev br0; ip route add 128.0.0.0/1 via 10.5.0.1; ip route del 10.5.0.1
               ip route add default via 10.0.0.2");
    neighbour.await_ping("10.0.0.1");
    (switch, neighbour)
}

fn state(switch: &Switch) -> String {
    switch
        .sh("vswitchctl export; ip -4 route | sed 's/onlink //'; vswitchctl dump-meters br0; vswitchctl dump-groups br0
               vswitchctl --no-stats dump-flows br0 | sort; vswitchctl list qos --columns type")
}

#[test]
fn a_change_that_cuts_the_host_off_undoes_itself() {
    require!();
    let (switch, neighbour) = managed_over_its_bridge();
    let before = state(&switch);
    let harmful = [
        FILE.replace("br0", "br1"),
        FILE.replace("qos =", "tag = 7, qos ="),
        FILE.replace("fail_mode = 'secure'", "controllers = ['unix:absent']"),
        FILE.replace("fail_mode = 'secure'", "flows = 'actions=drop'"),
    ];
    for file in harmful {
        switch.write("new.toml", &file);
        assert_eq!(
            json(&switch, "apply --confirm-within 2 new.toml"),
            json!({"confirm_within": 2})
        );
        assert!(neighbour.try_sh("ping -c 1 -W 0.2 10.0.0.1").is_err(), "{file}");
        wait_until("the undoing", || switch.sh("cat vswitchctl-apply.log").contains("was undone"));
        neighbour.await_ping("10.0.0.1");
        assert_eq!(state(&switch), before, "{file}");
    }
    let (status, complaint) = outcome(&switch, "vswitchctl confirm");
    assert!(status == 1 && complaint.contains("the last one was undone"), "{complaint}");
}

#[test]
fn a_confirmed_change_stays_and_an_undone_one_spares_what_others_did() {
    require!();
    let (switch, _neighbour) = managed_over_its_bridge();
    let apply = |port| {
        switch.write("new.toml", &format!("{FILE}{port} = {{ type = 'internal' }}"));
        outcome(&switch, "vswitchctl apply --confirm-within 60 new.toml")
    };
    assert_eq!(apply("first").0, 0);
    assert!(apply("second").1.contains("an earlier change is waiting"));
    assert_eq!(json(&switch, "confirm"), json!({"outcome": "confirmed"}));
    assert_eq!(apply("second").0, 0);
    switch.sh("ovs-vsctl add-port br0 theirs -- set interface theirs type=internal");
    assert_eq!(switch.sh("vswitchctl confirm --undo"), "The change is undone.");
    assert_eq!(switch.sh("vswitchctl list-ports br0"), "eth0\nfirst\ntheirs");
}

#[test]
fn flows_that_the_switch_refuses_take_the_rest_of_the_file_with_them() {
    require!();
    let (switch, neighbour) = managed_over_its_bridge();
    let before = state(&switch);
    let flows = "flows = 'actions=group:2'\nhwaddr = '02:00:00:00:00:07'";
    switch.write("new.toml", &FILE.replace("fail_mode = 'secure'", flows));
    let (status, complaint) = outcome(&switch, "vswitchctl apply new.toml");
    assert!(status == 1 && complaint.contains("new.toml:2: the switch refused it"), "{complaint}");
    assert!(complaint.contains("the change was undone"), "{complaint}");
    assert_eq!(state(&switch), before);
    neighbour.await_ping("10.0.0.1");
}

#[test]
fn it_is_undone_despite_a_name_that_is_taken_and_a_switch_that_restarts() {
    require!();
    let (mut switch, neighbour) = managed_over_its_bridge();
    switch.write("new.toml", "[bridge.br0]\nflows = 'actions=drop'");
    switch.sh("vswitchctl apply --confirm-within 3 new.toml; vswitchctl add-port br0 eth0");
    assert!(switch.sh("vswitchctl check").contains("warning: apply: a change will be undone"));
    switch.kill();
    std::thread::sleep(std::time::Duration::from_secs(3));
    switch.resume("vswitchd");
    wait_until("the undoing", || switch.sh("cat vswitchctl-apply.log").contains("was undone"));
    neighbour.await_ping("10.0.0.1");
}

#[test]
fn a_change_that_could_not_be_undone_is_refused() {
    require!();
    let (switch, _neighbour) = managed_over_its_bridge();
    switch.sh("ip link add name over link br0 type macvlan");
    switch.write("new.toml", &FILE.replace("br0", "br1"));
    let (status, complaint) = outcome(&switch, "vswitchctl apply --confirm-within 60 new.toml");
    assert!(status == 1 && complaint.contains("over stands on br0"), "{complaint}");
    assert_eq!(switch.sh("vswitchctl list-br"), "br0");
}

#[test]
fn flows_that_the_change_kept_keep_their_authors() {
    require!();
    let (switch, _neighbour) = managed_over_its_bridge();
    switch.sh("ovs-ofctl add-flow br0 priority=9,in_port=eth0,sctp,actions=drop");
    switch.write(
        "new.toml",
        &FILE
            .replace("fail_mode = 'secure'", "flows = 'priority=9,in_port=eth0,sctp,actions=drop'"),
    );
    switch.sh("vswitchctl apply --confirm-within 60 new.toml; vswitchctl confirm --undo");
    assert_eq!(switch.sh("vswitchctl history sctp | wc -l"), "1");
}
