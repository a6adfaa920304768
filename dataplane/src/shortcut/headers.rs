//! What the shortcut knows of a frame.

use bytemuck::{Pod, Zeroable};
use vswitch_packet::key::{self, TunnelFlags, eth_type, ip_proto};
use vswitch_packet::{Bits, Checksum, Key, Packet, Pool, VlanLimit};

pub(super) const MACS_LEN: usize = 12;
pub(super) const ETHERNET_LEN: usize = 14;
const TAG_LEN: usize = 4;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const TCP_LEN: usize = 20;
/// Also the length of an ICMP echo's header.
const UDP_LEN: usize = 8;
const MIN_SEGMENT_SIZE: usize = 48;

/// Where [`Headers::details`] has each field. The low half is as in an IPv6 header.
pub(super) const TOS_SHIFT: u32 = 20;
pub(super) const TTL_SHIFT: u32 = 32;
pub(super) const TCP_FLAGS_SHIFT: u32 = 48;
const DETAILS: [(Bits, u32); 4] = [
    (key::IPV6_LABEL, 0),
    (key::IP_TOS, TOS_SHIFT),
    (key::IP_TTL, TTL_SHIFT),
    (key::TCP_FLAGS, TCP_FLAGS_SHIFT),
];

/// What all packets of a flow have in common, in the bytes that they have it in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub(crate) struct Flow {
    /// The source and then the destination. IPv4 leaves the rest zero.
    pub addresses: [u8; 32],
    pub macs: [u8; MACS_LEN],
    /// For an ICMP echo, its type, code and identifier.
    pub ports: [u8; 4],
    /// Zeros if there is none.
    pub tag: [u8; TAG_LEN],
    pub protocol: u8,
    pub is_ipv6: u8,
    /// As [`Packet::queue`]. It is 0 but in what a recipe makes of a packet.
    pub queue: u16,
}

/// The outer headers of a packet, as the kernel's tunnel devices give and take them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Tunnel {
    /// An IPv4 address is a number in the first four bytes.
    remote: [u8; 16],
    local: [u8; 16],
    pub(super) id: u32,
    tos: u8,
    ttl: u8,
    flags: u8,
    pub options_len: u8,
    options: [u8; 8],
}

/// A TCP segment, UDP datagram or ICMP echo with sound headers, one VLAN tag at most, and no IP options.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    pub(crate) flow: Flow,
    /// The fields that may vary within a flow.
    pub(crate) details: u64,
    pub(crate) mark: u32,
    /// Zeros unless the packet came out of a tunnel.
    pub(crate) tunnel: Tunnel,
    /// The length of its longest segment, without the tag.
    pub(crate) wire_len: usize,
}

impl Flow {
    /// The bytes that its tag takes in a frame.
    pub fn tag_len(&self) -> usize {
        if self.tag == [0; TAG_LEN] { 0 } else { TAG_LEN }
    }

    pub fn ip_header_len(&self) -> usize {
        if self.is_ipv6 == 0 { IPV4_LEN } else { IPV6_LEN }
    }

    pub fn has_ports(&self) -> bool {
        matches!(self.protocol, ip_proto::TCP | ip_proto::UDP)
    }
}

impl Headers {
    /// Those of a packet that has just been received.
    pub fn of(packet: &Packet) -> Option<Self> {
        Some(Self { tunnel: Tunnel::arriving(packet)?, ..Self::of_inner(packet)? })
    }

    /// The same, whatever the key says of a tunnel.
    pub(crate) fn of_inner(packet: &Packet) -> Option<Self> {
        let headers = Self::parse(packet.bytes(), packet.offload.segment_size.into())?;
        Some(Self { mark: packet.key.get(key::PKT_MARK) as u32, ..headers })
    }

