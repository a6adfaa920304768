//! The guide's list of plugins, run one after the other as a runtime does.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vswitch_tests::{Connection, Host, TcpServer, documented, wait_until};

use super::{Node, about};

/// Runs each plugin with the previous one's result, and with what it has the capability for.
fn run_list(node: &Node, list: &Value, command: &str, pod: &Host, mut result: Value) -> Value {
    let offered = json!({
        "mac": "02:00:00:00:00:0a",
        "portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}],
        "bandwidth": {
            "ingressRate": 8_000_000, "ingressBurst": 800_000,
            "egressRate": 8_000_000, "egressBurst": 800_000,
        },
    });
    let mut plugins = list["plugins"].as_array().unwrap().clone();
    if command == "DEL" {
        plugins.reverse();
    }
    for mut plugin in plugins {
        let capable = offered.as_object().unwrap().clone().into_iter();
        plugin["runtimeConfig"] =
            capable.filter(|(key, _)| plugin["capabilities"][key] == true).collect();
        (plugin["name"], plugin["cniVersion"]) = (list["name"].clone(), list["cniVersion"].clone());
        if !result.is_null() {
            plugin["prevResult"] = result.clone();
        }
        node.switch.write("plugin.json", &plugin.to_string());
        let reply = node.switch.sh(&format!(
            "PATH=$PATH:/usr/lib/cni CNI_PATH=/usr/lib/cni {} {} <plugin.json >reply || {{ cat reply >&2; exit 1; }}
             cat reply",
            about(command, "web", pod),
            plugin["type"],
        ));
        result = reply.parse().unwrap_or(result);
    }
    result
}

#[test]
fn a_mapped_port_reaches_the_container_at_its_limited_rate() {
    vswitch_tests::require!("/usr/lib/cni/portmap", "iptables");
    for version in ["0.3.1", "0.4.0", "1.0.0"] {
        let (node, pod) = (Node::start(), Host::new());
        let mut list: Value = documented("docs/guides/cni.md", "portmap").parse().unwrap();
        list["cniVersion"] = json!(version);
        list["plugins"][0]["ipam"]["dataDir"] = json!(node.switch.folder().join("leases"));
        node.switch.configure("br0", "10.22.0.1/24");
        let outside = node.switch.pod("uplink", "", "192.0.2.2/24");
        node.switch.configure("uplink", "192.0.2.1/24");
        node.switch.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");

        let result = run_list(&node, &list, "ADD", &pod, Value::Null);
        assert_eq!(pod.attribute("eth0", "address"), "02:00:00:00:00:0a");
        let port = result["interfaces"][0]["name"].as_str().unwrap();
        wait_until("the shaper", || node.switch.interface(port, "status:io").contains("behind tc"));
        let _server = TcpServer::start(&pod, 80);
        let (mut connection, start) =
            (Connection::open(&outside, "192.0.2.1:8080"), Instant::now());
        connection.echo(1_200_000);
        // However busy the machine is, a shaped stream cannot be faster than its rate.
        assert!(start.elapsed() > Duration::from_secs(1), "{version}: {:?}", start.elapsed());

        run_list(&node, &list, "DEL", &pod, result);
        assert_eq!(node.holdings(), [0; 3]);
        let left = node.switch.sh("iptables -t nat -S; ls /sys/class/net");
        assert!(!left.contains("8080") && !left.contains("bwp"), "{left}");
    }
}
