//! Egress: the switch marks a packet, and the node's iptables picks its source address by the mark.

use serde_json::json;
use vswitch_tests::{Connection, TcpServer, assert_connected, wait_until};

use crate::cluster::{Cluster, OUTSIDE, Settings};

const EGRESS_IP: &str = "192.168.77.50";

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn chosen_pods_of_either_node_leave_with_the_egress_address() {
    let cluster = Cluster::start(Settings { feature_gates: "Egress: true", ..Settings::default() });
    let [far, near, other] =
        [(0, "far"), (1, "near"), (0, "other")].map(|(node, name)| cluster.add_pod(node, name));
    let [node, gateway] = &cluster.nodes;
    gateway.configure("eth0", &format!("{EGRESS_IP}/24"));
    let chosen =
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["far", "near"]}]});
    let spec = json!({"appliedTo": {"podSelector": chosen}, "egressIP": EGRESS_IP});
    cluster.control.create_antrea("egresses", "shared", &spec);
    node.await_flow(&[&format!("{EGRESS_IP}->tun_dst")]);
    gateway.await_flow(&["in_port=", "pkt_mark"]);
    wait_until("the SNAT rule", || gateway.sh("iptables-save -t nat").contains(EGRESS_IP));

    let _server = TcpServer::start(&cluster.outside, 80);
    for (pod, source) in [(&far, EGRESS_IP), (&near, EGRESS_IP), (&other, &node.address)] {
        assert_eq!(Connection::open(pod, &format!("{OUTSIDE}:80")).client, source, "{}", pod.name);
        assert_connected(pod, &cluster.outside, OUTSIDE);
    }
}
