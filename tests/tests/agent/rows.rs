//! What the agent writes to the database, and what it reads back.

use serde_json::json;
use vswitch_tests::{Switch, require, wait_until};

use crate::mock::node::{MTU, Node};
use crate::mock::rpc::{DATABASE, Database};

#[test]
fn the_local_port_exists_without_a_row() {
    require!();
    let mut node = Node::start();
    assert!(node.ofctl("dump-ports-desc br-int").contains(" LOCAL(br-int): "));
    let select = |table| json!({"op": "select", "table": table, "where": []});
    let rows = node.db.transact(&["Port", "Interface"].map(select));
    assert_eq!(rows, json!([{"rows": []}, {"rows": []}]));
}

#[test]
fn the_root_row_has_a_version_unaided_and_keeps_the_agents_keys() {
    require!();
    let switch = Switch::start();
    switch.sh("ovs-vsctl --no-wait set Open_vSwitch . \
               other_config:flow-restore-wait=true other_config:hw-offload=false");
    let mut db = Database::connect(&switch);
    db.set_key(DATABASE, "other_config", "certificate", Some("node.crt"));
    db.set_key(DATABASE, "other_config", "flow-restore-wait", None);
    let select = json!({"op": "select", "table": DATABASE, "where": []});
    let root = db.transact(&[select])[0]["rows"][0].take();
    assert!(root["ovs_version"].as_str().is_some_and(|version| !version.is_empty()), "{root}");
    assert_eq!(
        root["other_config"][1],
        json!([["certificate", "node.crt"], ["hw-offload", "false"]])
    );
}

#[test]
fn the_datapath_id_follows_its_override() {
    require!();
    let mut node = Node::start();
    node.db.set_key("Bridge", "other_config", "datapath-id", Some("0000aabbccddeeff"));
    wait_until("the new id", || {
        node.db.row("Bridge", "br-int")["datapath_id"] == "0000aabbccddeeff"
    });
    node.reconnect();
    assert_eq!(node.of.datapath_id(), 0xaabb_ccdd_eeff);
}

#[test]
fn a_port_row_keeps_the_record_of_its_pod_through_a_crash() {
    require!();
    let mut node = Node::start();
    let _pod = node.add_pod("pod", "02:00:00:00:00:02", "10.0.0.2");
    let ids =
        [["antrea-type", "container"], ["container-id", "c0ffee"], ["ip-address", "10.0.0.2"]];
    let record = json!({"external_ids": ["map", ids], "tag": 5, "trunks": ["set", [6, 7]]});
    node.db.set("Port", "pod", record.clone());
    node.switch.kill();
    node.switch.resume("vswitchd");
    node.reconnect();
    let (_, row) = node.db.cached("Port", "pod").unwrap();
    for (column, value) in record.as_object().unwrap() {
        assert_eq!(&row[column], value);
    }
}

#[test]
fn the_gateway_is_a_host_device_whose_row_follows_it() {
    require!();
    let mut node = Node::start();
    node.add_gateway(32769, "02:00:00:00:00:01", "10.10.0.1");
    let Node { switch, db, .. } = &mut node;
    assert_eq!(switch.attribute("antrea-gw0", "address"), "02:00:00:00:00:01");
    let index: u32 = switch.attribute("antrea-gw0", "ifindex").parse().unwrap();
    for mtu in [MTU, 1400] {
        db.set("Interface", "antrea-gw0", json!({"mtu_request": mtu}));
        let expected = json!({
            "admin_state": "up", "link_state": "up", "mac_in_use": "02:00:00:00:00:01",
            "mtu": mtu, "ifindex": index, "error": ["set", []],
        });
        wait_until(&format!("the row to have {expected}"), || {
            let row = db.row("Interface", "antrea-gw0");
            expected.as_object().unwrap().iter().all(|(column, value)| &row[column] == value)
        });
        assert_eq!(switch.attribute("antrea-gw0", "mtu"), mtu.to_string());
    }
}

#[test]
fn tunnels_open_with_each_of_the_agents_options() {
    require!();
    let mut node = Node::start();
    node.switch.configure("lo", "192.168.0.1/32");
    let by_flow = [["key", "flow"], ["remote_ip", "flow"]];
    let extras = [["csum", "true"], ["dst_port", "7000"], ["local_ip", "192.168.0.1"]];
    let fixed = [["key", "5"], ["remote_ip", "192.168.0.2"]];
    for kind in ["geneve", "vxlan"] {
        for options in [&by_flow[..], &[&by_flow[..], &extras].concat(), &fixed] {
            let row = json!({"type": kind, "options": ["map", options], "ofport_request": 32768});
            assert_eq!(node.add_port("antrea-tun0", row), 32768);
            let status = node.db.row("Interface", "antrea-tun0")["status"].to_string();
            assert!(!status.contains("unsupported"), "{kind} with {options:?}: {status}");
            node.db.delete_port("antrea-tun0");
        }
    }
}
