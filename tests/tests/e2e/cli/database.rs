//! The commands that `vswitchctl` shares with `ovs-vsctl`, which is the reference.

use serde_json::{Value, json};
use vswitch_tests::{Switch, require};

const CHANGES: &str = "
    add-br br0
    add-br vlan10 br0 10
    add-br vlan20 br0 20
    --may-exist add-br vlan10 br0 10
    add-port br0 p1 trunks=1,2
    add-port vlan10 p2
    add-port vlan20 gone
    add-bond br0 bond0 m1 m2 lacp=active
    del-br vlan20
    set-controller br0 punix:one punix:two
    set port p1 external_ids:a=1 external_ids:b=x external_ids:c=3
    set Port p1 external-ids:a=2 protected=true
    add port p1 trunks 5 7-8
    add port p1 external_ids d=4
    remove port p1 trunks 2
    remove port p1 external_ids b c=wrong
    set interface m1 ofport_request=7 mtu_request=1400
    clear int m1 mtu_request
    --if-exists set port absent tag=1
    set open . external_ids:site=lab
    --no-wait -- add-port br0 p3 -- set interface p3 type=patch options:peer=p4 -- set port p3 tag=3
    -- --if-exists del-port p3 -- add-port br0 p3 -- set interface p3 type=internal
    set port p3 qos=@s -- --id=@s create qos type=linux-htb queues=0=@a,1=@b -- --id=@a create queue dscp=1 -- --id=@b create queue dscp=2
    set bridge br0 mirrors=@m -- --id=@p get port p1 -- --id=@m create mirror name=m select-src-port=@p output-vlan=9
    set bridge br0 external_ids='{a=1,b=\"x, y\"}' -- add bridge br0 external_ids c=3 -- set bridge br0 external_ids:d=4
    create flow_sample_collector_set id=1 bridge=$(ovs-vsctl get bridge br0 _uuid) -- --all destroy flow_sample_collector_set
    add port p2 external_ids e=1,f=2 '{g=3,h=4}' -- remove port p2 external_ids e,f -- set port p2 tag=[10]
    set interface p3 'mac=02\\:00\\:00\\:00\\:00\\:03'
    set-ssl /key /certificate /ca
    set-manager punix:m1 punix:m2
    add-br br1 -- set-fail-mode br1 secure -- add-br br2 -- set-fail-mode br2 secure -- del-fail-mode br2";

const QUERIES: &str = "
    list-br
    list-ports br0
    list-ports vlan10
    list-ifaces br0
    port-to-br p2
    port-to-br bond0
    get-controller br0
    get port p1 trunks external_ids external_ids:a tag name protected
    get Open_vSwitch . external_ids:site
    get interface m1 ofport_request mtu_request type
    --if-exists get port p1 external_ids:absent name
    --if-exists get port absent name
    --columns=name,tag,fake_bridge,lacp,cvlans list port vlan10 p2 bond0
    --bare --columns=name,trunks,external_ids list port p1 p2
    --columns=name find port tag=10 fake_bridge=false
    --columns=name find port 'tag>9' name!=p2
    --columns=name find port 'trunks{>=}5,7'
    --columns=name find port external_ids:a!=1
    --columns=name find port tag=[] lacp=active
    --columns=name find port tag=11
    iface-to-br m1 -- br-to-vlan vlan10 -- br-to-vlan br0 -- br-to-parent vlan10
    get port p2 external_ids -- get interface p3 mac -- get ssl . private_key certificate ca_cert
    get port $(ovs-vsctl get port p2 _uuid | cut -c 1-8) name
    get-fail-mode br1 -- get-fail-mode br2 -- get-manager
    get interface p3 type options -- get port p3 tag -- get qos p3 type
    get bridge br0 external_ids -- get mirror m output_vlan -- list flow_sample_collector_set
    --columns=dscp find queue dscp=2";

fn run(switch: &Switch, tool: &str, line: &str) -> String {
    switch.sh(&format!("{tool} {}; echo end", line.trim()))
}

fn changed_by(tool: &str) -> Switch {
    let switch = Switch::start();
    CHANGES.trim().lines().for_each(|line| _ = run(&switch, tool, line));
    switch
}

