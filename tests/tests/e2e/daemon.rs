//! Starting, stopping and restarting `vswitchd`, and the files that it shares with Open vSwitch.

use vswitch_tests::{Host, Switch, assert_connected, require};

use crate::two_pods;

const CONFIG: &str = r#"
[bridge.br0.port.pod-a]
type = "afxdp"
ofport = 7

[bridge.br0.port.pod-b]
"#;

#[test]
fn a_configuration_file_makes_a_working_switch() {
    require!();
    let host = Host::new();
    let (a, b) = (host.pod("pod-a", "", "10.0.0.1/24"), host.pod("pod-b", "", "10.0.0.2/24"));
    host.write("host.toml", CONFIG);
    let mut switch = Switch::run(host, "vswitchd --config host.toml");
    assert_eq!(switch.interface("pod-a", "ofport"), "7");
    assert_connected(&a, &b, "10.0.0.2");

    switch.stop();
    switch.write("host.toml", &CONFIG.replace("[bridge.br0.port.pod-b]", ""));
    switch.resume("vswitchd --config host.toml");
    assert_eq!(switch.sh("ovs-vsctl list-ports br0"), "pod-a");
    switch.daemon().await_log(r#"released "pod-b""#);
}

#[test]
fn a_bad_configuration_file_is_refused_with_its_place() {
    require!();
    let host = Host::new();
    host.write("host.toml", &CONFIG.replace("ofport", "offport"));
    let complaint = host.try_sh("vswitchd --config host.toml").unwrap_err();
    for part in ["host.toml", "4", "offport"] {
        assert!(complaint.contains(part), "{complaint}");
    }
}

#[test]
fn without_privilege_a_port_says_what_it_needs() {
    require!();
    let host = Host::new();
    let _pods = ["pod-a", "pod-b"].map(|name| host.pod(name, "", ""));
    host.write("host.toml", CONFIG);
    let switch = Switch::run(host, "setpriv --bounding-set=-all vswitchd --config host.toml");
    for port in ["pod-a", "pod-b"] {
        assert_eq!(switch.interface(port, "ofport"), "-1");
        let error = switch.interface(port, "error");
        assert!(error.contains("run as root") && error.contains("CAP_NET_ADMIN"), "{error}");
    }
    switch.daemon().await_log("CAP_NET_ADMIN");
    switch.sh("vswitchctl add-flow br0 actions=drop");
}

#[test]
fn port_numbers_survive_a_restart() {
    require!();
    let (mut switch, a, b) = two_pods("");
    // Leave a gap, which numbering afresh would close.
    let _others = ["gone", "kept"].map(|name| switch.add_pod("br0", name, "type=afxdp", ""));
    switch.sh("ovs-vsctl del-port gone");
    let numbers =
        |switch: &Switch| ["pod-a", "pod-b", "kept"].map(|p| switch.interface(p, "ofport"));
    assert_eq!(numbers(&switch), ["1", "2", "4"]);

    for end in [Switch::stop, Switch::kill] {
        end(&mut switch);
        switch.resume("vswitchd");
        assert_eq!(numbers(&switch), ["1", "2", "4"]);
        assert!(switch.sh("ovs-ofctl show br0").contains(" 4(kept)"));
        assert_connected(&a, &b, "10.0.0.2");
    }
}

#[test]
fn a_second_daemon_is_refused() {
    require!("ovsdb-server");
    let (switch, a, b) = two_pods("");
    let complaint = switch.try_sh("vswitchd").unwrap_err();
    assert!(complaint.contains(&format!("pid {}", switch.daemon().id())), "{complaint}");
    let complaint = switch.try_sh("vswitchd --rundir other --db conf.db").unwrap_err();
    assert!(complaint.contains("conf.db: the database is in use"), "{complaint}");
    let complaint = switch.try_sh("ovsdb-server -vsyslog:off conf.db").unwrap_err();
    assert!(complaint.contains("failed to lock"), "{complaint}");
    assert_eq!(switch.sh("ovs-vsctl list-br"), "br0");
    assert_connected(&a, &b, "10.0.0.2");
}

#[test]
fn a_database_moves_from_open_vswitch_and_back() {
    require!("ovsdb-server", "ovsdb-tool", "ovs-vswitchd");
    let stock = Switch::stock();
    let _originals = ["pod-a", "pod-b"].map(|name| stock.pod(name, "", ""));
    stock.add_bridge("br0", "");
    stock.add_bridge("br1", "fail_mode=secure external_ids:owner=me");
    stock.add_port("br0", "pod-b", "");
    stock.add_port("br0", "pod-a", "ofport_request=9");

    let host = Host::new();
    let (a, b) = (host.pod("pod-a", "", "10.0.0.1/24"), host.pod("pod-b", "", "10.0.0.2/24"));
    host.sh(&format!("cp {}/conf.db .", stock.folder().display()));
    let mut switch = Switch::run(host, "vswitchd");
    let summary = "ovs-vsctl list-br -- list-ports br0 -- get Bridge br1 fail_mode external_ids \
                   -- get Interface pod-a _uuid ofport -- get Interface pod-b _uuid ofport";
    assert_eq!(switch.sh(summary), stock.sh(summary));
    assert_connected(&a, &b, "10.0.0.2");

    switch.sh("vswitchctl add-br br2");
    switch.stop();
    let query =
        r#"["Open_vSwitch",{"op":"select","table":"Bridge","where":[],"columns":["name"]}]"#;
    assert!(switch.sh(&format!("ovsdb-tool query conf.db '{query}'")).contains(r#""br2""#));
    let _server = switch.spawn("ovsdb-server conf.db --remote=punix:db.sock -vsyslog:off");
    assert_eq!(switch.sh("ovs-vsctl --retry list-br"), "br0\nbr1\nbr2");
}

#[test]
fn a_capture_needs_the_flag_for_tests() {
    require!();
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let capture = switch.folder().join("p1.pcap");
    switch.add_port("br0", "p1", &format!("type=dummy options:tx_pcap={}", capture.display()));
    assert!(switch.interface("p1", "status:unsupported").contains("--enable-dummy"));
    assert!(!capture.exists());
}
