//! Antrea's whole pipelines, sent as each agent sends them, with real traffic between two nodes.

use std::{env, fs};

use etherparse::PacketBuilder;
use vswitch_openflow::Version::{V13, V15};
use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, assert_refused, require, workspace,
};

use crate::legacy::{packet_in, start_traceflow};
use crate::mock::node::Node;
use crate::mock::wire::*;

fn read(name: &str) -> String {
    let folder = env::var_os("VSWITCH_ANTREA_PIPELINE").expect("VSWITCH_ANTREA_PIPELINE is set");
    fs::read_to_string(workspace().join(folder).join(name)).unwrap()
}

/// A second node, which only carries one pod's traffic to and from the first.
struct Peer {
    node: Node,
    pod: Host,
}

impl Peer {
    /// The uplinks are on no bridge, so the tunnel runs over each host's stack.
    fn of(first: &Node, [near, far]: [&str; 2], pod_address: &str) -> Self {
        let mut node = Node::start();
        first.switch.connect("uplink", &node.switch, "uplink", "");
        first.switch.configure("uplink", &format!("{near}/24"));
        node.switch.configure("uplink", &format!("{far}/24"));
        node.add_tunnel(1);
        let pod = node.add_pod("pod", "02:00:00:00:01:02", pod_address);
        let (subnet, _) = pod_address.rsplit_once('.').unwrap();
        let router = format!("{subnet}.1");
        pod.sh(&format!("ip neighbour add {router} lladdr aa:bb:cc:dd:ee:ff dev eth0"));
        first.switch.sh(&format!("ip route add {subnet}.0/24 via {router} dev antrea-gw0 onlink"));
        node.of.commit_flows(&format!(
            "in_port=pod,ip actions=set_field:{near}->tun_dst,output:antrea-tun0
             in_port=antrea-tun0 actions=set_field:02:00:00:00:01:02->eth_dst,output:pod
             priority=0 actions=drop"
        ));
        Self { node, pod }
    }
}

/// Shows that a connection to `target` works, and which two ends the server sees.
#[track_caller]
fn assert_served(client: &Host, target: &str, ends: [&str; 2]) {
    let mut connection = Connection::open(client, target);
    connection.echo(1 << 20);
    assert_eq!([connection.client, connection.server], ends);
}

