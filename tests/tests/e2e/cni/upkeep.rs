//! CHECK, STATUS, GC and VERSION.

use serde_json::{Value, json};

use super::{Node, about, assert_fails, require};

#[test]
fn check_finds_each_kind_of_damage() {
    require!();
    let node = Node::start();
    for (id, (is_inside, damage, code, words)) in [
        (true, "ip link del eth0", 103, "has no eth0"),
        (true, "ip link set eth0 address 02:00:00:00:00:01", 103, "Ethernet address"),
        (true, "ip link set eth0 mtu 1400", 103, "MTU of 1400"),
        (true, "ip -6 address flush eth0", 103, "lost the address fd00:1::"),
        (true, "ip route del default", 103, "route to 0.0.0.0/0"),
        (false, "ip link set $port down", 103, "eth0 is down"),
        (false, "ovs-vsctl del-port $port", 103, "not on bridge br0"),
        (false, "ovs-vsctl set Port $port tag=9", 103, "wrong VLAN"),
        (false, "ovs-vsctl set Interface $port type=absent", 103, "is not open"),
        (false, "rm -r leases/pods", 999, "Failed to find address"),
    ]
    .into_iter()
    .enumerate()
    {
        let (pod, result) = node.add(&id.to_string(), json!({}));
        let variables = about("CHECK", &id.to_string(), &pod);
        let check = || node.call(&variables, json!({"prevResult": result}));
        assert_eq!(check(), Ok(Value::Null));
        let host = if is_inside { &pod } else { &node.switch };
        host.sh(&format!("port={}; {damage}", result["interfaces"][0]["name"]));
        assert_fails(check(), code, words);
    }
    assert_fails(node.call(&about("CHECK", "0", &node.switch), json!({})), 7, "prevResult");
}

#[test]
fn status_says_whether_an_add_could_succeed() {
    require!();
    let mut node = Node::start();
    let status = |changes| node.call("CNI_COMMAND=STATUS", changes);
    assert_eq!(status(json!({})), Ok(Value::Null));
    assert_fails(status(json!({"cniVersion": "1.0.0"})), 1, r#"needs cniVersion "1.1.0""#);
    assert_fails(status(json!({"bridge": "br9"})), 50, "br9");
    assert_fails(status(json!({"ipam": {"type": "absent"}})), 50, "absent");
    let full = node.fake_ipam(r#"STATUS) echo '{"code": 50, "msg": "full"}'; exit 1;;"#);
    assert_fails(status(full), 50, "full");
    node.switch.stop();
    assert_fails(node.call("CNI_COMMAND=STATUS", json!({})), 51, "not running");
}

#[test]
fn gc_removes_only_what_its_network_no_longer_has() {
    require!();
    let node = Node::start();
    let (kept, result) = node.add("kept", json!({}));
    let _stale = node.add("stale", json!({}));
    drop(node.add("gone", json!({})));
    let _foreign = node.add("foreign", json!({"name": "another"}));
    let gc = |changes| node.call("CNI_COMMAND=GC", changes);

    assert_fails(gc(json!({})), 7, "cni.dev/valid-attachments");
    let valid = json!([{"containerID": "kept", "ifname": "eth0"}, {"containerID": "stale", "ifname": "net1"}]);
    assert_eq!(gc(json!({"cni.dev/valid-attachments": valid})), Ok(Value::Null));
    assert_eq!(node.holdings(), [2; 3]);
    node.call(&about("CHECK", "kept", &kept), json!({"prevResult": result})).unwrap();
    gc(json!({"cni.dev/valid-attachments": null})).unwrap();
    assert_eq!(node.holdings(), [1; 3]);
}

#[test]
fn gc_goes_on_past_failures_and_reaches_the_ipam_plugin() {
    require!();
    let node = Node::start();
    let _pods = ["a", "b"].map(|id| node.add(id, json!({"ipam": {}})));
    let mut changes = node.fake_ipam("DEL) test $CNI_CONTAINERID = b;;");
    changes["cni.dev/valid-attachments"] = json!([]);
    assert_fails(node.call("CNI_COMMAND=GC", changes), 102, "failed in DEL");
    assert_eq!(node.ipam_log(), "DEL DEL GC");
    assert_eq!(node.holdings(), [0, 1, 0], "the port stays as the record of its lease");
}

#[test]
fn version_answers_in_the_callers_version() {
    require!();
    let node = Node::start();
    for (input, version) in [(r#"{"cniVersion": "0.4.0"}"#, "0.4.0"), ("", "1.1.0")] {
        let expected = json!({"cniVersion": version, "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]});
        assert_eq!(node.run("CNI_COMMAND=VERSION", input), Ok(expected));
    }
}
