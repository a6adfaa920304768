//! Deleting a connection's mirror in the kernel, with the `conntrack` tool, deletes ours.

use std::io::Read;

use socket2::{Domain, Socket, Type};
use vswitch_tests::{Connection, Host, Switch, TcpServer, Udp, require, wait_until};

const FLOWS: &str = "
    udp,tp_dst=53,actions=ct(commit,zone=7,nat(dst=10.0.0.2:5353),exec(set_field:9->ct_mark))
    udp6,tp_dst=53,actions=ct(commit,zone=7,nat(dst=[fd00::2]:5353))
    udp,tp_dst=54,actions=ct(commit,zone=0,nat(dst=10.0.0.2))
    udp,tp_dst=55,actions=ct(commit,zone=7,nat(src=10.0.0.2))
";
const SERVICE: &str = "10.0.0.9:53";

struct Node {
    switch: Switch,
    pod: Host,
}

impl Node {
    fn on(host: Host) -> Self {
        let switch = Switch::run(host, "vswitchd");
        switch.add_bridge("br0", "fail_mode=secure");
        let pod = switch.add_pod("br0", "pod", "", "10.0.0.1/24 fd00::1/64");
        pod.sh("for ip in 10.0.0.9 fd00::9; do ip neigh add $ip lladdr 2:0:0:0:0:9 dev eth0; done");
        switch.add_flows("br0", FLOWS);
        Self { switch, pod }
    }

    fn send(&self, port: u16, target: &str) {
        Udp::bind(&self.pod, port).send(target, b"query");
    }

    fn mirrors(&self) -> String {
        self.switch.sh("conntrack -L -f ipv4; conntrack -L -f ipv6")
    }

    fn connections(&self) -> String {
        self.switch.sh("ovs-appctl dpctl/dump-conntrack")
    }

    #[track_caller]
    fn await_counts(&self, connections: usize, mirrors: usize) {
        wait_until(&format!("{connections} connections and {mirrors} mirrors"), || {
            [self.connections(), self.mirrors()].map(|dump| dump.lines().count())
                == [connections, mirrors]
        });
    }
}

/// Leaves no time to the mirror of port 4000's connection. `conntrack -U` cannot name a zone.
fn expire_mirror() {
    let attribute = |kind: u16, value: &[u8]| {
        let header = [4 + value.len() as u16, kind].map(u16::to_ne_bytes);
        [header.as_flattened(), value, &[0; 3][..value.len().wrapping_neg() % 4]].concat()
    };
    let nest = |kind: u16, parts: &[Vec<u8>]| attribute(kind | 0x8000, &parts.concat());
    let addresses = nest(1, &[attribute(1, &[10, 0, 0, 1]), attribute(2, &[10, 0, 0, 9])]);
    let [source, destination] = [4000, 53].map(u16::to_be_bytes);
    let udp = nest(2, &[attribute(1, &[17]), attribute(2, &source), attribute(3, &destination)]);
    let (family, zone, timeout) = (vec![2, 0, 0, 0], attribute(18, &[0, 7]), attribute(7, &[0; 4]));
    let body = [family, nest(1, &[addresses, udp]), zone, timeout].concat();
    let (len, update) = (16 + body.len() as u32, [0x100, 5].map(u16::to_ne_bytes));
    let mut netfilter = Socket::new(Domain::from(16), Type::DGRAM, Some(12.into())).unwrap();
    netfilter.send(&[&len.to_ne_bytes(), update.as_flattened(), &[0; 8], &body].concat()).unwrap();
    let mut answer = [0; 20];
    netfilter.read_exact(&mut answer).unwrap();
    assert_eq!(answer[16..], [0; 4], "the kernel's error code");
}

