//! The agent and the switch each restart under a cluster that is in use.

use std::collections::BTreeSet;

use serde_json::json;
use vswitch_tests::{Connection, TcpServer, assert_connected, wait_until};

use crate::cluster::{Cluster, Node, PORT, Settings};
use crate::container;

/// Each run of the agent is a round, whose number it puts in the top 16 bits of its cookies.
fn rounds(node: &Node) -> BTreeSet<u64> {
    let round = |flow: &String| {
        let cookie = flow.split_once("cookie=0x")?.1.split(',').next()?;
        Some(u64::from_str_radix(cookie, 16).ok()? >> 48)
    };
    node.flows().iter().filter_map(round).collect()
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn restarting_the_agents_loses_no_connection() {
    let mut cluster = Cluster::start(Settings::default());
    let [client, server] = [cluster.add_pod(0, "client"), cluster.add_pod(1, "server")];
    let _server = TcpServer::start(&server, PORT);
    let service = cluster.add_service("web", "10.96.1.1", &[&server], json!({})).to_string();
    let mut idle = Connection::open(&client, &format!("[{}]:{PORT}", server.ipv6));

    Connection::open(&client, &service).busy_during(|| {
        for node in &mut cluster.nodes {
            // An agent that is stopped before it has saved its round uses the number again.
            node.sh("ovs-vsctl wait-until Bridge br-int external_ids:roundNum=1");
            assert_eq!(rounds(node), [1].into());
            node.stop_agent();
            node.start_agent();
        }
        for node in &cluster.nodes {
            wait_until("the old round's flows to go", || rounds(node) == [2].into());
        }
    });
    idle.echo(1 << 20);
    Connection::open(&client, &service).echo(1 << 20);
}

fn await_agent(node: &Node) {
    let held = "ovs-vsctl get Open_vSwitch . other_config:flow-restore-wait";
    wait_until("the agent to restore its flows", || node.try_sh(held).is_err());
}

/// The longest time between two answers in the output of `ping -D`, in seconds.
fn longest_silence(pings: &str) -> f64 {
    let time = |line: &str| line.strip_prefix('[')?.split_once(']')?.0.parse().ok();
    let times: Vec<f64> =
        pings.lines().filter(|it| it.contains("time=")).filter_map(time).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn restarting_the_switches_loses_no_connection() {
    let mut cluster = Cluster::start(Settings::default());
    let [client, server] = [cluster.add_pod(0, "client"), cluster.add_pod(1, "server")];
    let _server = TcpServer::start(&server, PORT);
    let service = cluster.add_service("web", "10.96.1.1", &[&server], json!({})).to_string();
    let [mut idle, mut busy] = [(); 2].map(|()| Connection::open(&client, &service));
    let translations = |node: &Node| {
        let dump = node.sh("ovs-appctl dpctl/dump-conntrack | grep dst=10.96.1.1, | sort");
        assert_eq!(dump.matches("ESTABLISHED").count(), 2, "{dump}");
        dump
    };
    let before = translations(&cluster.nodes[0]);

    for node in &mut cluster.nodes {
        let ping = client.spawn(&format!("stdbuf -oL ping -n -D -i 0.01 {}", server.ipv4));
        ping.await_log("time=");
        busy.busy_during(|| {
            node.stop();
            node.resume(&container::start_command());
            await_agent(node);
        });
        let log = node.daemon().log();
        assert!(log.contains(r#"bridge "br-int": restored"#), "{log}");
        let seen = ping.log().len();
        wait_until("pings to be answered", || ping.log()[seen..].contains("time="));
        println!("{}: no answer for {:.2} s", node.name, longest_silence(&ping.log()));
    }
    assert_eq!(translations(&cluster.nodes[0]), before);
    idle.echo(1 << 20);
    Connection::open(&client, &service).echo(1 << 20);
    let late = cluster.add_pod(1, "late");
    assert_connected(&client, &late, &late.ipv4);
}

#[test]
#[ignore = "needs Antrea in ANTREA_BIN"]
fn killing_the_switches_loses_no_connection() {
    let mut cluster = Cluster::start(Settings::default());
    let [client, server] = [cluster.add_pod(0, "client"), cluster.add_pod(1, "server")];
    let _server = TcpServer::start(&server, PORT);
    let service = cluster.add_service("web", "10.96.1.1", &[&server], json!({})).to_string();

    let [mut idle, mut busy] = [(); 2].map(|()| Connection::open(&client, &service));
    for node in &mut cluster.nodes {
        busy.busy_during(|| {
            node.kill();
            node.resume(&container::start_command());
            await_agent(node);
        });
        let log = node.daemon().log();
        assert!(log.contains(r#"bridge "br-int": restored"#), "{log}");
    }
    idle.echo(1 << 20);
    let node = &cluster.nodes[1];
    assert_connected(&client, &server, &server.ipv4);
    assert_connected(node, &server, &server.ipv6);
    Connection::open(&client, &service).echo(1 << 20);
    let late = cluster.add_pod(1, "late");
    assert_connected(&client, &late, &late.ipv4);
}
