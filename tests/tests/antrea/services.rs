//! Services: Antrea's own proxy in the switch, and kube-proxy in the node's kernel.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde_json::json;
use vswitch_tests::{Connection, Host, TcpServer, Udp, assert_udp, wait_until};

use crate::cluster::{Cluster, NODE_PORT, PORT, Settings};

/// The servers that answer new connections. Of three, one is missed in fewer than 1 of 10^10 runs.
fn servers_behind(client: &Host, service: SocketAddr) -> BTreeSet<String> {
    let connect = |_| {
        let mut connection = Connection::open(client, &service.to_string());
        connection.echo(100_000);
        connection.server
    };
    (0..60).map(connect).collect()
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_cluster_ip_spreads_connections_unless_it_has_affinity() {
    let cluster = Cluster::start(Settings::default());
    let client = cluster.add_pod(0, "client");
    let pods = [(0, "a"), (1, "b"), (1, "c")].map(|(node, name)| cluster.add_pod(node, name));
    let pods = pods.each_ref();
    let _servers = pods.map(|pod| TcpServer::start(pod, PORT));

    let spread = cluster.add_service("spread", "10.96.1.1", &pods, json!({}));
    assert_eq!(servers_behind(&client, spread), pods.map(|pod| pod.ipv4.clone()).into());
    let spread = cluster.add_service("spread6", "fd96::101", &pods, json!({}));
    assert_eq!(servers_behind(&client, spread), pods.map(|pod| pod.ipv6.clone()).into());

    for (name, address) in [("sticky", "10.96.1.2"), ("sticky6", "fd96::102")] {
        let sticky =
            cluster.add_service(name, address, &pods, json!({"sessionAffinity": "ClientIP"}));
        assert_eq!(servers_behind(&client, sticky).len(), 1, "servers behind {address}");
    }
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_service_is_reached_from_each_node_and_from_its_own_endpoint() {
    let cluster = Cluster::start(Settings::default());
    let [server, near, far] =
        [(0, "server"), (0, "near"), (1, "far")].map(|(node, name)| cluster.add_pod(node, name));
    let _server = TcpServer::start(&server, PORT);
    for (name, address, own) in
        [("web", "10.96.1.1", &server.ipv4), ("web6", "fd96::101", &server.ipv6)]
    {
        let service = cluster.add_service(name, address, &[&server], json!({}));
        for client in [&near, &far, &server] {
            let mut connection = Connection::open(client, &service.to_string());
            connection.echo(2 << 20);
            assert_eq!(&connection.server, own);
            assert_ne!(&connection.client, own, "a hairpin needs another source address");
            assert_udp(client, &server, service);
        }
    }
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_node_port_works_through_kube_proxy() {
    let cluster = Cluster::start(Settings::default());
    let _proxies = cluster.nodes.each_ref().map(|node| node.start_kube_proxy());
    let server = cluster.add_pod(1, "server");
    let (_tcp, udp) = (TcpServer::start(&server, PORT), Udp::bind(&server, PORT));
    cluster.add_service("web", "10.96.1.1", &[&server], json!({"type": "NodePort"}));
    for node in &cluster.nodes {
        let rule = format!("--to-destination {}:{PORT}", server.ipv4);
        wait_until("kube-proxy's rules", || node.sh("iptables-save -t nat").contains(&rule));
        let target = format!("{}:{NODE_PORT}", node.address);
        let mut connection = Connection::open(&cluster.outside, &target);
        connection.echo(2 << 20);
        assert_eq!(connection.server, server.ipv4);
        Udp::bind(&cluster.outside, 0).send(&target, b"hello");
        assert_eq!(udp.receive(), b"hello");
    }
}
