//! Policing and queues. However busy the machine is, a stream cannot be faster than its limit, so that is what
//! is checked here. `scripts/bench 'limit-*'` shows how near it comes.

use serde_json::Value;
use vswitch_tests::{Host, Switch, Udp, require, wait_until};

use crate::two_pods;

const MBIT: f64 = 1e6;
const HTB: &str = "ovs-vsctl set Port pod-b qos=@qos \
    -- --id=@qos create QoS type=linux-htb other_config:max-rate=100000000 queues:1=@slow queues:7=@marked \
    -- --id=@slow create Queue other_config:max-rate=10000000 \
    -- --id=@marked create Queue other_config:max-rate=20000000 dscp=46";

/// The bits a second that iperf3's server receives of one TCP stream.
fn stream(client: &Host, server: &Host, address: &str, port: u16) -> f64 {
    let mut listener =
        server.spawn(&format!("iperf3 --server --one-off --forceflush --port {port}"));
    listener.await_log("listening");
    client.await_ping(address);
    let report = client.sh(&format!("iperf3 --json --time 2 --client {address} --port {port}"));
    listener.await_exit();
    serde_json::from_str::<Value>(&report).unwrap()["end"]["sum_received"]["bits_per_second"]
        .as_f64()
        .unwrap()
}

#[track_caller]
fn assert_limited(rate: f64, limit: f64) {
    assert!(0.0 < rate && rate < 1.1 * limit, "{rate} bit/s under a limit of {limit}");
}

on_both_port_types!(ingress_policing_limits_bits_and_packets, an_egress_policer_limits_bytes);

fn ingress_policing_limits_bits_and_packets(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    switch.sh(
        "ovs-vsctl set Interface pod-a ingress_policing_rate=20000 ingress_policing_burst=2000",
    );
    assert_limited(stream(&a, &b, "10.0.0.2", 5201), 20.0 * MBIT);
    assert!(switch.drops("policed") > 0);
    assert!(switch.sh("vswitchctl show").contains("ingress_policing: 20 Mbit/s"));

    switch.sh("ovs-vsctl set Interface pod-a ingress_policing_rate=0 \
               ingress_policing_kpkts_rate=5 ingress_policing_kpkts_burst=1");
    assert_limited(stream(&a, &b, "10.0.0.2", 5201), 5500.0 * 1448.0 * 8.0);

    let policed = switch.drops("policed");
    switch.sh("ovs-vsctl set Interface pod-a ingress_policing_kpkts_rate=0");
    stream(&a, &b, "10.0.0.2", 5201);
    assert!(switch.drops("policed") - policed < 10);
}

fn an_egress_policer_limits_bytes(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    switch.sh("ovs-vsctl set Port pod-b qos=@qos \
               -- --id=@qos create QoS type=egress-policer other_config:cir=2500000 other_config:cbs=250000");
    assert_limited(stream(&a, &b, "10.0.0.2", 5201), 20.0 * MBIT);
}

fn queue_bytes(switch: &Switch, version: &str, queue: u32) -> u64 {
    let stats = switch.sh(&format!("ovs-ofctl -O OpenFlow{version} queue-stats br0 pod-b {queue}"));
    stats.split_once("bytes=").and_then(|it| it.1.split(',').next()?.parse().ok()).unwrap()
}

