//! A restart with `flow-restore-wait` set, after which a controller installs its pipeline again.

use std::fs;

use crate::harness::{Daemon, eventually};
use crate::restarts::{flows, forwards, with_ports};

/// Forwards through table 1. The last flow is one that a controller installs late.
const OLD: [&str; 3] =
    ["ip,actions=resubmit(,1)", "table=1,tcp,actions=resubmit(,2)", "table=2,actions=output:p2"];

fn set_wait(daemon: &Daemon, on: bool) {
    daemon.vsctl(&format!("set Open_vSwitch . other_config:flow-restore-wait={on}"));
}

fn add_flows(daemon: &Daemon, cookie: u32, flows: &[&str]) {
    flows.iter().for_each(|flow| _ = daemon.ofctl(&format!("add-flow br0 cookie={cookie},{flow}")));
}

/// A daemon that has restored `OLD`, and is waiting.
fn restarted() -> Option<Daemon> {
    let mut daemon = with_ports()?;
    daemon.vsctl("set-fail-mode br0 secure");
    add_flows(&daemon, 1, &OLD);
    daemon.ofctl("-O OpenFlow13 mod-table br0 1 name:old");
    set_wait(&daemon, true);
    daemon.restart();
    Some(daemon)
}

#[test]
fn packets_meet_the_old_pipeline_or_the_new_and_never_both() {
    let Some(daemon) = restarted() else { return };
    assert_eq!(flows(&daemon), "");
    // Mixed with the old flows, the first of these would drop everything, and so would the old table 1.
    for flow in [
        "priority=40000,ip,actions=resubmit(,3)",
        "table=3,actions=resubmit(,1)",
        "table=1,priority=1,actions=output:p2",
        "table=2,priority=40000,actions=drop",
    ] {
        add_flows(&daemon, 2, &[flow]);
        assert!(forwards(&daemon), "{flow}");
    }
    set_wait(&daemon, false);
    assert!(forwards(&daemon));
    assert!(flows(&daemon).lines().all(|flow| flow.contains("cookie=0x2")));
    assert!(!daemon.ofctl("-O OpenFlow13 dump-table-features br0").contains("old"));
}

#[test]
fn an_unchanged_pipeline_forwards_though_the_flag_is_cleared_before_it_is_whole() {
    let Some(daemon) = restarted() else { return };
    add_flows(&daemon, 2, &OLD[..2]);
    set_wait(&daemon, false);
    assert!(forwards(&daemon));
    add_flows(&daemon, 2, &OLD[2..]);
    daemon.appctl("time/warp 60000");
    assert!(forwards(&daemon));
    assert_eq!(flows(&daemon).matches("cookie=0x2").count(), 3);
}

#[test]
fn restored_flows_that_are_not_installed_again_go_after_half_a_minute() {
    let Some(daemon) = restarted() else { return };
    daemon.appctl("time/stop");
    add_flows(&daemon, 2, &OLD[..2]);
    set_wait(&daemon, false);
    daemon.appctl("time/warp 29000");
    assert!(forwards(&daemon));
    daemon.appctl("time/warp 2000");
    eventually(|| !forwards(&daemon));
    assert_eq!(flows(&daemon).lines().count(), 2);
}

#[test]
fn a_second_restart_during_the_wait_keeps_the_flows_that_forward() {
    let Some(mut daemon) = restarted() else { return };
    add_flows(&daemon, 2, &["priority=40000,actions=drop"]);
    daemon.restart();
    assert!(forwards(&daemon));
    set_wait(&daemon, false);
    assert_eq!(flows(&daemon).matches("cookie=0x1").count(), 3);
}

#[test]
fn only_flows_that_have_forwarded_go_on_during_the_wait() {
    let Some(mut daemon) = restarted() else { return };
    set_wait(&daemon, false);
    set_wait(&daemon, true);
    assert!(!forwards(&daemon), "the next wait is a real one");

    daemon.exit();
    fs::remove_file(daemon.dir().join("conf.db.state")).unwrap();
    daemon.resume();
    assert!(!forwards(&daemon), "a cold bridge has nothing to go on with");
    add_flows(&daemon, 2, &OLD);
    daemon.restart();
    assert_eq!(flows(&daemon).lines().count(), 3);
    assert!(!forwards(&daemon), "the flows may be incomplete");
    set_wait(&daemon, false);
    assert!(forwards(&daemon));
}

#[test]
fn requests_that_change_no_table_keep_the_restored_flows() {
    let Some(daemon) = restarted() else { return };
    daemon.ofctl("mod-port br0 p1 no-flood");
    daemon.ofctl("packet-out br0 none p2 ffffffffffff02000000000188b5");
    daemon.ofctl("--strict del-flows br0 table=1,ip");
    set_wait(&daemon, false);
    daemon.appctl("time/warp 60000");
    assert_eq!(flows(&daemon).lines().count(), OLD.len());
}
