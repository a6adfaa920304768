//! The flow exporter, and a pod's bandwidth annotations.

use std::time::{Duration, Instant};

use serde_json::json;
use vswitch_tests::{Connection, TcpServer, Udp, wait_until};

use crate::cluster::{Cluster, PORT, Settings};

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_flow_exporter_reports_mirrored_connections() {
    let agent = "flowCollectorAddr: 192.168.77.100:4739:udp\nflowPollInterval: 1s\n\
        activeFlowExportTimeout: 2s\nidleFlowExportTimeout: 2s";
    let cluster = Cluster::start(Settings {
        agent,
        feature_gates: "FlowExporter: true",
        ..Settings::default()
    });
    let collector = Udp::bind(&cluster.outside, 4739);
    cluster.nodes[0]
        .sh("ovs-vsctl set Open_vSwitch . other_config:kernel-conntrack-mirror-all=true");
    let [client, server] = ["curious", "obliging"].map(|name| cluster.add_pod(0, name));
    let _server = TcpServer::start(&server, PORT);
    let service = cluster.add_service("shop", "10.96.1.1", &[&server], json!({}));
    let _connections = [service.to_string(), format!("{}:{PORT}", server.ipv4)]
        .map(|it| Connection::open(&client, &it));

    let mut to_service = Vec::new();
    wait_until("a record of each connection", || {
        let record = String::from_utf8_lossy(&collector.receive()).into_owned();
        if ["curious", "obliging", "ESTABLISHED"].iter().all(|word| record.contains(word)) {
            to_service.push(record.contains("default/shop"));
        }
        to_service.contains(&true) && to_service.contains(&false)
    });
}

/// The runtime hands the annotations to the `bandwidth` plugin, which Antrea's configuration puts after its own.
#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn the_bandwidth_plugin_limits_a_pod() {
    let cluster = Cluster::start(Settings::default());
    let [client, server] =
        [(0, "client"), (1, "server")].map(|(node, name)| cluster.add_pod(node, name));
    let limits = json!({
        "ingressRate": 8_000_000, "ingressBurst": 800_000, "egressRate": 8_000_000, "egressBurst": 800_000,
    });
    let (node, added) = (&cluster.nodes[0], &client.result);
    let config = json!({
        "cniVersion": "0.3.0", "name": "antrea", "type": "bandwidth",
        "runtimeConfig": {"bandwidth": limits}, "prevResult": added,
    });
    node.write("bandwidth.json", &config.to_string());
    node.sh(&format!(
        "CNI_COMMAND=ADD CNI_CONTAINERID=client CNI_NETNS={} CNI_IFNAME=eth0 CNI_PATH=/usr/lib/cni \
         /usr/lib/cni/bandwidth <bandwidth.json >&2",
        client.netns()
    ));
    let port = added["interfaces"][0]["name"].as_str().unwrap();
    wait_until("the shaper", || node.interface(port, "status:io").contains("behind tc"));

    let _server = TcpServer::start(&server, PORT);
    let mut connection = Connection::open(&client, &format!("{}:{PORT}", server.ipv4));
    let start = Instant::now();
    connection.echo(1_200_000);
    // However busy the machine is, a shaped stream cannot be faster than its rate.
    assert!(start.elapsed() > Duration::from_secs(1), "{:?}", start.elapsed());
}
