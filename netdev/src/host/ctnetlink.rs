//! The messages about one UDP connection in the kernel's table.

use std::io;
use std::net::{IpAddr, SocketAddr};

use vswitch_conntrack::{Redirection, Zone};
use vswitch_packet::key::ip_proto;

pub const SENDER_AT: usize = 12;
const HEADER_LEN: usize = 16;
/// After netlink's header comes netfilter's, which has the address family.
pub const ATTRIBUTES_AT: usize = HEADER_LEN + 4;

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

const NESTED: u16 = libc::NLA_F_NESTED as u16;

/// Each has exactly one answer.
#[derive(Clone, Copy)]
pub enum Verb {
    Create,
    Update,
    Get,
    Delete,
}

pub struct Request(Vec<u8>);

impl Request {
    /// A request about the entry that has the tuple `ends`.
    pub fn new(verb: Verb, zone: Zone, ends: [SocketAddr; 2]) -> Self {
        let (command, flags) = match verb {
            Verb::Create => (0, libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_EXCL),
            Verb::Update => (0, libc::NLM_F_ACK),
            Verb::Get => (1, 0),
            Verb::Delete => (2, libc::NLM_F_ACK),
        };
        let kind = (libc::NFNL_SUBSYS_CTNETLINK << 8 | command) as u16;
        let mut header = vec![0; ATTRIBUTES_AT];
        header[4..6].copy_from_slice(&kind.to_ne_bytes());
        header[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
        header[HEADER_LEN] = if ends[0].is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
        Self(header).with(ZONE, &zone.0.to_be_bytes()).tuple(TUPLE_ORIGINAL, ends)
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.with(kind, &value.to_be_bytes())
    }

    pub fn tuple(self, kind: u16, ends: [SocketAddr; 2]) -> Self {
        let (mut ip, mut protocol) = (Vec::new(), Vec::new());
        put(&mut protocol, PROTOCOL_NUMBER, &[ip_proto::UDP]);
        for (side, end) in ends.iter().enumerate() {
            match end.ip() {
                IpAddr::V4(address) => put(&mut ip, IPV4[side], &address.octets()),
                IpAddr::V6(address) => put(&mut ip, IPV6[side], &address.octets()),
            }
            put(&mut protocol, PORTS[side], &end.port().to_be_bytes());
        }
        let mut tuple = Vec::new();
        put(&mut tuple, TUPLE_IP | NESTED, &ip);
        put(&mut tuple, TUPLE_PROTOCOL | NESTED, &protocol);
        self.with(kind | NESTED, &tuple)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn with(mut self, kind: u16, value: &[u8]) -> Self {
        put(&mut self.0, kind, value);
        let len = self.0.len() as u32;
        self.0[..4].copy_from_slice(&len.to_ne_bytes());
        self
    }
}

fn put(out: &mut Vec<u8>, kind: u16, value: &[u8]) {
    out.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
    out.extend(value);
    out.resize(out.len().next_multiple_of(4), 0);
}

/// An answer or an event.
pub struct Message<'a> {
    kind: u16,
    /// The socket whose request caused it, or 0 for the kernel.
    pub sender: u32,
    /// An error's code, or netfilter's header.
    first_word: [u8; 4],
    attributes: Attributes<'a>,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, attributes) = bytes.split_first_chunk::<ATTRIBUTES_AT>()?;
        Some(Self {
            kind: u16::from_ne_bytes([header[4], header[5]]),
            sender: u32::from_ne_bytes(*header[SENDER_AT..].first_chunk()?),
            first_word: *header.last_chunk()?,
            attributes: Attributes(attributes),
        })
    }

    pub fn error(&self) -> Option<io::Error> {
        let code = i32::from_ne_bytes(self.first_word).wrapping_neg();
        let is_error = i32::from(self.kind) == libc::NLMSG_ERROR && code != 0;
        is_error.then(|| io::Error::from_raw_os_error(code))
    }

    pub fn status(&self) -> Option<u32> {
        self.attributes.value(STATUS).map(u32::from_be_bytes)
    }

    /// `None` for other protocols, and in zone 0.
    pub fn udp_entry(&self) -> Option<Redirection> {
        Some(Redirection {
            zone: Zone(u16::from_be_bytes(self.attributes.value(ZONE)?)),
            original: self.attributes.find(TUPLE_ORIGINAL)?.udp_ends()?,
            reply: self.attributes.find(TUPLE_REPLY)?.udp_ends()?,
        })
    }
}

#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl Attributes<'_> {
    fn find(self, kind: u16) -> Option<Self> {
        let mut rest = self.0;
        loop {
            let &[a, b, c, d] = rest.first_chunk()?;
            let len = usize::from(u16::from_ne_bytes([a, b]));
            let value = rest.get(4..len)?;
            if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == kind {
                return Some(Self(value));
            }
            rest = rest.get(len.next_multiple_of(4)..)?;
        }
    }

    fn value<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.find(kind)?.0.try_into().ok()
    }

    fn udp_ends(self) -> Option<[SocketAddr; 2]> {
        let (ip, protocol) = (self.find(TUPLE_IP)?, self.find(TUPLE_PROTOCOL)?);
        let end = |side: usize| {
            let ipv4 = ip.value::<4>(IPV4[side]).map(IpAddr::from);
            let address = ipv4.or_else(|| ip.value::<16>(IPV6[side]).map(IpAddr::from))?;
            Some(SocketAddr::new(address, u16::from_be_bytes(protocol.value(PORTS[side])?)))
        };
        (protocol.value(PROTOCOL_NUMBER)? == [ip_proto::UDP]).then_some([end(0)?, end(1)?])
    }
}
