//! From bytes to a key.
//!
//! The result is Open vSwitch's, also for damaged frames, since flow tables are written against it:
//! parsing stops at the first header that is not whole, and what came before stays in the key.

use crate::extensions::{Extensions, extension_header, fragment_bits, has_extensions};
use crate::key::{self, eth_type, ip_proto};
use crate::layout::{
    ETHERNET_LEN, IPV4_LEN, IPV6_LEN, Layout, MACS_LEN, Network, TAG_LEN, TCP_LEN, Transport,
    UDP_LEN, read, read16, read128,
};
use crate::{Bits, Checksum, Key, Packet, VlanLimit};

/// Smaller values in the place of the type are 802.3 lengths.
const MIN_ETH_TYPE: u16 = 0x600;
const SNAP: [u8; 6] = [0xaa, 0xaa, 3, 0, 0, 0];
/// Hardware and protocol types and lengths.
const ARP_FOR_IPV4: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ND_SOLICITATION: u8 = 135;
const ND_ADVERTISEMENT: u8 = 136;
pub(crate) const ND_RESERVED_AT: usize = 4;
pub(crate) const ND_TARGET_AT: usize = 8;
const ND_OPTIONS_AT: usize = 24;

/// What extraction found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseStatus {
    Valid,
    /// A header is cut short or gives impossible lengths. The key has the headers before it.
    Malformed,
    /// Shorter than an Ethernet header.
    Runt,
}

impl Packet {
    /// Fills in the key's [`key::HEADER_WORDS`] and finds the headers.
    #[inline]
    pub fn extract(&mut self, limit: VlanLimit) -> ParseStatus {
        self.vlan_limit = limit;
        self.extract_again()
    }

    /// Extracts with the limit that was last used.
    pub fn extract_again(&mut self) -> ParseStatus {
        self.key.0[key::HEADER_WORDS].fill(0);
        self.layout = Layout::default();
        let frame = &self.buffer[self.head..self.tail];
        if frame.len() < ETHERNET_LEN {
            return ParseStatus::Runt;
        }
        let mut parser = Parser { key: &mut self.key, layout: &mut self.layout };
        let parsed = parser.ethernet(frame, self.vlan_limit);
        if self.checksum_would_change_key() {
            return self.finish_checksum_and_extract();
        }
        parsed.map_or(ParseStatus::Malformed, |()| ParseStatus::Valid)
    }

    /// Whether a partial checksum is to be stored in a header that the key describes. A sender
    /// could so change an address or a port after the flow table has seen it.
    #[inline(always)]
    fn checksum_would_change_key(&self) -> bool {
        let (layout, checksum) = (&self.layout, self.offload.checksum);
        let Checksum::Partial { start, offset } = checksum else { return false };
        if layout.is_ip() && layout.partial() == Some(checksum) {
            return false;
        }
        let headers_end = match (layout.network, layout.transport) {
            (Network::Arp, _) | (_, Transport::Icmp | Transport::Icmpv6) => layout.end(),
            _ => layout.l4() + TCP_LEN,
        };
        usize::from(start) + usize::from(offset) < headers_end
    }

    /// Stores such a checksum now, so that the key describes the frame as it will leave.
    #[cold]
    fn finish_checksum_and_extract(&mut self) -> ParseStatus {
        self.finish_checksum();
        self.offload.checksum = Checksum::Unverified;
        self.extract_again()
    }
}

impl Layout {
    /// Parses for the layout alone. The key is unused, so the compiler removes the work on it.
    pub(crate) fn of(frame: &[u8]) -> Self {
        let (mut key, mut layout) = (Key::ZERO, Self::default());
        Parser { key: &mut key, layout: &mut layout }.ethernet(frame, VlanLimit::Two);
        layout
    }

    /// The layout of the IP packet in `frame`, also where tags or labels hid it from extraction.
    #[inline]
    pub(crate) fn find_ip(self, frame: &[u8]) -> Option<Self> {
        if self.is_ip() { Some(self) } else { self.find_hidden_ip(frame) }
    }

