//! ICMP and ICMPv6: queries, and the packets that errors quote.

use crate::ip::Header;
use crate::tuple::{Tuple, has_ports};

pub const HEADER_LEN: usize = 8;
pub const CHECKSUM: usize = 2;
pub const ID: usize = 4;

/// Request and reply types: echo, timestamp, information and address mask.
const QUERIES_V4: &[(u8, u8)] = &[(8, 0), (13, 14), (15, 16), (17, 18)];
/// Echo and node information.
const QUERIES_V6: &[(u8, u8)] = &[(128, 129), (139, 140)];

fn queries(ipv6: bool) -> impl Iterator<Item = (u8, u8)> {
    if ipv6 { QUERIES_V6 } else { QUERIES_V4 }.iter().copied()
}

pub fn is_request(kind: u8, ipv6: bool) -> bool {
    queries(ipv6).any(|(request, _)| request == kind)
}

/// The reply type of a request type, and the other way round.
pub fn counterpart(kind: u8, ipv6: bool) -> Option<u8> {
    let mut pairs = queries(ipv6).flat_map(|(request, reply)| [(request, reply), (reply, request)]);
    pairs.find(|&(one, _)| one == kind).map(|(_, other)| other)
}

pub fn is_error(kind: u8, ipv6: bool) -> bool {
    if ipv6 { matches!(kind, 1..=4) } else { matches!(kind, 3..=5 | 11 | 12) }
}

/// `tuple`, with the id, type and code of `message` if that is a request or a reply.
pub fn query(tuple: Tuple, message: &[u8]) -> Option<Tuple> {
    let &[kind, code, _, _, id_high, id_low, _, _] = message.first_chunk()?;
    counterpart(kind, tuple.ipv6())?;
    let id = u16::from_be_bytes([id_high, id_low]);
    Some(tuple.with_ports(id, u16::from_be_bytes([kind, code])))
}

/// The packet that an error complains of.
pub struct Quote {
    pub tuple: Tuple,
    /// Where its transport header starts, counted from its IP header.
    pub transport: usize,
}

impl Quote {
    /// Parses the body of an error that has the addresses of `outer`.
    pub fn parse(outer: Tuple, body: &[u8]) -> Option<Self> {
        let header = Header::parse(body, outer.ipv6())?;
        // An error goes to the sender of the packet. Any other could cross a firewall as related.
        if header.src != outer.dst || header.fragment.is_some_and(|piece| piece.offset > 0) {
            return None;
        }
        let (src, dst, protocol) = (header.src, header.dst, header.protocol);
        let mut tuple = Tuple::new(outer.zone(), outer.ipv6(), protocol, src, dst);
        let transport = body.get(header.len..)?;
        if tuple.is_icmp() {
            tuple = query(tuple, transport)?;
        } else if has_ports(protocol) {
            let &[a, b, c, d] = transport.first_chunk()?;
            tuple = tuple.with_ports(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        }
        Some(Self { tuple, transport: header.len })
    }
}
