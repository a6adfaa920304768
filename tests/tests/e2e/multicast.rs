//! Snooping on Linux hosts, beside Open vSwitch.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use vswitch_tests::{Host, Switch, TIMEOUT, require, wait_until};

const GROUPS: [&str; 2] = ["239.1.2.3", "ff15::123"];

/// A bridge that snoops, with a sender, a listener and a bystander on the ports 1 to 3.
fn site(switch: &Switch) -> [Host; 3] {
    switch.add_bridge(
        "br0",
        "mcast_snooping_enable=true other_config:mcast-snooping-disable-flood-unregistered=true",
    );
    [1, 2, 3].map(|number| {
        let (settings, addresses) =
            (format!("ofport_request={number}"), format!("10.0.0.{number}/24 fd00::{number}/64"));
        let pod = switch.add_pod("br0", &format!("pod{number}"), &settings, &addresses);
        pod.sh("ethtool -K eth0 tx off; ip route add 224.0.0.0/4 dev eth0");
        pod
    })
}

fn listen(host: &Host, group: &str) -> UdpSocket {
    let group: IpAddr = group.parse().unwrap();
    host.bind(|| {
        let socket = UdpSocket::bind((group, 5000))?;
        match group {
            IpAddr::V4(group) => socket.join_multicast_v4(&group, &Ipv4Addr::UNSPECIFIED)?,
            IpAddr::V6(group) => socket.join_multicast_v6(&group, 0)?,
        }
        socket.set_read_timeout(Some(TIMEOUT)).map(|()| socket)
    })
}

fn send(host: &Host, group: &str, count: usize) {
    let target = SocketAddr::new(group.parse().unwrap(), 5000);
    let socket =
        host.bind(|| UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:4000" } else { "[::]:4000" }));
    (0..count).for_each(|_| _ = socket.send_to(&[7; 1000], target).unwrap());
}

/// Each row's port and group.
fn table(switch: &Switch, group: &str) -> Vec<String> {
    let shown = switch.sh("ovs-appctl mdb/show br0");
    let rows = shown.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row[2] == group).map(|row| row[0].to_owned()).collect()
}

/// Whether a burst from the sender reaches `pod`, once it has reached the listener.
fn reaches(sender: &Host, listener: &UdpSocket, group: &str, pod: &Host) -> bool {
    let before = pod.received_bytes("eth0");
    for _ in 0..5 {
        send(sender, group, 10);
        (0..10).for_each(|_| _ = listener.recv(&mut [0; 1500]).unwrap());
    }
    pod.received_bytes("eth0") - before > 20_000
}

#[test]
fn every_version_joins_and_leaves_as_on_open_vswitch() {
    require!();
    for switch in [Switch::start(), Switch::stock()] {
        let [sender, listener, bystander] = site(&switch);
        for (group, setting, version) in [
            (GROUPS[0], "ipv4.conf.eth0.force_igmp_version", 3),
            (GROUPS[0], "ipv4.conf.eth0.force_igmp_version", 2),
            (GROUPS[1], "ipv6.conf.eth0.force_mld_version", 2),
            (GROUPS[1], "ipv6.conf.eth0.force_mld_version", 1),
            (GROUPS[0], "ipv4.conf.eth0.force_igmp_version", 1),
        ] {
            listener.sh(&format!("sysctl -qw net.{setting}={version}"));
            let socket = listen(&listener, group);
            wait_until(&format!("{setting}={version} to join"), || table(&switch, group) == ["2"]);
            wait_until("the group to be kept from others", || {
                !reaches(&sender, &socket, group, &bystander)
            });
            drop(socket);
            // IGMPv1 has no message for leaving.
            if (group, version) != (GROUPS[0], 1) {
                wait_until(&format!("{setting}={version} to leave"), || {
                    table(&switch, group).is_empty()
                });
            }
        }
    }
}

#[test]
fn routers_and_flooded_ports_get_every_group_also_after_a_restart() {
    require!();
    let mut switch = Switch::start();
    let [sender, listener, third] = site(&switch);
    let (group, socket) = (GROUPS[0], listen(&listener, GROUPS[0]));
    wait_until("the listener", || table(&switch, group) == ["2"]);
    assert!(!reaches(&sender, &socket, group, &third));
    assert!(switch.carried() > 0);
    send(&sender, "239.9.9.9", 3);
    wait_until("a group without listeners to be dropped", || switch.drops("no_listener") >= 3);

    switch.take_over("vswitchd --take-over");
    switch.stop();
    switch.resume("vswitchd");
    assert!(!reaches(&sender, &socket, group, &third));
    switch.sh("ovs-vsctl set Port pod3 other_config:mcast-snooping-flood=true");
    assert!(reaches(&sender, &socket, group, &third));
    switch.sh("ovs-vsctl clear Port pod3 other_config");

    third.sh("ip link add br0 type bridge mcast_querier 1 mcast_query_use_ifaddr 1 mcast_startup_query_interval 100
              ip address add 10.0.0.9/24 dev br0; ip link set eth0 master br0; ip link set br0 up");
    wait_until("the querier", || table(&switch, "querier") == ["3"]);
    assert!(reaches(&sender, &socket, group, &third));
}
