//! What the agent's decoders need. These tests provoke the messages, and `mock::decode` refuses all
//! that the agent would not survive.

use std::net::Ipv6Addr;

use etherparse::{NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};
use vswitch_openflow::Version::V15;
use vswitch_tests::{Connection, Host, RawSocket, TcpServer, Udp, require};

use crate::mock::cluster::Cluster;
use crate::mock::decode::*;
use crate::mock::node::{MTU, Node};
use crate::mock::wire::*;

#[test]
fn registers_come_in_pairs_with_the_even_one_on_top() {
    require!();
    let mut node = Node::start();
    node.of.commit_flows(
        "udp actions=set_field:0xa->reg0,set_field:0xb->reg1,set_field:0xc->reg5,\
         set_field:0xd->reg8,set_field:0xe0000000000000000000000f->xxreg3,controller(id=AGENT)",
    );
    node.of.inject(&udp_frame(1, b""));
    let pairs = [(0, 0xa, 0xb), (2, 0, 0xc), (4, 0xd, 0), (6, 0, 0xe000_0000), (7, 0, 0xf)];
    let pairs =
        pairs.map(|(index, high, low): (u8, u32, u32)| ((0x8001, index), bytes![high, low]));
    let mut expected = Fields::from(pairs);
    expected.insert(IN_PORT, bytes![CONTROLLER]);
    assert_eq!(node.of.packet_in().fields, expected);
}

/// A node whose tunnel is port 32768, and a host that reaches it at 192.168.0.1 and fd00::1.
fn node_with_neighbour() -> (Node, Host) {
    let mut node = Node::start();
    node.add_tunnel(32768);
    let neighbour = node.switch.pod("uplink", "", "192.168.0.2/24 fd00::2/64");
    node.switch.configure("uplink", "192.168.0.1/24 fd00::1/64");
    (node, neighbour)
}

/// A Geneve datagram of network 5.
fn geneve(flags: u8, frame: &[u8]) -> Vec<u8> {
    bytes![0u8, flags, 0x6558u16, 5u32 << 8, frame]
}

#[test]
fn metadata_has_what_the_handlers_read() {
    require!();
    let (mut node, neighbour) = node_with_neighbour();
    let commit = "exec(set_field:0x10->ct_mark,set_field:0x300000000->ct_label)";
    node.of.commit_flows(&format!(
        "udp actions=ct(commit,table=1,zone=65520,nat(dst=10.0.0.9:5353),{commit})
         udp6 actions=ct(commit,table=1,zone=65510,nat(dst=[fd01::9]:5353),{commit})
         table=1 actions=set_field:0x80000001->pkt_mark,controller(id=AGENT)"
    ));
    let v6 = |text: &str| text.parse::<Ipv6Addr>().unwrap().octets();
    let mut frame_v6 = Vec::new();
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6(v6("fd01::1"), v6("fd01::2"), 64);
    ip.udp(1, 53).write(&mut frame_v6, b"").unwrap();
    let addresses_v4 = [
        (TUN_DST, vec![192, 168, 0, 1]),
        (CT_NW_SRC, vec![10, 0, 0, 1]),
        (CT_NW_DST, vec![10, 0, 0, 2]),
    ];
    let addresses_v6 = [(110, "fd00::1"), (122, "fd01::1"), (123, "fd01::2")]
        .map(|(number, address)| ((1, number), v6(address).to_vec()));
    let common = [
        (IN_PORT, bytes![32768u32]),
        (TUNNEL_ID, bytes![5u64]),
        (PKT_MARK, bytes![0x8000_0001u32]),
        (CT_MARK, bytes![0x10u32]),
        (CT_LABEL, bytes![3u128 << 32]),
        (CT_TP_DST, bytes![53u16]),
    ];
    for (tunnel, frame, addresses) in [
        ("192.168.0.1:6081", udp_frame(1, b""), addresses_v4),
        ("[fd00::1]:6081", frame_v6, addresses_v6),
    ] {
        Udp::bind(&neighbour, 0).send(tunnel, &geneve(0, &frame));
        let fields = node.of.packet_in().fields;
        for (field, value) in common.iter().chain(&addresses) {
            assert_eq!(fields.get(field), Some(value), "field {field:?} through {tunnel}");
        }
    }
}

