//! Values and helpers that several tests share.

use std::borrow::Cow;
use std::time::Duration;

use vswitch_openflow::message::text::{parse_flow, parse_group};
use vswitch_openflow::message::*;
use vswitch_openflow::{Match, Names, OfPort, PacketInReason, TableId, Version};
use vswitch_packet::Mac;

pub const XID: Xid = Xid(7);
pub const COUNTS: Counts = Counts { packets: 3, bytes: 180 };
pub const AGE: Duration = Duration::from_millis(5250);
pub const FRAME: &str = "ffffffffffff02000000000188b5cafe";

/// Hex in which blanks mean nothing.
pub fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

/// A message with a correct header and the xid [`XID`].
pub fn message(version: Version, kind: u8, body: &str) -> Vec<u8> {
    let body = bytes(body);
    let len = (body.len() as u16 + 8).to_be_bytes();
    [&[version.wire(), kind][..], &len, &XID.0.to_be_bytes(), &body].concat()
}

pub fn nxm(version: Version) -> Codec {
    let mut codec = Codec::new(version);
    codec.apply(FormatRequest::FlowFormat(FlowEncoding::Nxm));
    codec
}

pub fn encode(codec: &Codec, request: &Request) -> Vec<u8> {
    let mut out = Vec::new();
    codec.encode_request(XID, request, &mut out).unwrap();
    out
}

/// The bytes with which a switch gives `reply` to the message `request`.
pub fn answer(codec: &Codec, request: &[u8], reply: &Reply) -> Vec<u8> {
    let mut out = Vec::new();
    assert_eq!(codec.encode_reply(codec.decode_request(request).unwrap().0, reply, &mut out), 0);
    out
}

pub fn matches(text: &str) -> Match {
    Match::parse(text, &Names::default()).unwrap()
}

pub fn flow_mod(line: &str) -> FlowMod {
    parse_flow(line, None, &Names::default()).unwrap()
}

pub fn group_mod(line: &str) -> GroupMod {
    parse_group(line, None, &Names::default()).unwrap()
}

pub fn group(line: &str) -> Group {
    let GroupMod::Add(group) = group_mod(line) else { panic!("{line} does not add") };
    group
}

pub fn flow(line: &str) -> FlowStats<'static> {
    let flow = flow_mod(line);
    FlowStats {
        table: flow.table(),
        priority: flow.priority,
        matches: Cow::Owned(flow.filter.matches),
        cookie: flow.cookie.unwrap(),
        idle_timeout: flow.idle_timeout,
        hard_timeout: flow.hard_timeout,
        importance: flow.importance,
        flags: flow.flags,
        duration: AGE,
        idle_age: Some(1),
        hard_age: Some(2),
        counts: COUNTS,
        actions: flow.actions,
    }
}

pub fn port() -> PortDesc {
    let modes = LinkModes::FULL_10GB | LinkModes::COPPER;
    let (current_kbps, max_kbps) = (10_000_000, 10_000_000);
    PortDesc {
        port: OfPort(1),
        mac: Mac([2, 0, 0, 0, 0, 1]),
        name: "p1".into(),
        config: PortConfig::NO_FWD,
        state: PortState::LINK_DOWN,
        link: Link { current: modes, supported: modes, current_kbps, max_kbps, ..Link::default() },
    }
}

pub fn table(number: u8) -> TableFeatures {
    TableFeatures { table: TableId(number), name: format!("t{number}"), max_entries: 1000 }
}

pub fn packet_in() -> PacketIn {
    PacketIn {
        table: TableId(2),
        cookie: Some(0x77),
        metadata: matches("in_port=1,reg1=5"),
        ..PacketIn::new(bytes(FRAME), PacketInReason::Action)
    }
}