#[test]
fn a_deletion_flushes_just_the_connections_that_it_names() {
    require!("conntrack");
    let node = Node::on(Host::new());
    for target in ["10.0.0.9:54", "10.0.0.9:55", SERVICE, "[fd00::9]:53"] {
        node.send(4000, target);
    }
    node.send(4001, SERVICE);
    node.await_counts(5, 3);
    let expected = "src=10.0.0.1 dst=10.0.0.9 sport=4000 dport=53 \
                    src=10.0.0.2 dst=10.0.0.1 sport=5353 dport=4000 [ASSURED] mark=9 zone=7";
    assert!(node.mirrors().contains(expected), "{}", node.mirrors());

    node.switch.sh("conntrack -D -p udp --zone 7 --reply-src 10.0.0.2 --sport 4001");
    node.await_counts(4, 2);
    assert!(!node.connections().contains("4001"));
    node.switch.sh("conntrack -D -f ipv6 --zone 7 --orig-dst fd00::9");
    node.await_counts(3, 1);
    node.send(4001, SERVICE);
    node.await_counts(4, 2);
    node.switch.sh("conntrack -F");
    node.await_counts(2, 0);
}

#[test]
fn mirrors_go_with_the_connection_the_setting_and_the_daemon() {
    require!("conntrack");
    let mut node = Node::on(Host::new());
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.sh("ovs-appctl dpctl/flush-conntrack");
    node.await_counts(0, 0);
    node.send(4000, SERVICE);
    for (enabled, mirrors) in [(true, 1), (false, 0), (true, 1)] {
        let setting = format!("other_config:kernel-conntrack-mirror={enabled}");
        node.switch.sh(&format!("ovs-vsctl set Open_vSwitch . {setting}"));
        node.await_counts(1, mirrors);
    }
    node.switch.stop();
    assert_eq!(node.mirrors(), "");
}

#[test]
fn a_mirror_that_a_crash_left_is_replaced() {
    require!("conntrack");
    let mut node = Node::on(Host::new());
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.kill();
    node.switch.sh("rm vswitch.journal");
    node.switch.resume("vswitchd");
    node.switch.add_flows("br0", &FLOWS.replace("10.0.0.2", "10.0.0.3"));
    node.send(4000, SERVICE);
    wait_until("the new mirror", || node.mirrors().contains("src=10.0.0.3"));
    assert!(!node.switch.daemon().log().contains("not mirrored"));
}

#[test]
fn a_connection_that_outlasts_a_crash_can_still_be_deleted() {
    require!("conntrack");
    let mut node = Node::on(Host::new());
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.kill();
    node.switch.resume("vswitchd");
    node.await_counts(1, 1);
    node.switch.sh("conntrack -D -p udp");
    node.await_counts(0, 0);
}

#[test]
fn a_mirror_that_expires_comes_back() {
    require!("conntrack");
    let node = Node::on(Host::new());
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.enter(expire_mirror);
    node.await_counts(1, 1);
}

#[test]
fn a_mirror_is_renewed_with_the_present_mark() {
    require!("conntrack");
    let node = Node::on(Host::new());
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.add_flows("br0", &FLOWS.replace("9->ct_mark", "8->ct_mark"));
    wait_until("the new mark", || {
        node.send(4000, SERVICE);
        node.mirrors().contains("mark=8")
    });
}

#[test]
fn deletions_that_overrun_the_socket_take_effect() {
    require!("conntrack");
    let node = Node::on(Host::new());
    for hundreds in 1..=20 {
        (0..100).for_each(|port| node.send(hundreds * 100 + port, SERVICE));
        node.await_counts(usize::from(hundreds) * 100, usize::from(hundreds) * 100);
    }
    let daemon = node.switch.daemon().id();
    node.switch.sh(&format!("kill -STOP {daemon}; conntrack -F; kill -CONT {daemon}"));
    node.await_counts(0, 0);
}

#[test]
fn a_deletion_is_noticed_without_events() {
    require!("conntrack");
    let host = Host::new();
    host.sh("conntrack -L; echo 0 > /proc/sys/net/netfilter/nf_conntrack_events");
    let node = Node::on(host);
    node.switch.daemon().await_log("nf_conntrack_events is off");
    node.send(4000, SERVICE);
    node.await_counts(1, 1);
    node.switch.sh("conntrack -F");
    // Traffic would start the connection again, and silence would end it without our help.
    node.switch.add_flows("br0", "udp,tp_dst=53,actions=ct(zone=7,nat)");
    wait_until("the connection to go", || {
        node.send(4000, SERVICE);
        node.connections().is_empty()
    });
}

