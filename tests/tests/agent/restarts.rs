//! The start of a node, and restarts of the agent and of the switch.

use serde_json::{Value, json};
use vswitch_openflow::Version::V15;
use vswitch_tests::{Connection, Switch, TcpServer, Udp, assert_connected, require, wait_until};

use crate::mock::cluster::{Cluster, Dns, install};
use crate::mock::node::Node;
use crate::mock::rpc::{DATABASE, mutate_set};

fn round_of(round: u16) -> String {
    format!("cookie={:#x}/0xffff000000000000", u64::from(round) << 48)
}

/// What a new agent does, until it has recorded its round.
fn start_round(node: &mut Node) {
    node.reconnect();
    let ids = node.db.row("Bridge", "br-int")["external_ids"][1].take();
    let last = ids.as_array().unwrap().iter().find(|pair| pair[0] == "roundNum");
    let round = 1 + last.map_or(0, |pair| pair[1].as_str().unwrap().parse().unwrap());
    node.of.round = round;
    node.of.delete_round(round);
    install(node);
    node.db.set_key("Bridge", "external_ids", "roundNum", Some(&round.to_string()));
}

#[test]
fn a_cookie_keeps_its_round_category_and_object() {
    require!();
    let mut node = Node::start();
    let cookies = [0xffff_0300_ffff_ffffu64, 0xffff_0400_0000_0001, 0x0001_0300_0000_0001];
    for (table, cookie) in (1..).zip(cookies) {
        node.of.commit_flows(&format!("table={table},cookie={cookie:#x} actions=drop"));
    }
    let mut select = |cookie, mask| -> Vec<_> {
        node.of.dump(u8::MAX, cookie, mask).iter().map(|flow| flow.cookie).collect()
    };
    assert_eq!(select(0xffff << 48, 0xffff << 48), cookies[..2]);
    assert_eq!(select(0x03 << 40, 0xff << 40), [cookies[0], cookies[2]]);
    assert_eq!(select(1, u32::MAX.into()), cookies[1..]);
}

#[test]
fn a_new_round_takes_over_the_flows_and_loses_no_connection() {
    require!();
    let mut cluster = Cluster::wire(Node::start());
    let dns = Dns::bind(&cluster);
    let Cluster { node, client, servers } = &mut cluster;
    start_round(node);
    let wanted = node.flows(&round_of(1)).len();
    node.of.commit_flows("table=4,ip,nw_dst=10.10.0.99 actions=drop");
    assert_eq!(dns.resolve(), 0);

    let _server = TcpServer::start(&servers[0], 80);
    Connection::open(client, "10.10.0.3:80").busy_during(|| {
        start_round(node);
        let stale = "cookie=0x1000000000000, table=4, ip,nw_dst=10.10.0.99 actions=drop";
        assert_eq!(node.flows(&round_of(1)), [stale]);
        node.of.delete_round(1);
        assert_eq!([node.flows("").len(), node.flows(&round_of(2)).len()], [wanted; 2]);
    });
    assert_eq!(dns.resolve(), 0);
}

/// The number and the host's index of each port.
fn identities(node: &mut Node) -> [[Value; 2]; 5] {
    ["antrea-tun0", "antrea-gw0", "client", "server0", "server1"].map(|name| {
        let mut row = node.db.row("Interface", name);
        [row["ofport"].take(), row["ifindex"].take()]
    })
}

#[test]
fn a_switch_restart_closes_the_socket_and_keeps_the_database_and_port_numbers() {
    require!();
    let mut node = Node::start();
    // This leaves a gap that numbering afresh would close.
    node.add_internal_port("gone");
    let mut cluster = Cluster::wire(node);
    let dns = Dns::bind(&cluster);
    let Cluster { node, client, servers } = &mut cluster;
    node.db.delete_port("gone");
    start_round(node);
    let (ports, flows) = (identities(node), node.flows(""));

    for end in [Switch::stop, Switch::kill] {
        end(&mut node.switch);
        node.of.await_close();
        node.switch.resume("vswitchd");
        node.reconnect();
        assert_eq!(identities(node), ports);
        let ids = node.db.row("Bridge", "br-int")["external_ids"].take();
        assert_eq!(ids, json!(["map", [["roundNum", "1"]]]));

        install(node);
        assert_eq!(node.flows(""), flows);
        assert_connected(client, &servers[1], "10.10.0.4");
        assert_connected(&node.switch, client, "10.10.0.2");
        assert_eq!(dns.resolve(), 0);
    }
}

#[test]
fn flows_are_never_lost_while_the_connection_stays() {
    require!();
    let mut node = Node::start();
    node.of.commit_flows("priority=0 actions=drop\ntable=1,ip actions=drop");
    let flows = node.flows("");
    node.switch.sh("ovs-vsctl set Bridge br-int other_config:datapath-id=00000000000000aa \
                    protocols=OpenFlow10,OpenFlow13,OpenFlow15 mcast_snooping_enable=true");
    node.reconnect();
    assert_eq!(node.flows(""), flows);

    let bridge = node.db.row("Bridge", "br-int")["_uuid"].take();
    node.db.transact(&[mutate_set(DATABASE, "bridges", "delete", bridge)]);
    // Whether or not the switch saw the gap, this is another bridge.
    node.db.create_bridge("OpenFlow15");
    node.of.await_close();
    node.db.await_value("Bridge", "br-int", "datapath_id");
    node.reconnect();
    assert_eq!(node.flows(""), ["priority=0 actions=NORMAL"]);
}

#[test]
fn flow_restore_wait_holds_packets_back_until_the_agent_removes_it() {
    require!();
    let switch = Switch::start();
    switch.sh("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true");
    let Cluster { mut node, client, servers } = Cluster::wire(Node::on(switch, V15));
    start_round(&mut node);

    client.sh("ip neighbour add 10.10.0.3 lladdr 02:00:00:00:00:03 dev eth0");
    let (sender, receiver) = (Udp::bind(&client, 0), Udp::bind(&servers[0], 7));
    // The pods' own chatter is dropped too, so only a burst shows in the counter.
    (0..100).for_each(|_| sender.send("10.10.0.3:7", b"early"));
    wait_until("the burst to be dropped", || node.switch.drops("flow_restore_wait") >= 100);
    assert_eq!(node.switch.packets("br-int", "table=0", "actions="), 0);

    node.db.set_key(DATABASE, "other_config", "flow-restore-wait", None);
    client.await_ping("10.10.0.3");
    sender.send("10.10.0.3:7", b"in time");
    assert_eq!(receiver.receive(), b"in time");
}

#[test]
fn the_agents_table_miss_flow_replaces_the_initial_normal_flow() {
    require!();
    let mut node = Node::start();
    assert_eq!(node.flows(""), ["priority=0 actions=NORMAL"]);
    node.of.round = 1;
    node.of.commit_flows("priority=0 actions=drop");
    node.add_internal_port("later");
    node.reconnect();
    assert_eq!(node.flows(""), ["cookie=0x1000000000000, priority=0 actions=drop"]);
}
