//! Mininet's stock `OVSSwitch`, through its Python API. Its `mn` command is never run: after any
//! error, that kills processes by name and deletes other programs' temporary files.

use vswitch_tests::{Switch, require};

use crate::{assert_no_complaints, await_listener, confine};

#[test]
#[ignore = "needs Mininet: run scripts/interop mininet"]
fn pingall_on_a_tree_loses_nothing() {
    require!("mnexec", "ovs-testcontroller");
    let switch = Switch::start();
    let _controller = confine(&switch, "ovs-testcontroller ptcp:6653:127.0.0.1 -vsyslog:off");
    await_listener(&switch, 6653);

    switch.write("tree.py", include_str!("tree.py"));
    let script = "mount --bind --read-only /proc/sys /proc/sys; /usr/bin/python3 tree.py";
    let mut mininet = confine(&switch, &format!("sh -ec '{script}'"));
    assert!(mininet.await_exit().success());

    let log = mininet.log();
    assert!(log.contains("0% dropped (72/72 received)"));
    assert!(log.contains("actions=output:"), "the root's listening port shows its flows");
    assert_eq!(switch.sh("ovs-vsctl list-br; ip -brief link show type veth"), "", "leftovers");
    assert_no_complaints(&switch);
}
