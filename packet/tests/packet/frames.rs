//! Frames to test with, and what every test asks of them.

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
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

/// Runs `test` a number of times, the same way in every run.
pub fn repeat(times: usize, mut test: impl FnMut(&mut StdRng)) {
    let mut rng = StdRng::seed_from_u64(1);
    (0..times).for_each(|_| test(&mut rng));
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

/// A sound IPv4 or IPv6 frame with up to two tags.
pub fn random(rng: &mut StdRng, protocol: Protocol, payload_len: usize) -> Vec<u8> {
    let payload: Vec<u8> = (0..payload_len).map(|_| rng.random()).collect();
    let (is_ipv4, tags) = (rng.random(), rng.random_range(0..3));
    let [outer, inner] = [(); 2].map(|()| VlanId::try_new(rng.random_range(0..4096)).unwrap());
    let ethernet = PacketBuilder::ethernet2(rng.random(), rng.random());
    macro_rules! with_ip {
        ($link:expr) => {
            match is_ipv4 {
                true => $link.ipv4(rng.random(), rng.random(), rng.random()),
                false => $link.ipv6(rng.random(), rng.random(), rng.random()),
            }
        };
    }
    let ip = match tags {
        0 => with_ip!(ethernet),
        1 => with_ip!(ethernet.single_vlan(outer)),
        _ => with_ip!(ethernet.double_vlan(outer, inner)),
    };
    let (mut frame, a, b) = (Vec::new(), rng.random(), rng.random());
    match protocol {
        Protocol::Tcp => ip.tcp(a, b, rng.random(), 512).ack(7).write(&mut frame, &payload),
        Protocol::Udp => ip.udp(a, b).write(&mut frame, &payload),
        Protocol::Icmp if is_ipv4 => ip.icmpv4_echo_request(a, b).write(&mut frame, &payload),
        Protocol::Icmp => ip.icmpv6_echo_request(a, b).write(&mut frame, &payload),
    }
    .unwrap();
    frame
}

pub fn any(rng: &mut StdRng) -> Vec<u8> {
    let protocol = [Protocol::Tcp, Protocol::Udp, Protocol::Icmp][rng.random_range(0..3)];
    let len = rng.random_range(0..100);
    random(rng, protocol, len)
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
