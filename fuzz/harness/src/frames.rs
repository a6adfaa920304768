//! Frames as a port delivers them, and what must hold of a packet whatever is done to it.

use std::net::{IpAddr, SocketAddr};

use etherparse::{PacketBuilder, TcpHeader};
use vswitch_dataplane::Batch;
use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::{Checksum, Packet, Pool, VlanLimit, checksum};

use crate::input::Choices;

pub const ETHERNET_LEN: usize = 14;
/// Choices for [`receive`]: lengths and checksums are mended, and there is no offload state.
pub const PLAIN: [u8; 2] = [0b11, 0];

pub fn extracted(frame: &[u8]) -> Box<Packet> {
    let mut packet = Pool::default().copy_in(frame);
    packet.extract(VlanLimit::Two);
    packet
}

/// The packet that some choices and a frame describe. The fuzzer can have lengths and checksums
/// mended, so that they do not stand between it and what lies behind them.
pub fn receive(mut input: Choices) -> Box<Packet> {
    let [has_length, has_checksums, is_partial, is_verified, is_huge] = input.flags();
    let segment_size = input.byte().into();
    let partial = is_partial.then(|| input.bytes().map(u16::from));
    let growth = if is_huge { input.u16().into() } else { 0 };
    let mut frame = input.0.to_vec();
    frame.resize(frame.len() + growth, b'.');
    if has_length {
        mend_length(&mut frame);
    }
    if has_checksums {
        mend_checksums(&mut frame);
    }
    let mut packet = extracted(&frame);
    packet.offload.segment_size = segment_size;
    packet.offload.checksum = match partial {
        Some([start, offset]) => Checksum::Partial { start, offset },
        None if is_verified => Checksum::Verified,
        None => Checksum::Unverified,
    };
    packet.extract_again();
    packet
}

/// Makes an untagged IP packet reach to the end of its frame.
pub fn mend_length(frame: &mut [u8]) {
    let Some((&mut [.., high, low], ip)) = frame.split_first_chunk_mut::<ETHERNET_LEN>() else {
        return;
    };
    match u16::from_be_bytes([high, low]) {
        eth_type::IPV4 => put(ip, 2, ip.len() as u16),
        eth_type::IPV6 => put(ip, 4, (ip.len() as u16).wrapping_sub(40)),
        _ => {}
    }
}

pub fn mend_checksums(frame: &mut [u8]) {
    let packet = extracted(frame);
    let (Some(l3), Some(l4)) = (packet.l3_offset(), packet.l4_offset()) else { return };
    let (header, transport) = frame[l3..l4 + packet.l4().len()].split_at_mut(l4 - l3);
    let is_ipv4 = packet.key.get(key::ETH_TYPE) == eth_type::IPV4.into();
    if is_ipv4 {
        put(header, 10, 0);
        put(header, 10, checksum::of(header));
    }
    let addresses = if is_ipv4 { &header[12..20] } else { &header[8..40] };
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    let protocol = packet.key.get(key::IP_PROTO) as u8;
    let pseudo_header = checksum::pseudo_header(source, destination, protocol, transport.len());
    let (at, pseudo_header) = match protocol {
        _ if packet.key.get(key::IP_FRAG) != 0 => return,
        ip_proto::TCP => (16, pseudo_header),
        ip_proto::UDP => (6, pseudo_header),
        ip_proto::ICMPV6 => (2, pseudo_header),
        ip_proto::ICMP => (2, 0),
        _ => return,
    };
    put(transport, at, 0);
    put(transport, at, !checksum::fold(pseudo_header + checksum::sum(transport)));
}

fn put(bytes: &mut [u8], at: usize, value: u16) {
    if let Some(field) = bytes.get_mut(at..at + 2) {
        field.copy_from_slice(&value.to_be_bytes());
    }
}

/// Whether a receiver would accept the checksums, whatever the packet's own state claims.
pub fn has_right_checksums(packet: &Packet) -> bool {
    extracted(packet.bytes()).verify_checksum()
}

/// Checks that the key is the one that the bytes would give now.
#[track_caller]
pub fn assert_key_is_fresh(packet: &Packet) {
    let fresh = extracted(packet.bytes());
    assert_eq!(packet.key.0[key::HEADER_WORDS], fresh.key.0[key::HEADER_WORDS], "a stale key");
}

/// A segment between endpoints such as `10.0.0.1:80`, with flags as tcpdump writes them.
pub fn tcp(ends: [&str; 2], flags: &str, [sequence, ack]: [u32; 2], payload: &[u8]) -> Vec<u8> {
    let [from, to] = ends.map(|end| end.parse::<SocketAddr>().expect("an endpoint"));
    let mut header = TcpHeader::new(from.port(), to.port(), sequence, 1000);
    [header.syn, header.ack, header.fin] = ['S', '.', 'F'].map(|flag| flags.contains(flag));
    header.acknowledgment_number = ack;
    // A window scale on a SYN, and a selective acknowledgement on the rest.
    let options: &[u8] =
        if header.syn { &[1, 3, 3, 7] } else { &[1, 1, 5, 10, 0, 0, 0, 1, 0, 0, 0, 2] };
    header.set_options_raw(options).expect("the options fit");
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the endpoints are of different families"),
    };
    let mut frame = Vec::new();
    ip.tcp_header(header).write(&mut frame, payload).expect("the payload is small");
    frame
}

/// A client and a server, in each family.
pub const ENDS: [[&str; 2]; 2] =
    [["10.0.0.1:4000", "10.0.0.2:21"], ["[fd00::1]:4000", "[fd00::2]:21"]];

/// The frames that `cut` makes of `packet`, as they go on the wire.
pub fn pieces(packet: &Packet, cut: Cut) -> Batch {
    let (pool, mut pieces) = (&mut Pool::default(), Vec::new());
    let _ = match cut {
        Cut::Segments => packet.segment(pool, |piece| pieces.push(piece)),
        Cut::Fragments => packet.fragment(pool, |piece| pieces.push(piece)),
    };
    pieces.iter_mut().for_each(|piece| piece.finish_checksum());
    pieces
}

#[derive(Clone, Copy)]
pub enum Cut {
    Segments,
    Fragments,
}
