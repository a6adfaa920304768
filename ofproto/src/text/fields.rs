//! Bits of a key as `ovs-dpctl` writes and reads them: `eth(dst=...),ipv4(src=10.0.0.0/255.0.0.0)`.

use std::net::{Ipv4Addr, Ipv6Addr};

use vswitch_packet::key::{self, CtState, eth_type, ip_proto};
use vswitch_packet::{Bits, Key, Mac};

#[derive(Clone, Copy)]
pub enum Style {
    Decimal,
    Hex,
    Mac,
    Ipv4,
    Ipv6,
    Fragment,
    /// With the name of each bit.
    Flags(&'static [&'static str]),
}

/// A header's name, and its fields with their labels.
pub type Header = (&'static str, &'static [(&'static str, Bits, Style)]);

const CT_FLAGS: &[&str] = &["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];
const TUNNEL_FLAGS: &[&str] = &["oam", "df", "csum", "key"];
const TCP_FLAGS: &[&str] =
    &["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"];

/// What comes before any VLAN tag.
const OUTER: &[Header] = &[
    ("branch", &[("", key::BRANCH, Style::Decimal)]),
    ("skb_mark", &[("", key::PKT_MARK, Style::Hex)]),
    ("ct_state", &[("", key::CT_STATE, Style::Flags(CT_FLAGS))]),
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
            ("gbp=", key::TUN_GBP, Style::Hex),
            ("options=", key::TUN_OPTIONS, Style::Hex),
            ("flags(", key::TUN_FLAGS.slice(0, 4), Style::Flags(TUNNEL_FLAGS)),
        ],
    ),
    ("eth", &[("src=", key::ETH_SRC, Style::Mac), ("dst=", key::ETH_DST, Style::Mac)]),
];

macro_rules! vlan_header {
    ($tci:ident) => {
        (
            "vlan",
            &[
                ("vid=", key::$tci.slice(0, 12), Style::Decimal),
                ("pcp=", key::$tci.slice(13, 3), Style::Decimal),
            ],
        )
    };
}

/// From the outside in, each with its place in the key.
pub const TAGS: [(Bits, Header); 2] =
    [(key::VLAN_TCI, vlan_header!(VLAN_TCI)), (key::INNER_VLAN_TCI, vlan_header!(INNER_VLAN_TCI))];
const ETH_TYPE: &[Header] = &[("eth_type", &[("", key::ETH_TYPE, Style::Hex)])];
const MPLS: &[Header] = &[(
    "mpls",
    &[
        ("label=", key::MPLS_LABEL, Style::Decimal),
        ("tc=", key::MPLS_TC, Style::Decimal),
        ("ttl=", key::MPLS_TTL, Style::Decimal),
        ("bos=", key::MPLS_BOS, Style::Decimal),
    ],
)];
const PBB: &[Header] =
    &[("pbb", &[("isid=", key::PBB_ISID, Style::Decimal), ("uca=", key::PBB_UCA, Style::Decimal)])];

macro_rules! ip_headers {
    ($name:literal, $tuple:literal, $tos:literal, $ttl:literal, $style:ident, $src:ident, $dst:ident, $ct_src:ident, $ct_dst:ident) => {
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
                    ($tos, key::IP_TOS, Style::Hex),
                    ($ttl, key::IP_TTL, Style::Decimal),
                    ("frag=", key::IP_FRAG, Style::Fragment),
                    ("exthdr=", key::IPV6_EXTENSIONS, Style::Hex),
                ],
            ),
        ]
    };
}

const IPV4: &[Header] = ip_headers!(
    "ipv4",
    "ct_tuple4",
    "tos=",
    "ttl=",
    Ipv4,
    IPV4_SRC,
    IPV4_DST,
    CT_IPV4_SRC,
    CT_IPV4_DST
);
const IPV6: &[Header] = ip_headers!(
    "ipv6",
    "ct_tuple6",
    "tclass=",
    "hlimit=",
    Ipv6,
    IPV6_SRC,
    IPV6_DST,
    CT_IPV6_SRC,
    CT_IPV6_DST
);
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
const TCP: &[Header] =
    &[("tcp", PORTS), ("tcp_flags", &[("", key::TCP_FLAGS, Style::Flags(TCP_FLAGS))])];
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
    (
        "nd_ext",
        &[
            ("nd_reserved=", key::ND_RESERVED, Style::Hex),
            ("nd_options_type=", key::ND_OPTION_TYPE, Style::Decimal),
        ],
    ),
];

/// The headers that a packet with this key has behind its tags.
fn inner(packet: &Key) -> impl Iterator<Item = &'static Header> + use<> {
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
        eth_type::MPLS | eth_type::MPLS_MULTICAST => [MPLS, &[]],
        eth_type::PBB => [PBB, &[]],
        _ => [&[][..]; 2],
    };
    ETH_TYPE.iter().chain(upper.into_iter().flatten())
}

/// Any header but a tag.
pub fn header_named(name: &str) -> Option<&'static Header> {
    const OTHERS: &[Header] = &[("udp", PORTS), ("sctp", PORTS), ("icmp", ICMP)];
    [OUTER, ETH_TYPE, MPLS, PBB, IPV4, IPV6, ARP, TCP, ICMPV6, OTHERS]
        .into_iter()
        .flatten()
        .find(|header| header.0 == name)
}

/// The bits of `values` that are in `mask`, a string for each header. `packet` says which
/// protocols they belong to.
pub fn headers(values: &Key, mask: &Key, packet: &Key) -> Vec<String> {
    let all = OUTER.iter().chain(TAGS.iter().map(|(_, tag)| tag)).chain(inner(packet));
    all.filter_map(|header| show(header, values, mask)).collect()
}

