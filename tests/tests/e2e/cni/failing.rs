//! Bad input, and an ADD that fails part of the way.

use serde_json::json;
use vswitch_tests::Host;

use super::{Node, about, assert_fails, require};

#[test]
fn a_bad_configuration_is_refused_with_its_code() {
    require!();
    let (node, pod) = (Node::start(), Host::new());
    let add = about("ADD", "a", &pod);
    for (changes, code, words) in [
        (json!({"cniVersion": "0.2.0"}), 1, "0.2.0"),
        (json!({"vlanId": 5}), 2, "\"vlanId\": 5"),
        (json!({"ipMasq": true}), 2, "\"ipMasq\": true"),
        (json!({"name": "../pods"}), 7, "name is"),
        (json!({"bridge": "br9"}), 7, "no bridge \"br9\""),
        (json!({"bridge": null}), 7, "bridge"),
        (json!({"vlan": 4095}), 7, "vlan is 4095"),
        (json!({"vlan": "ten"}), 7, "vlan"),
        (json!({"mtu": 67}), 7, "mtu is 67"),
        (json!({"macPrefix": "01:00"}), 7, "unicast"),
        (json!({"prevResult": {"ips": [{"address": "10"}]}}), 7, "prevResult"),
        (json!({"ipam": {"type": "../bin/sh"}}), 7, "ipam.type"),
        (json!({"ipam": {"type": "absent"}}), 7, "not in CNI_PATH"),
        (json!({"rundir": "/run/absent"}), 11, "start vswitchd"),
    ] {
        assert_fails(node.call(&add, changes), code, words);
    }
    assert_fails(node.run(&add, "{\n\"name\" 1}"), 6, "line 2 column 8");
    assert_fails(node.run(&add, &"[".repeat(100_000)), 6, "cannot decode");
    assert_fails(node.run(&add, &" ".repeat(5 << 20)), 7, "longer than 4 MiB");
    assert_fails(node.run(&add, ""), 7, "no \"cniVersion\"");
    assert_eq!(node.holdings(), [0; 3]);

    let changes = json!({"vlan": "ten", "vlanId": 5});
    node.call(&about("DEL", "a", &pod), changes).expect("a runtime cleans up after a failed ADD");
    let as_saved = format!("\u{feff}{:#}\n\n", node.config).replace('\n', "\r\n");
    node.run(&add, &as_saved).unwrap();
}

#[test]
fn a_bad_variable_is_named() {
    require!();
    let (node, pod) = (Node::start(), Host::new());
    let add = |variable| node.call(&format!("{} {variable}", about("ADD", "a", &pod)), json!({}));
    for variable in [
        "CNI_COMMAND=",
        "CNI_COMMAND=RENEW",
        "CNI_CONTAINERID=",
        "CNI_CONTAINERID=../a",
        "CNI_IFNAME=sixteen-letters-",
        "CNI_IFNAME=eth%d",
        "CNI_NETNS=",
        "CNI_NETNS=/dev/null",
        "CNI_NETNS=/proc/self/ns/net",
        "CNI_PATH=",
    ] {
        assert_fails(add(variable), 4, variable.split('=').next().unwrap());
    }
    assert_fails(add("CNI_NETNS=/run/netns/gone"), 3, "/run/netns/gone");
    assert_eq!(node.holdings(), [0; 3]);
}

#[test]
fn a_failed_add_leaves_nothing() {
    require!();
    let (node, pod) = (Node::start(), Host::new());
    let fails = |changes, code, words| {
        assert_fails(node.call(&about("ADD", "a", &pod), changes), code, words);
        assert_eq!(node.holdings(), [0; 3], "after {words}");
        assert_eq!(pod.sh("ls /sys/class/net | grep eth || true"), "");
    };
    let mut ipam = node.config["ipam"].clone();
    ipam["routes"][1]["gw"] = json!("10.1.0.1");
    fails(json!({"ipam": ipam}), 100, "route to ::/0");
    fails(json!({"mtu": 1000}), 100, "ipv6");
    for (case, code, words) in [
        (r#"ADD) echo '{"code": 11, "msg": "none left"}'; exit 1;;"#, 11, "none left"),
        ("ADD|DEL) exit 3;;", 102, "failed in ADD"),
        ("ADD) echo nonsense;;", 6, "cannot decode"),
        ("ADD) echo {};;", 102, "gave no address"),
    ] {
        fails(node.fake_ipam(case), code, words);
        assert_eq!(node.ipam_log(), "ADD DEL");
    }
}

#[test]
fn a_port_that_cannot_open_fails_the_add() {
    require!();
    let (mut node, pod) = (Node::start(), Host::new());
    node.switch.stop();
    node.switch.resume("setpriv --bounding-set=-net_raw vswitchd");
    assert_fails(node.call(&about("ADD", "a", &pod), json!({})), 101, "is not open");
    assert_eq!(node.holdings(), [0; 3]);
}

#[test]
fn a_repeated_add_spares_the_first() {
    require!();
    let node = Node::start();
    let (pod, result) = node.add("a", json!({}));
    assert_fails(node.call(&about("ADD", "a", &pod), json!({})), 4, "already has");
    assert_fails(node.call(&about("ADD", "b", &pod), json!({})), 4, "already has");
    assert_fails(node.call(&about("ADD", "a", &Host::new()), json!({})), 4, "already attached");
    assert_eq!(node.holdings(), [1; 3]);
    node.call(&about("CHECK", "a", &pod), json!({"prevResult": result})).unwrap();
}
