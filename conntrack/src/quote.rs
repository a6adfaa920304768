//! The start of the offending packet, which an ICMP error carries as its body.

use crate::ip::Header;
use crate::tuple::{Tuple, has_ports};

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
            tuple = tuple.with_icmp_query(transport)?;
        } else if has_ports(protocol) {
            let &[a, b, c, d] = transport.first_chunk()?;
            tuple = tuple.with_ports(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        }
        Some(Self { tuple, transport: header.len })
    }
}