/// The same as what a megaflow matches, in which each VLAN tag holds what lies behind it.
pub fn megaflow(values: &Key, mask: &Key) -> String {
    let all = |headers: &mut dyn Iterator<Item = &Header>| {
        Vec::from_iter(headers.filter_map(|it| show(it, values, mask)))
    };
    let mut rest = all(&mut inner(values)).join(",");
    for (tci, tag) in TAGS.iter().rev() {
        if values.get(*tci) & mask.get(*tci) & u128::from(key::VLAN_PRESENT) != 0 {
            rest = format!(
                "eth_type(0x8100),{},encap({rest})",
                show(tag, values, mask).unwrap_or("vlan()".into())
            );
        }
    }
    let mut outer = all(&mut OUTER.iter());
    outer.extend((mask.get(key::ETH_SRC) | mask.get(key::ETH_DST) == 0).then(|| "eth()".into()));
    format!("{},{rest}", outer.join(","))
}

fn show(&(name, fields): &Header, values: &Key, mask: &Key) -> Option<String> {
    let present = fields.iter().filter(|&&(_, bits, _)| mask.get(bits) != 0);
    let show_field = |&(label, bits, style): &(&str, Bits, Style)| {
        let closing = if label.ends_with('(') { ")" } else { "" };
        format!(
            "{label}{}{closing}",
            style.masked(bits, values.get(bits) & mask.get(bits), mask.get(bits))
        )
    };
    let fields: Vec<_> = present.map(show_field).collect();
    (!fields.is_empty()).then(|| format!("{name}({})", fields.join(",")))
}

const FRAGMENTS: [&str; 4] = ["no", "first", "later", "later"];

impl Style {
    /// The value, without any mask or prefix length that follows it.
    pub fn parse(self, text: &str) -> Option<u128> {
        let Some((value, mask)) = text.split_once('/') else { return self.parse_plain(text) };
        let is_mask = mask.parse::<u8>().is_ok() || self.parse_plain(mask).is_some();
        self.parse_plain(value).filter(|_| is_mask)
    }

    fn parse_plain(self, text: &str) -> Option<u128> {
        let number = || {
            text.strip_prefix("0x")
                .map_or(text.parse(), |digits| u128::from_str_radix(digits, 16))
                .ok()
        };
        match self {
            Self::Decimal | Self::Hex => number(),
            Self::Mac => text.parse().ok().map(Mac::to_bits),
            Self::Ipv4 => text.parse().ok().map(|address: Ipv4Addr| address.to_bits().into()),
            Self::Ipv6 => text.parse().ok().map(Ipv6Addr::to_bits),
            Self::Fragment => FRAGMENTS
                .iter()
                .rposition(|&it| it == text)
                .map(|bits| bits as u128)
                .or_else(number),
            Self::Flags(names) if text.starts_with(['+', '-']) => parse_signed_flags(names, text),
            Self::Flags(names) => number().or_else(|| parse_flags(names, text)),
        }
    }

    fn masked(self, bits: Bits, value: u128, mask: u128) -> String {
        match self {
            Self::Flags(names) if mask != bits.ones() || bits == key::CT_STATE => {
                signed_flags(names, value, mask)
            }
            _ if bits == key::ETH_TYPE => format!("{value:#06x}"),
            _ if mask == bits.ones() => self.plain(value),
            Self::Decimal | Self::Fragment => format!("{value}/{mask:#x}"),
            _ => format!("{}/{}", self.plain(value), self.plain(mask)),
        }
    }

    fn plain(self, value: u128) -> String {
        match self {
            Self::Hex if value != 0 => format!("{value:#x}"),
            Self::Flags(names) if value != 0 => {
                signed_flags(names, value, value)[1..].replace('+', "|")
            }
            Self::Decimal | Self::Hex | Self::Flags(_) => value.to_string(),
            Self::Mac => Mac::from_bits(value).to_string(),
            Self::Ipv4 => Ipv4Addr::from(value as u32).to_string(),
            Self::Ipv6 => Ipv6Addr::from(value).to_string(),
            Self::Fragment => FRAGMENTS[value as usize].into(),
        }
    }
}

fn signed_flags(names: &[&str], value: u128, mask: u128) -> String {
    let named = names.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
    named.flat_map(|(bit, &name)| [if value >> bit & 1 != 0 { "+" } else { "-" }, name]).collect()
}

fn parse_signed_flags(names: &[&str], text: &str) -> Option<u128> {
    let mut signed = text.matches(['+', '-']).zip(text.split(['+', '-']).skip(1));
    signed.try_fold(0, |flags, (sign, name)| {
        parse_flags(names, name).map(|bit| if sign == "+" { flags | bit } else { flags })
    })
}

fn parse_flags(names: &[&str], text: &str) -> Option<u128> {
    let mut given = text.split([',', '|', ' ']).filter(|name| !name.is_empty());
    given.try_fold(0, |flags, name| {
        Some(flags | 1 << names.iter().position(|flag| flag.eq_ignore_ascii_case(name))?)
    })
}

/// The flags that are set, as in `new|trk`.
pub fn ct_flags(state: CtState) -> String {
    Style::Flags(CT_FLAGS).plain(state.bits().into())
}

/// The inverse of [`ct_flags`], which also takes commas and blanks between them.
pub fn parse_ct_flags(text: &str) -> Option<CtState> {
    parse_flags(CT_FLAGS, text).map(|bits| CtState::from_bits_retain(bits as u8))
}
