//! A fragment as it arrives.

use vswitch_packet::Packet;
use vswitch_packet::key::{self, eth_type, ip_proto};

use crate::Zone;
use crate::ip::{self, Header};
use crate::packed::PackedU128;

/// What the fragments of one datagram have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DatagramId {
    pub id: u32,
    src: PackedU128,
    dst: PackedU128,
    /// `None` for IPv6, which does not tell datagrams apart by protocol.
    protocol: Option<u8>,
    zone: Zone,
}

impl DatagramId {
    pub fn is_ipv6(&self) -> bool {
        self.protocol.is_none()
    }
}

pub struct Fragment<'a> {
    pub datagram: DatagramId,
    pub header: ip::Fragment,
    /// The IP packet, without padding.
    pub ip: &'a [u8],
    pub ecn: u8,
    /// The input port, whose share of the memory it counts against.
    pub source: u32,
}

impl<'a> Fragment<'a> {
    pub fn parse(packet: &'a Packet, zone: Zone, source: u32) -> Option<Self> {
        let ipv6 = packet.key.get(key::ETH_TYPE) == eth_type::IPV6.into();
        let ip = &packet.bytes()[packet.l3_offset()?..packet.l4_offset()? + packet.l4().len()];
        let Header { src, dst, protocol, len, fragment } = Header::parse(ip, ipv6)?;
        let header = fragment?;
        // RFC 7112: no firewall can judge a first fragment that lacks the transport header.
        if ipv6 && header.offset == 0 && ip.len() - len < min_header_len(protocol) {
            return None;
        }
        let protocol = (!ipv6).then_some(protocol);
        let datagram = DatagramId { id: header.id, src, dst, protocol, zone };
        Some(Self { datagram, header, ip, ecn: packet.key.get(key::IP_ECN) as u8, source })
    }

    /// `None` if there is none, or if other fragments could not follow it.
    pub fn data(&self) -> Option<&'a [u8]> {
        let data = &self.ip[self.header.data..];
        let excess = if self.header.more { data.len() % 8 } else { 0 };
        let data = &data[..data.len() - excess];
        (!data.is_empty() && (excess == 0 || !self.datagram.is_ipv6())).then_some(data)
    }

    /// The IP headers of the whole datagram, if this is its first fragment; lengths aside.
    pub fn whole_headers(&self) -> Vec<u8> {
        let mut headers = self.ip[..self.header.unfragmentable_len].to_vec();
        if self.datagram.is_ipv6() {
            headers[self.header.next_header_at] = self.ip[self.header.unfragmentable_len];
        }
        headers
    }
}

fn min_header_len(protocol: u8) -> usize {
    const NO_NEXT_HEADER: u8 = 59;
    match protocol {
        ip_proto::TCP => 20,
        ip_proto::UDP | ip_proto::ICMPV6 => 8,
        NO_NEXT_HEADER => 0,
        _ => 1,
    }
}
