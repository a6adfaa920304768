//! `--json` and `graph`.

use serde_json::{Value, json};
use vswitch_tests::{Host, Switch, Udp, require};

use super::json;
use crate::two_pods;

const AWKWARD_NAME: &str = r#"a"\N<b>&lt;]"#;

/// A pipeline with each kind of jump, through which three datagrams of 50 bytes have passed.
fn busy_switch() -> (Switch, [Host; 2]) {
    let (switch, a, b) = two_pods("");
    a.await_ping("10.0.0.2");
    let name = Value::from(AWKWARD_NAME);
    switch.sh(&format!(
        "ovs-vsctl -- --id=@t create Flow_Table 'name={name}' -- set Bridge br0 flow_tables:2=@t
         vswitchctl add-group br0 'group_id=7,type=select,bucket=weight:2,resubmit(,3)'
         vswitchctl -O OpenFlow13 add-flows br0 - <<END
           table=3,actions=output:pod-b
           table=2,cookie=0xffffffffffffff01,ip,actions=group:7
           table=1,ip,actions=ct(table=2)
           priority=5,udp,actions=goto_table:1
           priority=5,tcp,actions=clone(resubmit(,9))\nEND"
    ));
    let at_b = Udp::bind(&b, 7);
    for _ in 0..3 {
        Udp::bind(&a, 0).send("10.0.0.2:7", b"12345678");
        at_b.receive();
    }
    (switch, [a, b])
}

/// Some keys of each object in a list.
fn pick(list: &Value, keys: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(keys.iter().map(|&key| item[key].clone()));
    list.as_array().expect("a list").iter().map(row).collect()
}

#[test]
fn every_listing_has_a_json_form() {
    require!();
    let (switch, _pods) = &busy_switch();
    assert_eq!(
        pick(&json(switch, "dump-flows br0 ip"), &["table", "match", "actions", "cookie", "bytes"]),
        json!([
            [0, "tcp", ["clone(resubmit(,9))"], "0x0", 0],
            [0, "udp", ["goto_table:1"], "0x0", 150],
            [1, "ip", ["ct(table=2)"], "0x0", 150],
            [2, "ip", ["group:7"], "0xffffffffffffff01", 150],
        ])
    );
    let totals = json!({"flows": 1, "packets": 3, "bytes": 150});
    assert_eq!(json(switch, "dump-aggregate br0 udp"), totals);
    let buckets = &json(switch, "dump-groups br0")[0]["buckets"];
    assert_eq!(pick(buckets, &["weight", "actions"]), json!([[2, ["resubmit(,3)"]]]));

    let ports = json!([[1, "pod-a"], [2, "pod-b"], [65534, "br0"]]);
    let (counters, bridge) = (json(switch, "dump-ports br0"), json(switch, "show br0"));
    for list in [&counters, &bridge["ports"], &json(switch, "dump-ports-desc br0")] {
        assert_eq!(pick(list, &["port", "name"]), ports);
    }
    assert!(counters[0]["rx"]["packets"].as_u64() > Some(3));
    let datapath_id = switch.sh("ovs-vsctl get Bridge br0 datapath_id");
    assert_eq!(bridge["datapath_id"], datapath_id.trim_matches('"'));
    let configured = &json(switch, "show")["bridges"][0]["ports"];
    assert_eq!(pick(configured, &["name"]), json!([["br0"], ["pod-a"], ["pod-b"]]));
    assert_eq!(configured[2]["interfaces"][0]["ofport"], 2);
}

#[test]
fn a_graph_has_each_jump_with_its_traffic() {
    require!("dot");
    let (switch, _pods) = &busy_switch();
    assert_eq!(
        pick(&json(switch, "graph br0")["edges"], &["from", "to", "by", "packets"]),
        json!([
            ["table0", "table1", "goto_table", 3],
            ["table0", "table9", "resubmit", 0],
            ["table1", "table2", "ct", 3],
            ["table2", "group7", "group", 3],
            ["group7", "table3", "resubmit", 3],
        ])
    );
    let picture = switch.sh("vswitchctl graph br0 | dot -Tsvg");
    assert!(picture.contains(r">table 2, a&quot;\N&lt;b&gt;&amp;lt;]<"), "{picture}");
    assert_eq!(picture.matches(r#"class="edge""#).count(), 5);

    let mermaid = switch.sh("vswitchctl graph br0 --format mermaid");
    for line in [
        r#"table2["table 2, a#34;#92;N#60;b#62;#38;lt#59;#93;<br>1 flow, 3 packets"]"#,
        r#"table1 -.->|"ct, 3 pkts"| table2"#,
        "linkStyle 1 stroke:#a0a0a0,stroke-width:1.0px",
        "linkStyle 2 stroke:#1f5fa8,stroke-width:6.0px",
    ] {
        assert!(mermaid.contains(line), "{line} is not in\n{mermaid}");
    }
}
