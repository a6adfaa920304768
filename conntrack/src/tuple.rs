//! What identifies one direction of a connection.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use vswitch_packet::Key;
use vswitch_packet::key::{self, eth_type, ip_proto};

use crate::packed::PackedU128;
use crate::{Zone, icmp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Original,
    Reply,
}

impl Direction {
    pub fn opposite(self) -> Self {
        match self {
            Self::Original => Self::Reply,
            Self::Reply => Self::Original,
        }
    }

    /// Splits a pair, ordered by direction, into the sender's element and the receiver's.
    pub fn split<T>(self, [original, reply]: &mut [T; 2]) -> (&mut T, &mut T) {
        match self {
            Self::Original => (original, reply),
            Self::Reply => (reply, original),
        }
    }
}

/// An ICMP query has its id as its source port, and its type and code as its destination port.
/// Other protocols without ports have zeros.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Tuple {
    pub src: PackedU128,
    pub dst: PackedU128,
    /// From the top: family, protocol, zone, source port and destination port. Separate fields
    /// would be written one by one and read as a word, which stalls the processor.
    rest: u64,
}

impl Tuple {
    /// A tuple whose ports are zero.
    #[inline(always)]
    pub fn new(zone: Zone, ipv6: bool, protocol: u8, src: PackedU128, dst: PackedU128) -> Self {
        let rest = u64::from(ipv6) << 56 | u64::from(protocol) << 48 | u64::from(zone.0) << 32;
        Self { src, dst, rest }
    }

    /// The tuple of an IP packet. For ICMP only the addresses are right: the key lacks the id.
    #[inline(always)]
    pub fn from_key(key: &Key, zone: Zone) -> Self {
        let ipv6 = key.get(key::ETH_TYPE) == eth_type::IPV6.into();
        let (src, dst) = match ipv6 {
            true => (key.get(key::IPV6_SRC), key.get(key::IPV6_DST)),
            false => (key.get(key::IPV4_SRC), key.get(key::IPV4_DST)),
        };
        let protocol = key.get(key::IP_PROTO) as u8;
        let tuple = Self::new(zone, ipv6, protocol, src.into(), dst.into());
        if !has_ports(protocol) {
            std::hint::cold_path();
            return tuple;
        }
        tuple.with_ports(key.get(key::TP_SRC) as u16, key.get(key::TP_DST) as u16)
    }

    #[inline(always)]
    pub fn with_ports(self, src: u16, dst: u16) -> Self {
        Self { rest: self.rest >> 32 << 32 | u64::from(src) << 16 | u64::from(dst), ..self }
    }

    /// Takes the id, type and code of an ICMP `message`. `None` unless it is a request or a reply.
    pub fn with_icmp_query(self, message: &[u8]) -> Option<Self> {
        let &[kind, code, _, _, id_high, id_low, _, _] = message.first_chunk()?;
        icmp::counterpart(kind, self.ipv6())?;
        let id = u16::from_be_bytes([id_high, id_low]);
        Some(self.with_ports(id, u16::from_be_bytes([kind, code])))
    }

    pub fn with_addresses(self, src: PackedU128, dst: PackedU128) -> Self {
        Self { src, dst, ..self }
    }

    pub fn ipv6(&self) -> bool {
        self.rest >> 56 != 0
    }

    pub fn protocol(&self) -> u8 {
        (self.rest >> 48) as u8
    }

    pub fn zone(&self) -> Zone {
        Zone((self.rest >> 32) as u16)
    }

    pub fn src_port(&self) -> u16 {
        (self.rest >> 16) as u16
    }

    pub fn dst_port(&self) -> u16 {
        self.rest as u16
    }

    pub fn is_icmp(&self) -> bool {
        self.protocol() == if self.ipv6() { ip_proto::ICMPV6 } else { ip_proto::ICMP }
    }

    /// The tuple of an answer.
    #[inline(always)]
    pub fn reversed(&self) -> Self {
        let (src_port, dst_port) = if self.is_icmp() {
            let [kind, code] = self.dst_port().to_be_bytes();
            let answer = icmp::counterpart(kind, self.ipv6()).unwrap_or(kind);
            (self.src_port(), u16::from_be_bytes([answer, code]))
        } else {
            (self.dst_port(), self.src_port())
        };
        self.with_addresses(self.dst, self.src).with_ports(src_port, dst_port)
    }

    /// The source and the destination.
    pub fn ends(&self) -> [SocketAddr; 2] {
        [(self.ip(self.src), self.src_port()).into(), (self.ip(self.dst), self.dst_port()).into()]
    }

    /// `address`, in this tuple's family.
    pub fn ip(&self, address: PackedU128) -> IpAddr {
        if self.ipv6() {
            Ipv6Addr::from_bits(address.get()).into()
        } else {
            Ipv4Addr::from_bits(address.get() as u32).into()
        }
    }
}

impl PartialEq for Tuple {
    /// Without a branch for each field.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let addresses = (self.src.get() ^ other.src.get()) | (self.dst.get() ^ other.dst.get());
        addresses | u128::from(self.rest ^ other.rest) == 0
    }
}

/// Both directions hash alike, so a connection that is not translated needs only one bucket.
impl Hash for Tuple {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (src, dst) = (self.src.get(), self.dst.get());
        let lower = std::hint::select_unpredictable(src < dst, src, dst);
        let (src_port, dst_port) = (self.src_port(), self.dst_port());
        state.write_u128(lower);
        state.write_u128(src ^ dst);
        state.write_u64(self.with_ports(src_port.min(dst_port), src_port ^ dst_port).rest);
    }
}

pub fn has_ports(protocol: u8) -> bool {
    matches!(protocol, ip_proto::TCP | ip_proto::UDP | ip_proto::SCTP)
}