#[test]
fn metadata_leaves_out_tunnel_flags_hashes_and_recirculation() {
    require!();
    let (mut node, neighbour) = node_with_neighbour();
    node.of.commit_with_groups(
        "group_id=1,type=select,bucket=actions=resubmit(,2),bucket=actions=resubmit(,2)",
        "udp actions=ct(table=1,zone=65520)
         table=1 actions=group:1
         table=2 actions=controller(id=AGENT)",
    );
    let sender = Udp::bind(&neighbour, 0);
    // The top bit marks a control packet.
    for flags in [0, 0x80] {
        sender.send("192.168.0.1:6081", &geneve(flags, &udp_frame(1, b"")));
        assert_eq!(node.of.packet_in().fields[&TUNNEL_ID], bytes![5u64]);
    }
}

#[test]
fn flow_dumps_use_standard_fields_where_the_agent_cannot_read_niciras() {
    require!();
    let mut node = Node::start();
    // Each match, and a standard field that its dump must have.
    let matches = [
        ("in_port=7", 0),
        ("dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02", 4),
        ("vlan_tci=0x1000/0x1000", 6),
        ("dl_vlan=2", 6),
        ("ip,ip_dscp=7", 8),
        ("ip,nw_src=10.0.0.0/8,ct_state=+trk+est,ct_nw_dst=10.96.0.0/12,ct_mark=1/1", 11),
        ("ipv6,ipv6_dst=fd00::/8,ct_label=1/1,xxreg3=1,conj_id=2,pkt_mark=1/0xff", 27),
        ("udp,tp_dst=0x1f40/0xfff8,reg0=1/0xf", 16),
        ("sctp,tp_dst=80", 18),
        ("tcp,tcp_flags=+syn-ack", 42),
        ("icmp,icmp_type=8,icmp_code=0", 19),
        ("icmp6,icmp_type=135,icmp_code=0", 29),
        ("arp,arp_op=1,arp_spa=10.0.0.1,arp_tpa=10.0.0.2,arp_sha=02:00:00:00:00:01", 21),
        ("tun_id=5,tun_dst=192.168.0.1", 38),
    ];
    for (table, (text, field)) in (1..).zip(matches) {
        node.of.commit_flows(&format!("table={table},{text} actions=drop"));
        let fields = &node.of.dump(table, 0, 0)[0].fields;
        assert!(fields.contains_key(&(0x8000, field)), "{text} is dumped as {fields:?}");
    }
}

#[test]
fn metadata_has_no_class_0_field_and_no_packet_type_before_the_userdata() {
    require!();
    let mut node = Node::start();
    node.of
        .commit_flows("udp actions=ct(table=1)\ntable=1 actions=controller(id=AGENT,userdata=04)");
    node.of.inject(&udp_frame(1, b""));
    let packet_in = node.of.packet_in();
    // These two have a form in class 0 as well.
    assert_eq!(packet_in.fields[&IN_PORT], bytes![CONTROLLER]);
    assert_eq!(packet_in.fields[&ETH_TYPE], bytes![0x0800u16]);
    assert_eq!(packet_in.userdata(), [4]);
}

