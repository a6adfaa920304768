//! Where a frame's headers are.
//!
//! Extraction checks every length once and records the result here. A header that the layout names
//! is whole and inside the frame, so the rest of the crate indexes it without further checks.

use std::ops::Range;

use crate::checksum::{self, LittleEndianSum};
use crate::key::ip_proto;

pub(crate) const ETHERNET_LEN: usize = 14;
/// The two addresses, which is also where the first type or tag is.
pub(crate) const MACS_LEN: usize = 12;
/// A VLAN tag or an MPLS label stack entry.
pub(crate) const TAG_LEN: usize = 4;
pub(crate) const IPV4_LEN: usize = 20;
pub(crate) const IPV4_CHECKSUM: usize = 10;
pub(crate) const IPV6_LEN: usize = 40;
pub(crate) const TCP_LEN: usize = 20;
pub(crate) const UDP_LEN: usize = 8;
pub(crate) const IPV4_ID: usize = 4;
pub(crate) const MAX_IP_LEN: usize = 65535;

/// Offsets in the TCP header, and flags.
pub(crate) mod tcp {
    pub const SEQUENCE: usize = 4;
    pub const FLAGS: usize = 13;
    pub const FIN: u8 = 0x01;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const ECE: u8 = 0x40;
    pub const CWR: u8 = 0x80;
}

/// IPv6 extension headers.
pub(crate) mod extension {
    pub const HOP_BY_HOP: u8 = 0;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const ENCRYPTED: u8 = 50;
    pub const AUTHENTICATION: u8 = 51;
    pub const NONE: u8 = 59;
    pub const DESTINATION: u8 = 60;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Network {
    #[default]
    Other,
    Ipv4,
    Ipv6,
    Arp,
    Mpls,
    Pbb,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Transport {
    #[default]
    Other = 0,
    Icmp = ip_proto::ICMP,
    Tcp = ip_proto::TCP,
    Udp = ip_proto::UDP,
    Icmpv6 = ip_proto::ICMPV6,
    Sctp = ip_proto::SCTP,
}

impl Transport {
    /// The checksum that is sent for `sum`.
    #[inline]
    pub const fn checksum(self, sum: u64) -> u16 {
        let checksum = !checksum::fold(sum);
        if matches!(self, Self::Udp) { checksum::for_udp(checksum) } else { checksum }
    }

    pub const fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
            Self::Sctp => 8,
            Self::Icmp | Self::Icmpv6 | Self::Other => 2,
        }
    }

    pub const fn has_pseudo_header(self) -> bool {
        matches!(self, Self::Tcp | Self::Udp | Self::Icmpv6)
    }
}

/// The default is that of a frame with no headers at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub network: Network,
    pub transport: Transport,
    pub is_fragment: bool,
    /// The number of VLAN tags that were parsed or pushed.
    pub tags: u16,
    /// What follows the Ethernet type.
    pub l3: usize,
    /// What follows the IP header and its extensions. This and the rest count from `l3`, so that
    /// they hold when a tag comes or goes.
    pub ip_header_len: usize,
    /// Without Ethernet padding; for other protocols than IP, the rest of the frame.
    pub l3_len: usize,
    /// The address that the pseudo-header takes from an IPv6 routing header, or 0.
    pub final_destination: usize,
}

impl Layout {
    #[inline]
    pub fn is_ip(&self) -> bool {
        matches!(self.network, Network::Ipv4 | Network::Ipv6)
    }

    #[inline]
    pub fn l4(&self) -> usize {
        self.l3 + self.ip_header_len
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.l3 + self.l3_len
    }

    #[inline]
    pub fn l4_range(&self) -> Range<usize> {
        if self.is_ip() { self.l4()..self.end() } else { 0..0 }
    }

    #[inline]
    pub fn checksum_at(&self) -> usize {
        self.l4() + self.transport.checksum_offset()
    }

    /// Where the payload of a TCP or UDP packet begins.
    #[inline]
    pub fn payload(&self, frame: &[u8]) -> Option<usize> {
        let header_len = match self.transport {
            Transport::Tcp => usize::from(frame[self.l4() + 12] >> 4).max(TCP_LEN / 4) * 4,
            Transport::Udp => UDP_LEN,
            _ => return None,
        };
        Some(self.l4() + header_len).filter(|&at| at <= self.end() && !self.is_fragment)
    }

    /// Makes the IP header give this layout's length, and renews its checksum.
    #[inline]
    pub fn write_ip_length(&self, frame: &mut [u8]) {
        let header = &mut frame[self.l3..self.l4()];
        if self.network == Network::Ipv4 {
            write::<2>(header, 2, self.l3_len as u16);
            write::<2>(header, IPV4_CHECKSUM, 0u16);
            write::<2>(header, IPV4_CHECKSUM, checksum::of(header));
        } else {
            write::<2>(header, 4, (self.l3_len - IPV6_LEN) as u16);
        }
    }

    /// Makes the IP and UDP headers give this layout's lengths, and the checksum partial.
    #[inline]
    pub fn write_lengths(&self, frame: &mut [u8]) {
        self.write_ip_length(frame);
        if self.transport == Transport::Udp {
            write::<2>(frame, self.l4() + 4, self.l4_range().len() as u16);
        }
        write::<2>(frame, self.checksum_at(), checksum::fold(self.pseudo_header(frame)));
    }

    /// The sum of the pseudo-header of an IP packet.
    #[inline]
    pub fn pseudo_header(&self, frame: &[u8]) -> u64 {
        self.pseudo_header_le(&frame[self.l3..]).into_sum()
    }

    #[inline(always)]
    pub fn pseudo_header_le(&self, ip: &[u8]) -> LittleEndianSum {
        let rest =
            LittleEndianSum::number(self.transport as usize + self.l3_len - self.ip_header_len);
        if self.network == Network::Ipv4 {
            return rest + LittleEndianSum::of(&ip[12..20]);
        }
        let destination = if self.final_destination == 0 { 24 } else { self.final_destination };
        rest + LittleEndianSum::of(&ip[8..24]) + LittleEndianSum::of(&ip[destination..][..16])
    }
}

/// The big-endian number in the `N` bytes at `at`.
#[inline(always)]
pub(crate) fn read<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    let mut word = [0; 8];
    word[8 - N..].copy_from_slice(&bytes[at..at + N]);
    u64::from_be_bytes(word)
}

#[inline(always)]
pub(crate) fn read16(bytes: &[u8], at: usize) -> u16 {
    read::<2>(bytes, at) as u16
}

#[inline(always)]
pub(crate) fn read128(bytes: &[u8], at: usize) -> u128 {
    u128::from(read::<8>(bytes, at)) << 64 | u128::from(read::<8>(bytes, at + 8))
}

/// Stores the low `N` bytes of `value` at `at`.
#[inline(always)]
pub(crate) fn write<const N: usize>(bytes: &mut [u8], at: usize, value: impl Into<u64>) {
    bytes[at..at + N].copy_from_slice(&value.into().to_be_bytes()[8 - N..]);
}
