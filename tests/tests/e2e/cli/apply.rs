//! `apply`, `export` and the single edits, proved by traffic.

use serde_json::json;
use vswitch_tests::{Host, RawSocket, Switch, Udp, assert_connected, require, wait_until};

use super::{json, outcome};

#[track_caller]
fn apply(switch: &Switch, toml: &str) {
    switch.write("host.toml", toml);
    assert_eq!(outcome(switch, "vswitchctl apply host.toml"), (0, String::new()));
}

/// Shows that a command line writes no transaction to the database's file.
#[track_caller]
fn assert_no_change(switch: &Switch, command_line: &str) -> (u8, String) {
    let before = switch.sh("cat conf.db");
    let outcome = outcome(switch, command_line);
    assert_eq!(switch.sh("cat conf.db"), before, "{command_line}");
    outcome
}

/// Two nodes whose `eth0` are joined.
fn two_nodes() -> [Switch; 2] {
    let [left, right] = [Switch::start(), Switch::start()];
    left.connect("eth0", &right, "eth0", "");
    [left, right]
}

#[test]
fn vlans_stay_apart_across_a_trunk() {
    require!();
    let [left, right] = two_nodes();
    let pods = |node: &Switch, host| {
        let pods = ["red", "blue"].map(|name| node.pod(name, "", &format!("10.0.0.{host}/24")));
        apply(
            node,
            "[bridge.br0.port]\nred = { tag = 10 }\nblue = { tag = 20 }\neth0 = { trunks = [10, 20] }",
        );
        pods
    };
    let ([red, blue], [far_red, far_blue]) = (pods(&left, 1), pods(&right, 2));
    assert_connected(&red, &far_red, "10.0.0.2");
    assert_connected(&blue, &far_blue, "10.0.0.2");

    let at_far_blue = Udp::bind(&far_blue, 7);
    red.sh("ip neighbour replace 10.0.0.2 lladdr ff:ff:ff:ff:ff:ff dev eth0");
    let at_far_red = Udp::bind(&far_red, 7);
    Udp::bind(&red, 0).send("10.0.0.2:7", b"red, flooded");
    assert_eq!(at_far_red.receive(), b"red, flooded");
    Udp::bind(&blue, 0).send("10.0.0.2:7", b"blue");
    assert_eq!(at_far_blue.receive(), b"blue");
}

#[test]
fn a_bond_fails_over_and_a_mirror_sees_it_all() {
    require!();
    let (switch, rack) = (Switch::start(), Host::new());
    rack.sh("ip link add name rack type bridge");
    rack.configure("rack", "10.0.0.9/24");
    for link in ["up0", "up1"] {
        switch.connect(link, &rack, link, "");
        rack.sh(&format!("ip link set {link} master rack"));
    }
    let (pod, monitor) = (switch.pod("pod", "", "10.0.0.1/24"), switch.pod("monitor", "", ""));
    apply(
        &switch,
        "[bridge.br0.port]\npod = {}\nmonitor = {}\nuplink = { bond = ['up0', 'up1'], bond_primary = 'up1' }\n\
         [bridge.br0.mirror.audit]\nselect_dst_port = ['uplink']\noutput_port = 'monitor'",
    );
    let copies = RawSocket::open(&monitor, "eth0");
    for link in ["up1", "up0"] {
        pod.await_ping("10.0.0.9");
        let (wire, text) = (RawSocket::open(&rack, link), format!("sent over {link}"));
        Udp::bind(&pod, 0).send("10.0.0.9:7", text.as_bytes());
        assert_eq!([wire.receive_from("sent"), copies.receive_from("sent")], [&*text; 2]);
        rack.sh("ip link set up1 down");
    }
}

for_both!(geneve = "geneve", vxlan = "vxlan"; a_tunnel_joins_two_nodes);

fn a_tunnel_joins_two_nodes(kind: &str) {
    let [left, right] = two_nodes();
    let [a, b] = [(&left, 1, 2), (&right, 2, 1)].map(|(node, own, other)| {
        node.configure("eth0", &format!("192.0.2.{own}/24"));
        let pod = node.pod("pod", "mtu 1450", &format!("10.0.0.{own}/24"));
        let tunnel = format!("type = '{kind}'\nremote_ip = '192.0.2.{other}'\nkey = 7");
        apply(node, &format!("[bridge.br0.port.pod]\n[bridge.br0.port.tun0]\n{tunnel}"));
        pod
    });
    assert_connected(&a, &b, "10.0.0.2");
}

#[test]
fn a_controller_comes_and_goes_with_the_file() {
    require!("ovs-testcontroller");
    let switch = Switch::start();
    let (a, b) = (switch.pod("a", "", "10.0.0.1/24"), switch.pod("b", "", "10.0.0.2/24"));
    let _controller = switch.spawn("ovs-testcontroller ptcp:6653:127.0.0.1 -vsyslog:off");
    let bridge = "[bridge.br0]\nfail_mode = 'secure'\nport = { a = {}, b = {} }";
    apply(&switch, &format!("{bridge}\ncontrollers = ['tcp:127.0.0.1:6653']"));
    assert_connected(&a, &b, "10.0.0.2");
    let controllers = || json(&switch, "show")["bridges"][0]["controller"].take();
    wait_until("the connection to show", || controllers()[0]["is_connected"] == true);
    apply(&switch, bridge);
    assert_eq!(controllers(), json!([]));
}

