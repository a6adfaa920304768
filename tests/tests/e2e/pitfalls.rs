//! Faults that switches are known to have had.

use std::time::Duration;
use std::{fs, thread};

use vswitch_tests::{Switch, Udp, assert_connected, require};

use crate::two_pods;

#[test]
fn a_loop_drops_and_counts_every_packet_but_is_logged_once_a_minute() {
    const PACKETS: u64 = 50;
    require!();
    let (switch, a, b) = two_pods("");
    a.await_ping("10.0.0.2");
    switch.sh("vswitchctl add-group br0 'group_id=1,type=indirect,bucket=resubmit(,1)'");
    // Reading the port gives each packet a translation of its own.
    let flows = "udp,actions=move:udp_dst->reg0[0..15],group:1\ntable=1,actions=group:1";
    switch.add_flows("br0", flows);
    let sender = Udp::bind(&a, 0);
    (1..=PACKETS).for_each(|port| sender.send(&format!("10.0.0.2:{port}"), b"round and round"));
    switch.await_drops("translation_limit", PACKETS);
    // The packets may straddle the end of a minute.
    assert!((1..=2).contains(&switch.daemon().log().matches("shows the loop").count()));
    b.await_ping("10.0.0.1");
}

/// The clock ticks for which the daemon has run, of which a second has a hundred.
fn ticks(switch: &Switch) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", switch.daemon().id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

#[test]
fn ports_that_fail_are_not_retried_in_a_spin() {
    require!();
    let (switch, _a, _b) = two_pods("type=afxdp");
    switch.sh("ip link delete pod-a; ip link set pod-b down; ip tuntap add no-ethernet mode tun
         ovs-vsctl add-port br0 absent -- add-port br0 no-ethernet");
    let complaints = || switch.daemon().log().matches("no-ethernet").count();
    let before = (ticks(&switch), complaints());
    // A busy machine only makes the daemon run less.
    thread::sleep(Duration::from_secs(3));
    assert!(ticks(&switch) - before.0 < 30, "it ran for a tenth of the time");
    assert_eq!((before.1, complaints()), (1, 1));
}

/// A veth refuses native XDP if its peer has more transmit queues than it has receive queues.
#[test]
fn generic_xdp_carries_tagged_and_untagged_traffic_with_unfinished_checksums() {
    require!();
    let switches = [Switch::start(), Switch::start()];
    let queues = "numrxqueues 1 numtxqueues 2";
    switches[0].connect("trunk", &switches[1], "trunk", queues);
    let [a, b] = [0, 1].map(|side| {
        let switch = &switches[side];
        let pod = switch.pod("pod", queues, &format!("10.0.0.{0}/24 fd00::{0}/64", side + 1));
        // In this mode the peer keeps its segmentation, whose frames are too long for the port.
        pod.sh("ethtool -K eth0 tso off gso off; ethtool -L eth0 tx 2");
        switch.sh("ethtool -L trunk tx 2");
        pod
    });
    for switch in &switches {
        switch.add_bridge("br0", "");
        for port in ["trunk", "pod"] {
            switch.add_port("br0", port, "type=afxdp");
            assert!(switch.interface(port, "status:io").contains("generic"), "{port}");
        }
        switch.sh("ovs-vsctl set Port pod tag=10");
    }
    assert_connected(&a, &b, "10.0.0.2");
    assert_connected(&a, &b, "fd00::2");
}

/// Linux hands a veth the large frames of its own tunnels whole.
#[test]
fn a_kernel_tunnel_between_two_pods_crosses_the_switch() {
    require!();
    for (port_type, set_up) in [("", "true"), ("type=afxdp", "ethtool -K eth0 tx off")] {
        let (switch, a, b) = two_pods(port_type);
        for (id, prefix, checksum) in [(1, "10.0.0.", "noudpcsum"), (2, "fd00::", "")] {
            for (pod, own) in [(&a, 1), (&b, 2)] {
                pod.sh(&format!(
                    "{set_up}; ip link add vx{id} type vxlan id {id} dev eth0 dstport 8472 \
                     remote {prefix}{} {checksum}",
                    3 - own
                ));
                pod.configure(&format!("vx{id}"), &format!("10.{id}.0.{own}/24"));
            }
            assert_connected(&a, &b, &format!("10.{id}.0.2"));
        }
        // TCP would get through in the end without the large frames, by sending small ones again.
        assert_eq!(["over_mtu", "bad_offload"].map(|reason| switch.drops(reason)), [0, 0]);
    }
}
