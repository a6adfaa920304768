//! `examples/pod-network`, by the steps in the manual.

use std::collections::BTreeMap;

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, assert_connected, documented, require, workspace,
};

fn start_node(number: u8) -> Switch {
    let node = Switch::start();
    node.make_private("/etc /var");
    let example = workspace().join("examples/pod-network");
    let steps = documented("docs/guides/cni.md", "add-flows");
    node.sh(&format!("cd '{}'; N={number}\n{steps}", example.display()));
    node
}

fn add_pod(node: &Switch, name: &str) -> Host {
    let pod = Host::new();
    let steps = documented("docs/guides/cni.md", "CNI_COMMAND=ADD");
    let ours = format!("mkdir -p /run/netns; ln -s {} /run/netns/$POD", pod.netns());
    node.sh(&format!("POD={name}\n{}", steps.replace("ip netns add $POD", &ours)));
    pod
}

#[test]
fn pods_on_two_nodes_reach_each_other_and_the_service() {
    require!("/usr/lib/cni/host-local", "jq");
    let [one, two] = [1, 2].map(start_node);
    one.connect("eth0", &two, "eth0", "");
    one.configure("eth0", "192.0.2.1/24");
    two.configure("eth0", "192.0.2.2/24");
    let [web1, web2] = [&one, &two].map(|node| add_pod(node, "web"));
    let client = add_pod(&one, "client");

    assert_connected(&client, &web1, "10.244.1.2");
    assert_connected(&client, &web2, "10.244.2.2");
    assert_connected(&one, &web2, "10.244.2.2");

    let _servers = [&web1, &web2].map(|pod| TcpServer::start(pod, 8080));
    for (pod, sources) in [
        (&client, ["10.244.1.3", "10.244.1.3"]),
        (&web1, ["169.254.0.1", "10.244.1.2"]),
        (&web2, ["10.244.2.2", "169.254.0.1"]),
    ] {
        let mut source_seen_by = BTreeMap::new();
        for _ in 0..64 {
            let mut connection = Connection::open(pod, "10.96.0.10:80");
            connection.echo(100_000);
            source_seen_by.insert(connection.server, connection.client);
            if source_seen_by.len() == 2 {
                break;
            }
        }
        assert_eq!(Vec::from_iter(source_seen_by.keys()), ["10.244.1.2", "10.244.2.2"]);
        assert_eq!(Vec::from_iter(source_seen_by.values()), sources);
    }
}