#[test]
fn a_renamed_bridge_takes_its_ports_and_leaves_those_of_others() {
    require!();
    let switch = Switch::start();
    let (a, b) = (switch.pod("a", "", "10.0.0.1/24"), switch.pod("b", "", "10.0.0.2/24"));
    switch.sh("ovs-vsctl add-br theirs -- add-port theirs gw -- set Interface gw type=internal");
    apply(&switch, "[bridge.old.port]\na = {}\nb = { type = 'afxdp' }\nx = { type = 'internal' }");
    a.await_ping("10.0.0.2");

    let renamed = "[bridge.new.port]\na = {}\nb = { type = 'afxdp' }";
    switch.write("new.toml", renamed);
    let (status, preview) = assert_no_change(&switch, "vswitchctl apply --dry-run new.toml");
    let tables: Vec<_> = preview.lines().filter(|line| line.ends_with(']')).collect();
    let expected = "+[bridge.new] +[bridge.new.port.a] +[bridge.new.port.b] \
                    -[bridge.old] -[bridge.old.port.a] -[bridge.old.port.b] -[bridge.old.port.x]";
    assert_eq!((status, &*tables.join(" ")), (0, expected));
    assert_eq!(
        json(&switch, "apply --dry-run new.toml")[2],
        json!({"action": "add", "table": "bridge.new.port.b", "old": {}, "new": {"type": "afxdp"}})
    );

    apply(&switch, renamed);
    assert_connected(&a, &b, "10.0.0.2");
    assert_eq!(switch.sh("ovs-vsctl list-br -- list-ports theirs"), "new\ntheirs\ngw");
    assert_eq!(switch.sh("ls /sys/class/net | grep -xE 'old|new|x|gw' | xargs"), "gw new");
    for again in ["vswitchctl apply host.toml", "vswitchctl apply --dry-run host.toml"] {
        assert_eq!(assert_no_change(&switch, again), (0, String::new()));
    }
}

#[test]
fn an_export_is_no_change_here_and_the_same_host_elsewhere() {
    require!();
    let (switch, twin) = (Switch::start(), Switch::start());
    switch.sh("ovs-vsctl add-br br0 -- set Bridge br0 fail_mode=secure other_config:hwaddr=02:AB:00:00:00:01 \
         -- add-port br0 gw tag=5 -- set Interface gw type=internal mtu_request=1400 \
         -- add-port br0 tun.0 -- set Interface tun.0 type=geneve options:remote_ip=flow options:key=0x10 \
         -- --id=@gw get Port gw -- --id=@m create Mirror name=m select_all=true output_port=@gw \
         -- add Bridge br0 mirrors @m -- set-controller br0 punix:br0.ctl");
    let export = switch.sh("vswitchctl export");
    assert!(export.contains("[bridge.br0.port.gw]\ntype = \"internal\"\nmtu = 1400\ntag = 5\n"));
    let round_trip = "vswitchctl export | vswitchctl apply -";
    assert_eq!(assert_no_change(&switch, round_trip), (0, String::new()));

    apply(&twin, &export);
    assert_eq!(twin.sh("vswitchctl export"), export);
    assert_eq!(json(&twin, "export")["bridge"]["br0"]["port"]["tun.0"]["key"], 16);
}

#[test]
fn a_bad_file_applies_nothing() {
    require!();
    let switch = Switch::start();
    switch.write("bad.toml", "[bridge.br0]\r\n[bridge.br0.port.p]\r\n  trunk = [1]\r\n");
    let complaint = "vswitchctl: bad.toml:3:3: unknown field `trunk`; did you mean `trunks`?";
    assert_eq!(assert_no_change(&switch, "vswitchctl apply bad.toml"), (1, complaint.into()));
}

#[test]
fn an_empty_file_removes_everything_only_if_that_is_meant() {
    require!();
    let switch = Switch::start();
    switch.sh("vswitchctl export | vswitchctl apply -; echo [bridge.br0] | vswitchctl apply -");
    let complaint =
        "vswitchctl: empty.toml: the file has no settings; to remove everything, add --allow-empty";
    for text in ["", " \r\n\n", "\u{feff}", "  # [bridge.br0]\n"] {
        switch.write("empty.toml", text);
        assert_eq!(assert_no_change(&switch, "vswitchctl apply empty.toml"), (1, complaint.into()));
    }
    assert_eq!(switch.sh("vswitchctl apply --allow-empty empty.toml; ovs-vsctl list-br"), "");
}

#[test]
fn single_edits_build_and_take_down_a_bridge() {
    require!();
    let switch = Switch::start();
    let (a, b) = (switch.pod("a", "", "10.0.0.1/24"), switch.pod("b", "", "10.0.0.2/24"));
    switch.sh(
        "vswitchctl add-br br0; vswitchctl add-port br0 a tag=3; vswitchctl add-port br0 b tag=3",
    );
    assert_connected(&a, &b, "10.0.0.2");
    assert_eq!(assert_no_change(&switch, "vswitchctl --dry-run del-br br0").0, 2);
    switch.sh("vswitchctl set-controller br0 punix:br0.ctl; vswitchctl del-port b");
    assert_eq!(switch.sh("ovs-vsctl list-ports br0 -- get-controller br0"), "a\npunix:br0.ctl");
    switch.sh("vswitchctl del-br br0");
    assert_eq!(json(&switch, "show")["bridges"], json!([]));
}
