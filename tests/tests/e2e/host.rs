//! The border between the switch and its host's own stack.

use vswitch_tests::{Host, Switch, Udp, assert_connected, require, wait_until};

use crate::two_pods;

on_both_port_types!(a_pod_cannot_get_around_the_flow_table);

/// [`two_pods`], with the host at 10.0.0.254 on the internal port `gw0`.
fn with_gateway() -> (Switch, Host, Host) {
    let (switch, a, b) = two_pods("");
    switch.add_port("br0", "gw0", r#"type=internal mac='"02:00:00:00:00:fe"' mtu_request=1500"#);
    switch.configure("gw0", "10.0.0.254/24 fd00::fe/64");
    a.await_ping("10.0.0.254");
    (switch, a, b)
}

#[test]
fn an_internal_port_reaches_the_host_and_outlives_the_daemon() {
    require!();
    let (mut switch, a, _b) = with_gateway();
    assert_eq!(switch.attribute("gw0", "address"), "02:00:00:00:00:fe");
    assert_connected(&switch, &a, "fd00::1");

    let index = switch.attribute("gw0", "ifindex");
    for end in [Switch::stop, Switch::kill] {
        end(&mut switch);
        switch.resume("vswitchd");
        assert_eq!(switch.attribute("gw0", "ifindex"), index);
        assert_connected(&a, &switch, "10.0.0.254");
    }

    switch.sh("ovs-vsctl set Interface gw0 mtu_request=1400");
    assert_eq!(switch.attribute("gw0", "mtu"), "1400");
    switch.sh("ovs-vsctl del-port gw0; ! ip link show gw0");
}

#[test]
fn the_hosts_mark_becomes_pkt_mark() {
    require!();
    let (switch, a, _b) = with_gateway();
    switch.add_flows(
        "br0",
        "priority=2,udp,in_port=gw0,pkt_mark=0x80002a01,actions=output:pod-a
         priority=1,udp,actions=drop",
    );
    let (sender, receiver) = (Udp::bind(&switch, 0), Udp::bind(&a, 7));
    for (mark, payload) in [(0, "none"), (0x2a01, "wrong"), (0x8000_2a01, "right")] {
        sender.set_mark(mark);
        sender.send("10.0.0.1:7", payload.as_bytes());
    }
    assert_eq!(receiver.receive(), b"right");
    assert_eq!(switch.packets("br0", "udp", "drop"), 2);
}

#[test]
fn pkt_mark_becomes_the_hosts_mark() {
    require!();
    let (switch, a, _b) = with_gateway();
    // The host takes 192.0.2.1 for its own only in a packet that has the mark.
    switch.sh("ip rule add fwmark 0x80002a01 table 7; ip route add local 192.0.2.1 dev lo table 7");
    a.sh("ip route add default via 10.0.0.254");
    switch.add_flows(
        "br0",
        "udp,tp_src=1,actions=output:gw0
         udp,tp_src=2,actions=set_field:0x2a01->pkt_mark,output:gw0
         udp,tp_src=3,actions=set_field:0x80002a01->pkt_mark,output:gw0",
    );
    let receiver = Udp::bind(&switch, 7);
    for (port, payload) in [(1, "none"), (2, "wrong"), (3, "right")] {
        Udp::bind(&a, port).send("192.0.2.1:7", payload.as_bytes());
    }
    assert_eq!(receiver.receive(), b"right");
}

/// The pod addresses the host's end of its veth, which a Linux host would ordinarily accept.
fn a_pod_cannot_get_around_the_flow_table(port_type: &str) {
    let mut switch = Switch::start();
    switch.add_bridge("br0", "fail_mode=secure");
    switch.add_flows("br0", "udp,actions=drop");
    let pod = switch.pod("pod", "", "10.0.0.1/24");
    switch.configure("pod", "10.0.0.254/24");
    let mac = switch.attribute("pod", "address");
    pod.sh(&format!("ip neighbour add 10.0.0.254 lladdr {mac} dev eth0"));
    let (sender, receiver) = (Udp::bind(&pod, 0), Udp::bind(&switch, 7));
    let send = |text: &str| sender.send("10.0.0.254:7", text.as_bytes());
    send("before it is a port");
    assert_eq!(receiver.receive(), b"before it is a port");

    switch.add_port("br0", "pod", port_type);
    send("while the switch runs");
    wait_until("the flow to drop it", || switch.packets("br0", "udp", "drop") == 1);
    switch.kill();
    send("after a crash");
    switch.resume("vswitchd");
    switch.stop();
    send("after a clean stop");
    switch.resume("vswitchd");

    switch.sh("ovs-vsctl del-port pod");
    send("after it is released");
    assert_eq!(String::from_utf8_lossy(&receiver.receive()), "after it is released");
}

fn is_cut_off(switch: &Switch, device: &str) -> bool {
    switch.sh("nft list ruleset").contains(&format!("chain {device} "))
}

#[track_caller]
fn assert_host_is_untouched(switch: &Switch) {
    assert!(switch.sh("ip address show gw0").contains("10.0.0.254"));
    assert!(is_cut_off(switch, "pod-a"));
}

#[test]
fn a_mistyped_datapath_type_destroys_nothing() {
    require!();
    let (mut switch, a, _b) = with_gateway();
    switch.add_flows("br0", "udp,tp_dst=99,actions=drop");
    switch.sh("ovs-vsctl set Bridge br0 datapath_type=netdv");
    assert!(switch.sh("ovs-vsctl get Bridge br0 status:error").contains("netdv"));
    assert_eq!(switch.packets("br0", "udp", "tp_dst=99"), 0);
    assert_connected(&a, &switch, "10.0.0.254");

    switch.stop();
    switch.resume("vswitchd");
    assert_host_is_untouched(&switch);
    switch.sh("ovs-vsctl del-port pod-b -- set Bridge br0 datapath_type=netdev");
    assert!(!is_cut_off(&switch, "pod-b"));
    assert_connected(&a, &switch, "10.0.0.254");
}

#[test]
fn a_mistyped_interface_is_closed_but_not_released() {
    require!();
    let (mut switch, a, _b) = with_gateway();
    let mistype = "ovs-vsctl set Interface gw0 type=intrenal -- set Interface pod-a type=afxpd";
    switch.sh(mistype);
    assert_eq!(switch.interface("pod-a", "ofport"), "-1");
    assert_host_is_untouched(&switch);
    switch.sh("ovs-vsctl set Interface gw0 type=internal -- set Interface pod-a type=afxdp");
    assert_connected(&a, &switch, "10.0.0.254");

    switch.sh("ovs-vsctl set Interface pod-b type=afxpd; ovs-vsctl del-port pod-b");
    assert!(!is_cut_off(&switch, "pod-b"));

    switch.sh(mistype);
    switch.stop();
    switch.resume("vswitchd");
    assert_host_is_untouched(&switch);
    switch.sh("ovs-vsctl del-port gw0; ! ip link show gw0");
    switch.sh("ovs-appctl exit --cleanup");
    wait_until("the host to get its device back", || !is_cut_off(&switch, "pod-a"));
}

#[test]
fn the_wrong_database_costs_no_interface() {
    require!();
    let (mut switch, a, _b) = with_gateway();
    // The second time, the file exists.
    for _ in 0..2 {
        switch.stop();
        switch.resume("vswitchd --db wrong.db");
        switch.daemon().await_log("check --db");
        assert_host_is_untouched(&switch);
    }
    switch.stop();
    switch.resume("vswitchd");
    assert_connected(&a, &switch, "10.0.0.254");
}

#[test]
fn a_tc_filter_in_the_way_is_named() {
    require!();
    let (switch, a, _b) = two_pods("");
    let c = switch.pod("base", "", "10.0.0.3/24");
    switch.sh("ip link add link base name uplink up type macvlan mode passthru
               tc qdisc add dev uplink clsact
               tc filter add dev uplink ingress pref 1 protocol ip bpf bytecode '1,6 0 0 0'
               ovs-vsctl add-port br0 uplink");
    let error = switch.interface("uplink", "error");
    assert!(error.contains("a bpf tc filter at pref 1"), "{error}");
    switch.sh("tc filter del dev uplink ingress pref 1");
    assert_connected(&a, &c, "10.0.0.3");
}
