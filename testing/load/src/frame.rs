//! The frames of the load: 64 bytes long once a wire adds its check sequence.

use std::net::Ipv4Addr;

use etherparse::{Ethernet2Header, Ipv4Header, PacketBuilder};
use vswitch_packet::Mac;

// `bpf/frame.h` numbers connections in the same way.
const FIRST_SOURCE_PORT: u32 = 10_000;
pub const SOURCE_PORTS: u32 = 50_000;
const FIRST_DESTINATION_PORT: u32 = 5000;

#[derive(Clone, Copy)]
pub struct Station {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

/// The source and destination ports of a connection's requests.
pub fn ports(connection: u32) -> [u16; 2] {
    let source = FIRST_SOURCE_PORT + connection % SOURCE_PORTS;
    [source as u16, (FIRST_DESTINATION_PORT + connection / SOURCE_PORTS) as u16]
}

/// The payload starts with the ports' complements, so that every connection has the same checksum
/// and a copy needs no arithmetic to become another's.
pub fn build(from: Station, to: Station, ports: [u16; 2]) -> Vec<u8> {
    let mut payload = ports.map(|port| (!port).to_be_bytes()).concat();
    payload.resize(18, 0);
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.mac.0, to.mac.0)
        .ipv4(from.ip.octets(), to.ip.octets(), 64)
        .udp(ports[0], ports[1])
        .write(&mut frame, &payload)
        .expect("a short payload can be written to memory");
    frame
}

/// The first connection's SYN. Here it is the sequence number that makes up for the ports.
pub fn build_syn(from: Station, to: Station, port: u16) -> Vec<u8> {
    let [source, _] = ports(0);
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.mac.0, to.mac.0)
        .ipv4(from.ip.octets(), to.ip.octets(), 64)
        .tcp(source, port, u32::from(!source) << 16 | u32::from(!port), u16::MAX)
        .syn()
        .write(&mut frame, &[0; 6])
        .expect("a short payload can be written to memory");
    frame
}

/// The first fragment of the first connection's datagram.
pub fn build_fragment(from: Station, to: Station) -> Vec<u8> {
    let mut frame = build(from, to, ports(0));
    let mut ip = &mut frame[Ethernet2Header::LEN..];
    let (mut header, _) = Ipv4Header::from_slice(ip).expect("the frame was just built");
    (header.dont_fragment, header.more_fragments) = (false, true);
    header.write(&mut ip).expect("the header is as long as before");
    frame
}
