//! What one packet says about its connection.

use vswitch_packet::Packet;
use vswitch_packet::key::{self, ip_proto};

use crate::quote::Quote;
use crate::tuple::Tuple;
use crate::{Zone, icmp, tcp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tcp(tcp::Kind),
    /// UDP, an ICMP request or any other protocol: it may open a connection.
    Datagram,
    /// An ICMP reply, which cannot open a connection.
    IcmpReply,
    /// An ICMP error. Its tuple is that of an answer to the packet that it quotes.
    IcmpError,
}

pub struct PacketInfo {
    pub tuple: Tuple,
    pub kind: Kind,
}

impl PacketInfo {
    /// `None` if the packet is invalid whatever its connection.
    #[inline(always)]
    pub fn of(packet: &mut Packet, zone: Zone) -> Option<Self> {
        let is_whole_ip = packet.l4_offset().is_some() && packet.key.get(key::IP_FRAG) == 0;
        if !is_whole_ip || !packet.verify_checksum() {
            return None;
        }
        let (mut tuple, transport) = (Tuple::from_key(&packet.key, zone), packet.l4());
        let kind = match tuple.protocol() {
            ip_proto::TCP => Kind::Tcp(tcp::Kind::of(transport)?),
            ip_proto::UDP => is_udp(transport).then_some(Kind::Datagram)?,
            ip_proto::SCTP => (transport.len() >= 12).then_some(Kind::Datagram)?,
            _ if tuple.is_icmp() => read_icmp(&mut tuple, transport)?,
            _ => Kind::Datagram,
        };
        Some(Self { tuple, kind })
    }

    pub fn may_open(&self) -> bool {
        matches!(self.kind, Kind::Datagram | Kind::Tcp(tcp::Kind::Syn | tcp::Kind::Ack))
    }
}

fn is_udp(datagram: &[u8]) -> bool {
    datagram.first_chunk::<8>().is_some_and(|header| {
        (8..=datagram.len()).contains(&u16::from_be_bytes([header[4], header[5]]).into())
    })
}

/// Completes `tuple` from the message. Neighbour discovery and the like are neither queries nor
/// errors: invalid, as in OVS.
#[inline(always)]
fn read_icmp(tuple: &mut Tuple, message: &[u8]) -> Option<Kind> {
    let (&[kind, ..], body) = message.split_first_chunk::<{ icmp::HEADER_LEN }>()?;
    if icmp::is_error(kind, tuple.ipv6()) {
        *tuple = Quote::parse(*tuple, body)?.tuple.reversed();
        return Some(Kind::IcmpError);
    }
    *tuple = tuple.with_icmp_query(message)?;
    Some(if icmp::is_request(kind, tuple.ipv6()) { Kind::Datagram } else { Kind::IcmpReply })
}