    #[cold]
    fn find_hidden_ip(self, frame: &[u8]) -> Option<Self> {
        Self::of_ip(frame, ip_offset(frame, Some(self.l3).filter(|&l3| l3 != 0)?)?)
    }

    /// The layout of the sound IP packet that starts at `l3`.
    pub(crate) fn of_ip(frame: &[u8], l3: usize) -> Option<Self> {
        let (mut key, mut layout) = (Key::ZERO, Self { l3, ..Self::default() });
        let mut parser = Parser { key: &mut key, layout: &mut layout };
        match frame.get(l3)? >> 4 {
            4 => parser.ipv4(&frame[l3..]),
            6 => parser.ipv6(&frame[l3..]),
            _ => None,
        }?;
        Some(layout)
    }

    /// The protocol of this IP packet's payload.
    pub(crate) fn protocol(&self, frame: &[u8]) -> Option<u8> {
        if self.network == Network::Ipv4 {
            return Some(frame[self.l3 + 9]);
        }
        let (mut protocol, mut rest) = (frame[self.l3 + 6], &frame[self.l3 + IPV6_LEN..self.l4()]);
        while let Some(header) = extension_header(protocol, rest)? {
            (protocol, rest) = (header[0], &rest[header.len()..]);
        }
        Some(protocol)
    }
}

/// Where IP may start, behind the tags and labels that begin at `l3`.
pub(crate) fn ip_offset(frame: &[u8], mut l3: usize) -> Option<usize> {
    while is_vlan(read16(frame.get(l3 - 2..l3)?, 0)) {
        l3 += TAG_LEN;
    }
    match read16(frame, l3 - 2) {
        eth_type::IPV4 | eth_type::IPV6 => Some(l3),
        eth_type::MPLS | eth_type::MPLS_MULTICAST => {
            let (stack, _) = frame[l3..].as_chunks::<TAG_LEN>();
            Some(l3 + (stack.iter().position(|entry| entry[2] & 1 != 0)? + 1) * TAG_LEN)
        }
        _ => None,
    }
}

pub(crate) const fn is_vlan(eth_type: u16) -> bool {
    matches!(eth_type, eth_type::VLAN | eth_type::QINQ)
}

/// Each method takes the bytes from its header on, and returns `None` if they are malformed.
struct Parser<'a> {
    key: &'a mut Key,
    layout: &'a mut Layout,
}