    pub(super) fn parse(frame: &[u8], segment_size: usize) -> Option<Self> {
        let (&macs, mut rest) = frame.split_first_chunk()?;
        let mut flow = Flow { macs, ..Flow::default() };
        if let (tag, after) = rest.split_first_chunk::<TAG_LEN>()?
            && [eth_type::VLAN, eth_type::QINQ].contains(&number(tag, 0))
        {
            (flow.tag, rest) = (*tag, after);
        }
        let (kind, ip) = rest.split_first_chunk::<2>()?;
        let (mut details, transport) = match u16::from_be_bytes(*kind) {
            eth_type::IPV4 => parse_ipv4(ip, &mut flow)?,
            eth_type::IPV6 => parse_ipv6(ip, &mut flow)?,
            _ => return None,
        };
        let header_len = parse_transport(transport, &mut flow, &mut details)?;
        let (len, headers_len) =
            (frame.len() - flow.tag_len(), ETHERNET_LEN + flow.ip_header_len() + header_len);
        let wire_len = match segment_size {
            0 => len,
            1..MIN_SEGMENT_SIZE => return None,
            _ => len.min(headers_len + segment_size),
        };
        Some(Self { flow, details, mark: 0, tunnel: Tunnel::default(), wire_len })
    }

    /// The shortest packet that has these headers, extracted.
    pub(crate) fn to_packet(self, pool: &mut Pool, vlan_limit: VlanLimit) -> Box<Packet> {
        let Self { flow, details, .. } = self;
        let (ttl, protocol) = ((details >> TTL_SHIFT) as u8, flow.protocol);
        let [a, b, c, d] = flow.ports;
        let [high, low] = (5 << 12 | (details >> TCP_FLAGS_SHIFT) as u16).to_be_bytes();
        let transport: &[u8] = match protocol {
            ip_proto::TCP => &[a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0, high, low, 0, 0, 0, 0, 0, 0],
            ip_proto::UDP => &[a, b, c, d, 0, UDP_LEN as u8, 0, 0],
            _ => &[a, b, 0, 0, c, d, 0, 0],
        };
        let (tos, len) = ((details >> TOS_SHIFT) as u8, transport.len() as u8);
        let ip: [&[u8]; 4] = match flow.is_ipv6 {
            0 => [
                &eth_type::IPV4.to_be_bytes(),
                &[0x45, tos, 0, IPV4_LEN as u8 + len],
                &[0, 0, 0, 0, ttl, protocol, 0, 0],
                &flow.addresses[..8],
            ],
            _ => [
                &eth_type::IPV6.to_be_bytes(),
                &(6 << 28 | details as u32).to_be_bytes(),
                &[0, len, protocol, ttl],
                &flow.addresses,
            ],
        };
        let frame = [&[&flow.macs, &flow.tag[..flow.tag_len()]][..], &ip, &[transport]].concat();
        let mut packet = pool.copy_in(&frame.concat());
        packet.offload.checksum = Checksum::Verified;
        packet.key.set(key::PKT_MARK, self.mark.into());
        let options = &self.tunnel.options[..self.tunnel.options_len.into()];
        self.tunnel.describe(&mut packet, options);
        packet.extract(vlan_limit);
        packet
    }

    /// The bits of [`Self::details`] that a mask of the key has.
    pub(super) fn details_of(mask: &Key) -> u64 {
        DETAILS.into_iter().map(|(field, shift)| (mask.get(field) as u64) << shift).sum()
    }
}

pub(super) fn number(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

/// Returns the details and the payload.
fn parse_ipv4<'a>(ip: &'a [u8], flow: &mut Flow) -> Option<(u64, &'a [u8])> {
    let header = ip.first_chunk::<IPV4_LEN>().filter(|header| header[0] == 0x45)?;
    flow.addresses[..8].copy_from_slice(&header[12..]);
    flow.protocol = header[9];
    let details = u64::from(header[1]) << TOS_SHIFT | u64::from(header[8]) << TTL_SHIFT;
    let is_whole = number(header, 6) & 0x3fff == 0;
    Some((details, ip.get(IPV4_LEN..number(header, 2).into()).filter(|_| is_whole)?))
}

fn parse_ipv6<'a>(ip: &'a [u8], flow: &mut Flow) -> Option<(u64, &'a [u8])> {
    let (header, rest) = ip.split_first_chunk::<IPV6_LEN>().filter(|(it, _)| it[0] >> 4 == 6)?;
    flow.addresses.copy_from_slice(&header[8..]);
    (flow.protocol, flow.is_ipv6) = (header[6], 1);
    let class_and_label = u64::from(number(header, 0) & 0xfff) << 16 | u64::from(number(header, 2));
    let details = class_and_label | u64::from(header[7]) << TTL_SHIFT;
    Some((details, rest.get(..number(header, 4).into())?))
}

