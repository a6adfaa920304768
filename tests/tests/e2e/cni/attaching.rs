//! ADD and DEL.

use std::thread;

use serde_json::{Value, json};
use vswitch_tests::{Host, Udp, assert_connected, wait_until};

use super::{Node, about, assert_fails, require};

#[test]
fn containers_talk_over_both_families_as_soon_as_they_are_added() {
    require!();
    for version in ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"] {
        let node = Node::start();
        let settings = json!({"cniVersion": version, "mtu": 9000});
        let (a, result) = node.add("a", settings.clone());
        let (b, _) = node.add("b", settings);
        b.sh("ping -c 1 10.1.0.2; ping -c 1 fd00:1::2");
        assert_connected(&a, &b, "10.1.0.3");
        assert_connected(&a, &b, "fd00:1::3");

        let port = result["interfaces"][0]["name"].as_str().unwrap();
        let mut expected = json!({
            "cniVersion": version,
            "interfaces": [
                {"name": port, "mac": node.switch.attribute(port, "address")},
                {"name": "eth0", "mac": a.attribute("eth0", "address"), "sandbox": a.netns()},
            ],
            "ips": [
                {"address": "10.1.0.2/24", "gateway": "10.1.0.1", "interface": 1},
                {"address": "fd00:1::2/64", "gateway": "fd00:1::1", "interface": 1},
            ],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
            "dns": {},
        });
        if version == "1.1.0" {
            (0..2).for_each(|end| expected["interfaces"][end]["mtu"] = json!(9000));
        }
        if version < "1.0.0" {
            (expected["ips"][0]["version"], expected["ips"][1]["version"]) =
                (json!("4"), json!("6"));
        }
        assert_eq!(result, expected);
        assert_eq!([a.attribute("eth0", "mtu"), node.switch.attribute(port, "mtu")], ["9000"; 2]);
        assert!(a.sh("ip route show default").contains("via 10.1.0.1 dev eth0"));
        assert!(a.sh("ip -6 route show default").contains("via fd00:1::1 dev eth0"));
        assert_eq!(node.switch.sh(&format!("ip -6 address show dev {port}")), "");

        let kept = json!({"cniVersion": version, "prevResult": result});
        match node.call(&about("CHECK", "a", &a), kept.clone()) {
            refusal if version < "0.4.0" => assert_fails(refusal, 1, "CHECK needs"),
            reply => assert_eq!(reply, Ok(Value::Null)),
        }
        node.call(&about("DEL", "a", &a), kept).unwrap();
        assert_eq!(node.holdings(), [1; 3]);
    }
}

#[test]
fn vlans_keep_containers_apart() {
    require!();
    let node = Node::start();
    let [(a, _), (b, _), (other, _), (untagged, _)] = [("a", 10), ("b", 10), ("c", 20), ("d", 0)]
        .map(|(id, vlan)| node.add(id, json!({"vlan": vlan})));
    let listeners = [&b, &other, &untagged].map(|pod| Udp::bind(pod, 7));
    // A sender hears its own broadcast, so a leak would arrive ahead of that.
    let broadcast = |pod: &Host, text: &str| {
        pod.sh(&format!("echo {text} | socat - UDP-DATAGRAM:10.1.0.255:7,broadcast"));
    };
    [(&a, "ten"), (&other, "twenty"), (&untagged, "none")].into_iter().zip(&listeners).for_each(
        |((sender, text), listener)| {
            broadcast(sender, text);
            assert_eq!(listener.receive(), format!("{text}\n").as_bytes());
        },
    );
    let trace = |vlan: &str| {
        node.switch.sh(&format!(
            "port=$(ovs-vsctl --bare --columns=name find Port external_ids:cni-container-id=d)
             ovs-appctl ofproto/trace br0 in_port=$port,dl_dst=ff:ff:ff:ff:ff:ff{vlan} | grep 'Datapath actions'"
        ))
    };
    assert!(!trace("").contains("drop"));
    assert!(trace(",dl_vlan=10").contains("drop"), "a container chose its own VLAN");
}

#[test]
fn routes_keep_their_details() {
    require!();
    let node = Node::start();
    let lease = json!({
        "ips": [{"address": "10.1.0.9/32", "gateway": "10.1.0.1"}, {"address": "fd00:1::9/64"}],
        "routes": [
            {"dst": "10.2.0.0/16", "mtu": 1300, "advmss": 1200, "priority": 7},
            {"dst": "10.3.0.1/16", "gw": "10.1.0.5", "table": 1000},
            {"dst": "10.4.0.0/16", "scope": 253},
            {"dst": "fd00:2::/64"},
            {"dst": "fd00:3::/64", "gw": "fe80::1"},
        ],
    });
    let (pod, result) = node.add("a", node.fake_ipam(&format!("ADD) echo '{lease}';;")));
    assert_eq!(result["routes"], lease["routes"]);
    let routes = pod.sh("ip route show table all");
    for route in [
        "10.2.0.0/16 via 10.1.0.1 dev eth0 proto static metric 7 onlink mtu 1300 advmss 1200",
        "10.3.0.0/16 via 10.1.0.5 dev eth0 table 1000",
        "10.4.0.0/16 dev eth0 proto static scope link",
        "fd00:2::/64 dev eth0",
        "fd00:3::/64 via fe80::1 dev eth0",
    ] {
        assert!(routes.contains(route), "no {route} in:\n{routes}");
    }
}

