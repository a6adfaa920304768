//! Devices that appear, change and vanish under a running switch.

use vswitch_tests::{Connection, Switch, TcpServer, assert_connected, wait_until};

use crate::two_pods;

on_both_port_types!(
    a_missing_device_is_explained_and_opened_when_it_appears,
    a_device_deleted_under_traffic_disturbs_no_other,
    link_state_and_mtu_follow_the_device,
);

#[track_caller]
fn await_column(switch: &Switch, port: &str, column: &str, value: &str) {
    wait_until(&format!("{port} to have {column}={value}"), || {
        switch.interface(port, column) == value
    });
}

fn a_missing_device_is_explained_and_opened_when_it_appears(port_type: &str) {
    let (switch, a, _b) = two_pods(port_type);
    let warning = switch.sh(&format!("vswitchctl add-port br0 late {port_type} 2>&1"));
    assert_eq!(switch.interface("late", "ofport"), "-1");
    for message in [warning, switch.interface("late", "error"), switch.daemon().log()] {
        assert!(message.contains("late") && message.contains("no such device"), "{message}");
    }

    let late = switch.pod("late", "", "10.0.0.3/24");
    assert_connected(&a, &late, "10.0.0.3");
    await_column(&switch, "late", "error", "[]");
    assert_eq!(switch.interface("late", "ofport"), "3");
}

fn a_device_deleted_under_traffic_disturbs_no_other(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    let doomed = switch.add_pod("br0", "doomed", port_type, "10.0.0.3/24");
    a.await_ping("10.0.0.3");
    let flood = |target| format!("ping -q -i 0.002 -w 120 {target}");
    let _floods = [a.spawn(&flood("10.0.0.3")), doomed.spawn(&flood("10.0.0.1"))];
    wait_until("the floods", || doomed.received_bytes("eth0") > 10_000);

    let _server = TcpServer::start(&b, 80);
    let mut bystander = Connection::open(&a, "10.0.0.2:80");
    bystander.busy_during(|| {
        switch.sh("ip link delete doomed");
        await_column(&switch, "doomed", "ofport", "-1");
    });
    assert!(switch.interface("doomed", "error").contains("no such device"));
    assert!(!switch.sh("ovs-ofctl show br0").contains("doomed"));

    bystander.busy_during(|| {
        let reborn = switch.pod("doomed", "", "10.0.0.4/24");
        assert_connected(&a, &reborn, "10.0.0.4");
    });
}

fn link_state_and_mtu_follow_the_device(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    for state in ["down", "up"] {
        b.sh(&format!("ip link set eth0 {state}"));
        await_column(&switch, "pod-b", "link_state", state);
        let description = switch.sh("ovs-ofctl dump-ports-desc br0 | grep -A 2 pod-b");
        assert_eq!(description.contains("LINK_DOWN"), state == "down", "{description}");
    }
    for (pod, port) in [(&a, "pod-a"), (&b, "pod-b")] {
        switch.sh(&format!("ip link set {port} mtu 1700"));
        pod.sh("ip link set eth0 mtu 1700");
        await_column(&switch, port, "mtu", "1700");
    }
    assert_connected(&a, &b, "10.0.0.2");
}
