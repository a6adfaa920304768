//! What the optional features of Antrea 2.x do to a switch and its host.

use std::net::{Ipv4Addr, UdpSocket};

use serde_json::json;
use vswitch_tests::{
    Connection, Host, RawSocket, Switch, TIMEOUT, TcpServer, Udp, assert_connected, require,
    wait_until,
};

use crate::mock::node::Node;

fn with_pods<const N: usize>() -> (Node, [Host; N]) {
    let mut node = Node::start();
    let pods = std::array::from_fn(|index| {
        let n = index + 2;
        node.add_pod(
            &format!("pod{n}"),
            &format!("02:00:00:00:00:{n:02x}"),
            &format!("10.10.0.{n}"),
        )
    });
    (node, pods)
}

/// The agent itself hears the reports, and makes a group of the listeners. The bridge does not snoop.
#[test]
fn multicast_goes_to_the_pods_whose_reports_the_agent_has_heard() {
    require!();
    const GROUP: Ipv4Addr = Ipv4Addr::new(239, 1, 2, 3);
    let (mut node, [sender, listener, bystander]) = with_pods();
    node.of.commit_flows(
        "priority=210,ip,nw_proto=2 actions=controller(id=AGENT,reason=no_match,userdata=03,max_len=65535)
         priority=200,ip,nw_dst=224.0.0.0/4 actions=goto_table:1
         priority=0 actions=drop
         table=2,reg0=0x200000/0x600000 actions=output:NXM_NX_REG1[]",
    );
    let inbox = listener.bind(|| UdpSocket::bind((GROUP, 5000)));
    inbox.join_multicast_v4(&GROUP, &Ipv4Addr::UNSPECIFIED).unwrap();
    inbox.set_read_timeout(Some(TIMEOUT)).unwrap();
    let report = node.of.packet_in();
    assert_eq!(report.userdata(), [3]);
    assert!(report.packet().ends_with(&GROUP.octets()));

    let port = node.switch.interface("pod3", "ofport");
    node.of.commit_with_groups(
        &format!(
            "group_id=101,type=all,bucket=actions=set_field:0x200000/0x600000->reg0,set_field:{port}->reg1,resubmit(,2)"
        ),
        &format!("table=1,ip,nw_dst={GROUP} actions=group:101"),
    );
    let before = bystander.received_bytes("eth0");
    Udp::bind(&sender, 0).send(&format!("{GROUP}:5000"), b"news");
    assert_eq!(inbox.recv(&mut [0; 10]).unwrap(), 4);
    assert_eq!(bystander.received_bytes("eth0"), before);
}

