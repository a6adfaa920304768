//! Antrea's means of diagnosis: Traceflow and antctl.

use serde_json::json;
use vswitch_tests::wait_for;

use crate::cluster::{Cluster, Settings};

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn a_traceflow_is_seen_on_both_nodes() {
    let cluster = Cluster::start(Settings::default());
    let _pods = [cluster.add_pod(0, "client"), cluster.add_pod(1, "server")];
    let spec = json!({
        "source": {"namespace": "default", "pod": "client"},
        "destination": {"namespace": "default", "pod": "server"},
        "packet": {
            "ipHeader": {"protocol": 6},
            "transportHeader": {"tcp": {"srcPort": 10000, "dstPort": 80, "flags": 2}},
        },
    });
    let trace = cluster.control.create_antrea("traceflows", "across", &spec);
    let status = wait_for("the Traceflow to end", || {
        let status = cluster.control.get(&trace)["status"].take();
        matches!(status["phase"].as_str()?, "Succeeded" | "Failed").then_some(status)
    });
    assert_eq!(status["phase"], "Succeeded", "{status}");

    let [sender, receiver] = cluster
        .nodes
        .each_ref()
        .map(|node| {
            let result =
                status["results"].as_array()?.iter().find(|it| it["node"] == *node.name)?;
            result["observations"].as_array()?.last()
        })
        .map(|last| last.unwrap_or_else(|| panic!("a node saw nothing: {status}")));
    assert_eq!(sender["action"], "Forwarded");
    assert_eq!(sender["tunnelDstIP"], *cluster.nodes[1].address);
    assert_eq!(receiver["action"], "Delivered");
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn antctl_traces_a_packet_and_shows_flows() {
    let cluster = Cluster::start(Settings::default());
    let [client, _server] = ["client", "server"].map(|name| cluster.add_pod(0, name));
    let node = &cluster.nodes[0];

    let flows = node.antctl("get ovsflows --pod client --namespace default");
    assert!(flows.contains(&format!("nw_src={}", client.ipv4)), "{flows}");

    let trace = node.antctl("trace-packet -S default/client -D default/server -f tcp,tcp_dst=80");
    let port = node.interface("$(ovs-vsctl list-ports br-int | grep ^server)", "ofport");
    let port: u32 = port.parse().expect("a port number");
    let last = |label| trace.lines().rev().find_map(|line| line.trim().strip_prefix(label));
    // Antrea keeps the output port in a register; the datapath has its own number for it.
    assert!(last("Flow: ").is_some_and(|it| it.contains(&format!("reg1={port:#x},"))), "{trace}");
    assert!(last("Datapath actions: ").is_some_and(|it| it.parse::<u32>().is_ok()), "{trace}");
}
