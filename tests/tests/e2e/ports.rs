//! Real traffic through each kind of port, with the pods' offloads left alone.

use std::fs;

use vswitch_tests::{
    Connection, Host, RawSocket, Switch, TcpServer, Udp, assert_connected, kernel_is_at_least,
    require, wait_until,
};

use crate::two_pods;

on_both_port_types!(
    ipv4_and_ipv6_pass,
    checksums_are_right_with_any_offloads,
    jumbo_frames_pass,
    a_frame_over_the_mtu_is_a_counted_drop,
    vlans_cross_a_trunk,
    a_tag_picks_the_access_port,
);

fn ipv4_and_ipv6_pass(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    assert_connected(&a, &b, "10.0.0.2");
    assert_connected(&a, &b, "fd00::2");
    let mac = b.attribute("eth0", "address");
    assert!(a.sh("ip neighbour show 10.0.0.2").contains(&mac));
    assert!(switch.sh("ovs-appctl fdb/show br0").contains(&mac));

    let io = if port_type.is_empty() { "af_packet" } else { "afxdp (native" };
    assert!(switch.interface("pod-a", "status:io").contains(io));
    assert!(switch.sh("vswitchctl show").contains(io));
}

/// A veth passes on an unfinished checksum unread. Without `tx`, it finishes it and the pod checks.
fn checksums_are_right_with_any_offloads(port_type: &str) {
    let (switch, a, b) = two_pods(port_type);
    for (host, device) in [(&*switch, "pod-b"), (&b, "eth0"), (&switch, "pod-a"), (&a, "eth0")] {
        host.sh(&format!("ethtool -K {device} tx off rx off"));
        assert_connected(&a, &b, "10.0.0.2");
        assert_connected(&a, &b, "fd00::2");
    }
}

/// Before Linux 6.6 a frame must fit one page for AF_XDP.
fn largest_mtu(port_type: &str) -> u32 {
    if port_type.is_empty() || kernel_is_at_least([6, 6]) { 9000 } else { 3400 }
}

fn jumbo_frames_pass(port_type: &str) {
    let mtu = largest_mtu(port_type);
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let [a, b] = [1, 2].map(|n| {
        let pod = switch.pod(&format!("pod{n}"), &format!("mtu {mtu}"), &format!("10.0.0.{n}/24"));
        switch.add_port("br0", &format!("pod{n}"), port_type);
        pod
    });
    assert_connected(&a, &b, "10.0.0.2");
    a.sh(&format!("ping -c 1 -w 60 -M do -s {} 10.0.0.2", mtu - 28));
}

fn a_frame_over_the_mtu_is_a_counted_drop(port_type: &str) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let large = switch.pod("large", "mtu 3000", "10.0.0.1/24");
    switch.add_port("br0", "large", port_type);
    let small = switch.add_pod("br0", "small", port_type, "10.0.0.2/24");
    large.await_ping("10.0.0.2");

    let (sender, receiver) = (Udp::bind(&large, 0), Udp::bind(&small, 7));
    sender.send("10.0.0.2:7", &[1; 1600]);
    sender.send("10.0.0.2:7", &[2; 1472]);
    assert_eq!(receiver.receive(), [2; 1472]);
    switch.await_drops("over_mtu", 1);
}

fn access_pod(switch: &Switch, vlan: u16, port_type: &str, address: &str) -> Host {
    let pod = switch.add_pod("br0", &format!("vlan{vlan}"), port_type, address);
    switch.sh(&format!("ovs-vsctl set Port vlan{vlan} tag={vlan}"));
    pod
}

/// Both VLANs use the same addresses, so a leak would also break the streams.
fn vlans_cross_a_trunk(port_type: &str) {
    let switches = [Switch::start(), Switch::start()];
    switches[0].connect("trunk", &switches[1], "trunk", "");
    let [left, right] = [0, 1].map(|side| {
        switches[side].add_bridge("br0", "");
        switches[side].add_port("br0", "trunk", port_type);
        let address = format!("10.0.0.{}/24", side + 1);
        [10, 20].map(|vlan| access_pod(&switches[side], vlan, port_type, &address))
    });
    for (client, server) in left.iter().zip(&right) {
        assert_connected(client, server, "10.0.0.2");
        let mac = server.attribute("eth0", "address");
        assert!(client.sh("ip neighbour show 10.0.0.2").contains(&mac));
    }
}

fn a_tag_picks_the_access_port(port_type: &str) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let trunk = switch.add_pod("br0", "trunk", port_type, "");
    switch.sh("ovs-vsctl set Port trunk trunks=10,20");
    let pods = [10, 20].map(|vlan| access_pod(&switch, vlan, port_type, ""));
    let [in_10, in_20] = pods.each_ref().map(|pod| RawSocket::open(pod, "eth0"));

    let sender = RawSocket::open(&trunk, "eth0");
    for vlan in [30, 10, 20, 10] {
        let header = [[0xff; 6], [2, 0, 0, 0, 0, 1], [0x81, 0, 0, vlan, 0x88, 0xb5]].concat();
        sender.send(&[&header, format!("for vlan {vlan}").as_bytes(), &[0; 40]].concat());
    }
    assert_eq!(in_10.receive_from("for vlan"), "for vlan 10");
    assert_eq!(in_10.receive_from("for vlan"), "for vlan 10");
    assert_eq!(in_20.receive_from("for vlan"), "for vlan 20");
    assert!(switch.drops("vlan_filtered") > 0);
}

