//! Frames to test with, and what every test asks of them.

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use proptest::collection::{SizeRange, vec};
use proptest::prelude::*;
use vswitch_packet::{Checksum, Packet, Pool, VlanLimit, checksum, key};

pub const MACS: &str = "020000000002 020000000001";
pub const IPV6_ADDRESSES: &str =
    "20010db8000000000000000000000001 20010db8000000000000000000000002";
pub const UDP: &str = "020000000002 020000000001 0800 4500002e00010000401166bc0a0000010a000002
    03e807d0001a0496 636f6e666f726d616e63652d7061796c6f61";
pub const SCTP: &str = "020000000002 020000000001 0800 4500003400010000408466430a0000010a000002
    000100020000000385c4f026 0000001400000000000000000000000061626364";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
}

pub fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

pub fn extracted(frame: &[u8]) -> Box<Packet> {
    let mut packet = Pool::default().copy_in(frame);
    packet.extract(VlanLimit::Two);
    packet
}

/// An IPv6 frame that carries `payload`, which is in hex.
pub fn ipv6(next_header: u8, payload: &str) -> Vec<u8> {
    let len = bytes(payload).len();
    bytes(&format!(
        "{MACS} 86dd 60000000 {len:04x} {next_header:02x} 40 {IPV6_ADDRESSES} {payload}"
    ))
}

/// Valid IPv4 and IPv6 frames with up to two tags.
pub fn of(protocol: Protocol, payload_len: impl Into<SizeRange>) -> impl Strategy<Value = Vec<u8>> {
    build(Just(protocol), payload_len.into())
}

pub fn tcp_or_udp(payload_len: impl Into<SizeRange>) -> impl Strategy<Value = Vec<u8>> {
    build(prop_oneof![Just(Protocol::Tcp), Just(Protocol::Udp)], payload_len.into())
}

/// Short frames of every [`Protocol`].
pub fn short() -> impl Strategy<Value = Vec<u8>> {
    let protocol = prop_oneof![Just(Protocol::Tcp), Just(Protocol::Udp), Just(Protocol::Icmp)];
    build(protocol, (0..100).into())
}

fn build(
    protocol: impl Strategy<Value = Protocol>,
    payload_len: SizeRange,
) -> impl Strategy<Value = Vec<u8>> {
    let tags = vec((0..4096u16).prop_map(|id| VlanId::try_new(id).unwrap()), 0..3);
    let link = (any::<[[u8; 6]; 2]>(), tags);
    let network = (any::<bool>(), any::<[u128; 2]>(), any::<u8>());
    let transport = (protocol, any::<[u16; 2]>(), any::<u32>(), vec(any::<u8>(), payload_len));
    (link, network, transport).prop_map(|((macs, tags), (is_ipv6, addresses, ttl), transport)| {
        let ethernet = PacketBuilder::ethernet2(macs[0], macs[1]);
        let [ipv4_src, ipv4_dst] = addresses.map(|address| (address as u32).to_be_bytes());
        let [ipv6_src, ipv6_dst] = addresses.map(u128::to_be_bytes);
        macro_rules! with_ip {
            ($link:expr) => {
                match is_ipv6 {
                    true => $link.ipv6(ipv6_src, ipv6_dst, ttl),
                    false => $link.ipv4(ipv4_src, ipv4_dst, ttl),
                }
            };
        }
        let ip = match tags[..] {
            [] => with_ip!(ethernet),
            [tag] => with_ip!(ethernet.single_vlan(tag)),
            [outer, inner, ..] => with_ip!(ethernet.double_vlan(outer, inner)),
        };
        let (mut frame, (protocol, [a, b], sequence, payload)) = (Vec::new(), transport);
        match protocol {
            Protocol::Tcp => ip.tcp(a, b, sequence, 512).ack(7).write(&mut frame, &payload),
            Protocol::Udp => ip.udp(a, b).write(&mut frame, &payload),
            Protocol::Icmp if is_ipv6 => ip.icmpv6_echo_request(a, b).write(&mut frame, &payload),
            Protocol::Icmp => ip.icmpv4_echo_request(a, b).write(&mut frame, &payload),
        }
        .unwrap();
        frame
    })
}

/// The pseudo-header, transport bytes and checksum offset of `frame`, as etherparse finds them.
fn transport(frame: &[u8]) -> (Vec<u8>, &[u8], usize) {
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let (addresses, payload) = match sliced.net.unwrap() {
        NetSlice::Ipv4(ip) => (ip.header().slice()[12..20].to_vec(), ip.payload().clone()),
        NetSlice::Ipv6(ip) => (ip.header().slice()[8..].to_vec(), ip.payload().clone()),
        NetSlice::Arp(_) => panic!("ARP has no transport"),
    };
    let len = (payload.payload.len() as u16).to_be_bytes();
    let pseudo_header = [&addresses[..], &[0, payload.ip_number.0], &len].concat();
    match sliced.transport.unwrap() {
        TransportSlice::Tcp(_) => (pseudo_header, payload.payload, 16),
        TransportSlice::Udp(_) => (pseudo_header, payload.payload, 6),
        TransportSlice::Icmpv6(_) => (pseudo_header, payload.payload, 2),
        TransportSlice::Icmpv4(_) => (Vec::new(), payload.payload, 2),
    }
}

/// RFC 1071, two bytes at a time.
pub fn plain_sum(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0u16, |sum, pair| {
        let (sum, carry) =
            sum.overflowing_add(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
        sum + u16::from(carry)
    })
}

/// `frame` as a sender with checksum offload hands it over.
pub fn partial(frame: &[u8]) -> Box<Packet> {
    let (pseudo_header, l4, offset) = transport(frame);
    let (mut packet, start) = (extracted(frame), frame.len() - l4.len());
    packet.l4_mut()[offset..][..2].copy_from_slice(&plain_sum(&pseudo_header).to_be_bytes());
    packet.offload.checksum = Checksum::Partial { start: start as u16, offset: offset as u16 };
    packet
}

#[track_caller]
pub fn assert_checksums(frame: &[u8]) {
    if let Some(NetSlice::Ipv4(ip)) = SlicedPacket::from_ethernet(frame).unwrap().net {
        assert_eq!(checksum::of(ip.header().slice()), 0, "{}", hex::encode(frame));
    }
    let (pseudo_header, l4, _) = transport(frame);
    assert_eq!(plain_sum(&[&pseudo_header, l4].concat()), 0xffff, "{}", hex::encode(frame));
}

/// Checks that the key and layout are what a new extraction gives.
#[track_caller]
pub fn assert_fresh(packet: &Packet) {
    let view = |packet: &Packet| {
        (packet.key.0[key::HEADER_WORDS].to_vec(), packet.l3_offset(), packet.l4().to_vec())
    };
    assert_eq!(view(packet), view(&extracted(packet.bytes())), "{}", hex::encode(packet.bytes()));
}
