//! When the switch cannot be reached, the message says what to do.

use std::os::unix::net::UnixListener;

use crate::ovs::{OURS, Ovs};

#[test]
fn a_stopped_daemon() {
    let ovs = Ovs::stopped();
    for command in [
        "dump-flows br0",
        "add-flow br0 actions=drop",
        "dump-conntrack",
        "drops",
        "show",
        "export",
        "add-br br0",
        "apply --allow-empty -",
        "apply --allow-empty --dry-run -",
        "diff-flows br0 br1",
        "graph br0",
    ] {
        assert!(ovs.refused(command, "").contains("start vswitchd"), "{command}");
    }
}

#[test]
fn a_missing_bridge_or_file() {
    let ovs = Ovs::stopped();
    let _database = UnixListener::bind(ovs.dir.path().join("db.sock")).unwrap();
    assert!(ovs.refused("show br9", "").contains("there is no bridge br9"));
    let _bridge = UnixListener::bind(ovs.dir.path().join("br-int.mgmt")).unwrap();
    assert!(ovs.refused("show br-itn", "").ends_with("did you mean \"br-int\"?\n"));
    assert!(ovs.refused("add-flows br9 nothing", "").contains("cannot read nothing"));
    assert!(ovs.refused("diff-flows no/such.flows br9", "").contains("cannot read no/such.flows"));
    for (name, expected) in [("", "may not be empty"), ("a\nb", r"there is no bridge a\nb;")] {
        let complaint = ovs.command(OURS, "dump-flows").arg(name).output().unwrap().stderr;
        let complaint = String::from_utf8(complaint).unwrap();
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn a_switch_that_never_answers() {
    let ovs = Ovs::stopped();
    let _silent = UnixListener::bind(ovs.dir.path().join("br0.mgmt")).unwrap();
    assert_eq!(ovs.refused("--timeout 1 dump-flows br0", ""), "vswitchctl: gave up after 1 s\n");
}