impl Parser<'_> {
    #[inline(always)]
    fn set(&mut self, field: Bits, value: impl Into<u128>) {
        self.key.set(field, value.into());
    }

    #[inline(always)]
    fn ethernet(&mut self, frame: &[u8], limit: VlanLimit) -> Option<()> {
        let header = frame.get(..ETHERNET_LEN)?;
        self.set(key::ETH_DST, read::<8>(header, 0) >> 16);
        self.set(key::ETH_SRC, read::<8>(header, 4));
        let (mut eth_type, mut rest) = (read16(header, MACS_LEN), &frame[ETHERNET_LEN..]);
        for (field, depth) in [(key::VLAN_TCI, 1), (key::INNER_VLAN_TCI, 2)] {
            if !is_vlan(eth_type) || depth > limit as u16 || rest.len() < TAG_LEN {
                break;
            }
            self.set(field, read16(rest, 0) | key::VLAN_PRESENT);
            self.layout.tags = depth;
            (eth_type, rest) = (read16(rest, 2), &rest[TAG_LEN..]);
        }
        if eth_type < MIN_ETH_TYPE {
            (eth_type, rest) = llc(rest);
        }
        self.set(key::ETH_TYPE, eth_type);
        (self.layout.l3, self.layout.l3_len) = (frame.len() - rest.len(), rest.len());
        match eth_type {
            eth_type::IPV4 => self.ipv4(rest),
            eth_type::IPV6 => self.ipv6(rest),
            eth_type::ARP | eth_type::RARP => self.arp(rest),
            eth_type::MPLS | eth_type::MPLS_MULTICAST => self.shim(Network::Mpls, rest),
            eth_type::PBB => self.shim(Network::Pbb, rest),
            eth_type::VLAN | eth_type::QINQ if rest.len() < TAG_LEN => None,
            _ => Some(()),
        }
    }

    /// An MPLS label stack entry or an I-TAG.
    #[inline(always)]
    fn shim(&mut self, network: Network, shim: &[u8]) -> Option<()> {
        self.set(key::MPLS_LSE, read::<4>(shim.get(..TAG_LEN)?, 0));
        self.layout.network = network;
        Some(())
    }

    #[inline(always)]
    fn arp(&mut self, arp: &[u8]) -> Option<()> {
        let arp = arp.get(..28)?;
        if arp.starts_with(&ARP_FOR_IPV4) {
            self.set(key::IP_PROTO, u8::try_from(read16(arp, 6)).unwrap_or(0));
            self.set(key::ARP_SHA, read::<6>(arp, 8));
            self.set(key::IPV4_SRC, read::<4>(arp, 14));
            self.set(key::ARP_THA, read::<6>(arp, 18));
            self.set(key::IPV4_DST, read::<4>(arp, 24));
            self.layout.network = Network::Arp;
        }
        Some(())
    }

    #[inline(always)]
    fn ipv4(&mut self, ip: &[u8]) -> Option<()> {
        let header = ip.get(..IPV4_LEN)?;
        let (header_len, len) = (usize::from(header[0] & 0xf) * 4, usize::from(read16(header, 2)));
        let payload = ip.get(header_len..len).filter(|_| header_len >= IPV4_LEN)?;
        let fragment = read16(header, 6);
        let fragment = fragment_bits(fragment & 0x3fff != 0, fragment & 0x1fff != 0);
        self.set(key::IP_TOS, header[1]);
        self.set(key::IP_TTL, header[8]);
        self.set(key::IPV4_SRC, read::<4>(header, 12));
        self.set(key::IPV4_DST, read::<4>(header, 16));
        self.layout.network = Network::Ipv4;
        (self.layout.ip_header_len, self.layout.l3_len) = (header_len, len);
        self.transport(header[9], fragment, payload)
    }

    #[inline(always)]
    fn ipv6(&mut self, ip: &[u8]) -> Option<()> {
        let header = ip.get(..IPV6_LEN)?;
        let len = IPV6_LEN + usize::from(read16(header, 4));
        let mut rest = ip.get(IPV6_LEN..len)?;
        self.set(key::IPV6_SRC, read128(header, 8));
        self.set(key::IPV6_DST, read128(header, 24));
        let (mut protocol, mut fragment) = (header[6], 0);
        if has_extensions(protocol) {
            let extensions = Extensions::read(protocol, rest)?;
            self.set(key::IPV6_EXTENSIONS, extensions.kinds);
            self.layout.final_destination =
                extensions.final_destination.map_or(0, |at| IPV6_LEN + at);
            (protocol, fragment) = (extensions.protocol, extensions.fragment);
            rest = &rest[extensions.len..];
        }
        self.set(key::IP_TOS, read16(header, 0) >> 4);
        self.set(key::IPV6_LABEL, read::<4>(header, 0));
        self.set(key::IP_TTL, header[7]);
        self.layout.network = Network::Ipv6;
        (self.layout.ip_header_len, self.layout.l3_len) = (len - rest.len(), len);
        self.transport(protocol, fragment, rest)
    }

    #[inline(always)]
    fn transport(&mut self, protocol: u8, fragment: u8, l4: &[u8]) -> Option<()> {
        self.set(key::IP_PROTO, protocol);
        self.set(key::IP_FRAG, fragment);
        self.layout.is_fragment = fragment != 0;
        if fragment & key::FRAG_LATER != 0 {
            return Some(());
        }
        self.layout.transport = match protocol {
            ip_proto::TCP => self.tcp(l4).map(|()| Transport::Tcp),
            ip_proto::UDP => self.ports(l4, UDP_LEN).map(|()| Transport::Udp),
            ip_proto::SCTP => self.ports(l4, 12).map(|()| Transport::Sctp),
            ip_proto::ICMP => self.type_and_code(l4).map(|()| Transport::Icmp),
            ip_proto::IGMP => self.type_and_code(l4).map(|()| Transport::Other),
            ip_proto::ICMPV6 => self.icmpv6(l4).map(|()| Transport::Icmpv6),
            _ => Some(Transport::Other),
        }?;
        Some(())
    }

    #[inline(always)]
    fn tcp(&mut self, tcp: &[u8]) -> Option<()> {
        let control = read16(tcp.get(..TCP_LEN)?, 12);
        let header_len = Some(usize::from(control >> 12) * 4).filter(|&len| len >= TCP_LEN)?;
        self.ports(tcp, header_len)?;
        self.set(key::TCP_FLAGS, control);
        Some(())
    }

    #[inline(always)]
    fn ports(&mut self, l4: &[u8], header_len: usize) -> Option<()> {
        let header = l4.get(..header_len)?;
        self.set(key::TP_SRC, read16(header, 0));
        self.set(key::TP_DST, read16(header, 2));
        Some(())
    }

    #[inline(always)]
    fn type_and_code(&mut self, message: &[u8]) -> Option<()> {
        let header = message.get(..8)?;
        self.set(key::ICMP_TYPE, header[0]);
        self.set(key::ICMP_CODE, header[1]);
        Some(())
    }

    #[inline(always)]
    fn icmpv6(&mut self, message: &[u8]) -> Option<()> {
        self.type_and_code(message)?;
        if matches!(message[0], ND_SOLICITATION | ND_ADVERTISEMENT) {
            set_discovery_fields(self.key, message);
        }
        Some(())
    }
}