/// A node of v1.2.4, its pods 100.96.0.2 and 100.96.0.3, and a peer with the pod 100.96.1.3.
fn legacy_cluster() -> (Node, [Host; 2], Peer) {
    let mut node = Node::on(Switch::start(), V13);
    node.add_tunnel(1);
    node.add_gateway(2, "62:71:14:27:89:7b", "100.96.0.1");
    let pods = [
        node.add_pod("capi-kub-38a927", "9a:1c:f6:e0:ef:d2", "100.96.0.2"),
        node.add_pod("capi-kub-573f13", "56:57:02:3a:33:b2", "100.96.0.3"),
    ];
    node.add_internal_port("capi-con-10ca3e");
    node.add_internal_port("capi-kub-5e7cce");

    node.of.delete_round(2);
    node.of.delete_groups_and_meters();
    let meters = [1, 2].map(|id| meter_mod(ADD, id, PKTPS_BURST, 100, 200));
    for change in meters.into_iter().chain(node.of.groups(&read("pipeline.groups"))) {
        node.of.send(&change);
    }
    let flows = read("pipeline.flows");
    flows.lines().for_each(|flow| node.of.commit_flows(flow));
    assert_eq!(node.flows("").len(), flows.lines().count());
    let peer = Peer::of(&node, ["172.18.0.4", "172.18.0.5"], "100.96.1.3");
    (node, pods, peer)
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn the_legacy_pipeline_carries_traffic_through_the_gateway_and_the_tunnel() {
    require!();
    let (node, [a, b], peer) = legacy_cluster();
    assert_connected(&a, &b, "100.96.0.3");
    assert_connected(&node.switch, &a, "100.96.0.2");
    assert_connected(&a, &node.switch, "172.18.0.4");
    assert_connected(&a, &peer.pod, "100.96.1.3");
    assert_connected(&peer.pod, &b, "100.96.0.3");
    assert_connected(&node.switch, &peer.pod, "100.96.1.3");
    assert!(peer.node.switch.received_bytes("uplink") > 3 * (2 << 20), "the tunnel was used");
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn the_legacy_pipeline_reaches_endpoints_on_the_host_in_a_pod_and_on_another_node() {
    require!();
    let (node, [a, b], peer) = legacy_cluster();
    let endpoints = [(&*node.switch, 6443), (&b, 9443), (&peer.pod, 9402)];
    let _servers = endpoints.map(|(host, port)| TcpServer::start(host, port));
    assert_served(&a, "100.64.0.1:443", ["100.96.0.2", "172.18.0.4"]);
    assert_served(&a, "100.69.81.207:443", ["100.96.0.2", "100.96.0.3"]);
    assert_served(&b, "100.69.81.207:443", ["169.254.169.252", "100.96.0.3"]);
    assert_served(&a, "100.67.139.185:9402", ["100.96.0.2", "100.96.1.3"]);
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn a_legacy_traceflow_reports_registers_the_connection_and_the_tunnel() {
    require!();
    let (mut node, _pods, peer) = legacy_cluster();
    node.of.commit_flows(
        "table=110,priority=203,hard_timeout=300,ip,ip_dscp=7,reg0=0x10000/0x10000 \
         actions=meter:2,output:NXM_NX_REG1[],controller(id=AGENT)",
    );
    let ethernet = PacketBuilder::ethernet2(
        [0x9a, 0x1c, 0xf6, 0xe0, 0xef, 0xd2],
        [0x62, 0x71, 0x14, 0x27, 0x89, 0x7b],
    );
    let mut probe = Vec::new();
    let udp = ethernet.ipv4([100, 96, 0, 2], [100, 96, 1, 3], 64).udp(4000, 7);
    udp.write(&mut probe, b"probe").unwrap();
    let receiver = Udp::bind(&peer.pod, 7);
    start_traceflow(&mut node, 3, &probe);

    let (reason, fields, frame) = packet_in(&mut node);
    assert_eq!((reason, frame[15] >> 2), (1, 7));
    for (field, value) in [
        (IN_PORT, bytes![3u32]),
        (reg(0), bytes![0x10002u32]),
        (reg(1), bytes![1u32]),
        (CT_NW_SRC, vec![100, 96, 0, 2]),
        (CT_NW_DST, vec![100, 96, 1, 3]),
        (TUN_DST, vec![172, 18, 0, 5]),
    ] {
        assert_eq!(fields.get(&field), Some(&value), "field {field:?}");
    }
    assert_eq!(receiver.receive(), b"probe");
}

/// A 2.x node, its pods `client`, `web` and `db`, and a peer with the pod 10.10.1.2.
fn modern_cluster() -> (Node, [Host; 3], Peer) {
    let mut node = Node::on(Switch::start(), V15);
    // The pipeline has the numbers of its ports in registers.
    node.add_tunnel(1);
    node.add_gateway(2, "ba:5e:d1:55:aa:c0", "10.10.0.1");
    let pods = [
        node.add_pod("client", "5e:b5:e3:a6:90:b7", "10.10.0.26"),
        node.add_pod("web", "fa:b7:53:74:21:a6", "10.10.0.24"),
        node.add_pod("db", "36:48:21:a2:9d:b4", "10.10.0.25"),
    ];
    node.add_internal_port("antrea-l7-tap0");
    node.add_internal_port("antrea-l7-tap1");

    node.of.delete_groups_and_meters();
    node.of.send(&meter_mod(ADD, 256, PKTPS_BURST, 5000, 10_000));
    node.of.commit_with_groups(&read("modern.groups"), &read("modern.flows"));
    let peer = Peer::of(&node, ["192.168.77.102", "192.168.77.103"], "10.10.1.2");
    (node, pods, peer)
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn the_modern_pipeline_carries_traffic_through_the_gateway_and_the_tunnel() {
    require!();
    let (node, [client, _web, db], peer) = modern_cluster();
    assert_connected(&client, &db, "10.10.0.25");
    assert_connected(&node.switch, &client, "10.10.0.26");
    assert_connected(&client, &node.switch, "192.168.77.102");
    assert_connected(&client, &peer.pod, "10.10.1.2");
    assert_connected(&peer.pod, &db, "10.10.0.25");
    assert_connected(&node.switch, &peer.pod, "10.10.1.2");
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn the_modern_pipeline_serves_cluster_ips_with_hairpin_and_affinity() {
    require!();
    let (mut node, [client, web, db], _peer) = modern_cluster();
    let _servers = [&web, &db].map(|pod| TcpServer::start(pod, 80));
    assert_served(&client, "10.105.31.235:80", ["10.10.0.26", "10.10.0.24"]);
    assert_served(&web, "10.105.31.235:80", ["10.10.0.1", "10.10.0.24"]);

    let sticky = "10.96.76.15:80";
    assert_served(&client, sticky, ["10.10.0.26", "10.10.0.24"]);
    let to_db = "modify group_id=11,type=select,bucket=weight:100,\
                 actions=set_field:0xa0a0019->reg3,set_field:0x50/0xffff->reg4,resubmit(,11)";
    node.of.commit_with_groups(to_db, "");
    assert_served(&client, sticky, ["10.10.0.26", "10.10.0.24"]);
    node.of.commit_flows("delete table=10,tcp");
    assert_served(&client, sticky, ["10.10.0.26", "10.10.0.25"]);

    // The agent is told of a Service without endpoints, so that it can reject the client.
    assert_refused(&client, "10.101.255.29:80", || {
        node.switch.packets("br-int", "table=12", "controller")
    });
    let rejected = node.of.packet_in();
    assert_eq!((rejected.userdata(), rejected.reg(7)), (&[4][..], 9));
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn the_modern_pipeline_allows_drops_and_logs_by_policy() {
    require!();
    let (mut node, [client, web, db], _peer) = modern_cluster();
    let _servers = [8007, 8008].map(|port| TcpServer::start(&web, port));
    assert_served(&client, "10.10.0.24:8007", ["10.10.0.26", "10.10.0.24"]);
    assert!(node.switch.packets("br-int", "table=28", "ct_state=+new") > 0, "the rule is counted");
    let isolated = || node.switch.packets("br-int", "table=27", "actions=drop");
    assert_refused(&client, "10.10.0.24:8008", isolated);

    // The host marks its probes, and they pass whatever the policy.
    let (probe, probed) = (Udp::bind(&node.switch, 0), Udp::bind(&web, 7));
    probe.send("10.10.0.24:7", b"unmarked");
    probe.set_mark(1 << 31);
    probe.send("10.10.0.24:7", b"marked");
    assert_eq!(probed.receive(), b"marked");

    Udp::bind(&db, 0).send("10.10.0.26:7", b"denied");
    let logged = node.of.packet_in();
    assert_eq!((logged.userdata(), logged.reg(3)), (&[1, 2][..], 5));
    assert!(logged.packet().ends_with(b"denied"));
}
