//! The key: all that a forwarding decision may depend on.
//!
//! Words stand in the order in which a classifier should examine them: metadata, then the headers
//! from the outside in. A header that the packet lacks leaves zeros.

use std::ops::Range;

use crate::{Bits, Words};

pub const WORDS: usize = 31;
pub type Key = Words<WORDS>;

/// The words that connection tracking fills in.
pub const CT_WORDS: Range<usize> = 1..9;
/// The words that describe the tunnel that a packet came from or goes to.
pub const TUNNEL_WORDS: Range<usize> = 9..17;
/// The words that extraction fills in.
pub const HEADER_WORDS: Range<usize> = 17..WORDS;

/// What the last branch action chose.
pub const BRANCH: Bits = Bits::new(0, 0, 32);
pub const PKT_MARK: Bits = Bits::new(0, 32, 32);

/// A [`CtState`].
pub const CT_STATE: Bits = Bits::new(1, 0, 8);
pub const CT_PROTO: Bits = Bits::new(1, 8, 8);
pub const CT_ZONE: Bits = Bits::new(1, 16, 16);
pub const CT_MARK: Bits = Bits::new(1, 32, 32);
pub const CT_LABEL: Bits = Bits::new(2, 0, 128);
pub const CT_IPV6_DST: Bits = Bits::new(4, 0, 128);
pub const CT_IPV6_SRC: Bits = Bits::new(6, 0, 128);
pub const CT_IPV4_DST: Bits = CT_IPV6_DST.slice(0, 32);
pub const CT_IPV4_SRC: Bits = CT_IPV6_SRC.slice(0, 32);
pub const CT_TP_DST: Bits = Bits::new(8, 0, 16);
pub const CT_TP_SRC: Bits = Bits::new(8, 16, 16);

pub const TUN_ID: Bits = Bits::new(9, 0, 64);
/// A [`TunnelFlags`].
pub const TUN_FLAGS: Bits = Bits::new(10, 0, 16);
pub const TUN_TOS: Bits = Bits::new(10, 16, 8);
pub const TUN_TTL: Bits = Bits::new(10, 24, 8);
/// VXLAN's group policy.
pub const TUN_GBP: Bits = Bits::new(10, 32, 24);
pub const TUN_GBP_ID: Bits = TUN_GBP.slice(0, 16);
pub const TUN_GBP_FLAGS: Bits = TUN_GBP.slice(16, 8);
/// A digest of the Geneve options, which are too long for the key; zero if there are none.
pub const TUN_OPTIONS: Bits = Bits::new(11, 0, 64);
pub const TUN_IPV4_DST: Bits = Bits::new(12, 0, 32);
pub const TUN_IPV4_SRC: Bits = Bits::new(12, 32, 32);
pub const TUN_IPV6_DST: Bits = Bits::new(13, 0, 128);
pub const TUN_IPV6_SRC: Bits = Bits::new(15, 0, 128);

/// The type that follows the parsed VLAN tags; 0x05ff for 802.3 frames that have none.
pub const ETH_TYPE: Bits = Bits::new(17, 0, 16);
pub const ETH_DST: Bits = Bits::new(17, 16, 48);
/// The outer tag, with [`VLAN_PRESENT`] in place of its drop-eligible bit.
pub const VLAN_TCI: Bits = Bits::new(18, 0, 16);
pub const ETH_SRC: Bits = Bits::new(18, 16, 48);
pub const INNER_VLAN_TCI: Bits = Bits::new(19, 0, 16);
/// The outermost label stack entry.
pub const MPLS_LSE: Bits = Bits::new(19, 32, 32);
pub const MPLS_LABEL: Bits = MPLS_LSE.slice(12, 20);
pub const MPLS_TC: Bits = MPLS_LSE.slice(9, 3);
pub const MPLS_BOS: Bits = MPLS_LSE.slice(8, 1);
pub const MPLS_TTL: Bits = MPLS_LSE.slice(0, 8);
/// The I-TAG of a provider backbone bridge. No packet has both it and a label, so they share a place.
pub const PBB_TAG: Bits = MPLS_LSE;
pub const PBB_ISID: Bits = PBB_TAG.slice(0, 24);
pub const PBB_UCA: Bits = PBB_TAG.slice(27, 1);
/// The word before neighbour discovery's target. It has that place too, to keep the key short.
pub const ND_RESERVED: Bits = MPLS_LSE;

