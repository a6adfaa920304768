//! Kubernetes's and Antrea's network policies, with their logs and statistics.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::ops::RangeBounds;

use serde_json::{Value, json};
use vswitch_tests::{Connection, Host, TIMEOUT, TcpServer, Udp};
use vswitch_tests::{assert_connected, assert_refused, assert_udp, wait_until};

use crate::cluster::{Cluster, Node, Pod, Settings};
use crate::slow::eventually;

/// What marks the flows that drop for a policy: they match its rule, or the port that it guards.
const POLICY_DROP: [&str; 2] = [",reg", "actions=drop"];

fn targets(pod: &Pod, port: u16) -> [SocketAddr; 2] {
    [&pod.ipv4, &pod.ipv6].map(|ip| SocketAddr::new(ip.parse().expect("an address"), port))
}

fn selecting(pod: &Pod) -> Value {
    json!({"podSelector": {"matchLabels": {"app": pod.name}}})
}

/// Applies a Kubernetes policy to a pod of `node`, and waits until the pod is isolated.
fn isolate(cluster: &Cluster, node: &Node, pod: &Pod, ingress: Value) {
    let mut spec = selecting(pod);
    spec["ingress"] = ingress;
    let policy = json!({"metadata": {"name": "guard"}, "spec": spec});
    cluster.control.create("apis/networking.k8s.io/v1/namespaces/default/networkpolicies", &policy);
    node.await_flow(&[",reg1=", "actions=drop"]);
}

#[track_caller]
fn assert_dropped(node: &Node, client: &Host, target: SocketAddr) {
    assert_refused(client, &target.to_string(), || node.hits(&POLICY_DROP));
}

/// TCP gets a reset and UDP an ICMP error, both made by the agent.
fn assert_rejected(client: &Host, target: SocketAddr) {
    let tcp = client.enter(|| TcpStream::connect_timeout(&target, TIMEOUT).map(drop));
    let udp = client.enter(|| {
        let socket = UdpSocket::bind("[::]:0")?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.connect(target)?;
        socket.send(b"hello")?;
        socket.recv(&mut [0]).map(drop)
    });
    assert_eq!(tcp.map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused), "{target}");
    let prohibited = [ErrorKind::HostUnreachable, ErrorKind::PermissionDenied];
    assert!(
        udp.as_ref().is_err_and(|error| prohibited.contains(&error.kind())),
        "{target}: {udp:?}"
    );
}

/// Waits until the controller has counted `sessions`, and the two megabytes that went each way.
fn await_statistics(cluster: &Cluster, path: &str, sessions: impl RangeBounds<u64>) {
    // Agents report once a minute.
    eventually(|| match cluster.control.statistics(path) {
        Some([count, bytes]) if sessions.contains(&count) && bytes > 4 << 20 => Ok(()),
        found => Err(format!("sessions and bytes are {found:?}")),
    });
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_kubernetes_policy_admits_and_counts_only_what_it_names() {
    let cluster = Cluster::start(Settings::default());
    let [friend, stranger, server] = [(0, "friend"), (0, "stranger"), (1, "server")]
        .map(|(node, name)| cluster.add_pod(node, name));
    let _servers = [80, 81].map(|port| TcpServer::start(&server, port));
    let node = &cluster.nodes[1];
    let ports = json!([{"protocol": "TCP", "port": 80}, {"protocol": "UDP", "port": 80}]);
    isolate(&cluster, node, &server, json!([{"from": [selecting(&friend)], "ports": ports}]));
    node.await_flow(&[&format!("ipv6_src={}", friend.ipv6), "conjunction"]);

    for (open, closed) in targets(&server, 80).into_iter().zip(targets(&server, 81)) {
        Connection::open(&friend, &open.to_string()).echo(1 << 20);
        assert_udp(&friend, &server, open);
        assert_dropped(node, &friend, closed);
        assert_dropped(node, &stranger, open);
    }
    await_statistics(&cluster, "namespaces/default/networkpolicystats/guard", 4..=4);
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn only_the_pods_own_node_passes_a_policy_that_denies_all() {
    let cluster = Cluster::start(Settings::default());
    let [neighbour, server] = ["neighbour", "server"].map(|name| cluster.add_pod(0, name));
    let _server = TcpServer::start(&server, 80);
    let [node, other_node] = &cluster.nodes;
    isolate(&cluster, node, &server, json!([]));
    for target in targets(&server, 80) {
        assert_connected(node, &server, &target.ip().to_string());
        assert_dropped(node, &neighbour, target);
        assert_dropped(node, other_node, target);
    }
    assert!(node.hits(&["pkt_mark=0x80000000"]) > 0, "probes are known by the host's mark");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn an_antrea_policy_allows_drops_rejects_logs_and_counts() {
    const RULES: [(&str, u16); 3] = [("Allow", 80), ("Drop", 81), ("Reject", 82)];
    let cluster = Cluster::start(Settings::default());
    let [client, server] = ["client", "server"].map(|name| cluster.add_pod(0, name));
    let _servers =
        RULES.map(|(_, port)| (TcpServer::start(&server, port), Udp::bind(&server, port)));
    let node = &cluster.nodes[0];
    let rules = RULES.map(|(action, port)| {
        let ports = ["TCP", "UDP"].map(|protocol| json!({"protocol": protocol, "port": port}));
        json!({"name": action, "action": action, "enableLogging": true, "from": [selecting(&client)], "ports": ports})
    });
    let spec = json!({"priority": 1, "appliedTo": [selecting(&server)], "ingress": rules});
    let policy = cluster.control.create_antrea("clusternetworkpolicies", "guard", &spec);
    wait_until("the policy", || cluster.control.get(&policy)["status"]["phase"] == "Realized");

    for family in 0..2 {
        let [allowed, dropped, rejected] = RULES.map(|(_, port)| targets(&server, port)[family]);
        Connection::open(&client, &allowed.to_string()).echo(1 << 20);
        assert_dropped(node, &client, dropped);
        assert_rejected(&client, rejected);
    }
    for (action, _) in RULES {
        for source in [&client.ipv4, &client.ipv6] {
            let search = format!("grep -q 'guard .*{action} .* {source} ' networkpolicy/np.log");
            wait_until(&search, || node.try_sh(&search).is_ok());
        }
    }
    // Two were allowed, two dropped and four rejected. A SYN that is sent again counts again.
    await_statistics(&cluster, "antreaclusternetworkpolicystats/guard", 8..);
}
