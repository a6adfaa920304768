//! The messages about one UDP connection in the kernel's table.

use std::net::{IpAddr, SocketAddr};

use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use vswitch_conntrack::{UdpDnat, Zone};
use vswitch_packet::key::ip_proto;

use super::attributes::{Attributes, Builder};
use super::nfnetlink::{Message, MessageHead};

const TUPLE_ORIGINAL: u16 = 1;
pub const TUPLE_REPLY: u16 = 2;
pub const STATUS: u16 = 3;
pub const TIMEOUT: u16 = 7;
pub const MARK: u16 = 8;
pub const ZONE: u16 = 18;

const TUPLE_IP: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
/// These are for the source, and then the destination.
const IPV4: [u16; 2] = [1, 2];
const IPV6: [u16; 2] = [3, 4];
const PORTS: [u16; 2] = [2, 3];

/// Each has exactly one answer.
#[derive(Clone, Copy)]
pub enum Verb {
    Create,
    Update,
    Get,
    Delete,
}

pub struct Request {
    heading: MessageHead,
    attributes: Builder,
}

impl Request {
    /// A request about the entry that has the tuple `ends`.
    pub fn new(verb: Verb, zone: Zone, ends: [SocketAddr; 2]) -> Self {
        let (command, flags) = match verb {
            Verb::Create => (0, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL),
            Verb::Update => (0, NLM_F_ACK),
            Verb::Get => (1, 0),
            Verb::Delete => (2, NLM_F_ACK),
        };
        let family = if ends[0].is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let subsystem = libc::NFNL_SUBSYS_CTNETLINK;
        let heading = MessageHead { subsystem, command, flags, family, resource: 0 };
        let attributes = Builder::default().bytes(ZONE, &zone.0.to_be_bytes());
        Self { heading, attributes }.tuple(TUPLE_ORIGINAL, ends)
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        Self { attributes: self.attributes.number(kind, value), ..self }
    }

    pub fn tuple(self, kind: u16, ends: [SocketAddr; 2]) -> Self {
        let mut ip = Builder::default();
        let mut protocol = Builder::default().bytes(PROTOCOL_NUMBER, &[ip_proto::UDP]);
        for (side, end) in ends.iter().enumerate() {
            ip = match end.ip() {
                IpAddr::V4(address) => ip.bytes(IPV4[side], &address.octets()),
                IpAddr::V6(address) => ip.bytes(IPV6[side], &address.octets()),
            };
            protocol = protocol.bytes(PORTS[side], &end.port().to_be_bytes());
        }
        let tuple = Builder::default().nested(TUPLE_IP, ip).nested(TUPLE_PROTOCOL, protocol);
        Self { attributes: self.attributes.nested(kind, tuple), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.heading.request(&self.attributes)
    }
}

pub fn status(message: &Message) -> Option<u32> {
    message.attributes.value(STATUS).map(u32::from_be_bytes)
}

/// `None` for other protocols, and in zone 0.
pub fn udp_entry(Message { attributes, .. }: &Message) -> Option<UdpDnat> {
    Some(UdpDnat {
        zone: Zone(u16::from_be_bytes(attributes.value(ZONE)?)),
        original: udp_ends(attributes.find(TUPLE_ORIGINAL)?)?,
        reply: udp_ends(attributes.find(TUPLE_REPLY)?)?,
    })
}

fn udp_ends(tuple: Attributes) -> Option<[SocketAddr; 2]> {
    let (ip, protocol) = (tuple.find(TUPLE_IP)?, tuple.find(TUPLE_PROTOCOL)?);
    let end = |side: usize| {
        let ipv4 = ip.value::<4>(IPV4[side]).map(IpAddr::from);
        let address = ipv4.or_else(|| ip.value::<16>(IPV6[side]).map(IpAddr::from))?;
        Some(SocketAddr::new(address, u16::from_be_bytes(protocol.value(PORTS[side])?)))
    };
    (protocol.value(PROTOCOL_NUMBER)? == [ip_proto::UDP]).then_some([end(0)?, end(1)?])
}
