//! OpenStack Neutron: its own server and agents, with the `openvswitch` firewall and QoS.

mod cloud;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vswitch_tests::{Connection, TcpServer, Udp, assert_connected, require, wait_until};

use self::cloud::Cloud;

#[test]
#[ignore = "needs Neutron: run scripts/interop neutron"]
fn two_hosts_carry_a_network_with_a_security_group_and_a_bandwidth_limit() {
    require!("mariadbd", "rabbitmq-server", "privsep-helper", "conntrack");
    let cloud = Cloud::start();
    let mut computes = [1, 2].map(|number| cloud.add_compute(number));
    let [client, peer] = computes.each_ref().map(|it| cloud.add_instance(it, json!({})));
    assert_connected(&client.host, &peer.host, &peer.address);

    let group = cloud.create("security-groups", json!({"security_group": {"name": "closed"}}));
    let server = cloud.add_instance(&computes[1], json!({"security_groups": [group["id"]]}));
    let allow = || {
        let rule = json!({
            "security_group_id": group["id"], "direction": "ingress",
            "protocol": "udp", "port_range_min": 7, "port_range_max": 7,
        });
        cloud.create("security-group-rules", json!({"security_group_rule": rule}))
    };
    let (sender, receiver) = (Udp::bind(&client.host, 4000), Udp::bind(&server.host, 7));
    let arrives = || {
        sender.send(&format!("{}:7", server.address), b"request");
        std::iter::from_fn(|| receiver.try_receive()).count() > 0
    };
    let rule = allow();
    wait_until("the rule to pass a datagram", arrives);
    client
        .host
        .try_sh(&format!("ping -c 1 -W 1 {}", server.address))
        .expect_err("no rule allows it");
    receiver.send(&format!("{}:4000", client.address), b"reply");
    assert_eq!(sender.receive(), b"reply");

    // Without its rule the connection is marked, and stays blocked until the agent deletes it.
    cloud.request("DELETE", &format!("security-group-rules/{}", id_of(&rule)), &Value::Null);
    let connections = || computes[1].switch.sh("ovs-appctl dpctl/dump-conntrack");
    wait_until("the block", || !arrives() && connections().contains("mark=1"));
    allow();
    wait_until("the same connection to pass again", arrives);

    let policy = cloud.create("qos/policies", json!({"policy": {"name": "slow"}}));
    for direction in ["egress", "ingress"] {
        let limit = json!({"max_kbps": 8000, "max_burst_kbps": 1600, "direction": direction});
        let rules = format!("qos/policies/{}/bandwidth_limit_rules", id_of(&policy));
        cloud.create(&rules, json!({"bandwidth_limit_rule": limit}));
    }
    let change = json!({"port": {"qos_policy_id": policy["id"]}});
    cloud.request("PUT", &format!("ports/{}", client.port), &change);
    let device = format!("tap{}", &client.port[..11]);
    computes[0].switch.sh(&format!(
        "ovs-vsctl wait-until Interface {device} ingress_policing_rate=8000 -- wait-until Port {device} 'qos!=[]'
         ovs-vsctl set Interface {device} external_ids:seen=true"
    ));
    let _server = TcpServer::start(&peer.host, 80);
    let mut connection = Connection::open(&client.host, &format!("{}:80", peer.address));
    let start = Instant::now();
    connection.echo(2_400_000);
    // However busy the machine is, a limited stream cannot be faster than its rate.
    assert!(start.elapsed() > Duration::from_secs(2), "{:?}", start.elapsed());
    computes.iter_mut().for_each(|compute| compute.assert_healthy());
}

fn id_of(object: &Value) -> &str {
    object["id"].as_str().expect("an id")
}

/// At its first start the agent sets its manager, makes its bridges and becomes their controller, all at once.
#[test]
#[ignore = "needs Neutron: run scripts/interop neutron"]
fn the_agent_starts_on_twenty_new_hosts() {
    require!("mariadbd", "rabbitmq-server", "privsep-helper", "conntrack");
    let cloud = Cloud::start();
    for number in 1..=20 {
        let mut compute = cloud.add_compute(number);
        let _instance = cloud.add_instance(&compute, json!({}));
        compute.assert_healthy();
    }
}