/// Also ARP's opcode.
pub const IP_PROTO: Bits = Bits::new(20, 0, 8);
/// [`FRAG_ANY`] and [`FRAG_LATER`].
pub const IP_FRAG: Bits = Bits::new(20, 14, 2);
pub const IP_TOS: Bits = Bits::new(20, 16, 8);
pub const IP_DSCP: Bits = IP_TOS.slice(2, 6);
pub const IP_ECN: Bits = IP_TOS.slice(0, 2);
pub const IP_TTL: Bits = Bits::new(20, 24, 8);
/// OpenFlow's `ipv6_exthdr`.
pub const IPV6_EXTENSIONS: Bits = Bits::new(20, 32, 9);
pub const IPV6_LABEL: Bits = Bits::new(20, 44, 20);
/// Also ARP's target address.
pub const IPV4_DST: Bits = Bits::new(21, 0, 32);
/// Also ARP's sender address.
pub const IPV4_SRC: Bits = Bits::new(21, 32, 32);
pub const IPV6_DST: Bits = Bits::new(22, 0, 128);
pub const IPV6_SRC: Bits = Bits::new(24, 0, 128);

pub const TP_DST: Bits = Bits::new(26, 0, 16);
pub const TP_SRC: Bits = Bits::new(26, 16, 16);
pub const ICMP_CODE: Bits = TP_DST.slice(0, 8);
pub const ICMP_TYPE: Bits = TP_SRC.slice(0, 8);
pub const TCP_FLAGS: Bits = Bits::new(26, 36, 12);
pub const ND_TARGET: Bits = Bits::new(27, 0, 128);
/// That of neighbour discovery's first option with a link-layer address.
pub const ND_OPTION_TYPE: Bits = Bits::new(29, 0, 8);
/// Also neighbour discovery's source link-layer address.
pub const ARP_SHA: Bits = Bits::new(29, 16, 48);
/// Also neighbour discovery's target link-layer address.
pub const ARP_THA: Bits = Bits::new(30, 16, 48);

pub const VLAN_PRESENT: u16 = 0x1000;
pub const FRAG_ANY: u8 = 1;
pub const FRAG_LATER: u8 = 2;

bitflags::bitflags! {
    /// Connection tracking's verdict, numbered as OpenFlow's `ct_state`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CtState: u8 {
        const NEW = 0x01;
        const ESTABLISHED = 0x02;
        const RELATED = 0x04;
        const REPLY = 0x08;
        const INVALID = 0x10;
        const TRACKED = 0x20;
        const SRC_NAT = 0x40;
        const DST_NAT = 0x80;
    }

    /// Only `OAM` is visible to OpenFlow, as `tun_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct TunnelFlags: u16 {
        const OAM = 0x01;
        const DONT_FRAGMENT = 0x02;
        const CHECKSUM = 0x04;
        /// Whether a GRE header has a key.
        const KEY = 0x08;
    }
}

/// Values of [`ETH_TYPE`].
pub mod eth_type {
    pub const NONE: u16 = 0x05ff;
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const RARP: u16 = 0x8035;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86dd;
    pub const MPLS: u16 = 0x8847;
    pub const MPLS_MULTICAST: u16 = 0x8848;
    pub const QINQ: u16 = 0x88a8;
    pub const PBB: u16 = 0x88e7;
}

/// Values of [`IP_PROTO`].
pub mod ip_proto {
    pub const ICMP: u8 = 1;
    pub const IGMP: u8 = 2;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const GRE: u8 = 47;
    pub const ICMPV6: u8 = 58;
    pub const SCTP: u8 = 132;
}
