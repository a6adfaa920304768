//! Pods reach each other, their nodes and the outside, over IPv4 and IPv6.

use vswitch_tests::{Connection, TcpServer, assert_connected};

use crate::cluster::{Cluster, OUTSIDE, OUTSIDE_V6, Settings};

fn assert_pods_connect(settings: Settings, tunnel: &str) {
    let cluster = Cluster::start(settings);
    let [client, near, far] =
        [(0, "client"), (0, "near"), (1, "far")].map(|(node, name)| cluster.add_pod(node, name));
    assert_eq!(cluster.nodes[0].interface("antrea-tun0", "type"), tunnel);
    assert_eq!(cluster.nodes[0].sh("ovs-vsctl get Bridge br-int datapath_type"), "system");
    let offloads = client.sh("ethtool --show-offload eth0");
    for offload in ["tx-checksumming: on", "tcp-segmentation-offload: on"] {
        assert!(offloads.contains(offload), "{offloads}");
    }
    for server in [&near, &far] {
        for address in [&server.ipv4, &server.ipv6] {
            assert_connected(&client, server, address);
            assert_connected(&cluster.nodes[0], server, address);
        }
    }
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn pods_connect_on_one_node_and_across_geneve() {
    assert_pods_connect(Settings::default(), "geneve");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn pods_connect_across_vxlan() {
    assert_pods_connect(Settings { agent: "tunnelType: vxlan", ..Settings::default() }, "vxlan");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn pods_connect_across_gre() {
    // v1.2.4 asks for a key, but leaves its four bytes out of the MTU.
    let agent = "tunnelType: gre\ndefaultMTU: 1458";
    assert_pods_connect(Settings { agent, ..Settings::default() }, "gre");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn pods_connect_across_an_ipv6_network() {
    assert_pods_connect(Settings { prefer_ipv6_tunnels: true, ..Settings::default() }, "geneve");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_pod_reaches_the_outside_as_its_node_until_it_is_removed() {
    let cluster = Cluster::start(Settings::default());
    let (node, pod) = (&cluster.nodes[0], cluster.add_pod(0, "client"));
    // No router splits an IPv6 fragment, so the first that is above the pods' MTU would be lost.
    cluster.outside.sh("ip route add fd77::/64 dev eth0 metric 1 mtu 1400");
    for address in [OUTSIDE, OUTSIDE_V6] {
        assert_connected(&pod, &cluster.outside, address);
    }
    let _server = TcpServer::start(&cluster.outside, 80);
    assert_eq!(Connection::open(&pod, &format!("{OUTSIDE}:80")).client, node.address);

    node.remove_pod(&pod);
    assert_eq!(node.sh("ovs-vsctl list-ports br-int"), "antrea-gw0\nantrea-tun0");
    assert!(!node.flows().iter().any(|flow| flow.contains(&format!("nw_src={} ", pod.ipv4))));
}
