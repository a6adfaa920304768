//! The addresses that a runtime asks for.

use serde_json::{Value, json};
use vswitch_tests::Host;

use super::{Node, about, assert_fails, require};

fn add(node: &Node, pod: &Host, arguments: &str, changes: Value) -> Result<Value, Value> {
    let id = pod.netns().replace('/', "");
    node.call(&format!("{} CNI_ARGS='{arguments}'", about("ADD", &id, pod)), changes)
}

#[test]
fn runtime_config_comes_before_args_and_both_before_the_variable() {
    require!();
    let node = Node::start();
    let variable = "IgnoreUnknown=1;K8S_POD_NAME=web;MAC=02:00:00:00:00:0A;IP=10.1.0.10";
    let mut changes = json!({"macPrefix": "0a:58"});
    let pods = [(); 3].map(|()| Host::new());
    let mac_with = |pod: &Host, arguments, changes: &Value| {
        let result = add(&node, pod, arguments, changes.clone()).unwrap();
        assert_eq!(result["interfaces"][1]["mac"], pod.attribute("eth0", "address"));
        [&result["interfaces"][1]["mac"], &result["ips"][0]["address"]].map(Value::clone)
    };
    assert_eq!(mac_with(&pods[0], variable, &changes), ["02:00:00:00:00:0a", "10.1.0.10/24"]);

    let variable = "IgnoreUnknown=1;MAC=02:00:00:00:00:0a";
    changes["args"] = json!({"cni": {"mac": "02:00:00:00:00:0b", "ips": ["10.1.0.11"]}});
    assert_eq!(mac_with(&pods[1], variable, &changes), ["02:00:00:00:00:0b", "10.1.0.11/24"]);

    changes["args"] = json!({"cni": {"mac": "02:00:00:00:00:0b"}});
    changes["runtimeConfig"] = json!({"mac": "02-00-00-00-00-0c", "ips": ["10.1.0.12/24"]});
    assert_eq!(mac_with(&pods[2], variable, &changes), ["02:00:00:00:00:0c", "10.1.0.12/24"]);
    pods[2].await_ping("10.1.0.10");
}

#[test]
fn without_an_ipam_plugin_the_requested_addresses_are_used() {
    require!();
    let (node, [a, b]) = (Node::start(), [(); 2].map(|()| Host::new()));
    add(&node, &a, "IP=10.9.0.1/24,fd09::1/64", json!({"ipam": {}})).unwrap();
    let ips = json!({"ips": ["10.9.0.2/24", "fd09::2/64"]});
    add(&node, &b, "", json!({"ipam": {}, "runtimeConfig": ips})).unwrap();
    a.await_ping("10.9.0.2");
    a.await_ping("fd09::2");
}

#[test]
fn a_request_that_cannot_be_met_is_refused() {
    require!();
    let (node, pod) = (Node::start(), Host::new());
    let deaf = node.fake_ipam(r#"ADD) echo '{"ips": [{"address": "10.1.0.2/24"}]}';;"#);
    for (arguments, changes, code, words) in [
        ("MAC=01:00:00:00:00:01", json!({}), 4, "unicast"),
        ("MAC", json!({}), 4, "KEY=VALUE"),
        ("IP=10.1.0", json!({}), 4, "\"10.1.0\""),
        ("IP=10.1.0.9", json!({"ipam": {}}), 7, "prefix length"),
        ("IP=10.1.0.9", deaf, 102, "did not give the address 10.1.0.9"),
        ("", json!({"runtimeConfig": {"mac": 5}}), 7, "runtimeConfig.mac"),
        ("", json!({"runtimeConfig": {"portMappings": []}}), 2, "the portmap plugin"),
        ("", json!({"runtimeConfig": {"deviceID": "x"}}), 2, "\"deviceID\""),
    ] {
        assert_fails(add(&node, &pod, arguments, changes), code, words);
        assert_eq!(node.holdings(), [0; 3], "after {words}");
    }
}
