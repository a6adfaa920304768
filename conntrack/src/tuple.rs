//! What identifies one direction of a connection.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use vswitch_packet::Key;
use vswitch_packet::key::{self, eth_type, ip_proto};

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

    /// Splits a pair, ordered by direction, into the sender's and the receiver's.
    pub fn split<T>(self, [original, reply]: &mut [T; 2]) -> (&mut T, &mut T) {
        match self {
            Self::Original => (original, reply),
            Self::Reply => (reply, original),
        }
    }
}

/// A `u128` without the alignment, which would pad every connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wide([u64; 2]);

impl Wide {
    pub fn get(self) -> u128 {
        u128::from(self.0[1]) << 64 | u128::from(self.0[0])
    }
}

impl From<u128> for Wide {
    fn from(value: u128) -> Self {
        Self([value as u64, (value >> 64) as u64])
    }
}

impl From<IpAddr> for Wide {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => u128::from(address.to_bits()).into(),
            IpAddr::V6(address) => address.to_bits().into(),
        }
    }
}

/// An ICMP query has its id in `src_port`, and its type and code in `dst_port`. Other protocols
/// without ports have zeros.
#[derive(Clone, Copy, Debug, Eq)]
#[repr(C)]
pub struct Tuple {
    pub src: Wide,
    pub dst: Wide,
    pub src_port: u16,
    pub dst_port: u16,
    pub zone: Zone,
    pub protocol: u8,
    pub ipv6: bool,
}

impl Tuple {
    /// The tuple of an IP packet. For ICMP only the addresses are right: the key lacks the id.
    #[inline(always)]
    pub fn from_key(key: &Key, zone: Zone) -> Option<Self> {
        let (ipv6, src, dst) = match key.get(key::ETH_TYPE) as u16 {
            eth_type::IPV4 => (false, key.get(key::IPV4_SRC), key.get(key::IPV4_DST)),
            eth_type::IPV6 => (true, key.get(key::IPV6_SRC), key.get(key::IPV6_DST)),
            _ => return None,
        };
        let protocol = key.get(key::IP_PROTO) as u8;
        let port = |bits| if has_ports(protocol) { key.get(bits) as u16 } else { 0 };
        let (src_port, dst_port) = (port(key::TP_SRC), port(key::TP_DST));
        Some(Self { src: src.into(), dst: dst.into(), src_port, dst_port, zone, protocol, ipv6 })
    }

    pub fn is_icmp(&self) -> bool {
        self.protocol == if self.ipv6 { ip_proto::ICMPV6 } else { ip_proto::ICMP }
    }

    /// The tuple of an answer.
    #[inline(always)]
    pub fn reversed(&self) -> Self {
        let (src_port, dst_port) = if self.is_icmp() {
            let [kind, code] = self.dst_port.to_be_bytes();
            let answer = icmp::counterpart(kind, self.ipv6).unwrap_or(kind);
            (self.src_port, u16::from_be_bytes([answer, code]))
        } else {
            (self.dst_port, self.src_port)
        };
        Self { src: self.dst, dst: self.src, src_port, dst_port, ..*self }
    }

    /// `address`, in this tuple's family.
    pub fn ip(&self, address: Wide) -> IpAddr {
        if self.ipv6 {
            Ipv6Addr::from_bits(address.get()).into()
        } else {
            Ipv4Addr::from_bits(address.get() as u32).into()
        }
    }

    /// All but the addresses.
    #[inline(always)]
    fn rest(&self) -> u64 {
        u64::from(self.src_port)
            | u64::from(self.dst_port) << 16
            | u64::from(self.zone.0) << 32
            | u64::from(self.protocol) << 48
            | u64::from(self.ipv6) << 56
    }
}

impl PartialEq for Tuple {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.rest() == other.rest()
            && self.src.get() == other.src.get()
            && self.dst.get() == other.dst.get()
    }
}

impl Hash for Tuple {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.src.get());
        state.write_u128(self.dst.get());
        state.write_u64(self.rest());
    }
}

pub fn has_ports(protocol: u8) -> bool {
    matches!(protocol, ip_proto::TCP | ip_proto::UDP | ip_proto::SCTP)
}
