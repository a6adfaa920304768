//! The large frames that hosts and pods send, which no kernel may make a port lose.

use std::net::UdpSocket;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use vswitch_tests::{Connection, Host, Switch, TcpServer, Udp, assert_connected, require};

use crate::two_pods;

/// Sends datagrams in one call, as QUIC does, which must all arrive.
#[track_caller]
fn assert_segmented_udp(sender: &Host, receiver: &Host, address: &str) {
    sender.await_ping(address);
    let inbox = Udp::bind(receiver, 443);
    let socket = sender.enter(|| UdpSocket::bind("[::]:0").unwrap());
    for (size, len) in [(1200, 30_500), (100, 250), (1400, 2800)] {
        setsockopt(&socket, sockopt::UdpGsoSegment, &size).unwrap();
        let data: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        socket.send_to(&data, (address, 443)).unwrap();
        for expected in data.chunks(size as usize) {
            assert_eq!(inbox.receive(), expected);
        }
    }
}

#[test]
fn segmented_udp_arrives_from_pods_and_from_the_host() {
    require!();
    let (switch, a, b) = two_pods("");
    let c = switch.add_pod("br0", "pod-c", "type=afxdp", "10.0.0.3/24 fd00::3/64");
    switch.configure("br0", "10.0.0.4/24 fd00::4/64");
    for (sender, receiver, number) in [(&a, &b, 2), (&a, &c, 3), (&a, &switch, 4), (&switch, &a, 1)]
    {
        assert_segmented_udp(sender, receiver, &format!("10.0.0.{number}"));
        assert_segmented_udp(sender, receiver, &format!("fd00::{number}"));
    }
    assert_connected(&switch, &a, "10.0.0.1");
    switch.assert_no_drops();
}

/// Lets `eth0` send frames of up to 185 kB. iproute2 may be too old to ask for that over IPv4.
fn allow_big_tcp(pod: &Host) {
    const SET_LINK: u16 = 19;
    const GSO_MAX_SIZE: u16 = 41;
    const GSO_IPV4_MAX_SIZE: u16 = 63;
    let pair = |low: u16, high: u16| [low.to_ne_bytes(), high.to_ne_bytes()].concat();
    let word = |value: u32| value.to_ne_bytes().to_vec();
    let index = pod.attribute("eth0", "ifindex").parse().unwrap();
    let header = [word(48), pair(SET_LINK, 1), word(0), word(0)];
    let link = [word(0), word(index), word(0), word(0)];
    let sizes = [pair(8, GSO_MAX_SIZE), word(185_000), pair(8, GSO_IPV4_MAX_SIZE), word(185_000)];
    let netlink = pod.enter(|| Socket::new(Domain::from(nix::libc::AF_NETLINK), Type::RAW, None));
    netlink.unwrap().send(&[header, link, sizes].concat().concat()).unwrap();
}

#[test]
fn big_tcp_crosses_conntrack() {
    require!("tcpdump");
    let (switch, a, b) = two_pods("");
    switch.add_flows(
        "br0",
        "tcp,actions=ct(commit,zone=1,table=1)
         tcp6,actions=ct(commit,zone=1,table=1)
         table=1,ct_state=-inv,actions=normal",
    );
    allow_big_tcp(&a);
    a.await_ping("fd00::2");
    let _server = TcpServer::start(&b, 80);
    let mut targets = vec!["[fd00::2]:80"];
    targets.extend(vswitch_tests::kernel_is_at_least([6, 3]).then_some("10.0.0.2:80"));
    for target in targets {
        let witness = a.spawn("tcpdump -Z root -n -l -s 100 -i eth0 -c 1 greater 70000");
        witness.await_log("listening on");
        let mut connection = Connection::open(&a, target);
        vswitch_tests::wait_until("a frame above 64 KiB", || {
            connection.echo(4 << 20);
            witness.log().contains("1 packet captured")
        });
    }
    assert_eq!(b.checksum_errors(), 0);
    switch.assert_no_drops();
}

#[test]
fn a_pods_own_vxlan_tunnel_passes() {
    require!();
    for (underlay, checksum) in [("10.0.0.", "udpcsum"), ("10.0.0.", "noudpcsum"), ("fd00::", "")] {
        let (switch, a, b) = two_pods("");
        for (pod, own, other) in [(&a, 1, 2), (&b, 2, 1)] {
            pod.sh(&format!(
                "ip link add name tunnel type vxlan id 1 remote {underlay}{other} dstport 4789 \
                 dev eth0 {checksum}"
            ));
            pod.configure("tunnel", &format!("10.1.0.{own}/24 fd01::{own}/64"));
        }
        assert_connected(&a, &b, "10.1.0.2");
        assert_connected(&a, &b, "fd01::2");
        assert_segmented_udp_in_tunnel(&switch, &a, &b);
    }
}

fn assert_segmented_udp_in_tunnel(switch: &Switch, a: &Host, b: &Host) {
    for pod in [a, b] {
        pod.sh("ip link set eth0 mtu 1600; ip link set tunnel mtu 1500");
    }
    switch.sh(
        "ovs-vsctl set Interface pod-a mtu_request=1600 -- set Interface pod-b mtu_request=1600",
    );
    assert_segmented_udp(a, b, "10.1.0.2");
    switch.assert_no_drops();
}
