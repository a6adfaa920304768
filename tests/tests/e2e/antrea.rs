//! The flows of a live Antrea node, which are not part of this project.
//!
//! Set `VSWITCH_ANTREA_PIPELINE` to the folder that has `pipeline.flows` and `pipeline.groups`, and
//! run `scripts/test --test e2e -- --ignored antrea::`.

use std::path::PathBuf;
use std::{env, fs};

use vswitch_tests::{Connection, Switch, TcpServer, assert_connected, require, workspace};

use crate::dumps::assert_same_dumps;
use crate::node::Node;

const PORTS: [&str; 4] = ["antrea-tun0", "antrea-gw0", "capi-kub-38a927", "capi-kub-573f13"];
const IDLE_PORTS: [&str; 2] = ["capi-con-10ca3e", "capi-kub-5e7cce"];

fn file(kind: &str) -> PathBuf {
    let folder = env::var_os("VSWITCH_ANTREA_PIPELINE").expect("VSWITCH_ANTREA_PIPELINE is set");
    workspace().join(folder).join("pipeline").with_extension(kind)
}

fn loaded(switch: Switch, port_type: &str, tool: &str) -> Node {
    let node = Node::wire(switch, port_type, PORTS, 0);
    for (name, number) in IDLE_PORTS.iter().zip(5..) {
        node.switch.add_port("br0", name, &format!("type=internal ofport_request={number}"));
    }
    for kind in ["groups", "flows"] {
        node.switch.sh(&format!("{tool} add-{kind} br0 '{}'", file(kind).display()));
    }
    node
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn it_loads_and_dumps_as_in_open_vswitch() {
    require!("ovsdb-server", "ovsdb-tool", "ovs-vswitchd");
    let count = |kind| fs::read_to_string(file(kind)).unwrap().lines().count();
    for tool in ["vswitchctl -O OpenFlow13", "ovs-ofctl -O OpenFlow13"] {
        let stock = loaded(Switch::stock(), "", "ovs-ofctl -O OpenFlow13");
        let ours = loaded(Switch::start(), "type=afxdp", tool);
        for options in ["", "--names", "-O OpenFlow13", "-O OpenFlow15 --names"] {
            let arguments = format!("{options} --no-stats dump-flows br0");
            assert_same_dumps(&stock.switch, &ours.switch, &arguments, count("flows"));
        }
        assert_same_dumps(
            &stock.switch,
            &ours.switch,
            "-O OpenFlow13 dump-groups br0",
            count("groups"),
        );
    }
}

fn carries_traffic(port_type: &str) {
    require!();
    let node = loaded(Switch::start(), port_type, "vswitchctl");
    let Node { switch, a, b } = &node;
    assert_connected(a, b, "100.96.0.3");
    assert_connected(switch, a, "100.96.0.2");

    // This ClusterIP has one endpoint, which is pod b.
    let _server = TcpServer::start(b, 9443);
    for (client, seen_as) in [(a, "100.96.0.2"), (b, "169.254.169.252")] {
        let mut connection = Connection::open(client, "100.69.81.207:443");
        connection.echo(1 << 20);
        assert_eq!([connection.client, connection.server], [seen_as, "100.96.0.3"]);
    }
    node.assert_spoofing_fails();
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn it_carries_traffic_over_afxdp_ports() {
    carries_traffic("type=afxdp");
}

#[test]
#[ignore = "needs VSWITCH_ANTREA_PIPELINE"]
fn it_carries_traffic_over_default_ports() {
    carries_traffic("");
}
