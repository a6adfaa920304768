//! Traces, of flows in the datapath's syntax and in that of `ovs-ofctl`.
//!
//! An input is a flow, and then a payload and actions.

use vswitch_ofproto::inspect::{self, Payload, TraceRequest, TracedPacket};
use vswitch_rig::BRIDGE;

use crate::input;
use crate::testbed::Testbed;

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input);
    let flow = String::from_utf8_lossy(parts.next().expect("there is always one part"));
    let (payload, actions) = (parts.next(), parts.next().map(String::from_utf8_lossy));
    let names = &vswitch_openflow::Names::default();
    // A switch costs a hundred times what parsing does.
    if inspect::frame_of_flow(&flow, payload.map(|it| it.len() as u16)).is_err()
        && vswitch_openflow::Match::parse(&flow, names).is_err()
    {
        return;
    }
    let (testbed, actions) = (Testbed::populated(), actions.as_deref());
    let generated = TracedPacket::Generated(payload.map_or(Payload::Usual, Payload::Given));
    for packet in
        [TracedPacket::None, generated].into_iter().chain(payload.map(TracedPacket::Given))
    {
        let request = TraceRequest {
            bridge: Some(BRIDGE),
            flow: &flow,
            packet,
            actions,
            ..TraceRequest::default()
        };
        let _ = inspect::trace(&testbed.switch, &request);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    const ETHERNET: &str = "in_port(p1),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02)";
    let headers = [
        "eth_type(0x0800),ipv4(src=10.0.0.1/255.0.0.0,proto=6,tos=4,ttl=9,frag=first),tcp(dst=80),tcp_flags(syn)",
        "eth_type(0x86dd),ipv6(dst=fe80::1,proto=58,hlimit=255),icmpv6(type=135),nd(target=fe80::2,sll=02:00:00:00:00:03)",
        "eth_type(0x88a8),vlan(vid=1,pcp=2),encap(eth_type(0x8100),vlan(vid=3),encap(eth_type(0x0806),arp(op=1)))",
        "eth_type(0x8847),mpls(label=1,tc=2,ttl=3,bos=1), packets:1, bytes:2, used:never, actions:drop",
        "recirc_id(0x2),ct_state(+trk-new),ct_zone(5),tunnel(tun_id=0x1,src=192.0.2.1,flags(key)),eth_type(0x0800),ipv4(proto=17),udp(src=1)",
    ];
    let flows = headers
        .map(|own| format!("{ETHERNET},{own}"))
        .into_iter()
        .chain(["in_port=1,sctp6".into()]);
    let parts = |flow: String| {
        [flow.into_bytes(), vec![0; 20], b"push_pbb,encap(mpls),copy_ttl_out,decap(),2".to_vec()]
    };
    flows.map(parts).flat_map(|parts| [input::join(&parts[..1]), input::join(&parts)]).collect()
}