#[test]
fn a_packet_in_has_only_known_properties_and_is_the_only_nicira_message() {
    require!();
    let mut node = Node::with_stopped_clock(V15);
    node.of.commit_flows("hard_timeout=1,udp actions=controller(id=AGENT,userdata=02,pause)");
    node.of.inject(&udp_frame(1, b""));
    let kinds: Vec<_> = node.of.packet_in().properties.into_keys().collect();
    assert_eq!(kinds, [PACKET, TABLE_ID, REASON, METADATA, USERDATA, CONTINUATION]);

    // Neither an expiry nor another client's changes bring a message.
    node.switch.sh("ovs-appctl time/warp 2000");
    node.ofctl("add-tlv-map br-int '{class=0xffff,type=0,len=4}->tun_metadata0'");
    node.ofctl("del-flows br-int");
    node.of.settle();
}

#[test]
fn packets_come_whole_with_no_padding_or_tag_added() {
    require!();
    let mut node = Node::start();
    let pod = node.add_pod("pod", "02:00:00:00:00:01", "10.0.0.1");
    node.of.commit_flows(
        "priority=0 actions=drop
         dl_dst=02:00:00:00:00:02 actions=push_vlan:0x8100,pop_vlan,controller(id=AGENT)",
    );
    let short = udp_frame(1, b"");
    let (macs, sender) = (&short[..12], &short[6..12]);
    let request =
        bytes![1u16, 0x0800u16, [6, 4], 1u16, sender, [10, 0, 0, 1], [0; 6], [10, 0, 0, 2]];
    let arp = bytes![macs, 0x0806u16, request];
    let socket = RawSocket::open(&pod, "eth0");
    for frame in [&arp, &short, &udp_frame(1, &[7; MTU - 28])] {
        socket.send(frame);
        let packet_in = node.of.packet_in();
        assert_eq!(packet_in.packet(), frame);
        assert!(!packet_in.properties.contains_key(&FULL_LEN));
    }
}

#[test]
fn large_tcp_frames_are_segmented_before_they_reach_the_agent() {
    const LEN: usize = 100_000;
    require!();
    let Cluster { mut node, client, servers } = Cluster::start();
    node.of.commit_flows("table=3,tcp,tp_dst=80 actions=controller(id=AGENT),goto_table:4");
    let _server = TcpServer::start(&servers[0], 80);
    Connection::open(&client, "10.10.0.3:80").echo(LEN);
    let frames: usize = client.attribute("eth0", "statistics/tx_packets").parse().unwrap();
    assert!(frames < LEN / MTU, "the pod sent {frames} frames, so none may have been large");

    let mut seen = 0;
    while seen < LEN {
        let packet_in = node.of.packet_in();
        assert!(packet_in.packet().len() <= 14 + MTU, "{} bytes", packet_in.packet().len());
        let PacketHeaders { net, transport, payload, .. } =
            PacketHeaders::from_ethernet_slice(packet_in.packet()).unwrap();
        let (Some(NetHeaders::Ipv4(ip, _)), Some(TransportHeader::Tcp(tcp))) = (net, transport)
        else {
            panic!("not TCP: {packet_in:?}");
        };
        assert_eq!(tcp.calc_checksum_ipv4(&ip, payload.slice()), Ok(tcp.checksum));
        seen += payload.slice().len();
    }
}

#[test]
fn all_parts_of_a_reply_have_the_xid_that_keeps_them_in_order() {
    require!();
    let mut node = Node::start();
    node.of.commit_flows(&String::from_iter(
        (0..2000).map(|n| format!("table=1,reg0={n} actions=drop\n")),
    ));
    let filter = bytes![1u8, [0; 3], ANY, ANY, 0u32, 0u64, 0u64, property(1, &[])];
    let xid = node.of.send(&Message::multipart(FLOW_DESC, 0, &filter));
    let (mut parts, mut flows, mut more) = (0, 0, true);
    while more {
        let (answered, part) = node.of.reply_with_xid();
        assert_eq!((answered, part.kind), (xid, MULTIPART_REPLY));
        (parts, flows) = (parts + 1, flows + items(&part.body[8..], 0).count());
        more = part.body[2..4] == bytes![MORE];
    }
    assert!(parts > 1 && flows == 2000, "{flows} flows in {parts} parts");
}
