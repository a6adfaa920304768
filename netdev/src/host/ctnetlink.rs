//! The messages about one connection in the kernel's table.

use std::net::IpAddr;

use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use vswitch_conntrack::{ConnectionId, Flow, TcpPeer, TcpState, Transport, Zone};

use super::attributes::{Attributes, Builder};
use super::nfnetlink::{Message, MessageHead};

const TUPLE_ORIGINAL: u16 = 1;
pub const TUPLE_REPLY: u16 = 2;
pub const STATUS: u16 = 3;
const PROTOCOL_INFO: u16 = 4;
pub const TIMEOUT: u16 = 7;
pub const MARK: u16 = 8;
pub const ZONE: u16 = 18;
const LABELS: u16 = 22;

const TUPLE_IP: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
/// These are for the source, and then the destination.
const IPV4: [u16; 2] = [1, 2];
const IPV6: [u16; 2] = [3, 4];
const PORTS: [u16; 2] = [2, 3];
/// The id, the type and the code.
const ICMP: [u16; 3] = [4, 5, 6];
const ICMPV6: [u16; 3] = [7, 8, 9];

const INFO_TCP: u16 = 1;
const TCP_STATE: u16 = 1;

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
    /// A request about the entry that has the tuple `flow`.
    pub fn new(verb: Verb, zone: Zone, protocol: u8, flow: Flow) -> Self {
        let (command, flags) = match verb {
            Verb::Create => (0, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL),
            Verb::Update => (0, NLM_F_ACK),
            Verb::Get => (1, 0),
            Verb::Delete => (2, NLM_F_ACK),
        };
        let family = if flow.src.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let subsystem = libc::NFNL_SUBSYS_CTNETLINK;
        let heading = MessageHead { subsystem, command, flags, family, resource: 0 };
        let attributes = Builder::default().bytes(ZONE, &zone.0.to_be_bytes());
        Self { heading, attributes }.tuple(TUPLE_ORIGINAL, protocol, flow)
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        Self { attributes: self.attributes.number(kind, value), ..self }
    }

    pub fn tuple(self, kind: u16, protocol: u8, flow: Flow) -> Self {
        let sides = [flow.src, flow.dst].into_iter().enumerate();
        let ip = sides.fold(Builder::default(), |ip, (side, address)| match address {
            IpAddr::V4(address) => ip.bytes(IPV4[side], &address.octets()),
            IpAddr::V6(address) => ip.bytes(IPV6[side], &address.octets()),
        });
        let fields = Builder::default().bytes(PROTOCOL_NUMBER, &[protocol]);
        let fields = match flow.transport {
            Transport::Ports { src, dst } => {
                fields.bytes(PORTS[0], &src.to_be_bytes()).bytes(PORTS[1], &dst.to_be_bytes())
            }
            Transport::Icmp { id, kind, code } => {
                let icmp = if flow.src.is_ipv4() { ICMP } else { ICMPV6 };
                let fields = fields.bytes(icmp[0], &id.to_be_bytes());
                fields.bytes(icmp[1], &[kind]).bytes(icmp[2], &[code])
            }
        };
        let tuple = Builder::default().nested(TUPLE_IP, ip).nested(TUPLE_PROTOCOL, fields);
        Self { attributes: self.attributes.nested(kind, tuple), ..self }
    }

    pub fn tcp(self, peers: Option<[TcpPeer; 2]>) -> Self {
        let Some(peers) = peers else { return self };
        let state = Builder::default().bytes(TCP_STATE, &[linux_state(peers)]);
        let info = Builder::default().nested(INFO_TCP, state);
        Self { attributes: self.attributes.nested(PROTOCOL_INFO, info), ..self }
    }

    pub fn labels(self, labels: u128) -> Self {
        Self { attributes: self.attributes.bytes(LABELS, &labels.to_le_bytes()), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.heading.request(&self.attributes)
    }
}

pub fn status(message: &Message) -> Option<u32> {
    message.attributes.value(STATUS).map(u32::from_be_bytes)
}

/// `None` in zone 0.
pub fn connection(Message { attributes, .. }: &Message) -> Option<ConnectionId> {
    let zone = Zone(u16::from_be_bytes(attributes.value(ZONE)?));
    let (protocol, original) = flow(attributes.find(TUPLE_ORIGINAL)?)?;
    let (_, reply) = flow(attributes.find(TUPLE_REPLY)?)?;
    Some(ConnectionId { zone, protocol, original, reply })
}

/// With its protocol.
fn flow(tuple: Attributes) -> Option<(u8, Flow)> {
    let (ip, fields) = (tuple.find(TUPLE_IP)?, tuple.find(TUPLE_PROTOCOL)?);
    let [src, dst] = [0, 1].map(|side| {
        let ipv4 = ip.value::<4>(IPV4[side]).map(IpAddr::from);
        ipv4.or_else(|| ip.value::<16>(IPV6[side]).map(IpAddr::from))
    });
    let byte = |kind| fields.value(kind).map(u8::from_be_bytes);
    let word = |kind| fields.value(kind).map(u16::from_be_bytes);
    let icmp = |[id, kind, code]: [u16; 3]| {
        Some(Transport::Icmp { id: word(id)?, kind: byte(kind)?, code: byte(code)? })
    };
    let [src_port, dst_port] = PORTS.map(|kind| word(kind).unwrap_or(0));
    let ports = Transport::Ports { src: src_port, dst: dst_port };
    let transport = icmp(ICMP).or_else(|| icmp(ICMPV6)).unwrap_or(ports);
    Some((byte(PROTOCOL_NUMBER)?, Flow { src: src?, dst: dst?, transport }))
}

/// Linux's one state for both ends, from `enum tcp_conntrack`.
fn linux_state([one, other]: [TcpPeer; 2]) -> u8 {
    use TcpState::{Closed, Closing, Established, FinWait2, SynSent, TimeWait};
    let [syn_sent, syn_received, established, fin_wait] = [1, 2, 3, 4];
    let [close_wait, last_ack, time_wait, close] = [5, 6, 7, 8];
    match (one.state.min(other.state), one.state.max(other.state)) {
        (_, TimeWait) => close,
        (FinWait2, _) => time_wait,
        (Closing, _) => last_ack,
        (_, FinWait2) => close_wait,
        (_, Closing) => fin_wait,
        (SynSent, _) => syn_received,
        (_, Established) => established,
        (_, Closed | SynSent) => syn_sent,
    }
}