#[test]
fn traffic_control_mirrors_to_a_tunnel_and_redirects_through_a_device() {
    require!();
    let (mut node, [client, server]) = with_pods();
    let analyser = node.switch.pod("uplink", "", "192.0.2.2/24");
    node.switch.configure("uplink", "192.0.2.1/24");
    let options = [["remote_ip", "192.0.2.2"], ["key", "7"], ["dst_port", "14789"]];
    let tunnel = node.add_port("vxlan-1", json!({"type": "vxlan", "options": ["map", options]}));
    let [target, _] = ["target", "return"].map(|name| node.add_internal_port(name));
    // Flooding stops first, or `engine` may learn that the server is behind `target`.
    node.switch.sh("ip link add name engine up type bridge
         for port in target return; do
             ovs-ofctl -O OpenFlow10 mod-port br-int $port no-flood
             ip link set $port master engine up
         done
         ovs-ofctl -O OpenFlow10 mod-port br-int vxlan-1 no-flood");
    node.of.commit_flows(&format!(
        "priority=200,udp,in_port=pod2,tp_dst=7 actions=set_field:{tunnel}->reg9,output:pod3,output:NXM_NX_REG9[]
         priority=200,udp,in_port=pod2,tp_dst=8 actions=set_field:{target}->reg9,output:NXM_NX_REG9[]
         priority=200,udp,in_port=return actions=output:pod3
         priority=100,arp actions=NORMAL
         priority=0 actions=drop"
    ));
    let (sender, copies) = (Udp::bind(&client, 0), Udp::bind(&analyser, 14789));
    for port in [7, 8] {
        let inbox = Udp::bind(&server, port);
        sender.send(&format!("10.10.0.3:{port}"), b"watched");
        assert_eq!(inbox.receive(), b"watched");
    }
    let copy = copies.receive();
    assert!(copy[4..7] == [0, 0, 7] && copy.ends_with(b"watched"), "{copy:x?}");
    assert_eq!(node.switch.packets("br-int", "udp,in_port=return", "output"), 1);
}

/// The uplink is renamed, and an internal port takes its name and both its addresses.
#[test]
fn bridging_mode_takes_the_uplink_and_gives_it_back() {
    require!();
    let mut node = Node::start();
    let router = node.switch.pod("uplink", "", "192.0.2.2/24");
    node.switch.configure("uplink", "192.0.2.1/24");
    let mac = node.switch.attribute("uplink", "address");
    let rename =
        |from, to| format!("ip link set '{from}' down; ip link set '{from}' name '{to}' up");

    node.switch.sh(&rename("uplink", "uplink~"));
    node.add_port("uplink", json!({"type": "internal", "mac": mac, "ofport_request": 32771}));
    node.db.set("Interface", "uplink", json!({"mtu_request": 1500}));
    node.switch.configure("uplink", "192.0.2.1/24");
    node.switch.sh("ip address flush dev 'uplink~'");
    node.add_port("uplink~", json!({"ofport_request": 32770}));
    let pod = node.switch.add_pod("br-int", "pod", "", "192.0.2.3/24");
    assert_connected(&router, &node.switch, "192.0.2.1");
    assert_connected(&pod, &router, "192.0.2.2");

    node.switch.sh(
        "ovs-vsctl --if-exists del-port br-int uplink -- --if-exists del-port br-int 'uplink~'",
    );
    node.switch.sh(&rename("uplink~", "uplink"));
    node.switch.configure("uplink", "192.0.2.1/24");
    assert_connected(&router, &node.switch, "192.0.2.1");
}

/// The bridge has no flows of the agent's: a trunk to the network, and a pod's access port for each VLAN.
#[test]
fn a_secondary_network_carries_only_the_allowed_vlans() {
    require!();
    let nodes = [Switch::start(), Switch::start()];
    nodes[0].connect("eth1", &nodes[1], "eth1", "");
    let [[allowed, other], [peer, _other_peer]] = [0, 1].map(|index| {
        let node = &nodes[index];
        node.add_bridge("br-secondary", "datapath_type=system mcast_snooping_enable=true");
        node.sh("ovs-vsctl add-port br-secondary eth1 trunks=100");
        [100, 200].map(|vlan| {
            let pod = node.pod(&format!("pod{vlan}"), "", &format!("10.0.{vlan}.{}/24", index + 1));
            node.sh(&format!("ovs-vsctl add-port br-secondary pod{vlan} tag={vlan}"));
            pod
        })
    });
    assert_connected(&allowed, &peer, "10.0.100.2");
    other.try_sh("ping -c 1 -W 1 10.0.200.2").expect_err("the trunk lacks its VLAN");
    nodes.iter().for_each(|node| drop(node.sh("ovs-vsctl clear Port eth1 trunks")));
    other.await_ping("10.0.200.2");
}

/// The agent opens a packet socket on the pod's veth.
#[test]
fn a_packet_capture_sees_both_directions_of_an_established_connection() {
    require!();
    let (node, [client, server]) = with_pods();
    let _server = TcpServer::start(&server, 80);
    let mut connection = Connection::open(&client, "10.10.0.3:80");
    wait_until("the shortcut", || {
        connection.echo(100);
        node.switch.carried() > 0
    });
    for destination in [2, 3] {
        let capture = RawSocket::open(&node.switch, "pod2");
        connection.echo(100);
        assert!(capture.receive_within(TIMEOUT, &[2, 0, 0, 0, 0, destination]).is_some());
    }
}
