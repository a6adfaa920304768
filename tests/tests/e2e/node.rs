//! The pipeline of a Kubernetes node in `examples/node.flows`.

use std::collections::BTreeSet;
use std::fs;

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, assert_refused, wait_until,
    workspace,
};

use crate::tunnels::{Underlay, attach};

on_both_port_types!(
    pods_reach_each_other_and_the_host,
    the_service_balances_and_hairpins,
    the_policy_is_stateful,
    a_spoofed_source_is_dropped,
    pods_reach_another_node,
);

const POD_MACS: [&str; 2] = ["9a:1c:f6:e0:ef:d2", "56:57:02:3a:33:b2"];

/// The ports that a node's pipeline expects, on a secure bridge `br0`.
pub struct Node {
    pub switch: Switch,
    pub a: Host,
    pub b: Host,
}

impl Node {
    /// `names` are those of ports 1 to 4, and the pods are in 100.96.`subnet`.0/24.
    pub fn wire(switch: Switch, port_type: &str, names: [&str; 4], subnet: u8) -> Self {
        let [tunnel, gateway, ..] = names;
        switch.add_bridge("br0", "fail_mode=secure");
        switch.add_port("br0", tunnel, "type=geneve options:remote_ip=flow ofport_request=1");
        let settings =
            r#"type=internal mac='"62:71:14:27:89:7b"' mtu_request=1450 ofport_request=2"#;
        switch.add_port("br0", gateway, settings);
        switch.configure(gateway, &format!("100.96.{subnet}.1/24"));
        let [a, b] = [0, 1].map(|n| {
            let pod =
                switch.pod(names[n + 2], "mtu 1450", &format!("100.96.{subnet}.{}/24", n + 2));
            pod.sh(&format!("ip link set eth0 address {}", POD_MACS[n]));
            pod.sh(&format!("ip route add default via 100.96.{subnet}.1"));
            switch.add_port("br0", names[n + 2], &format!("{port_type} ofport_request={}", n + 3));
            pod
        });
        Self { switch, a, b }
    }

    /// Node 0 runs the example as it is, and node 1 with the two nodes' addresses exchanged.
    fn example(switch: Switch, port_type: &str, number: u8) -> Self {
        let node = Self::wire(switch, port_type, ["tun0", "gw0", "pod-a", "pod-b"], number);
        for kind in ["groups", "flows"] {
            let mut text =
                fs::read_to_string(workspace().join("examples/node").with_extension(kind)).unwrap();
            if number == 1 {
                let parts =
                    text.split("100.96.0.").map(|part| part.replace("100.96.1.", "100.96.0."));
                text =
                    parts.collect::<Vec<_>>().join("100.96.1.").replace("172.18.0.5", "172.18.0.4");
            }
            node.switch.write(kind, &text);
            node.switch.sh(&format!("vswitchctl add-{kind} br0 {kind}"));
        }
        node
    }

    fn alone(port_type: &str) -> Self {
        Self::example(Switch::start(), port_type, 0)
    }

    /// Pod a sends from an address that is not its own, which table 10 must drop, and then honestly.
    pub fn assert_spoofing_fails(&self) {
        self.a.await_ping("100.96.0.3");
        let dropped = || self.switch.packets("br0", "table=10", "actions=drop");
        let (before, receiver) = (dropped(), Udp::bind(&self.b, 7));
        self.a.sh("ip address add 100.96.0.99/32 dev eth0; ip route add 100.96.0.3 dev eth0 src 100.96.0.99");
        Udp::bind(&self.a, 0).send("100.96.0.3:7", b"spoofed");
        wait_until("the spoof guard", || dropped() > before);
        self.a.sh("ip address delete 100.96.0.99/32 dev eth0");
        Udp::bind(&self.a, 0).send("100.96.0.3:7", b"honest");
        assert_eq!(receiver.receive(), b"honest");
    }
}

fn pods_reach_each_other_and_the_host(port_type: &str) {
    let Node { switch, a, b } = &Node::alone(port_type);
    assert_connected(a, b, "100.96.0.3");
    assert_connected(b, a, "100.96.0.2");
    assert_connected(a, switch, "100.96.0.1");
    assert_connected(switch, b, "100.96.0.3");
}

fn the_service_balances_and_hairpins(port_type: &str) {
    let Node { switch, a, b } = &Node::alone(port_type);
    let _servers = [a, b].map(|pod| TcpServer::start(pod, 8080));
    let mut seen = BTreeSet::new();
    wait_until("both endpoints to be chosen", || {
        let mut connection = Connection::open(a, "10.96.0.10:80");
        connection.echo(1 << 20);
        seen.insert(format!("{} > {}", connection.client, connection.server));
        seen.len() == 2
    });
    assert_eq!(Vec::from_iter(seen), ["100.96.0.2 > 100.96.0.3", "169.254.0.1 > 100.96.0.2"]);
    let connections = switch.sh("vswitchctl dump-conntrack zone=1");
    let is_translated =
        |line: &str| line.contains("dst=10.96.0.10,") && line.contains("reply=(src=100.96.0.3,");
    assert!(connections.lines().any(is_translated), "{connections}");
}

fn the_policy_is_stateful(port_type: &str) {
    let Node { switch, a, b } = &Node::alone(port_type);
    let _servers = [(a, 22), (b, 22), (b, 8080)].map(|(pod, port)| TcpServer::start(pod, port));
    let denied = || switch.packets("br0", "table=50", "actions=drop");
    let mut admitted = Connection::open(a, "100.96.0.3:8080");
    // The answers to pod b arrive at a port that the policy does not open.
    Connection::open(b, "100.96.0.2:22").echo(100_000);
    Connection::open(switch, "100.96.0.3:22").echo(100_000);
    assert_eq!(denied(), 0);
    assert_refused(a, "100.96.0.3:22", denied);

    admitted.busy_during(|| drop(switch.sh("vswitchctl del-flows br0 table=50,tcp,tp_dst=8080")));
    assert_refused(a, "100.96.0.3:8080", denied);
}

fn a_spoofed_source_is_dropped(port_type: &str) {
    Node::alone(port_type).assert_spoofing_fails();
}

fn pods_reach_another_node(port_type: &str) {
    let [first, second] = [Switch::start(), Switch::start()];
    first.connect("eth0", &second, "eth0", "");
    attach(&first, Underlay::Host, "172.18.0.4/24");
    attach(&second, Underlay::Host, "172.18.0.5/24");
    let (near, far) = (Node::example(first, port_type, 0), Node::example(second, port_type, 1));
    assert_connected(&near.a, &far.b, "100.96.1.3");

    near.switch.sh("ip route add 100.96.1.0/24 via 100.96.1.1 dev gw0 onlink");
    assert_connected(&near.switch, &far.a, "100.96.1.2");
    let _server = TcpServer::start(&far.b, 22);
    assert_refused(&near.a, "100.96.1.3:22", || {
        far.switch.packets("br0", "table=50", "actions=drop")
    });
}
