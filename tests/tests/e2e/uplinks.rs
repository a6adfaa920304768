//! Bonds and mirrors.

use vswitch_tests::{Connection, Host, RawSocket, TcpServer, Udp, require, wait_until};

use crate::two_pods;

on_both_port_types!(a_bond_fails_over_and_back_under_traffic);

fn a_bond_fails_over_and_back_under_traffic(port_type: &str) {
    const STREAM: u64 = 1 << 20;
    let (switch, a, _b) = two_pods("");
    let rack = Host::new();
    rack.sh("ip link add name rack type bridge");
    rack.configure("rack", "10.0.0.9/24");
    let mut members = String::new();
    for link in ["up0", "up1"] {
        switch.connect(link, &rack, link, "");
        rack.sh(&format!("ip link set {link} master rack"));
        members += &format!(" -- set Interface {link} {port_type} mtu_request=1500");
    }
    switch.sh(&format!(
        "ovs-vsctl add-bond br0 bond0 up0 up1 bond_mode=active-backup \
         other_config:bond-primary=up0 {members}"
    ));

    let _server = TcpServer::start(&rack, 80);
    a.await_ping("10.0.0.9");
    let mut connection = Connection::open(&a, "10.0.0.9:80");
    let carried = |connection: &mut Connection| {
        let before = ["up0", "up1"].map(|link| (link, rack.received_bytes(link)));
        connection.echo(STREAM as usize);
        before.map(|(link, bytes)| rack.received_bytes(link) - bytes > STREAM / 2)
    };
    assert_eq!(carried(&mut connection), [true, false]);

    connection.busy_during(|| drop(rack.sh("ip link set up0 down")));
    assert_eq!(carried(&mut connection), [false, true]);

    connection.busy_during(|| drop(rack.sh("ip link set up0 up")));
    wait_until("the primary to take over", || carried(&mut connection) == [true, false]);
}

#[test]
fn a_mirror_copies_what_it_selects() {
    require!();
    let (switch, a, b) = two_pods("");
    let monitor = switch.add_pod("br0", "monitor", "", "");
    switch.sh("ovs-vsctl -- --id=@a get Port pod-a -- --id=@out get Port monitor \
         -- --id=@m create Mirror name=m select_src_port=@a output_port=@out \
         -- add Bridge br0 mirrors @m");
    a.await_ping("10.0.0.2");

    let copies = RawSocket::open(&monitor, "eth0");
    let (at_a, at_b) = (Udp::bind(&a, 7), Udp::bind(&b, 7));
    at_b.send("10.0.0.1:7", b"sent by b");
    assert_eq!(at_a.receive(), b"sent by b");
    at_a.send("10.0.0.2:7", b"sent by a");
    assert_eq!(at_b.receive(), b"sent by a");
    assert_eq!(copies.receive_from("sent by"), "sent by a");

    switch.sh("ovs-vsctl set Mirror m select_all=true");
    at_b.send("10.0.0.1:7", b"sent by b again");
    assert_eq!(copies.receive_from("sent by"), "sent by b again");
}
