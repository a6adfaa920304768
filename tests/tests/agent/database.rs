//! The database protocol, as the agent's two clients speak it.

use serde_json::{Value, json};
use vswitch_tests::{Switch, require};

use crate::mock::node::Node;
use crate::mock::rpc::{DATABASE, Database, mutate_set, named, transaction, wait_and_select};

#[test]
fn a_monitor_gives_a_snapshot_and_then_updates() {
    require!();
    let mut node = Node::start();
    let number = node.add_internal_port("early");
    let mut db = Database::connect(&node.switch);
    assert_eq!(db.cached("Interface", "early").unwrap().1["ofport"], number);

    node.db.set("Port", "early", json!({"tag": 7}));
    let number = node.add_internal_port("late");
    db.transact(&[]);
    assert_eq!(db.cached("Port", "early").unwrap().1["tag"], 7);
    assert_eq!(db.cached("Interface", "late").unwrap().1["ofport"], number);
}

#[test]
fn an_unknown_method_gets_the_exact_error_that_clients_fall_back_on() {
    require!();
    let switch = Switch::start();
    let answer = Database::dial(&switch).call("monitor_of_the_future", json!([DATABASE]));
    assert_eq!(answer, Err("unknown method".into()));
}

#[test]
fn a_client_may_only_transact_and_answer_echoes_with_a_fixed_id() {
    require!();
    let switch = Switch::start();
    let mut db = Database::dial(&switch);
    db.create_bridge("OpenFlow15");
    db.write(&json!({"id": "echo", "result": [], "error": null}));
    db.create_port("host", json!({"type": "internal"}));
    assert_eq!(db.await_value("Interface", "host", "ofport"), 1);
    assert_eq!(db.row("Bridge", "br-int")["ports"], db.row("Port", "host")["_uuid"]);
}

#[test]
fn requests_may_have_extra_members_and_bare_atoms_for_sets() {
    require!();
    let mut node = Node::start();
    node.add_internal_port("host");
    let update = json!({"op": "update", "table": "Port", "where": [], "row": {"trunks": 7}});
    let params = transaction(&[update]);
    node.db.write(&json!({"jsonrpc": "2.0", "method": "transact", "params": params, "id": "a"}));
    let response = node.db.response();
    assert_eq!([&response["id"], &response["result"]], [&json!("a"), &json!([{"count": 1}])]);
    assert_eq!(node.switch.sh("ovs-vsctl get Port host trunks"), "[7]");
}

#[test]
fn failed_operations_are_results_and_never_a_top_level_error() {
    require!();
    let Node { db, .. } = &mut Node::start();
    let failures = [
        json!({"op": "insert", "table": "Bridge", "row": {"no_such_column": 1}}),
        json!({"op": "select", "table": "No_Such_Table", "where": []}),
        json!({"op": "update", "table": "Bridge", "where": [], "row": {"protocols": "OpenFlow9"}}),
        json!({"op": "delete", "table": "Bridge", "where": named("br-int")}),
        json!({"op": "wait", "table": "Bridge", "where": [], "timeout": 0, "columns": ["name"],
               "until": "==", "rows": []}),
    ];
    for operation in failures {
        let results = db.call("transact", transaction(std::slice::from_ref(&operation))).unwrap();
        let last = results.as_array().unwrap().last().unwrap();
        assert!(last["error"].is_string(), "{operation} gave {results}");
    }
}

/// A column's type, as the agent's models tell types apart.
fn shape(column: &Value) -> String {
    let atom = |base: &Value| base.as_str().or(base["type"].as_str()).map(String::from);
    let kind = &column["type"];
    let key = atom(kind).or_else(|| atom(&kind["key"])).expect("the column exists");
    match (atom(&kind["value"]), kind.get("max").is_some_and(|max| max != 1), kind["min"] == 0) {
        (Some(value), ..) => format!("map to {value} from {key}"),
        (None, true, _) => format!("set of {key}"),
        (None, false, true) => format!("optional {key}"),
        (None, false, false) => key,
    }
}

