//! The host's own tools on a veth that is a port: tcpdump, tc and the firewall.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, require, wait_until,
};

use crate::two_pods;

#[test]
fn tcpdump_sees_both_directions() {
    require!("tcpdump");
    let (switch, a, _b) = two_pods("");
    let tcpdump = switch.spawn("tcpdump -Z root -n -l -i pod-a icmp");
    tcpdump.await_log("listening on");
    a.await_ping("10.0.0.2");
    tcpdump.await_log("echo request");
    tcpdump.await_log("echo reply");
}

/// Runs the reference `bandwidth` plugin on `pod-a`. A rate of 0 sets no limit.
fn bandwidth(switch: &Switch, pod: &Host, command: &str, [to_pod, from_pod]: [u64; 2]) {
    let burst = |rate| if rate == 0 { 0 } else { 800_000 };
    let interfaces = json!([{"name": "pod-a"}, {"name": "eth0", "sandbox": pod.netns()}]);
    let config = json!({
        "cniVersion": "1.0.0", "name": "pods", "type": "bandwidth",
        "ingressRate": to_pod, "ingressBurst": burst(to_pod),
        "egressRate": from_pod, "egressBurst": burst(from_pod),
        "prevResult": {"cniVersion": "1.0.0", "interfaces": interfaces},
    });
    switch.write("bandwidth.json", &config.to_string());
    switch.sh(&format!(
        "CNI_COMMAND={command} CNI_CONTAINERID=a CNI_NETNS={} CNI_IFNAME=eth0 CNI_PATH=/usr/lib/cni \
         /usr/lib/cni/bandwidth <bandwidth.json >&2",
        pod.netns()
    ));
}

fn await_io(switch: &Switch, io: &str) {
    wait_until(io, || switch.interface("pod-a", "status:io").trim_matches('"') == io);
}

#[test]
fn the_bandwidth_plugin_limits_each_direction() {
    require!("/usr/lib/cni/bandwidth");
    const BITS_A_SECOND: u64 = 8_000_000;
    for rates in [[BITS_A_SECOND, 0], [0, BITS_A_SECOND]] {
        let (switch, a, b) = two_pods("");
        bandwidth(&switch, &a, "ADD", rates);
        await_io(&switch, if rates[1] == 0 { "af_packet" } else { "af_packet (behind tc)" });
        a.await_ping("10.0.0.2");
        let _server = TcpServer::start(&b, 80);
        let (mut connection, start) = (Connection::open(&a, "10.0.0.2:80"), Instant::now());
        connection.echo(1_200_000);
        // However busy the machine is, a shaped stream cannot be faster than its rate.
        assert!(start.elapsed() > Duration::from_secs(1), "{rates:?}: {:?}", start.elapsed());
        let qdiscs: Vec<Value> = serde_json::from_str(&switch.sh("tc -j -s qdisc")).unwrap();
        let shaper = qdiscs.iter().find(|qdisc| qdisc["kind"] == "tbf").unwrap();
        assert!(shaper["bytes"].as_u64().unwrap() > 1_200_000, "{shaper}");
    }
}

/// Shows that the host gets nothing from `pod-a`, whose end on the host is now called `device`,
/// until the port is deleted.
fn assert_cut_off(switch: &Switch, pod: &Host, device: &str) {
    switch.add_flows("br0", "udp,nw_dst=10.0.0.254,actions=drop");
    switch.configure(device, "10.0.0.254/24");
    let mac = switch.attribute(device, "address");
    pod.sh(&format!("ip neighbour add 10.0.0.254 lladdr {mac} dev eth0"));
    let (sender, receiver) = (Udp::bind(pod, 0), Udp::bind(switch, 7));
    wait_until("the flow to drop it", || {
        sender.send("10.0.0.254:7", b"attached");
        switch.packets("br0", "udp", "drop") > 0
    });
    switch.sh("ovs-vsctl del-port pod-a");
    sender.send("10.0.0.254:7", b"released");
    assert_eq!(String::from_utf8_lossy(&receiver.receive()), "released");
}

#[test]
fn a_shaped_pod_cannot_get_around_the_flow_table() {
    require!("/usr/lib/cni/bandwidth");
    let (mut switch, a, b) = two_pods("");
    bandwidth(&switch, &a, "ADD", [1_000_000_000; 2]);
    await_io(&switch, "af_packet (behind tc)");
    switch.stop();
    switch.resume("vswitchd");
    assert_connected(&a, &b, "10.0.0.2");
    assert_cut_off(&switch, &a, "pod-a");
    bandwidth(&switch, &a, "DEL", [1_000_000_000; 2]);
    let ifbs = switch.sh("ip -oneline link show type ifb");
    assert!(ifbs.lines().all(|line| line.contains(": vsr")), "{ifbs}");
}

#[test]
fn a_firewalls_reload_opens_no_way_to_the_host() {
    require!();
    let (switch, a, _b) = two_pods("");
    switch.sh("nft flush ruleset");
    assert_cut_off(&switch, &a, "pod-a");
    wait_until("the chain that outlasts the daemon", || {
        switch.try_sh("nft list chain netdev vswitch pod-b").is_ok()
    });
    switch.sh("ovs-vsctl del-br br0");
    assert_eq!(switch.sh("nft list ruleset"), "");
}

#[test]
fn a_renamed_veth_stays_cut_off() {
    require!();
    let (switch, a, _b) = two_pods("");
    switch.sh("ip link set pod-a down; ip link set pod-a name renamed");
    wait_until("the chain to follow", || !switch.sh("nft list ruleset").contains("pod-a"));
    assert_cut_off(&switch, &a, "renamed");
}