#[test]
fn changes_and_answers_are_those_of_ovs_vsctl() {
    require!();
    let (ours, theirs) = (changed_by("vswitchctl"), changed_by("ovs-vsctl"));
    for query in QUERIES.trim().lines() {
        let expected = run(&theirs, "ovs-vsctl", query);
        assert_eq!(run(&ours, "ovs-vsctl", query), expected, "{query}");
        assert_eq!(run(&ours, "vswitchctl", query), expected, "{query}");
    }
    assert_eq!(
        run(&ours, "vswitchctl", "list port bond0"),
        run(&ours, "ovs-vsctl", "list port bond0")
    );
    assert_eq!(ours.sh("vswitchctl br-exists vlan10; vswitchctl br-exists p1 || echo $?"), "2");
    assert_eq!(ours.sh("vswitchctl del-controller br0; ovs-vsctl get-controller br0"), "");

    // As ovs-vsctl(8) says. Version 3.1 itself replaces the value.
    let added = "vswitchctl add port p1 external_ids a=9 -- get port p1 external_ids:a";
    assert_eq!(ours.sh(added), "\"2\"");

    let json = |line| ours.sh(&format!("vswitchctl --json {line}")).parse::<Value>().unwrap();
    assert_eq!(json("list-br"), json!(["br0", "br1", "br2", "vlan10"]));
    assert_eq!(json("get-fail-mode br1 -- br-to-vlan vlan10"), json!([["secure"], [10]]));
    assert_eq!(ours.sh("vswitchctl del-manager -- get-manager -- del-ssl -- list ssl"), "");
    assert_eq!(json("get port p1 tag trunks external_ids:d"), json!([null, [1, 5, 7, 8], "4"]));
    assert_eq!(
        json("find port tag=10 --columns name,other_config"),
        json!([{"name": "p2", "other_config": {}}, {"name": "vlan10", "other_config": {}}])
    );
}

#[test]
fn a_wrong_command_says_why_and_changes_nothing() {
    require!();
    let switch = changed_by("vswitchctl");
    let state = || switch.sh("ovs-vsctl --columns=name,tag,trunks,external_ids list port");
    let before = state();
    for (line, cause) in [
        ("list brigde", "no table named brigde; did you mean \"Bridge\"?"),
        ("list i", "no table named i"),
        ("get port p9 tag", "no row \"p9\" in table Port"),
        ("get port p1 tga", "Port has no column tga; did you mean \"tag\"?"),
        ("get port p1 external_ids:z", "external_ids has no key z"),
        ("get port p1 tag:z", "tag has no keys"),
        ("find port tag", "tag: expected COLUMN[:KEY]=VALUE"),
        ("set port p1 external_ids:e=5 tag=5000", "constraint violation"),
        ("set port p1 name=p3", "the column cannot be set"),
        ("add port p1 trunks 9 x", "x: \"x\" is not a valid integer"),
        ("add port p1 external_ids e", "the column is a map"),
        ("clear port p1 trunks interfaces", "interfaces must have a value"),
        ("--may-exist add-bond br0 bond0 m1 m9", "has other interfaces"),
        ("add-bond br0 bond1 m3", "two interfaces or more"),
        ("add-bond br0 bond1 m3 m1", "an interface named m1 already exists on bridge br0"),
        ("add-br other br0 10", "vlan10 is the bridge of VLAN 10 already"),
        ("add-br other vlan10 11", "itself a fake bridge"),
        ("add-br other br0 4096", "from 0 to 4095"),
        ("del-port br0 p2", "is on bridge vlan10"),
        ("set port p1 tag=7 -- set port p9 tag=7", "no row \"p9\""),
        ("set port p1 tag=7 -- add-port br0 p5 -- add-port br1 p5", "already exists on bridge br0"),
        ("set port p1 tag=7 -- dump-flows br0", "only the commands that ovs-vsctl has"),
        ("set port p1 qos=@absent", "no create, and no earlier get, has --id=@absent"),
        ("destroy qos p3", "other rows still refer to it"),
        ("set-controller vlan10 ptcp:1", "is a fake bridge"),
    ] {
        let complaint = switch.try_sh(&format!("vswitchctl {line}")).unwrap_err();
        assert!(complaint.contains(cause), "{line}: {complaint}");
    }
    assert_eq!(state(), before);
}