#[test]
fn a_second_interface_extends_the_previous_result() {
    require!();
    let node = Node::start();
    let (pod, mut first) = node.add("a", json!({"dns": {"nameservers": ["10.1.0.53"]}}));
    first["interfaces"][0]["pciID"] = json!("0000:01:00.0");
    let second = |command, previous: &Value| {
        let variables = format!("{} CNI_IFNAME=net1", about(command, "a", &pod));
        node.call(&variables, json!({"prevResult": previous})).unwrap()
    };
    let both = second("ADD", &first);
    assert_eq!(both["interfaces"][0], first["interfaces"][0]);
    assert_eq!(both["interfaces"][3]["name"], "net1");
    assert_eq!(both["ips"][0], first["ips"][0]);
    assert_eq!(
        both["ips"][2],
        json!({"address": "10.1.0.3/24", "gateway": "10.1.0.1", "interface": 3})
    );
    assert_eq!(both["dns"], json!({"nameservers": ["10.1.0.53"]}));
    assert!(pod.sh("ip route get 192.0.2.1").contains("dev eth0"), "the first route stays first");
    second("CHECK", &both);
    second("DEL", &both);
    assert_eq!(node.holdings(), [1; 3]);
    pod.sh("ip link show eth0");
}

#[test]
fn a_network_may_have_no_addresses() {
    require!();
    let node = Node::start();
    let [(a, result), (b, _)] = ["a", "b"].map(|id| node.add(id, json!({"ipam": {}})));
    assert_eq!(result["ips"], json!([]));
    a.configure("eth0", "10.9.0.1/24");
    b.configure("eth0", "10.9.0.2/24");
    a.await_ping("10.9.0.2");
}

#[test]
fn neighbours_hear_that_an_address_has_a_new_holder() {
    require!();
    let node = Node::start();
    let (neighbour, _) = node.add("neighbour", json!({}));
    for address in ["10.1.0.3", "fd00:1::3"] {
        neighbour
            .sh(&format!("ip neighbour add {address} lladdr 02:00:00:00:00:01 nud stale dev eth0"));
    }
    let (pod, _) = node.add("new", json!({}));
    let mac = pod.attribute("eth0", "address");
    wait_until("both announcements", || neighbour.sh("ip neighbour").matches(&mac).count() >= 2);
}

#[test]
fn del_can_be_repeated_and_needs_no_namespace() {
    require!();
    let node = Node::start();
    let [(a, _), (b, _), (_c, _)] = ["a", "b", "c"].map(|id| node.add(id, json!({})));
    node.call(&about("DEL", "a", &a), json!({"name": "another"})).unwrap();
    assert_eq!(node.holdings(), [3; 3]);
    drop(b);
    wait_until("the kernel to delete the pair", || node.holdings() == [2, 3, 3]);
    let without_namespace = "CNI_COMMAND=DEL CNI_IFNAME=eth0 CNI_CONTAINERID";
    for (variables, left) in [
        (format!("{without_namespace}=b CNI_NETNS=/run/netns/gone"), 2),
        (about("DEL", "a", &a), 1),
        (format!("{without_namespace}=c"), 0),
    ] {
        for _ in 0..2 {
            assert_eq!(node.call(&variables, json!({})), Ok(Value::Null));
        }
        assert_eq!(node.holdings(), [left; 3]);
    }
    a.try_sh("ip link show eth0").expect_err("the container's end is gone");
}

#[test]
fn del_frees_what_it_can_while_the_switch_is_stopped() {
    require!();
    let mut node = Node::start();
    let (pod, _) = node.add("a", json!({}));
    node.switch.stop();
    assert_fails(node.call(&about("DEL", "a", &pod), json!({})), 11, "not running");
    node.switch.resume("vswitchd");
    assert_eq!(node.holdings(), [0, 1, 0]);
    node.call(&about("ADD", "a", &pod), json!({})).expect("the port that was left is replaced");
    assert_eq!(node.holdings(), [1; 3]);
}

#[test]
fn many_containers_come_and_go_at_once() {
    require!();
    let node = Node::start();
    let pods: Vec<Host> = (0..12).map(|_| Host::new()).collect();
    for (command, count) in [("ADD", pods.len()), ("DEL", 0)] {
        thread::scope(|scope| {
            for (id, pod) in pods.iter().enumerate() {
                let (node, variables) = (&node, about(command, &id.to_string(), pod));
                scope.spawn(move || node.call(&variables, json!({})).unwrap());
            }
        });
        assert_eq!(node.holdings(), [count; 3]);
    }
    let log = node.switch.daemon().log();
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn the_run_directory_is_found_as_the_daemon_finds_it() {
    require!();
    let node = Node::start();
    let status =
        |variables, changes| node.call(&format!("CNI_COMMAND=STATUS {variables}"), changes);
    assert_fails(status("OVS_RUNDIR=", json!({})), 51, "/var/run/openvswitch/db.sock");
    status("OVS_RUNDIR=/run/elsewhere", json!({"rundir": node.switch.folder()})).unwrap();
    node.switch.sh("ln -s $OVS_RUNDIR /run/openvswitch");
    status("OVS_RUNDIR=", json!({})).unwrap();
}
