//! Bonds, with Open vSwitch at the other end. `guest/peers.rs` has Linux's bonding there.

use vswitch_tests::{
    Connection, Host, Switch, TcpServer, Udp, assert_connected, require, wait_until,
};

const MEMBERS: [&str; 2] = ["eth1", "eth2"];
const FAST: &str = "other_config:lacp-time=fast";

/// Two switches with a pod each, joined by two links.
struct Pair {
    ours: Switch,
    theirs: Switch,
    near: Host,
    far: Host,
}

impl Pair {
    /// With no `theirs`, the other switch has the links as ports of their own.
    fn new(ours: &str, theirs: Option<&str>) -> Self {
        let switches = [Switch::start(), Switch::stock()];
        MEMBERS.iter().for_each(|link| switches[0].connect(link, &switches[1], link, ""));
        let [near, far] = [0, 1].map(|side| {
            switches[side].add_bridge("br0", "");
            switches[side].add_pod("br0", "pod", "", &format!("10.0.0.{}/24", side + 1))
        });
        // Open vSwitch's userspace datapath finishes no checksums, and its host would answer ARP.
        far.sh("ethtool -K eth0 tx off");
        switches[0].sh("ethtool -K eth1 tx off; ethtool -K eth2 tx off");
        let [switch, peer] = switches;
        switch.sh(&format!("ovs-vsctl add-bond br0 bond0 eth1 eth2 {ours}"));
        match theirs {
            Some(settings) => {
                drop(peer.sh(&format!("ovs-vsctl add-bond br0 bond0 eth1 eth2 {settings}")))
            }
            None => MEMBERS.iter().for_each(|link| peer.add_port("br0", link, "")),
        }
        Self { ours: switch, theirs: peer, near, far }
    }

    /// The bytes that each of our members sends while `work` runs.
    fn sent_during(&self, work: impl FnOnce()) -> [u64; 2] {
        let sent = || MEMBERS.map(|link| self.theirs.received_bytes(link));
        let before = sent();
        work();
        let after = sent();
        [0, 1].map(|member| after[member] - before[member])
    }
}

#[track_caller]
fn await_enabled(switch: &Switch, wanted: [bool; 2]) {
    wait_until(&format!("members that are enabled as {wanted:?}"), || {
        let shown = switch.sh("ovs-appctl bond/show bond0");
        MEMBERS.map(|link| shown.contains(&format!("member {link}: enabled"))) == wanted
    });
}

#[test]
fn lacp_spreads_connections_and_outlives_a_link() {
    require!();
    for [ours, theirs] in [["active", "passive"], ["passive", "active"]] {
        let settings = |lacp| format!("bond_mode=balance-tcp lacp={lacp} {FAST}");
        let pair = Pair::new(&settings(ours), Some(&settings(theirs)));
        [&pair.ours, &pair.theirs].iter().for_each(|it| await_enabled(it, [true; 2]));
        assert_connected(&pair.near, &pair.far, "10.0.0.2");
        assert_eq!(pair.ours.interface("eth1", "lacp_current"), "true");
        let shown = pair.ours.sh("vswitchctl show");
        assert!(
            shown.contains("bond: balance-tcp, LACP negotiated, 2 of 2 members enabled"),
            "{shown}"
        );

        let _server = TcpServer::start(&pair.far, 80);
        let mut connections =
            Vec::from_iter((0..24).map(|_| Connection::open(&pair.near, "10.0.0.2:80")));
        let mut echo_all = || connections.iter_mut().for_each(|it| it.echo(100_000));
        let sent = pair.sent_during(&mut echo_all);
        assert!(sent.iter().all(|&bytes| bytes > 100_000), "{sent:?}");
        assert!(pair.ours.carried() > 0);

        pair.theirs.sh("ip link set eth1 down");
        await_enabled(&pair.ours, [false, true]);
        echo_all();
        pair.theirs.sh("ip link set eth1 up");
        await_enabled(&pair.ours, [true; 2]);
    }
}

#[test]
fn a_member_whose_partner_falls_silent_is_given_up() {
    require!();
    let pair = Pair::new(&format!("lacp=active {FAST}"), Some("lacp=active"));
    await_enabled(&pair.ours, [true; 2]);
    pair.theirs.sh("tc qdisc add dev eth1 root handle 1: pfifo limit 0");
    await_enabled(&pair.ours, [false, true]);
    assert_eq!(pair.ours.interface("eth1", "link_state"), "up");
    pair.near.await_ping("10.0.0.2");
}

