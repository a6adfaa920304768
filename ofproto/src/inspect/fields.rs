//! Bits of a key as `ovs-dpctl` writes them: `eth(dst=...),ipv4(src=10.0.0.0/255.0.0.0)`.

use std::net::{Ipv4Addr, Ipv6Addr};

use vswitch_packet::key::{self, CtState, eth_type, ip_proto};
use vswitch_packet::{Bits, Key, Mac};

#[derive(Clone, Copy)]
enum Style {
    Decimal,
    Hex,
    Mac,
    Ipv4,
    Ipv6,
    CtState,
    Fragment,
}

/// A header's name, and its fields with their labels.
type Header = (&'static str, &'static [(&'static str, Bits, Style)]);

const METADATA: &[Header] = &[
    ("branch", &[("", key::BRANCH, Style::Decimal)]),
    ("skb_mark", &[("", key::PKT_MARK, Style::Hex)]),
    ("ct_state", &[("", key::CT_STATE, Style::CtState)]),
    ("ct_zone", &[("", key::CT_ZONE, Style::Hex)]),
    ("ct_mark", &[("", key::CT_MARK, Style::Hex)]),
    ("ct_label", &[("", key::CT_LABEL, Style::Hex)]),
    (
        "tunnel",
        &[
            ("tun_id=", key::TUN_ID, Style::Hex),
            ("src=", key::TUN_IPV4_SRC, Style::Ipv4),
            ("dst=", key::TUN_IPV4_DST, Style::Ipv4),
            ("ipv6_src=", key::TUN_IPV6_SRC, Style::Ipv6),
            ("ipv6_dst=", key::TUN_IPV6_DST, Style::Ipv6),
            ("tos=", key::TUN_TOS, Style::Hex),
            ("ttl=", key::TUN_TTL, Style::Decimal),
            ("flags=", key::TUN_FLAGS, Style::Hex),
            ("options=", key::TUN_OPTIONS, Style::Hex),
        ],
    ),
    ("eth", &[("src=", key::ETH_SRC, Style::Mac), ("dst=", key::ETH_DST, Style::Mac)]),
    (
        "vlan",
        &[("tci=", key::VLAN_TCI, Style::Hex), ("inner_tci=", key::INNER_VLAN_TCI, Style::Hex)],
    ),
    ("eth_type", &[("", key::ETH_TYPE, Style::Hex)]),
    ("mpls", &[("lse=", key::MPLS_LSE, Style::Hex)]),
];

macro_rules! ip_headers {
    ($name:literal, $tuple:literal, $style:ident, $src:ident, $dst:ident, $ct_src:ident, $ct_dst:ident) => {
        &[
            (
                $tuple,
                &[
                    ("src=", key::$ct_src, Style::$style),
                    ("dst=", key::$ct_dst, Style::$style),
                    ("proto=", key::CT_PROTO, Style::Decimal),
                    ("tp_src=", key::CT_TP_SRC, Style::Decimal),
                    ("tp_dst=", key::CT_TP_DST, Style::Decimal),
                ],
            ),
            (
                $name,
                &[
                    ("src=", key::$src, Style::$style),
                    ("dst=", key::$dst, Style::$style),
                    ("label=", key::IPV6_LABEL, Style::Hex),
                    ("proto=", key::IP_PROTO, Style::Decimal),
                    ("tos=", key::IP_TOS, Style::Hex),
                    ("ttl=", key::IP_TTL, Style::Decimal),
                    ("frag=", key::IP_FRAG, Style::Fragment),
                ],
            ),
        ]
    };
}

const IPV4: &[Header] =
    ip_headers!("ipv4", "ct_tuple4", Ipv4, IPV4_SRC, IPV4_DST, CT_IPV4_SRC, CT_IPV4_DST);
const IPV6: &[Header] =
    ip_headers!("ipv6", "ct_tuple6", Ipv6, IPV6_SRC, IPV6_DST, CT_IPV6_SRC, CT_IPV6_DST);
const ARP: &[Header] = &[(
    "arp",
    &[
        ("sip=", key::IPV4_SRC, Style::Ipv4),
        ("tip=", key::IPV4_DST, Style::Ipv4),
        ("op=", key::IP_PROTO, Style::Decimal),
        ("sha=", key::ARP_SHA, Style::Mac),
        ("tha=", key::ARP_THA, Style::Mac),
    ],
)];

const PORTS: &[(&str, Bits, Style)] =
    &[("src=", key::TP_SRC, Style::Decimal), ("dst=", key::TP_DST, Style::Decimal)];
const ICMP: &[(&str, Bits, Style)] =
    &[("type=", key::ICMP_TYPE, Style::Decimal), ("code=", key::ICMP_CODE, Style::Decimal)];
const TCP: &[Header] = &[("tcp", PORTS), ("tcp_flags", &[("", key::TCP_FLAGS, Style::Hex)])];
const ICMPV6: &[Header] = &[
    ("icmpv6", ICMP),
    (
        "nd",
        &[
            ("target=", key::ND_TARGET, Style::Ipv6),
            ("sll=", key::ARP_SHA, Style::Mac),
            ("tll=", key::ARP_THA, Style::Mac),
        ],
    ),
];

/// The bits of `values` that are in `mask`, a string for each header. `packet` says which
/// protocols they belong to.
pub(super) fn headers(values: &Key, mask: &Key, packet: &Key) -> Vec<String> {
    let transport: &[Header] = match packet.get(key::IP_PROTO) as u8 {
        ip_proto::TCP => TCP,
        ip_proto::UDP => &[("udp", PORTS)],
        ip_proto::SCTP => &[("sctp", PORTS)],
        ip_proto::ICMP => &[("icmp", ICMP)],
        ip_proto::ICMPV6 => ICMPV6,
        _ => &[],
    };
    let upper = match packet.get(key::ETH_TYPE) as u16 {
        eth_type::IPV4 => [IPV4, transport],
        eth_type::IPV6 => [IPV6, transport],
        eth_type::ARP | eth_type::RARP => [ARP, &[]],
        _ => [&[][..]; 2],
    };
    let show_header = |&(name, fields): &Header| {
        let present = fields.iter().filter(|&&(_, bits, _)| mask.get(bits) != 0);
        let show_field = |&(label, bits, style): &(&str, Bits, Style)| {
            format!("{label}{}", style.masked(bits, values.get(bits), mask.get(bits)))
        };
        let fields: Vec<_> = present.map(show_field).collect();
        (!fields.is_empty()).then(|| format!("{name}({})", fields.join(",")))
    };
    METADATA.iter().chain(upper.into_iter().flatten()).filter_map(show_header).collect()
}

impl Style {
    fn masked(self, bits: Bits, value: u128, mask: u128) -> String {
        match self {
            Self::CtState => ct_state(value as u8, mask as u8),
            _ if bits == key::ETH_TYPE => format!("{value:#06x}"),
            _ if mask == bits.ones() => self.plain(value),
            Self::Decimal | Self::Fragment => format!("{value}/{mask:#x}"),
            _ => format!("{}/{}", self.plain(value), self.plain(mask)),
        }
    }

    fn plain(self, value: u128) -> String {
        match self {
            Self::Hex | Self::CtState if value != 0 => format!("{value:#x}"),
            Self::Decimal | Self::Hex | Self::CtState => value.to_string(),
            Self::Mac => Mac::from_bits(value).to_string(),
            Self::Ipv4 => Ipv4Addr::from(value as u32).to_string(),
            Self::Ipv6 => Ipv6Addr::from(value).to_string(),
            Self::Fragment => ["no", "first", "later", "later"][value as usize].into(),
        }
    }
}

const CT_FLAGS: [&str; 8] = ["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];

fn ct_state(value: u8, mask: u8) -> String {
    let named = CT_FLAGS.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
    named.flat_map(|(bit, &name)| [if value >> bit & 1 != 0 { "+" } else { "-" }, name]).collect()
}

/// The flags that are set, as in `new|trk`.
pub(super) fn ct_flags(state: CtState) -> String {
    ct_state(state.bits(), state.bits()).trim_start_matches('+').replace('+', "|")
}

/// The inverse of [`ct_flags`], which also takes commas and blanks between them.
pub(super) fn parse_ct_flags(text: &str) -> Option<CtState> {
    let mut names = text.split([',', '|', ' ']).filter(|name| !name.is_empty());
    names.try_fold(CtState::empty(), |state, name| {
        let bit = CT_FLAGS.iter().position(|flag| flag.eq_ignore_ascii_case(name))?;
        Some(state | CtState::from_bits_retain(1 << bit))
    })
}