#[test]
fn htb_shapes_each_queue_with_and_without_the_shortcut() {
    require!("iperf3");
    let (mut switch, a, b) = two_pods("");
    switch.sh(HTB);
    switch.add_flows(
        "br0",
        "tcp,tp_dst=5001,actions=set_queue:1,normal\ntcp,tp_dst=5007,actions=enqueue:pod-b:7",
    );
    for shortcut in [true, false] {
        switch.sh(&format!("ovs-vsctl set Open_vSwitch . other_config:shortcut={shortcut}"));
        for (port, queue, megabits) in [(5001, 1, 10.0), (5007, 7, 20.0), (5000, 0, 100.0)] {
            let before = queue_bytes(&switch, "10", queue);
            let rate = stream(&a, &b, "10.0.0.2", port);
            assert_limited(rate, megabits * MBIT);
            assert!(
                (queue_bytes(&switch, "13", queue) - before) as f64 > rate / 8.0,
                "queue {queue}"
            );
        }
        assert!(!shortcut || switch.carried() > 1000);
    }

    let sent = queue_bytes(&switch, "15", 1);
    switch.take_over("vswitchd --take-over");
    switch.sh("ovs-vsctl remove QoS pod-b queues 7");
    assert!(queue_bytes(&switch, "15", 1) >= sent);
    for version in ["10", "13", "15"] {
        let queues =
            switch.sh(&format!("ovs-ofctl -O OpenFlow{version} queue-get-config br0 pod-b"));
        assert!(queues.contains("queue 1:") && !queues.contains("queue 7:"), "{queues}");
    }
    assert!(switch.sh("ovs-appctl qos/show pod-b").contains("Queue 1:\n  max-rate: 10000000"));
}

#[test]
fn a_queue_marks_only_what_leaves_by_it() {
    require!("tcpdump");
    let (switch, a, b) = two_pods("");
    let c = switch.add_pod("br0", "pod-c", "", "10.0.0.3/24");
    switch.sh(HTB);
    switch.add_flows("br0", "udp,actions=set_queue:7,output:pod-b,output:pod-c");
    let dumps = [&b, &c].map(|pod| pod.spawn("tcpdump -Z root -n -v -l -i eth0 udp"));
    dumps.iter().for_each(|dump| dump.await_log("listening on"));
    a.await_ping("10.0.0.2");
    Udp::bind(&a, 0).send("10.0.0.2:9", b"");
    dumps[0].await_log("tos 0xb8");
    dumps[1].await_log("tos 0x0");
}

#[test]
fn a_tunnels_packets_keep_their_queue_on_the_hosts_device() {
    require!();
    let (switch, a, _b) = two_pods("");
    let _peer = switch.pod("eth0", "", "192.0.2.2/24");
    switch.configure("eth0", "192.0.2.1/24");
    switch.sh("tc qdisc add dev eth0 root handle 1: htb; tc class add dev eth0 parent 1: classid 1:4 htb rate 1gbit");
    a.sh("ip neighbour add 10.0.0.9 lladdr 02:00:00:00:00:09 dev eth0");
    let (sender, mut sent) = (Udp::bind(&a, 0), 0);
    for kind in ["vxlan", "gre"] {
        switch.add_port(
            "br0",
            kind,
            &format!("type={kind} options:remote_ip=192.0.2.2 options:tos=0x20"),
        );
        switch.add_flows("br0", &format!("udp,actions=set_queue:3,output:{kind}"));
        for _ in 0..50 {
            sender.send("10.0.0.9:9", b"");
            sent += 1;
            wait_until("the class to count it", || {
                switch.sh("tc -s class show dev eth0").contains(&format!(" {sent} pkt"))
            });
        }
    }
}

#[test]
fn only_the_switchs_own_qdisc_is_taken_away() {
    require!();
    let (mut switch, _a, _b) = two_pods("");
    let has_htb =
        |it: &Switch, device| it.sh(&format!("tc qdisc show dev {device}")).contains("htb");
    switch.sh("tc qdisc add dev pod-a root handle 1: htb");
    switch.sh("ovs-vsctl set Port pod-a qos=@qos -- --id=@qos create QoS type=linux-noop");
    switch.sh(HTB);
    switch.stop();
    assert!(has_htb(&switch, "pod-b"));
    switch.sh(r#"ovsdb-tool transact conf.db '["Open_vSwitch", {"op": "update", "table": "Port",
                 "where": [["name", "==", "pod-b"]], "row": {"qos": ["set", []]}}]'"#);
    switch.resume("vswitchd");
    assert_eq!([has_htb(&switch, "pod-a"), has_htb(&switch, "pod-b")], [true, false]);
    switch.sh(HTB);
    switch.sh("ovs-vsctl del-br br0");
    assert_eq!([has_htb(&switch, "pod-a"), has_htb(&switch, "pod-b")], [true, false]);
}
