//! Stock `ovs-testcontroller`, a learning switch, over TCP.

use vswitch_tests::{Host, Process, Switch, Udp, assert_connected, require, wait_until};

use crate::two_pods;

/// Listens on the loopback of the switch's own namespace.
fn start_controller(switch: &Switch, version: &str) -> Process {
    switch.spawn(&format!("ovs-testcontroller -O {version} ptcp:6653:127.0.0.1 -vsyslog:off"))
}

fn controlled(fail_mode: &str) -> (Switch, Host, Host) {
    let (switch, a, b) = two_pods("type=afxdp");
    switch.sh(&format!(
        "ovs-vsctl set-fail-mode br0 {fail_mode} -- set-controller br0 tcp:127.0.0.1:6653
         ovs-vsctl set Controller br0 max_backoff=1000 inactivity_probe=1000
         ovs-ofctl del-flows br0"
    ));
    (switch, a, b)
}

fn await_connected(switch: &Switch, connected: bool) {
    wait_until(&format!("is_connected={connected}"), || {
        switch.sh("ovs-vsctl get Controller br0 is_connected") == connected.to_string()
    });
}

fn joins_two_hosts(version: &str) {
    let (switch, a, b) = controlled("secure");
    let _controller = start_controller(&switch, version);
    await_connected(&switch, true);
    assert_connected(&a, &b, "10.0.0.2");
    assert!(switch.packets("br0", "tcp", "actions=output:") > 0, "the controller's flows are used");
}

#[test]
fn it_joins_two_hosts_in_openflow_13() {
    require!("ovs-testcontroller");
    joins_two_hosts("OpenFlow13");
}

#[test]
fn it_joins_two_hosts_in_openflow_10() {
    require!("ovs-testcontroller");
    joins_two_hosts("OpenFlow10");
}

/// Lets a controller connect, kills it, and deletes the flows that it left.
fn lose_controller(switch: &Switch, client: &Host) {
    let controller = start_controller(switch, "OpenFlow13");
    await_connected(switch, true);
    client.await_ping("10.0.0.2");
    drop(controller);
    await_connected(switch, false);
    switch.sh("ovs-ofctl del-flows br0");
}

#[test]
fn a_secure_bridge_forwards_nothing_until_the_controller_is_back() {
    require!("ovs-testcontroller");
    let (switch, a, b) = controlled("secure");
    lose_controller(&switch, &a);

    // A standalone bridge that lost its controller later shows that there has been time to fail open.
    let (witness, witness_client, _server) = controlled("standalone");
    witness_client.await_ping("10.0.0.2");
    drop(witness);

    let mac = b.attribute("eth0", "address");
    a.sh(&format!("ip neighbour replace 10.0.0.2 lladdr {mac} dev eth0"));
    let (sender, receiver) = (Udp::bind(&a, 0), Udp::bind(&b, 7));
    let missed = switch.drops("table_miss");
    sender.send("10.0.0.2:7", b"without a controller");
    wait_until("the miss", || switch.drops("table_miss") > missed);

    let _controller = start_controller(&switch, "OpenFlow13");
    a.await_ping("10.0.0.2");
    sender.send("10.0.0.2:7", b"with one");
    assert_eq!(receiver.receive(), b"with one");
    assert_connected(&a, &b, "10.0.0.2");
}

#[test]
fn a_standalone_bridge_learns_by_itself_until_the_controller_is_back() {
    require!("ovs-testcontroller");
    let (switch, a, b) = controlled("standalone");
    lose_controller(&switch, &a);
    assert_connected(&a, &b, "10.0.0.2");

    let _controller = start_controller(&switch, "OpenFlow13");
    wait_until("the controller to be in charge again", || {
        a.await_ping("10.0.0.2");
        switch.sh("ovs-ofctl dump-flows br0 icmp").contains("actions=output:")
    });
}
