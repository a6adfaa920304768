//! A learning switch written on os-ken. The bridge offers every version, and the controller one.

use vswitch_tests::{Switch, assert_connected, require};

use crate::{assert_no_complaints, assert_not_logged, await_listener, confine};

fn joins_three_hosts(version: &str, on_the_wire: u8) {
    let switch = Switch::start();
    switch.write("learning_switch.py", include_str!("learning_switch.py"));
    let manager = "osken-manager --ofp-listen-host 127.0.0.1 learning_switch.py";
    let controller = confine(&switch, &format!("env OPENFLOW={version} {manager}"));

    switch.sh("ovs-vsctl add-br br0 -- set-fail-mode br0 secure");
    let [a, b, c] =
        [1, 2, 3].map(|n| switch.add_pod("br0", &format!("pod{n}"), "", &format!("10.0.0.{n}/24")));
    await_listener(&switch, 6653);
    switch.sh("ovs-vsctl set-controller br0 tcp:127.0.0.1:6653");
    controller.await_log(&format!("connected in wire version {on_the_wire}"));

    assert_connected(&a, &b, "10.0.0.2");
    assert_connected(&c, &a, "10.0.0.1");
    for port in 1..=3 {
        let forwarded = switch.packets("br0", &format!("out_port={port}"), "dl_dst=");
        assert!(forwarded > 0, "the learned flows to port {port} are used");
    }
    assert_not_logged(&controller, &["refused", "Traceback"], &[]);
    assert_no_complaints(&switch);
}

#[test]
#[ignore = "needs os-ken: run scripts/interop os-ken"]
fn a_learning_switch_works_in_openflow_10() {
    require!("osken-manager");
    joins_three_hosts("1.0", 1);
}

#[test]
#[ignore = "needs os-ken: run scripts/interop os-ken"]
fn a_learning_switch_works_in_openflow_13() {
    require!("osken-manager");
    joins_three_hosts("1.3", 4);
}