#[test]
fn the_schema_has_every_column_of_the_agents_models() {
    const STRINGS: &str = "map to string from string";
    const COUNTERS: &str = "map to integer from string";
    const COLUMNS: &[(&str, &str, &str)] = &[
        (DATABASE, "set of uuid", "bridges"),
        (DATABASE, "optional string", "ovs_version"),
        (DATABASE, STRINGS, "other_config"),
        ("Bridge", "string", "name datapath_type"),
        ("Bridge", "optional string", "datapath_id"),
        ("Bridge", "boolean", "mcast_snooping_enable"),
        ("Bridge", "set of string", "protocols"),
        ("Bridge", "set of uuid", "ports"),
        ("Bridge", STRINGS, "other_config external_ids"),
        ("Port", "string", "name"),
        ("Port", "optional string", "mac"),
        ("Port", "optional integer", "tag"),
        ("Port", "set of integer", "trunks"),
        ("Port", "set of uuid", "interfaces"),
        ("Port", STRINGS, "external_ids status"),
        ("Port", COUNTERS, "statistics"),
        ("Interface", "string", "name type"),
        ("Interface", "optional string", "mac mac_in_use admin_state link_state error duplex"),
        ("Interface", "optional integer", "ofport ofport_request mtu mtu_request ifindex"),
        ("Interface", "optional integer", "link_resets link_speed"),
        ("Interface", STRINGS, "options status"),
        ("Interface", COUNTERS, "statistics"),
    ];
    require!();
    let switch = Switch::start();
    let schema = Database::dial(&switch).call("get_schema", json!([DATABASE])).unwrap();
    for &(table, expected, names) in COLUMNS {
        for name in names.split(' ') {
            assert_eq!(
                shape(&schema["tables"][table]["columns"][name]),
                expected,
                "{table}.{name}"
            );
        }
    }
}

#[test]
fn updates_come_before_the_reply_to_the_transaction_that_caused_them() {
    require!();
    let switch = Switch::start();
    let mut db = Database::connect(&switch);
    db.create_bridge("OpenFlow15");
    assert!(db.cached("Bridge", "br-int").is_some());
    // The switch writes to these rows meanwhile.
    for name in (0..100).map(|n| format!("pod{n}")) {
        db.create_port(&name, json!({}));
        assert!(db.cached("Port", &name).and(db.cached("Interface", &name)).is_some(), "{name}");
    }
    let number = db.await_value("Interface", "pod99", "ofport");
    assert_eq!(db.cached("Interface", "pod99").unwrap().1["ofport"], number);
}

#[test]
fn a_map_key_is_replaced_in_one_mutation_and_a_bridge_deleted_by_its_row() {
    require!();
    let Node { db, .. } = &mut Node::start();
    for (key, value) in [("roundNum", "1"), ("other", "kept"), ("roundNum", "2")] {
        db.set_key("Bridge", "external_ids", key, Some(value));
    }
    let mut bridge = db.row("Bridge", "br-int");
    assert_eq!(bridge["external_ids"], json!(["map", [["other", "kept"], ["roundNum", "2"]]]));

    let results = db.transact(&[
        json!({"op": "delete", "table": "Bridge", "where": [["_uuid", "==", bridge["_uuid"]]]}),
        mutate_set(DATABASE, "bridges", "delete", bridge["_uuid"].take()),
    ]);
    assert_eq!(results, json!([{"count": 1}, {"count": 1}]));
    assert_eq!(db.cached("Bridge", "br-int"), None);
}

#[test]
fn a_blocked_wait_lets_other_requests_on_its_connection_pass() {
    require!();
    let mut node = Node::start();
    node.add_internal_port("host");
    // Unlike `ofport`, this column stays empty until the test fills it.
    let waiting = node.db.send("transact", transaction(&wait_and_select("Port", "host", "tag")));
    node.add_internal_port("other");
    let update =
        json!({"op": "update", "table": "Port", "where": named("host"), "row": {"tag": 7}});
    node.db.send("transact", transaction(&[update]));
    let responses = [node.db.response(), node.db.response()];
    let released = responses.iter().find(|response| response["id"] == waiting).unwrap();
    assert_eq!(released["result"], json!([{}, {"rows": [{"tag": 7}]}]));
}

#[test]
fn the_wait_for_a_port_that_cannot_open_ends_with_minus_one() {
    require!();
    let Node { db, .. } = &mut Node::start();
    for (name, row) in [("stale-pod", json!({})), ("antrea-tun0", json!({"type": "stt"}))] {
        db.create_port(name, row);
        assert_eq!(db.await_value("Interface", name, "ofport"), -1);
        assert!(db.row("Interface", name)["error"].is_string());
    }
}

#[test]
fn a_port_taken_out_of_its_bridge_vanishes_and_frees_its_name() {
    require!();
    let mut node = Node::start();
    let _pod = node.switch.pod("pod", "", "10.0.0.1/24");
    for (name, row) in [("pod", json!({})), ("host", json!({"type": "internal"}))] {
        for _ in 0..10 {
            node.add_port(name, row.clone());
            node.db.delete_port(name);
            for table in ["Port", "Interface"] {
                assert_eq!(node.db.cached(table, name), None);
                assert_eq!(node.db.row(table, name), Value::Null);
            }
        }
    }
}
