//! The scripts of `packaging/antrea`, run with no more rights than their container has.

use std::fs;

use vswitch_tests::{Host, Switch, assert_connected, require, wait_until, workspace};

/// What a container runtime does to an unprivileged container, as far as a switch can tell.
const CONFINE: &str = "mount --bind -o ro /proc/sys /proc/sys; mount -o remount,bind,ro /sys";

/// The flags in Antrea's manifests.
const MANIFEST_FLAGS: &str = "--log_file_max_size=100 --log_file_max_num=4";

fn packaged(name: &str) -> String {
    workspace().join("packaging/antrea").join(name).display().to_string()
}

/// A command line that runs the start script with only the capabilities that the patch asks for.
pub fn start_command() -> String {
    let patch = fs::read_to_string(packaged("patch.yaml")).expect("the patch exists");
    let list = patch.lines().find_map(|line| line.trim().strip_prefix("add: [")?.strip_suffix(']'));
    let added = list.expect("the patch adds capabilities").to_lowercase().replace(", ", ",+");
    let start = format!("setpriv --bounding-set=-all,+{added} {}", packaged("start_ovs"));
    format!("unshare --mount sh -ec '{CONFINE}; exec {start} {MANIFEST_FLAGS}'")
}

/// A node with the container running, and its sockets where Antrea looks for them.
pub fn start() -> Switch {
    let host = Host::new();
    host.sh("ln -s $OVS_RUNDIR /run/openvswitch");
    Switch::run(host, &start_command())
}

/// The probe in Antrea's manifests.
fn probe() -> String {
    format!("timeout 10 {} ovs", packaged("container_liveness_probe"))
}

#[test]
fn the_gateway_and_a_pod_work_with_the_containers_rights() {
    require!("unshare");
    let switch = start();
    switch.add_bridge("br-int", "datapath_type=system");
    switch.add_port("br-int", "antrea-gw0", "type=internal");
    switch.add_port("br-int", "antrea-tun0", "type=geneve options:remote_ip=flow");
    switch.configure("antrea-gw0", "10.0.0.1/24");
    let pod = switch.add_pod("br-int", "pod", "", "10.0.0.2/24");
    assert_connected(&pod, &switch, "10.0.0.1");
}

#[test]
fn only_after_a_cold_start_does_forwarding_wait_for_the_agent() {
    require!("unshare", "ovsdb-tool");
    let mut switch = start();
    switch.add_bridge("br-int", "");
    let a = switch.add_pod("br-int", "pod-a", "", "10.0.0.1/24");
    let b = switch.add_pod("br-int", "pod-b", "", "10.0.0.2/24");
    let ends = [Switch::stop, Switch::kill, Switch::kill];
    for (end, is_cold) in ends.into_iter().zip([false, false, true]) {
        switch.sh("ovs-vsctl set Open_vSwitch . other_config:flow-restore-wait=false");
        end(&mut switch);
        if is_cold {
            switch.sh("rm vswitch.journal");
        }
        switch.resume(&start_command());
        let key = switch.sh("ovs-vsctl get Open_vSwitch . other_config:flow-restore-wait");
        assert_eq!(key, "\"true\"");
        if is_cold {
            a.try_sh("ping -c 1 -W 1 10.0.0.2").expect_err("nothing is forwarded");
        } else {
            assert_connected(&a, &b, "10.0.0.2");
        }
        switch.sh("ovs-vsctl remove Open_vSwitch . other_config flow-restore-wait");
        assert_connected(&a, &b, "10.0.0.2");
    }
}

#[test]
fn the_probe_passes_only_while_the_switch_answers() {
    require!("unshare", "ovsdb-client");
    let mut switch = start();
    switch.sh(&probe());
    switch.sh(&format!("kill -STOP {}", switch.daemon().id()));
    switch.try_sh(&probe()).expect_err("the switch hangs");
    switch.kill();
    switch.try_sh(&probe()).expect_err("the switch is gone");
}

/// Each container's daemon is process 1, so it finds its own number on what the last one left.
#[test]
fn a_new_container_takes_over_from_one_that_was_killed() {
    require!("unshare", "ovsdb-tool");
    let host = Host::new();
    let container = format!("unshare --pid --fork --kill-child --mount-proc {}", start_command());
    let agents_check = "ovs-appctl -t $PWD/ovs-vswitchd.$(cat ovs-vswitchd.pid).ctl \
        dpif/show-dp-features br-int";
    for _ in 0..2 {
        let running = host.spawn(&container);
        host.sh("ovs-vsctl --retry --may-exist add-br br-int");
        wait_until("the agent's check to pass", || host.try_sh(agents_check).is_ok());
        let daemon = host.sh(&format!("cat /proc/{0}/task/{0}/children", running.id()));
        host.sh(&format!("nsenter --target {daemon} --pid {}", probe()));
        drop(running);
        wait_until("the daemon to end", || host.try_sh(agents_check).is_err());
    }
}

#[test]
fn the_container_stays_until_the_agent_has_released_the_uplink() {
    require!("unshare", "ovsdb-client");
    let switch = start();
    switch.add_bridge("br-int", "");
    let _router = switch.add_pod("br-int", "eth0", "", "10.0.0.1/24");
    switch.sh("ovs-vsctl set Port eth0 external_ids:antrea-type=uplink");
    let mut hook = switch.spawn(&format!("sh -x {}", packaged("await_uplink_release")));
    hook.await_log("sleep");
    hook.assert_running();
    switch.sh("ovs-vsctl del-port eth0");
    assert!(hook.await_exit().success());
}

#[test]
fn what_cannot_work_is_refused() {
    require!();
    let host = Host::new();
    let complaint = |flags| host.try_sh(&format!("{} {flags}", packaged("start_ovs"))).unwrap_err();
    assert!(complaint("--hw-offload").contains("no hardware offload"));
    assert!(complaint("--fast").contains("unknown argument --fast"));
    host.sh("ip link add ovs-system type veth");
    assert!(complaint("").contains("drain and reboot"));
}

#[test]
fn the_variables_in_the_patch_set_flags_and_threads_at_every_start() {
    require!("unshare", "curl");
    let variables = "VSWITCHD_OPTIONS='--metrics 127.0.0.1:9310' \
        VSWITCH_CONFIG='[switch]\npmd_cpu_mask = \"0x1\"'";
    let command = format!("env {variables} {}", start_command());
    let mut switch = Switch::run(Host::new(), &command);
    let settings = |switch: &Switch| switch.sh("ovs-vsctl get Open_vSwitch . other_config");
    assert_eq!(settings(&switch), r#"{pmd-cpu-mask="0x1"}"#);
    switch.stop();
    switch.resume(&command);
    assert_eq!(settings(&switch), r#"{flow-restore-wait="true", pmd-cpu-mask="0x1"}"#);
    assert!(switch.sh("curl --silent --noproxy '*' 127.0.0.1:9310/metrics").contains("vswitch_"));
}
