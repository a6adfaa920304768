//! The large frames of protocols that a stock kernel has as modules.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::thread;

use socket2::{Domain, Protocol, Socket, Type};
use vswitch_tests::{Host, Switch, TIMEOUT, assert_connected};

use crate::machine;

fn two_pods() -> (Switch, Host, Host) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let a = switch.add_pod("br0", "pod-a", "", "10.0.0.1/24 fd00::1/64");
    let b = switch.add_pod("br0", "pod-b", "", "10.0.0.2/24 fd00::2/64");
    (switch, a, b)
}

#[test]
#[ignore = "needs a guest"]
fn a_pods_own_tunnels_pass() {
    let (switch, a, b) = two_pods();
    for (kind, underlay) in [
        ("gre", "10.0.0."),
        ("gre csum key 7", "10.0.0."),
        ("gretap", "10.0.0."),
        ("ipip", "10.0.0."),
        ("ip6gre", "fd00::"),
        ("ip6tnl mode any", "fd00::"),
        ("geneve id 1", "10.0.0."),
    ] {
        for (pod, own, other) in [(&a, 1, 2), (&b, 2, 1)] {
            let local =
                if kind.starts_with("geneve") { "" } else { &format!("local {underlay}{own}") };
            pod.sh(&format!(
                "ip link add name tunnel mtu 1400 type {kind} remote {underlay}{other} {local}"
            ));
            pod.configure("tunnel", &format!("10.1.0.{own}/24"));
        }
        assert_connected(&a, &b, "10.1.0.2");
        switch.assert_no_drops();
        for pod in [&a, &b] {
            pod.sh("ip link delete tunnel");
        }
    }
}

#[test]
#[ignore = "needs a guest"]
fn sctp_passes_with_its_segmentation() {
    machine::sh("modprobe sctp");
    let (switch, a, b) = two_pods();
    // Without this a veth's peer takes the checksum on trust.
    b.sh("ethtool -K eth0 rx off");
    for address in ["10.0.0.2:7", "[fd00::2]:7"] {
        let address: SocketAddr = address.parse().unwrap();
        a.await_ping(&address.ip().to_string());
        let open = || Socket::new(Domain::for_address(address), Type::STREAM, Some(Protocol::SCTP));
        let (client, listener) = (a.enter(open).unwrap(), b.enter(open).unwrap());
        listener.bind(&address.into()).and_then(|()| listener.listen(1)).unwrap();
        client.connect(&address.into()).unwrap();
        let (server, _) = listener.accept().unwrap();
        server.set_read_timeout(Some(TIMEOUT)).unwrap();
        client.set_write_timeout(Some(TIMEOUT)).unwrap();

        let sent: Vec<u8> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| sent.chunks(50_000).for_each(|part| (&client).write_all(part).unwrap()));
            (&server).read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
    }
    let frames: u64 = a.attribute("eth0", "statistics/tx_packets").parse().unwrap();
    assert!(switch.received_bytes("pod-a") / frames > 1514, "the sender made no large frames");
    assert_eq!(b.sh("awk '/SctpChecksumErrors/ { print $2 }' /proc/net/sctp/snmp"), "0");
    switch.assert_no_drops();
}
