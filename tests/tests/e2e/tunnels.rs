//! Geneve, VXLAN and GRE between two nodes, over both underlays.

use vswitch_tests::{Host, Switch, Udp, assert_connected, wait_until};

/// What carries a node's tunnel packets.
#[derive(Clone, Copy)]
pub enum Underlay {
    /// The host's own stack, which has the node's address on `eth0`.
    Host,
    /// The bridge `br-phy`, which has `eth0` as a port and the node's address on its local port.
    Bridge,
}

for_both!(
    host_stack = super::Underlay::Host, br_phy = super::Underlay::Bridge;
    geneve_over_ipv4,
    geneve_over_ipv6,
    vxlan_over_ipv4,
    vxlan_over_ipv6,
    a_kernel_vxlan_device_is_a_peer,
    gre_over_both_families,
    open_vswitchs_gre_is_a_peer,
    a_kernel_vxlan_device_exchanges_group_policies,
    the_other_underlay_is_a_peer,
    geneve_options_and_keys_are_carried,
    bad_tunnel_packets_are_counted_drops,
);

/// Gives a node its addresses, on `eth0` or above it.
pub fn attach(node: &Switch, underlay: Underlay, addresses: &str) {
    match underlay {
        Underlay::Host => node.configure("eth0", addresses),
        Underlay::Bridge => {
            node.add_bridge("br-phy", "");
            node.add_port("br-phy", "eth0", "");
            node.configure("br-phy", addresses);
        }
    }
}

/// The two nodes' addresses, and the most that a packet without options grows between them.
struct Family {
    nodes: [&'static str; 2],
    overhead: u16,
}

const IPV4: Family = Family { nodes: ["192.0.2.1", "192.0.2.2"], overhead: 50 };
const IPV6: Family = Family { nodes: ["2001:db8::1", "2001:db8::2"], overhead: 70 };
const NODE_ADDRESSES: [&str; 2] = ["192.0.2.1/24 2001:db8::1/64", "192.0.2.2/24 2001:db8::2/64"];

/// A learning switch between a tunnel and a pod, whose packets just fill the underlay's MTU.
struct Node {
    switch: Switch,
    pod: Host,
}

impl Node {
    /// `side` is 0 or 1. The switch must have its `eth0`.
    fn new(switch: Switch, side: usize, underlay: Underlay, family: &Family, tunnel: &str) -> Self {
        attach(&switch, underlay, NODE_ADDRESSES[side]);
        switch.add_bridge("br0", "");
        let remote = family.nodes[1 - side];
        switch.add_port("br0", "tun0", &format!("{tunnel} options:remote_ip={remote}"));
        let addresses = format!("10.0.0.{0}/24 fd00::{0}/64", side + 1);
        let pod = switch.pod("pod", &format!("mtu {}", 1500 - family.overhead), &addresses);
        switch.add_port("br0", "pod", "");
        Self { switch, pod }
    }

    fn pair(underlays: [Underlay; 2], family: &Family, tunnel: &str) -> [Self; 2] {
        let [first, second] = [Switch::start(), Switch::start()];
        first.connect("eth0", &second, "eth0", "");
        [(first, 0), (second, 1)]
            .map(|(it, side)| Self::new(it, side, underlays[side], family, tunnel))
    }

    /// Unless the kernel has no device of the tunnel's kind, which the port must then say.
    fn assert_uses_the_shortcut(&self) {
        let (kind, status) =
            ["type", "status:shortcut"].map(|it| self.switch.interface("tun0", it)).into();
        if Host::new().try_sh(&format!("ip link add probe type {kind} external")).is_ok() {
            assert_eq!(status, "on");
            assert!(self.switch.carried() > 100, "{}", self.switch.sh("vswitchctl show"));
        } else {
            assert!(status.contains("off: cannot create a kernel tunnel device"), "{status}");
        }
    }