/// Returns the header's length.
fn parse_transport(transport: &[u8], flow: &mut Flow, details: &mut u64) -> Option<usize> {
    let &[a, b, c, d, e, f, ..] = transport.first_chunk::<UDP_LEN>()?;
    flow.ports = [a, b, c, d];
    match (flow.protocol, flow.is_ipv6, a) {
        (ip_proto::TCP, ..) => {
            let control = number(transport.first_chunk::<TCP_LEN>()?, 12);
            *details |= u64::from(control & 0xfff) << TCP_FLAGS_SHIFT;
            let len = usize::from(control >> 12) * 4;
            (TCP_LEN..=transport.len()).contains(&len).then_some(len)
        }
        (ip_proto::UDP, ..) => {
            (UDP_LEN..=transport.len()).contains(&number(transport, 4).into()).then_some(UDP_LEN)
        }
        // Echo requests and replies.
        (ip_proto::ICMP, 0, 8 | 0) | (ip_proto::ICMPV6, 1, 128 | 129) => {
            flow.ports = [a, b, e, f];
            Some(UDP_LEN)
        }
        _ => None,
    }
}

/// An address field's place in the key, for IPv4 and for IPv6.
type AddressBits = [Bits; 2];
const SOURCE: AddressBits = [key::TUN_IPV4_SRC, key::TUN_IPV6_SRC];
const DESTINATION: AddressBits = [key::TUN_IPV4_DST, key::TUN_IPV6_DST];

impl Tunnel {
    /// The first two are the kernel's own.
    const IPV6: u8 = 0x01;
    const DONT_FRAGMENT: u8 = 0x04;
    const OAM: u8 = 0x80;

    /// Gives a received packet these outer headers, with `options` in place of the few that fit here.
    pub fn describe(&self, packet: &mut Packet, options: &[u8]) {
        let (key, is_ipv6) = (&mut packet.key, self.flags & Self::IPV6 != 0);
        for ([v4, v6], bytes) in [(SOURCE, self.remote), (DESTINATION, self.local)] {
            match (is_ipv6, bytes) {
                (false, [a, b, c, d, ..]) => key.set(v4, u32::from_ne_bytes([a, b, c, d]).into()),
                (true, _) => key.set(v6, u128::from_be_bytes(bytes)),
            }
        }
        let flags = if self.flags & Self::OAM != 0 { TunnelFlags::OAM.bits() } else { 0 };
        key.set(key::TUN_ID, self.id.into());
        key.set(key::TUN_TOS, self.tos.into());
        key.set(key::TUN_TTL, self.ttl.into());
        key.set(key::TUN_FLAGS, flags.into());
        packet.set_tunnel_options(options);
    }

    fn arriving(packet: &Packet) -> Option<Self> {
        Self::between(packet, SOURCE, DESTINATION)
    }

    /// `None` unless a tunnel device would send just what the packet's key asks for.
    pub(super) fn leaving(packet: &Packet) -> Option<Self> {
        let mut tunnel = Self::between(packet, DESTINATION, SOURCE)?;
        let flags = TunnelFlags::from_bits_retain(packet.key.get(key::TUN_FLAGS) as u16);
        tunnel.flags |= u8::from(flags.contains(TunnelFlags::DONT_FRAGMENT)) * Self::DONT_FRAGMENT;
        (tunnel.ttl != 0).then_some(tunnel)
    }

    fn between(packet: &Packet, remote: AddressBits, local: AddressBits) -> Option<Self> {
        let (key, options) = (&packet.key, packet.tunnel_options());
        let is_ipv6 = key.get(remote[1]) != 0;
        let address = |[v4, v6]: AddressBits| match is_ipv6 {
            true => key.get(v6).to_be_bytes(),
            false => bytemuck::cast([key.get(v4) as u32, 0, 0, 0]),
        };
        let mut tunnel = Self {
            remote: address(remote),
            local: address(local),
            id: key.get(key::TUN_ID) as u32 & 0xff_ffff,
            tos: key.get(key::TUN_TOS) as u8,
            ttl: key.get(key::TUN_TTL) as u8,
            flags: u8::from(is_ipv6) * Self::IPV6,
            options_len: options.len() as u8,
            options: [0; 8],
        };
        tunnel.options.get_mut(..options.len())?.copy_from_slice(options);
        let is_oam = key.get(key::TUN_FLAGS) as u16 & TunnelFlags::OAM.bits() != 0;
        (!is_oam && key.get(key::TUN_GBP) == 0).then_some(tunnel)
    }
}
