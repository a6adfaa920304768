//! Frames to test with. Endpoints are written as `10.0.0.1:80` or `[fd00::1]:80`.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, PacketBuilder, PacketBuilderStep, TcpHeader, TcpOptionElement,
};

pub const ETHERNET_LEN: usize = 14;

fn ip(src: IpAddr, dst: IpAddr) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    match (src, dst) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => ethernet.ipv4(src.octets(), dst.octets(), 64),
        (IpAddr::V6(src), IpAddr::V6(dst)) => ethernet.ipv6(src.octets(), dst.octets(), 64),
        _ => panic!("mixed families"),
    }
}

fn endpoints(src: &str, dst: &str) -> (SocketAddr, SocketAddr) {
    (src.parse().unwrap(), dst.parse().unwrap())
}

pub fn udp(src: &str, dst: &str) -> Vec<u8> {
    udp_with(src, dst, b"hello")
}

pub fn udp_with(src: &str, dst: &str, payload: &[u8]) -> Vec<u8> {
    let ((src, dst), mut frame) = (endpoints(src, dst), Vec::new());
    ip(src.ip(), dst.ip()).udp(src.port(), dst.port()).write(&mut frame, payload).unwrap();
    frame
}

#[derive(Clone, Copy, Default)]
pub struct Segment {
    /// As tcpdump writes them: `S`, `S.`, `.`, `F.`, `R`.
    pub flags: &'static str,
    pub seq: u32,
    pub ack: u32,
    pub len: usize,
    pub scale: Option<u8>,
    pub sack: Option<(u32, u32)>,
}

pub const WINDOW: u16 = 1000;

pub fn tcp(src: &str, dst: &str, flags: &'static str) -> Vec<u8> {
    tcp_with(src, dst, Segment { flags, ..Segment::default() })
}

pub fn tcp_with(src: &str, dst: &str, segment: Segment) -> Vec<u8> {
    tcp_carrying(src, dst, segment, &vec![7; segment.len])
}

pub fn tcp_carrying(src: &str, dst: &str, segment: Segment, payload: &[u8]) -> Vec<u8> {
    let ((src, dst), mut frame) = (endpoints(src, dst), Vec::new());
    let mut header = TcpHeader::new(src.port(), dst.port(), segment.seq, WINDOW);
    header.acknowledgment_number = segment.ack;
    [header.syn, header.ack, header.fin, header.rst] =
        ['S', '.', 'F', 'R'].map(|flag| segment.flags.contains(flag));
    if let Some(shift) = segment.scale {
        let options = [TcpOptionElement::Noop, TcpOptionElement::WindowScale(shift)];
        header.set_options(&options).unwrap();
    }
    if let Some(block) = segment.sack {
        let sack = TcpOptionElement::SelectiveAcknowledgement(block, [None; 3]);
        header.set_options(&[TcpOptionElement::Noop, sack]).unwrap();
    }
    ip(src.ip(), dst.ip()).tcp_header(header).write(&mut frame, payload).unwrap();
    frame
}

/// ICMP or ICMPv6 between two addresses; `types` has the type for each.
pub fn icmp(src: &str, dst: &str, types: [u8; 2], rest: [u8; 4], body: &[u8]) -> Vec<u8> {
    let (src, mut frame): (IpAddr, _) = (src.parse().unwrap(), Vec::new());
    let ip = ip(src, dst.parse().unwrap());
    match src {
        IpAddr::V4(_) => ip.icmpv4_raw(types[0], 0, rest).write(&mut frame, body),
        IpAddr::V6(_) => ip.icmpv6_raw(types[1], 0, rest).write(&mut frame, body),
    }
    .unwrap();
    frame
}

pub fn ping(src: &str, dst: &str, id: u16) -> Vec<u8> {
    icmp(src, dst, [8, 128], (u32::from(id) << 16).to_be_bytes(), b"ping")
}

pub fn pong(src: &str, dst: &str, id: u16) -> Vec<u8> {
    icmp(src, dst, [0, 129], (u32::from(id) << 16).to_be_bytes(), b"ping")
}

/// "Time exceeded", quoting `frame`.
pub fn error(src: &str, dst: &str, frame: &[u8]) -> Vec<u8> {
    icmp(src, dst, [11, 3], [0; 4], &frame[ETHERNET_LEN..])
}

pub fn raw(src: &str, dst: &str, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let ip = ip(src.parse().unwrap(), dst.parse().unwrap());
    ip.write(&mut frame, IpNumber(protocol), payload).unwrap();
    frame
}

/// The fragment of `frame` that has `range` of its payload. The range may go past the end.
pub fn fragment(frame: &[u8], id: u16, range: std::ops::Range<usize>, more: bool) -> Vec<u8> {
    let (link, ip) = frame.split_at(ETHERNET_LEN);
    let is_ipv6 = ip[0] >> 4 == 6;
    let (header, payload) = ip.split_at(if is_ipv6 { 40 } else { 20 });
    let data: Vec<u8> = range.clone().map(|at| payload.get(at).copied().unwrap_or(0)).collect();
    let header = if is_ipv6 {
        let place = (range.start as u16 | u16::from(more)).to_be_bytes();
        let extension = [[header[6], 0], place, [0, 0], id.to_be_bytes()];
        let len = (8 + data.len() as u16).to_be_bytes();
        [&header[..4], &len, &[44], &header[7..], extension.as_flattened()].concat()
    } else {
        let (mut header, _) = Ipv4Header::from_slice(header).unwrap();
        (header.identification, header.more_fragments) = (id, more);
        header.fragment_offset = (range.start as u16 / 8).try_into().unwrap();
        header.set_payload_len(data.len()).unwrap();
        header.header_checksum = header.calc_header_checksum();
        header.to_bytes().to_vec()
    };
    [link, &header, &data].concat()
}