#[test]
fn lacp_goes_on_through_a_take_over_and_a_restart() {
    require!();
    let slow = "bond_mode=balance-tcp lacp=active";
    let mut pair = Pair::new(slow, Some(slow));
    [&pair.ours, &pair.theirs].iter().for_each(|it| await_enabled(it, [true; 2]));
    let _server = TcpServer::start(&pair.far, 80);
    let mut connection = Connection::open(&pair.near, "10.0.0.2:80");
    let partners =
        |it: &Switch| it.sh("ovs-appctl lacp/show | grep -E 'partner (sys_id|key|state)|^member'");
    wait_until("both to agree", || partners(&pair.theirs).matches("distributing").count() == 2);
    let before = [&pair.ours, &pair.theirs].map(partners);

    connection.busy_during(|| pair.ours.take_over("vswitchd --take-over"));
    pair.ours.stop();
    pair.ours.resume("vswitchd");
    connection.echo(100_000);
    assert_eq!([&pair.ours, &pair.theirs].map(partners), before);
    assert!(!pair.ours.daemon().log().contains("is disabled"));
}

#[test]
fn without_a_partner_only_a_bond_that_falls_back_forwards() {
    require!();
    let pair = Pair::new(&format!("bond_mode=balance-tcp lacp=active {FAST}"), None);
    let state = || pair.ours.sh("ovs-appctl bond/show bond0");
    wait_until("the partner to be given up", || state().contains("lacp_status: configured"));
    await_enabled(&pair.ours, [false; 2]);
    pair.ours.sh("ovs-vsctl set Port bond0 other_config:lacp-fallback-ab=true");
    await_enabled(&pair.ours, [true; 2]);
    let sent = pair.sent_during(|| assert_connected(&pair.near, &pair.far, "10.0.0.2"));
    assert!(sent.iter().any(|&bytes| bytes < 20_000), "{sent:?}");
}

#[test]
fn slb_parts_two_busy_stations_and_lets_no_flood_return() {
    require!();
    let pair = Pair::new("bond_mode=balance-slb other_config:bond-rebalance-interval=1000", None);
    let second = pair.ours.add_pod("br0", "pod2", "", "10.0.0.3/24");
    await_enabled(&pair.ours, [true; 2]);
    let _server = TcpServer::start(&pair.far, 80);
    let mut connections = [(&pair.near, 1), (&second, 3)].map(|(pod, number)| {
        let mac = format!("02:00:00:00:00:0{number}");
        pod.sh(&format!("ip link set eth0 address {mac}"));
        pair.ours.sh(&format!("ovs-appctl bond/migrate bond0 {mac} eth1"));
        Connection::open(pod, "10.0.0.2:80")
    });
    wait_until("one station on each member", || {
        let sent = pair.sent_during(|| connections.iter_mut().for_each(|it| it.echo(500_000)));
        sent.iter().all(|&bytes| bytes > 400_000)
    });

    let (sender, receiver) = (pair.near.enter(broadcaster), Udp::bind(&second, 9));
    let beyond = Udp::bind(&pair.far, 9);
    for text in ["once", "last"] {
        sender.send_to(text.as_bytes(), "10.0.0.255:9").unwrap();
        assert_eq!([receiver.receive(), beyond.receive()], [text.as_bytes(); 2]);
    }
}

fn broadcaster() -> std::net::UdpSocket {
    let socket = std::net::UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_broadcast(true).map(|()| socket).unwrap()
}

#[test]
fn a_member_follows_its_link_only_after_the_delays() {
    require!();
    let pair = Pair::new(
        "bond_updelay=3600000 bond_downdelay=3600000 other_config:bond-primary=eth1",
        None,
    );
    await_enabled(&pair.ours, [true; 2]);
    let await_text =
        |text| wait_until(text, || pair.ours.sh("ovs-appctl bond/show").contains(text));
    pair.theirs.sh("ip link set eth1 down");
    await_text("member eth1: enabled\n  active member\n  downdelay expires in");
    pair.ours.sh("ovs-appctl bond/disable-member bond0 eth1");
    pair.theirs.sh("ip link set eth1 up");
    await_text("member eth1: disabled\n  updelay expires in");
    let sent = pair.sent_during(|| assert_connected(&pair.near, &pair.far, "10.0.0.2"));
    assert!(sent[0] < 20_000, "{sent:?}");
}