/// The type that an 802.3 frame gives in a SNAP header, and what follows.
#[cold]
fn llc(llc: &[u8]) -> (u16, &[u8]) {
    match llc.strip_prefix(&SNAP).and_then(<[u8]>::split_first_chunk) {
        Some((eth_type, rest)) => (u16::from_be_bytes(*eth_type).max(eth_type::NONE), rest),
        None => (eth_type::NONE, llc),
    }
}

/// Where a neighbour solicitation or advertisement has its source and target link-layer
/// addresses. `None` for other messages, and for those that give an address twice.
pub(crate) fn discovery_addresses(message: &[u8]) -> Option<[Option<usize>; 2]> {
    let [ND_SOLICITATION | ND_ADVERTISEMENT, 0, ..] = message.get(..ND_OPTIONS_AT)? else {
        return None;
    };
    let (mut addresses, mut at) = ([None; 2], ND_OPTIONS_AT);
    while let Some(&[kind, units @ 1..=255, ..]) = message.get(at..at + 8) {
        if let (1 | 2, 1) = (kind, units) {
            let earlier = addresses[usize::from(kind) - 1].replace(at + 2);
            if earlier.is_some_and(|at| read::<6>(message, at) != 0) {
                return None;
            }
        }
        at += usize::from(units) * 8;
    }
    Some(addresses)
}

#[inline(always)]
pub(crate) fn set_discovery_fields(key: &mut Key, message: &[u8]) {
    let addresses = discovery_addresses(message);
    key.set(key::ND_RESERVED, addresses.map_or(0, |_| read::<4>(message, ND_RESERVED_AT)).into());
    key.set(
        key::ND_OPTION_TYPE,
        addresses.and_then(first_option).map_or(0, |at| message[at]).into(),
    );
    key.set(key::ND_TARGET, addresses.map_or(0, |_| read128(message, ND_TARGET_AT)));
    for (field, at) in [key::ARP_SHA, key::ARP_THA].into_iter().zip(addresses.unwrap_or_default()) {
        key.set(field, at.map_or(0, |at| read::<6>(message, at)).into());
    }
}

/// Where the option with the first of these addresses begins.
pub(crate) fn first_option(addresses: [Option<usize>; 2]) -> Option<usize> {
    addresses.into_iter().flatten().min().map(|address| address - 2)
}