    /// A node, and a plain host in the place of the second.
    fn facing_a_host(underlay: Underlay, family: &Family, tunnel: &str) -> (Self, Host) {
        let switch = Switch::start();
        let peer = switch.pod("eth0", "", NODE_ADDRESSES[1]);
        (Self::new(switch, 0, underlay, family, tunnel), peer)
    }
}

/// With all offloads on, and then with them off at one more device each time.
fn carries_traffic(underlays: [Underlay; 2], family: &Family, tunnel: &str) {
    let [near, far] = Node::pair(underlays, family, tunnel);
    // A node with no tunnel port yet leaves the packets to its stack, which wants a checksum in IPv6.
    let checksum_errors = || [&near, &far].map(|node| node.switch.checksum_errors());
    let at_first = checksum_errors();
    let check = || {
        assert_connected(&near.pod, &far.pod, "10.0.0.2");
        assert_connected(&near.pod, &far.pod, "fd00::2");
    };
    check();
    for (host, device) in [(&*far.switch, "pod"), (&near.switch, "eth0"), (&near.pod, "eth0")] {
        host.sh(&format!("ethtool -K {device} tx off rx off"));
        check();
    }
    assert_eq!(checksum_errors(), at_first);
    if matches!(underlays, [Underlay::Host, Underlay::Host]) && !tunnel.contains("gre") {
        near.assert_uses_the_shortcut();
    }
}

fn geneve_over_ipv4(underlay: Underlay) {
    carries_traffic([underlay; 2], &IPV4, "type=geneve");
}

fn geneve_over_ipv6(underlay: Underlay) {
    carries_traffic([underlay; 2], &IPV6, "type=geneve options:key=5 options:csum=true");
}

fn vxlan_over_ipv4(underlay: Underlay) {
    carries_traffic([underlay; 2], &IPV4, "type=vxlan options:csum=true options:dst_port=8472");
}

fn vxlan_over_ipv6(underlay: Underlay) {
    carries_traffic([underlay; 2], &IPV6, "type=vxlan options:key=0xffffff");
}

fn gre_over_both_families(underlay: Underlay) {
    carries_traffic(
        [underlay, Underlay::Bridge],
        &IPV4,
        "type=gre options:key=0xffffffff options:csum=true",
    );
    carries_traffic([underlay; 2], &IPV6, "type=ip6gre");
}

/// `guest/peers.rs` has the kernel's devices, which not every host has.
fn open_vswitchs_gre_is_a_peer(underlay: Underlay) {
    let tunnel = "type=gre options:key=7 options:csum=true";
    let [ours, theirs] = [Switch::start(), Switch::stock()];
    ours.connect("eth0", &theirs, "eth0", "");
    ours.sh("ethtool -K eth0 tx off");
    // Its host's own stack must not answer for the bridge's address.
    theirs.sh("ip link set eth0 arp off");
    let (near, far) = (
        Node::new(ours, 0, underlay, &IPV4, tunnel),
        Node::new(theirs, 1, Underlay::Bridge, &IPV4, tunnel),
    );
    far.pod.sh("ethtool -K eth0 tx off");
    assert_connected(&near.pod, &far.pod, "10.0.0.2");
}

/// The kernel's device takes a packet's policy from its mark, and gives it as the mark.
fn a_kernel_vxlan_device_exchanges_group_policies(underlay: Underlay) {
    let (node, peer) =
        Node::facing_a_host(underlay, &IPV4, "type=vxlan options:key=42 options:exts=gbp");
    peer.sh("ip link add vxlan0 type vxlan id 42 remote 192.0.2.1 dstport 4789 gbp
             nft 'add table inet t; add chain inet t in { type filter hook input priority 0; }'
             nft 'add rule inet t in udp dport 9 meta mark != 0x80123 drop'");
    peer.configure("vxlan0", "10.0.0.2/24");
    node.switch.add_flows(
        "br0",
        "in_port=pod,udp,actions=set_field:0x123->tun_gbp_id,set_field:8->tun_gbp_flags,output:tun0
         in_port=tun0,udp,tun_gbp_id=666,tun_gbp_flags=0x40,actions=drop",
    );
    node.pod.await_ping("10.0.0.2");
    let (near, far) = (Udp::bind(&node.pod, 9), Udp::bind(&peer, 9));
    // The same flow has one policy and then another, also once it is in the shortcut.
    for round in 0..100u8 {
        near.send("10.0.0.2:9", &[round]);
        assert_eq!(far.receive(), [round]);
        for (mark, payload) in [(0x40_029a, 0xff), (if round < 50 { 0 } else { 5 }, round)] {
            far.set_mark(mark);
            far.send("10.0.0.1:9", &[payload]);
        }
        assert_eq!(near.receive(), [round]);
    }
    node.switch.sh("ovs-vsctl remove Interface tun0 options exts");
    far.set_mark(0x40_029a);
    far.send("10.0.0.1:9", b"ignored");
    assert_eq!(near.receive(), b"ignored");
}

fn the_other_underlay_is_a_peer(underlay: Underlay) {
    let other = if matches!(underlay, Underlay::Host) { Underlay::Bridge } else { Underlay::Host };
    carries_traffic([underlay, other], &IPV4, "type=geneve");
}

/// Over a veth, the kernel's device sends frames of up to 64 KiB, with their checksums unfinished.
fn a_kernel_vxlan_device_is_a_peer(underlay: Underlay) {
    for family in [IPV4, IPV6] {
        let tunnel = "type=vxlan options:key=42 options:csum=true";
        let (node, peer) = Node::facing_a_host(underlay, &family, tunnel);
        let remote = family.nodes[0];
        peer.sh(&format!(
            "ip link add vxlan0 type vxlan id 42 remote {remote} dstport 4789 dev eth0"
        ));
        peer.configure("vxlan0", "10.0.0.2/24 fd00::2/64");
        assert_connected(&node.pod, &peer, "10.0.0.2");
        assert_connected(&peer, &node.pod, "fd00::1");

        node.switch.sh("ethtool -K pod tx off; ethtool -K eth0 tx off");
        assert_connected(&node.pod, &peer, "10.0.0.2");
        peer.sh("ethtool -K eth0 tx off");
        assert_connected(&peer, &node.pod, "fd00::1");

        // TCP would get through in the end without the large frames, by sending small ones again.
        let drops = node.switch.sh("ovs-appctl dpctl/show-drops");
        assert!(!drops.contains("bad_"), "{drops}");
    }
}

fn geneve_options_and_keys_are_carried(underlay: Underlay) {
    let family = Family { overhead: IPV4.overhead + 8, ..IPV4 };
    let nodes = Node::pair([underlay; 2], &family, "type=geneve options:key=flow");
    for Node { switch, .. } in &nodes {
        switch.sh("ovs-ofctl add-tlv-map br0 '{class=0xffff,type=1,len=4}->tun_metadata0'");
        switch.add_flows(
            "br0",
            "in_port=pod,actions=set_field:77->tun_id,set_field:0xc0ffee->tun_metadata0,output:tun0
             in_port=tun0,tun_id=77,tun_metadata0=0xc0ffee,actions=output:pod
             priority=1,actions=drop",
        );
    }
    assert_connected(&nodes[0].pod, &nodes[1].pod, "10.0.0.2");
    if let Underlay::Host = underlay {
        nodes[0].assert_uses_the_shortcut();
    }
}

fn bad_tunnel_packets_are_counted_drops(underlay: Underlay) {
    let (node, peer) = Node::facing_a_host(underlay, &IPV4, "type=geneve options:key=5");
    // The kernel's own device drops some of these without counting them.
    node.switch.sh("ovs-vsctl set Open_vSwitch . other_config:shortcut=false");
    node.switch.add_flows("br0", "in_port=tun0,actions=output:pod");
    peer.await_ping("192.0.2.1");
    let sender = Udp::bind(&peer, 0);
    let send = |first_byte: u8, key: u8, len: usize| {
        let header = [first_byte, 0, 0x65, 0x58, 0, 0, key, 0];
        sender.send("192.0.2.1:6081", &[&header[..], &[2; 60]].concat()[..len]);
    };

    let (unknown_version, options_past_the_end) = (0xc0, 0x3f);
    send(unknown_version, 5, 68);
    send(options_past_the_end, 5, 68);
    send(0, 5, 6);
    node.switch.await_drops("bad_tunnel_header", 3);
    send(0, 6, 68);
    node.switch.await_drops("unknown_tunnel", 1);

    send(0, 5, 68);
    wait_until("the good packet", || node.switch.packets("br0", "in_port=tun0", "") > 0);
    assert_eq!(node.switch.packets("br0", "in_port=tun0", ""), 1);
}
