//! The one table of fields, from which the codecs, the syntax and the reference page all come.
//!
//! A row reads: variant (and how many of it there are), names, bytes on the wire / significant
//! bits, format, maskability, access, prerequisite, place in the flow; then its ids on the wire.

use vswitch_packet::{Bits, key::*};

use super::{Access::*, Class, Format, Id, Info, Masking::*, Prerequisite};
use crate::{
    Version,
    layout::{self, ACTSET_OUTPUT, CONJ_ID, IN_PORT, METADATA},
};

const fn of(number: u8, name: &'static str) -> Id {
    Id { class: Class::NxmOf, number, name, since: Version::V10 }
}

const fn nx(number: u8, name: &'static str) -> Id {
    Id { class: Class::NxmNx, number, name, since: Version::V10 }
}

const fn oxm(number: u8, name: &'static str) -> Id {
    Id { class: Class::Basic, number, name, since: Version::V12 }
}

const fn oxm13(number: u8, name: &'static str) -> Id {
    Id { since: Version::V13, ..oxm(number, name) }
}

const fn oxm15(number: u8, name: &'static str) -> Id {
    Id { since: Version::V15, ..oxm(number, name) }
}

const fn onf(number: u8, name: &'static str) -> Id {
    Id { class: Class::Onf, ..oxm13(number, name) }
}

const fn packet_reg(number: u8, name: &'static str) -> Id {
    Id { class: Class::PacketRegs, ..oxm13(number, name) }
}

const fn ericsson(number: u8, name: &'static str) -> Id {
    Id { class: Class::Ericsson, ..oxm(number, name) }
}

macro_rules! fields {
    ($(
        #[doc = $doc:literal]
        $variant:ident $(($index:ident < $count:literal))?: $($name:literal)|+,
        $bytes:literal / $width:literal, $format:ident, $masking:ident, $access:ident,
        $needs:ident, $bits:expr; [$($id:expr),*]
    )+) => {
        /// Something that a flow can match, and that actions can read and perhaps write.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Field {
            $(#[doc = $doc] $variant $((fields!(@index $index)))?,)+
        }

        impl Field {
            pub fn all() -> impl Iterator<Item = Self> {
                let mut all = Vec::new();
                $(all.extend(fields!(@members $variant $($count)?));)+
                all.into_iter()
            }

            /// The field's row of the table, which a numbered family shares.
            pub const fn info(self) -> &'static Info {
                match self {
                    $(Self::$variant { .. } => const {
                        &Info {
                            names: &[$($name),+],
                            bytes: $bytes,
                            width: $width,
                            format: Format::$format,
                            masking: $masking,
                            access: $access,
                            prerequisite: Prerequisite::$needs,
                            ids: &[$($id),*],
                            doc: $doc.trim_ascii(),
                        }
                    },)+
                }
            }

            /// Where the field lives in a [`layout::Flow`]. Higher bits of the field read as zero.
            ///
            /// Three fields need care: `nw_tos` owns only [`Self::own_bits`] of its place,
            /// `vlan_vid` has the present bit above its 12, and a port written to the 16-bit
            /// `in_port` must be widened with [`crate::OfPort::from_u16`].
            pub fn bits(self) -> Option<Bits> {
                match self {
                    $(Self::$variant $(($index))? => $bits.into(),)+
                }
            }

            /// The field's number within its family.
            pub const fn index(self) -> Option<u8> {
                match self {
                    $($(Self::$variant($index) => Some($index),)?)+
                    _ => None,
                }
            }
        }
    };
    (@index $index:ident) => { u8 };
    (@members $variant:ident) => { [Self::$variant] };
    (@members $variant:ident $count:literal) => { (0..$count).map(Self::$variant) };
}

/// Geneve options are too long for the flow.
const fn out_of_line(_index: u8) -> Option<Bits> {
    None
}

