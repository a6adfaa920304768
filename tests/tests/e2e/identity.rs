//! What the daemon does at its start in the place of `ovs-ctl`.

use vswitch_tests::{Host, Switch, require};

fn id(switch: &Switch, key: &str) -> String {
    switch.sh(&format!(
        "ovs-vsctl wait-until Open_vSwitch . 'external_ids:{key}!=\"\"'
         ovs-vsctl get Open_vSwitch . external_ids:{key} | tr -d '\"'"
    ))
}

#[test]
fn the_host_is_named_once_and_keeps_its_id() {
    require!("unshare");
    let host = Host::new();
    host.make_private("/etc");
    host.sh("echo '192.0.2.7 node7.example.com node7' >/etc/hosts");
    let on = |name, flags| format!("unshare --uts sh -c 'hostname {name}; exec vswitchd {flags}'");
    let mut switch = Switch::run(host, &on("node7", "--system-id random"));
    let first = id(&switch, "system-id");
    assert_eq!(first.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert_eq!(id(&switch, "hostname"), "node7.example.com");
    assert_eq!(id(&switch, "rundir"), switch.sh("pwd -P"));

    switch.stop();
    switch.resume(&on("renamed", "--system-id random"));
    assert_eq!(
        [id(&switch, "system-id"), id(&switch, "hostname")],
        [first.as_str(), "node7.example.com"]
    );
    switch.take_over("vswitchd --take-over --system-id random --system-id compute-7");
    assert_eq!(id(&switch, "system-id"), "compute-7");
}

#[test]
fn a_new_database_gets_the_id_that_open_vswitch_had() {
    require!();
    let host = Host::new();
    host.sh(
        "mkdir openvswitch; printf '\\357\\273\\277old-id\\r\\n\\r\\n' >openvswitch/system-id.conf",
    );
    assert_eq!(id(&Switch::run(host, "vswitchd --system-id random"), "system-id"), "old-id");
}

#[test]
fn transient_ports_outlast_a_restart_but_not_a_boot() {
    require!();
    let mut switch = Switch::start();
    switch.add_bridge("br0", "");
    let _pods = ["lasting", "passing"].map(|name| switch.add_pod("br0", name, "", ""));
    switch.sh("ovs-vsctl set Port passing other_config:transient=true");
    assert_eq!(switch.sh("ovs-vsctl get Port passing status"), "{}");
    for (meanwhile, ports) in [
        ("true", "lasting\npassing"),
        ("rm conf.db.boot", "lasting\npassing"),
        ("cat /proc/sys/kernel/random/uuid >conf.db.boot", "lasting"),
    ] {
        switch.kill();
        switch.sh(meanwhile);
        switch.resume("vswitchd");
        assert_eq!(switch.sh("ovs-vsctl list-ports br0"), ports, "after {meanwhile}");
    }
}