#[test]
fn a_lack_of_privilege_is_reported_once() {
    require!();
    let switch = Switch::run(Host::new(), "setpriv --bounding-set=-net_admin vswitchd");
    switch.add_bridge("br0", "");
    switch.daemon().await_log("connection table; grant CAP_NET_ADMIN");
    switch.add_bridge("br1", "");
    assert_eq!(switch.daemon().log().matches("connection table").count(), 1);
}

/// Two pods whose traffic is all committed, with these further arguments.
fn committing(arguments: &str) -> (Node, Host) {
    let node = Node::on(Host::new());
    let peer = node.switch.add_pod("br0", "peer", "", "10.0.0.2/24 fd00::2/64");
    node.switch.sh("ovs-ofctl del-flows br0");
    let commit = format!("actions=ct(commit,zone=7{arguments}),normal");
    let flows = format!(
        "priority=0,actions=normal\nip,{commit}\nicmp6,icmp_type=128,{commit}\ntcp6,{commit}"
    );
    node.switch.add_flows("br0", &flows);
    (node, peer)
}

#[test]
fn a_marked_connection_of_any_protocol_can_be_deleted_as_neutron_does() {
    require!("conntrack");
    let (node, peer) = committing(",exec(set_field:1->ct_mark)");
    let _server = TcpServer::start(&peer, 80);
    let _open = ["10.0.0.2:80", "[fd00::2]:80"].map(|it| Connection::open(&node.pod, it));
    let _inbox = Udp::bind(&peer, 7);
    node.send(4000, "10.0.0.2:7");
    node.pod.sh("ping -c 1 10.0.0.2; ping -c 1 fd00::2; echo | socat -u - IP4-SENDTO:10.0.0.2:253");
    node.await_counts(6, 6);

    node.switch
        .try_sh("conntrack -D -f ipv4 -m 2 -d 10.0.0.2 -w 7")
        .expect_err("none has that mark");
    node.switch.sh("conntrack -D -f ipv4 -m 1 -d 10.0.0.2 -w 7");
    node.await_counts(2, 2);
    node.switch.sh("conntrack -D -f ipv6 -m 1 -s fd00::1 -w 7");
    node.await_counts(0, 0);
}

#[test]
fn a_marked_connection_can_be_deleted_right_after_a_take_over() {
    require!("conntrack");
    let (mut node, peer) = committing(",exec(set_field:1->ct_mark)");
    let _server = TcpServer::start(&peer, 80);
    let _open = Connection::open(&node.pod, "10.0.0.2:80");
    node.await_counts(1, 1);
    node.switch.take_over("vswitchd --take-over");
    node.await_counts(1, 1);
    node.switch.sh("conntrack -D -m 1");
    node.await_counts(0, 0);
    assert!(!node.switch.daemon().log().contains("not mirrored"));
}

#[test]
fn on_request_every_connection_is_mirrored_with_its_state() {
    require!("conntrack");
    let (node, peer) = committing("");
    let _server = TcpServer::start(&peer, 80);
    let earlier = Connection::open(&node.pod, "10.0.0.2:80");
    node.await_counts(1, 0);
    node.switch.sh("ovs-vsctl set Open_vSwitch . other_config:kernel-conntrack-mirror-all=true");
    let _later = Connection::open(&node.pod, "[fd00::2]:80");
    let count = |state| node.mirrors().matches(state).count();
    wait_until("both mirrors", || count("ESTABLISHED") == 2);
    drop(earlier);
    wait_until("the close", || count("TIME_WAIT") == 1);
    node.switch.sh("ovs-vsctl remove Open_vSwitch . other_config kernel-conntrack-mirror-all");
    node.await_counts(2, 0);
}