#[test]
fn default_ports_keep_large_frames_whole() {
    require!();
    let (_switch, a, b) = two_pods("");
    assert_connected(&a, &b, "10.0.0.2");
    let frames: u64 = b.attribute("eth0", "statistics/rx_packets").parse().unwrap();
    assert!(b.received_bytes("eth0") / frames > 1514, "the stream was cut into {frames} frames");
}

#[test]
fn large_frames_are_cut_for_an_afxdp_port() {
    require!();
    let (switch, a, _b) = two_pods("");
    let c = switch.add_pod("br0", "pod-c", "type=afxdp", "10.0.0.3/24 fd00::3/64");
    assert_connected(&a, &c, "10.0.0.3");
    assert_connected(&a, &c, "fd00::3");
}

#[test]
fn every_queue_is_served_and_two_threads_share_them() {
    require!();
    let switch = Switch::start();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:\t")).unwrap();
    switch.sh(&format!(
        "ovs-vsctl set Open_vSwitch . other_config:pmd-cpu-mask={:x}",
        two_lowest_bits(allowed)
    ));
    switch.add_bridge("br0", "");
    let [a, b] = [1, 2].map(|n| {
        let (name, address) = (format!("pod{n}"), format!("10.0.0.{n}/24"));
        let pod = switch.pod(&name, "numtxqueues 4 numrxqueues 4", &address);
        switch.add_port("br0", &name, "type=afxdp");
        assert!(switch.interface(&name, "status:io").contains("4 queues"));
        pod
    });

    // The kernel picks a queue for each connection by a hash.
    let _server = TcpServer::start(&b, 80);
    wait_until("traffic on every queue", || {
        Connection::open(&a, "10.0.0.2:80").echo(100_000);
        let counters = switch.sh("ethtool -S pod1 | grep 'rx_queue_._xdp_redirect'");
        counters.lines().filter(|line| !line.ends_with(": 0")).count() == 4
    });
    let hits = switch.sh("ovs-appctl dpif-netdev/pmd-stats-show | grep 'megaflow hits'");
    assert_eq!(hits.lines().filter(|line| !line.ends_with(": 0")).count(), 2, "{hits}");
}

#[test]
fn queues_that_are_added_are_served() {
    require!();
    let (switch, a, _b) = two_pods("");
    let c = switch.pod("pod-c", "numtxqueues 4 numrxqueues 4", "10.0.0.3/24");
    c.sh("ethtool -L eth0 tx 1");
    switch.sh("ethtool -L pod-c rx 1");
    switch.add_port("br0", "pod-c", "type=afxdp");
    switch.sh("ethtool -L pod-c rx 4");
    c.sh("ethtool -L eth0 tx 4");
    wait_until("a reopening", || switch.interface("pod-c", "status:io").contains("4 queues"));
    let _server = TcpServer::start(&a, 80);
    (0..16).for_each(|_| Connection::open(&c, "10.0.0.1:80").echo(1000));
}

/// Of a hexadecimal mask whose words are separated by commas.
fn two_lowest_bits(mask: &str) -> u32 {
    let mask = u32::from_str_radix(mask.rsplit(',').next().unwrap(), 16).unwrap();
    assert!(mask.count_ones() >= 2, "this test needs two CPUs");
    (0..32).map(|cpu| mask & 1 << cpu).filter(|&bit| bit != 0).take(2).sum()
}

/// `socat` plays the hypervisor: it holds the tap, and copies its frames to the guest's device.
#[test]
fn a_virtual_machine_tap_is_a_port() {
    require!("socat");
    let (switch, a, _b) = two_pods("");
    let tap = |name| format!("TUN,tun-name={name},tun-type=tap,iff-no-pi,iff-up");
    // socat ends if it has a frame for a tap that is down, so the host must stay silent.
    switch.sh("sysctl net.ipv6.conf.default.disable_ipv6=1");
    let _hypervisor = switch.spawn(&format!("socat {} {}", tap("vm0"), tap("guest")));
    let guest = Host::new();
    wait_until("the taps", || switch.try_sh("ip link show guest up | grep UP").is_ok());
    switch.sh(&format!("ip link set guest netns {}", guest.netns()));
    guest.configure("guest", "10.0.0.3/24 fd00::3/64");
    switch.add_port("br0", "vm0", "");
    assert_connected(&a, &guest, "10.0.0.3");
    assert_connected(&guest, &a, "fd00::1");
}
