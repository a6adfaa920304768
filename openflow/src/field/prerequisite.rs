//! What a packet must be for a field to exist in it.

use vswitch_packet::{
    Bits,
    key::{self, CtState, eth_type, ip_proto},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prerequisite {
    None,
    Vlan,
    Mpls,
    Pbb,
    Arp,
    Ip,
    Ipv4,
    Ipv6,
    Tcp,
    Udp,
    Sctp,
    Icmp,
    Icmpv6,
    Nd,
    NdSolicit,
    NdAdvert,
    /// Tracked, and not invalid.
    Connection,
}

const SOLICITATION: u128 = 135;
const ADVERTISEMENT: u128 = 136;

impl Prerequisite {
    /// Whether a packet qualifies. `read` is asked for no more bits than the answer needs.
    pub fn holds(self, read: &mut impl FnMut(Bits) -> u128) -> bool {
        let mut is_type = |types: &[u16]| types.contains(&(read(key::ETH_TYPE) as u16));
        match self {
            Self::None => true,
            Self::Vlan => read(key::VLAN_TCI.slice(12, 1)) != 0,
            Self::Mpls => is_type(&[eth_type::MPLS, eth_type::MPLS_MULTICAST]),
            Self::Pbb => is_type(&[eth_type::PBB]),
            Self::Arp => is_type(&[eth_type::ARP, eth_type::RARP]),
            Self::Ip => is_type(&[eth_type::IPV4, eth_type::IPV6]),
            Self::Ipv4 => is_type(&[eth_type::IPV4]),
            Self::Ipv6 => is_type(&[eth_type::IPV6]),
            Self::Tcp => Self::Ip.carries(ip_proto::TCP, read),
            Self::Udp => Self::Ip.carries(ip_proto::UDP, read),
            Self::Sctp => Self::Ip.carries(ip_proto::SCTP, read),
            Self::Icmp => Self::Ipv4.carries(ip_proto::ICMP, read),
            Self::Icmpv6 => Self::Ipv6.carries(ip_proto::ICMPV6, read),
            Self::Nd => is_discovery(&[SOLICITATION, ADVERTISEMENT], read),
            Self::NdSolicit => is_discovery(&[SOLICITATION], read),
            Self::NdAdvert => is_discovery(&[ADVERTISEMENT], read),
            Self::Connection => {
                let state = CtState::from_bits_retain(read(key::CT_STATE.slice(4, 2)) as u8 * 16);
                state == CtState::TRACKED
            }
        }
    }

    /// Only a first fragment has a transport header.
    fn carries(self, protocol: u8, read: &mut impl FnMut(Bits) -> u128) -> bool {
        self.holds(read)
            && read(key::IP_PROTO) == protocol.into()
            && read(key::IP_FRAG.slice(1, 1)) == 0
    }

    /// How a match in text meets the prerequisite.
    pub const fn advice(self) -> &'static str {
        match self {
            Self::None => "nothing",
            Self::Vlan => "a VLAN tag",
            Self::Mpls => "mpls or mplsm",
            Self::Pbb => "eth_type=0x88e7",
            Self::Arp => "arp or rarp",
            Self::Ip => "ip or ipv6",
            Self::Ipv4 => "ip",
            Self::Ipv6 => "ipv6",
            Self::Tcp => "tcp or tcp6",
            Self::Udp => "udp or udp6",
            Self::Sctp => "sctp or sctp6",
            Self::Icmp => "icmp",
            Self::Icmpv6 => "icmp6",
            Self::Nd => "icmp6 with icmp_type 135 or 136",
            Self::NdSolicit => "icmp6 with icmp_type 135",
            Self::NdAdvert => "icmp6 with icmp_type 136",
            Self::Connection => "a valid ct_state such as +est or +trk-inv",
        }
    }
}

fn is_discovery(types: &[u128], read: &mut impl FnMut(Bits) -> u128) -> bool {
    Prerequisite::Icmpv6.holds(read)
        && types.contains(&read(key::ICMP_TYPE))
        && read(key::ICMP_CODE) == 0
}