fields! {
    /// The conjunction whose clauses have all matched.
    ConjId: "conj_id", 4 / 32, Decimal, Exact, Ro, None, CONJ_ID; [nx(37, "CONJ_ID")]
    /// The tunnel's key or VNI.
    TunId: "tun_id" | "tunnel_id", 8 / 64, Hex, Bitwise, Rw, None, TUN_ID;
        [nx(16, "TUN_ID"), oxm13(38, "TUNNEL_ID")]
    /// The outer IPv4 source.
    TunSrc: "tun_src", 4 / 32, Ipv4, Bitwise, Rw, None, TUN_IPV4_SRC; [nx(31, "TUN_IPV4_SRC")]
    /// The outer IPv4 destination.
    TunDst: "tun_dst", 4 / 32, Ipv4, Bitwise, Rw, None, TUN_IPV4_DST; [nx(32, "TUN_IPV4_DST")]
    /// The outer IPv6 source.
    TunIpv6Src: "tun_ipv6_src", 16 / 128, Ipv6, Bitwise, Rw, None, TUN_IPV6_SRC;
        [nx(109, "TUN_IPV6_SRC")]
    /// The outer IPv6 destination.
    TunIpv6Dst: "tun_ipv6_dst", 16 / 128, Ipv6, Bitwise, Rw, None, TUN_IPV6_DST;
        [nx(110, "TUN_IPV6_DST")]
    /// The group that a VXLAN header's policy names.
    TunGbpId: "tun_gbp_id", 2 / 16, Decimal, Bitwise, Rw, None, TUN_GBP_ID; [nx(38, "TUN_GBP_ID")]
    /// That policy's flags.
    TunGbpFlags: "tun_gbp_flags", 1 / 8, Hex, Bitwise, Rw, None, TUN_GBP_FLAGS; [nx(39, "TUN_GBP_FLAGS")]
    /// Whether the tunnel header marks a control (`oam`) packet.
    TunFlags: "tun_flags", 2 / 1, TunnelFlags, Bitwise, Rw, None, TUN_FLAGS.slice(0, 1);
        [nx(104, "TUN_FLAGS")]
    /// The Geneve option that the TLV table maps to this index.
    TunMetadata(index < 64): "tun_metadata", 124 / 992, Hex, Bitwise, Rw, None, out_of_line(index);
        [nx(40, "TUN_METADATA")]
    /// State carried from table to table.
    Metadata: "metadata", 8 / 64, Hex, Bitwise, Rw, None, METADATA; [oxm(2, "METADATA")]
    /// The input port, in 16 bits.
    InPort: "in_port", 2 / 16, Port, Exact, Rw, None, IN_PORT.slice(0, 16); [of(0, "IN_PORT")]
    /// The input port, in 32 bits.
    InPortOxm: "in_port_oxm", 4 / 32, Port, Exact, Rw, None, IN_PORT; [oxm(0, "IN_PORT")]
    /// The port to which the action set would output, or `UNSET`.
    ActsetOutput: "actset_output", 4 / 32, Port, Exact, Ro, None, ACTSET_OUTPUT;
        [onf(43, "ACTSET_OUTPUT"), oxm15(43, "ACTSET_OUTPUT")]
    /// The mark shared with the host's network stack.
    PktMark: "pkt_mark", 4 / 32, Hex, Bitwise, Rw, None, PKT_MARK; [nx(33, "PKT_MARK")]
    /// Connection tracking's verdict.
    CtState: "ct_state", 4 / 32, CtState, Bitwise, Ro, None, CT_STATE; [nx(105, "CT_STATE")]
    /// The zone of the last `ct` action.
    CtZone: "ct_zone", 2 / 16, Hex, Exact, Ro, None, CT_ZONE; [nx(106, "CT_ZONE")]
    /// The connection's mark, written inside `ct(commit,exec(...))`.
    CtMark: "ct_mark", 4 / 32, Hex, Bitwise, Rw, None, CT_MARK; [nx(107, "CT_MARK")]
    /// The connection's label, written inside `ct(commit,exec(...))`.
    CtLabel: "ct_label", 16 / 128, Hex, Bitwise, Rw, None, CT_LABEL; [nx(108, "CT_LABEL")]
    /// The IP protocol of the connection's first packet.
    CtNwProto: "ct_nw_proto", 1 / 8, Decimal, Exact, Ro, Connection, CT_PROTO;
        [nx(119, "CT_NW_PROTO")]
    /// The IPv4 source of the connection's first packet.
    CtNwSrc: "ct_nw_src", 4 / 32, Ipv4, Bitwise, Ro, Connection, CT_IPV4_SRC; [nx(120, "CT_NW_SRC")]
    /// The IPv4 destination of the connection's first packet.
    CtNwDst: "ct_nw_dst", 4 / 32, Ipv4, Bitwise, Ro, Connection, CT_IPV4_DST; [nx(121, "CT_NW_DST")]
    /// The IPv6 source of the connection's first packet.
    CtIpv6Src: "ct_ipv6_src", 16 / 128, Ipv6, Bitwise, Ro, Connection, CT_IPV6_SRC;
        [nx(122, "CT_IPV6_SRC")]
    /// The IPv6 destination of the connection's first packet.
    CtIpv6Dst: "ct_ipv6_dst", 16 / 128, Ipv6, Bitwise, Ro, Connection, CT_IPV6_DST;
        [nx(123, "CT_IPV6_DST")]
    /// The source port, or ICMP type, of the connection's first packet.
    CtTpSrc: "ct_tp_src", 2 / 16, Decimal, Bitwise, Ro, Connection, CT_TP_SRC;
        [nx(124, "CT_TP_SRC")]
    /// The destination port, or ICMP code, of the connection's first packet.
    CtTpDst: "ct_tp_dst", 2 / 16, Decimal, Bitwise, Ro, Connection, CT_TP_DST;
        [nx(125, "CT_TP_DST")]
    /// A register: scratch space that starts at zero.
    Reg(index < 16): "reg", 4 / 32, Hex, Bitwise, Rw, None, layout::reg(index); [nx(0, "REG")]
    /// Two registers as one; `reg0` is the high half of `xreg0`.
    Xreg(index < 8): "xreg", 8 / 64, Hex, Bitwise, Rw, None, layout::xreg(index);
        [packet_reg(0, "PKT_REG")]
    /// Four registers as one; `reg0` is the top of `xxreg0`.
    Xxreg(index < 4): "xxreg", 16 / 128, Hex, Bitwise, Rw, None, layout::xxreg(index);
        [nx(111, "XXREG")]
    /// The Ethernet source.
    EthSrc: "eth_src" | "dl_src", 6 / 48, Mac, Bitwise, Rw, None, ETH_SRC;
        [of(2, "ETH_SRC"), oxm(4, "ETH_SRC")]
    /// The Ethernet destination.
    EthDst: "eth_dst" | "dl_dst", 6 / 48, Mac, Bitwise, Rw, None, ETH_DST;
        [of(1, "ETH_DST"), oxm(3, "ETH_DST")]
    /// The Ethernet type that follows any VLAN tags.
    EthType: "eth_type" | "dl_type", 2 / 16, Hex, Exact, SetOnly, None, ETH_TYPE;
        [of(3, "ETH_TYPE"), oxm(5, "ETH_TYPE")]
    /// The outer VLAN tag with bit 12 set, or 0 without one.
    VlanTci: "vlan_tci", 2 / 16, Hex, Bitwise, Rw, None, VLAN_TCI; [of(4, "VLAN_TCI")]
    /// OpenFlow 1.0's VLAN id; 0xffff matches untagged frames.
    DlVlan: "dl_vlan", 2 / 12, Decimal, Exact, Rw, None, VLAN_TCI.slice(0, 12); []
    /// The VLAN id plus 0x1000, or 0 without a tag.
    VlanVid: "vlan_vid", 2 / 12, Decimal, Bitwise, Rw, None, VLAN_TCI.slice(0, 13);
        [oxm(6, "VLAN_VID")]
    /// OpenFlow 1.0's VLAN priority, which implies a tag.
    DlVlanPcp: "dl_vlan_pcp", 1 / 3, Decimal, Exact, Rw, None, VLAN_TCI.slice(13, 3); []
    /// The VLAN priority.
    VlanPcp: "vlan_pcp", 1 / 3, Decimal, Exact, Rw, Vlan, VLAN_TCI.slice(13, 3);
        [oxm(7, "VLAN_PCP")]
    /// The outermost MPLS label.
    MplsLabel: "mpls_label", 4 / 20, Decimal, Exact, Rw, Mpls, MPLS_LABEL; [oxm(34, "MPLS_LABEL")]
    /// The outermost MPLS traffic class.
    MplsTc: "mpls_tc", 1 / 3, Decimal, Exact, Rw, Mpls, MPLS_TC; [oxm(35, "MPLS_TC")]
    /// Whether the outermost MPLS label is the only one.
    MplsBos: "mpls_bos", 1 / 1, Decimal, Exact, SetOnly, Mpls, MPLS_BOS; [oxm13(36, "MPLS_BOS")]
    /// The outermost MPLS time to live.
    MplsTtl: "mpls_ttl", 1 / 8, Decimal, Exact, Rw, Mpls, MPLS_TTL; [nx(30, "MPLS_TTL")]
    /// The service instance of a provider backbone bridge.
    PbbIsid: "pbb_isid", 3 / 24, Decimal, Bitwise, Rw, Pbb, PBB_ISID; [oxm13(37, "PBB_ISID")]
    /// Whether that tag asks for the customer's addresses to be used.
    PbbUca: "pbb_uca", 1 / 1, Decimal, Exact, Rw, Pbb, PBB_UCA; [oxm13(41, "PBB_UCA")]
    /// The IPv4 source.
    Ipv4Src: "ip_src" | "nw_src", 4 / 32, Ipv4, Bitwise, Rw, Ipv4, IPV4_SRC;
        [of(7, "IP_SRC"), oxm(11, "IPV4_SRC")]
    /// The IPv4 destination.
    Ipv4Dst: "ip_dst" | "nw_dst", 4 / 32, Ipv4, Bitwise, Rw, Ipv4, IPV4_DST;
        [of(8, "IP_DST"), oxm(12, "IPV4_DST")]
    /// The IPv6 source.
    Ipv6Src: "ipv6_src", 16 / 128, Ipv6, Bitwise, Rw, Ipv6, IPV6_SRC;
        [nx(19, "IPV6_SRC"), oxm(26, "IPV6_SRC")]
    /// The IPv6 destination.
    Ipv6Dst: "ipv6_dst", 16 / 128, Ipv6, Bitwise, Rw, Ipv6, IPV6_DST;
        [nx(20, "IPV6_DST"), oxm(27, "IPV6_DST")]
    /// The IPv6 flow label.
    Ipv6Label: "ipv6_label", 4 / 20, Hex, Bitwise, Rw, Ipv6, IPV6_LABEL;
        [nx(27, "IPV6_LABEL"), oxm(28, "IPV6_FLABEL")]
    /// A bit for each kind of IPv6 extension header, numbered as in OpenFlow 1.3.
    Ipv6Exthdr: "ipv6_exthdr", 2 / 9, Hex, Bitwise, Ro, Ipv6, IPV6_EXTENSIONS; [oxm13(39, "IPV6_EXTHDR")]
    /// The IP protocol, after any IPv6 extension headers.
    IpProto: "nw_proto" | "ip_proto", 1 / 8, Decimal, Exact, SetOnly, Ip, IP_PROTO;
        [of(6, "IP_PROTO"), oxm(10, "IP_PROTO")]
    /// The DSCP in its place in the type-of-service byte.
    IpTos: "nw_tos", 1 / 8, Decimal, Exact, Rw, Ip, IP_TOS; [of(5, "IP_TOS")]
    /// The DSCP.
    IpDscp: "ip_dscp", 1 / 6, Decimal, Exact, Rw, Ip, IP_DSCP; [oxm(8, "IP_DSCP")]
    /// The explicit congestion notification.
    IpEcn: "nw_ecn" | "ip_ecn", 1 / 2, Decimal, Exact, Rw, Ip, IP_ECN;
        [nx(28, "IP_ECN"), oxm(9, "IP_ECN")]
    /// The time to live, or hop limit.
    IpTtl: "nw_ttl", 1 / 8, Decimal, Exact, Rw, Ip, IP_TTL; [nx(29, "IP_TTL")]
    /// Which fragment this is: `no`, `yes`, `first`, `later` or `not_later`.
    IpFrag: "ip_frag" | "nw_frag", 1 / 2, Frag, Bitwise, Ro, Ip, IP_FRAG; [nx(26, "IP_FRAG")]
    /// The ARP opcode, up to 255.
    ArpOp: "arp_op", 2 / 16, Decimal, Exact, Rw, Arp, IP_PROTO;
        [of(15, "ARP_OP"), oxm(21, "ARP_OP")]
    /// The ARP sender's IPv4 address.
    ArpSpa: "arp_spa", 4 / 32, Ipv4, Bitwise, Rw, Arp, IPV4_SRC;
        [of(16, "ARP_SPA"), oxm(22, "ARP_SPA")]
    /// The ARP target's IPv4 address.
    ArpTpa: "arp_tpa", 4 / 32, Ipv4, Bitwise, Rw, Arp, IPV4_DST;
        [of(17, "ARP_TPA"), oxm(23, "ARP_TPA")]
    /// The ARP sender's Ethernet address.
    ArpSha: "arp_sha", 6 / 48, Mac, Bitwise, Rw, Arp, ARP_SHA;
        [nx(17, "ARP_SHA"), oxm(24, "ARP_SHA")]
    /// The ARP target's Ethernet address.
    ArpTha: "arp_tha", 6 / 48, Mac, Bitwise, Rw, Arp, ARP_THA;
        [nx(18, "ARP_THA"), oxm(25, "ARP_THA")]
    /// The TCP source port.
    TcpSrc: "tcp_src" | "tp_src", 2 / 16, Decimal, Bitwise, Rw, Tcp, TP_SRC;
        [of(9, "TCP_SRC"), oxm(13, "TCP_SRC")]
    /// The TCP destination port.
    TcpDst: "tcp_dst" | "tp_dst", 2 / 16, Decimal, Bitwise, Rw, Tcp, TP_DST;
        [of(10, "TCP_DST"), oxm(14, "TCP_DST")]
    /// The TCP flags.
    TcpFlags: "tcp_flags", 2 / 12, TcpFlags, Bitwise, Ro, Tcp, TCP_FLAGS;
        [nx(34, "TCP_FLAGS"), onf(42, "TCP_FLAGS"), oxm15(42, "TCP_FLAGS")]
    /// The UDP source port.
    UdpSrc: "udp_src", 2 / 16, Decimal, Bitwise, Rw, Udp, TP_SRC;
        [of(11, "UDP_SRC"), oxm(15, "UDP_SRC")]
    /// The UDP destination port.
    UdpDst: "udp_dst", 2 / 16, Decimal, Bitwise, Rw, Udp, TP_DST;
        [of(12, "UDP_DST"), oxm(16, "UDP_DST")]
    /// The SCTP source port.
    SctpSrc: "sctp_src", 2 / 16, Decimal, Bitwise, Rw, Sctp, TP_SRC; [oxm(17, "SCTP_SRC")]
    /// The SCTP destination port.
    SctpDst: "sctp_dst", 2 / 16, Decimal, Bitwise, Rw, Sctp, TP_DST; [oxm(18, "SCTP_DST")]
    /// The ICMPv4 type.
    IcmpType: "icmp_type", 1 / 8, Decimal, Exact, Rw, Icmp, ICMP_TYPE;
        [of(13, "ICMP_TYPE"), oxm(19, "ICMPV4_TYPE")]
    /// The ICMPv4 code.
    IcmpCode: "icmp_code", 1 / 8, Decimal, Exact, Rw, Icmp, ICMP_CODE;
        [of(14, "ICMP_CODE"), oxm(20, "ICMPV4_CODE")]
    /// The ICMPv6 type.
    Icmpv6Type: "icmpv6_type", 1 / 8, Decimal, Exact, Rw, Icmpv6, ICMP_TYPE;
        [nx(21, "ICMPV6_TYPE"), oxm(29, "ICMPV6_TYPE")]
    /// The ICMPv6 code.
    Icmpv6Code: "icmpv6_code", 1 / 8, Decimal, Exact, Rw, Icmpv6, ICMP_CODE;
        [nx(22, "ICMPV6_CODE"), oxm(30, "ICMPV6_CODE")]
    /// The address that neighbour discovery is about.
    NdTarget: "nd_target", 16 / 128, Ipv6, Bitwise, Rw, Nd, ND_TARGET;
        [nx(23, "ND_TARGET"), oxm(31, "IPV6_ND_TARGET")]
    /// A neighbour solicitation's source link-layer address.
    NdSll: "nd_sll", 6 / 48, Mac, Bitwise, Rw, NdSolicit, ARP_SHA;
        [nx(24, "ND_SLL"), oxm(32, "IPV6_ND_SLL")]
    /// A neighbour advertisement's target link-layer address.
    NdTll: "nd_tll", 6 / 48, Mac, Bitwise, Rw, NdAdvert, ARP_THA;
        [nx(25, "ND_TLL"), oxm(33, "IPV6_ND_TLL")]
    /// The word before neighbour discovery's target, which holds an advertisement's flags.
    NdReserved: "nd_reserved", 4 / 32, Decimal, Exact, Rw, Nd, ND_RESERVED; [ericsson(1, "ICMPV6_ND_RESERVED")]
    /// The type of neighbour discovery's first option that holds a link-layer address.
    NdOptionsType: "nd_options_type", 1 / 8, Decimal, Exact, Rw, Nd, ND_OPTION_TYPE;
        [ericsson(2, "ICMPV6_ND_OPTIONS_TYPE")]
}
