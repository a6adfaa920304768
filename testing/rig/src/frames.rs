//! Small frames between two stations.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use vswitch_packet::Mac;

/// With IPv4 and UDP, the shortest frame that Ethernet allows.
const PAYLOAD: [u8; 18] = [0; 18];

#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub mac: Mac,
    pub socket: SocketAddr,
}

impl Endpoint {
    /// For literals, such as `("02:00:00:00:00:01", "10.0.0.1:4000")`.
    pub fn new(mac: &str, socket: &str) -> Self {
        Self {
            mac: mac.parse().expect("an Ethernet address"),
            socket: socket.parse().expect("a socket address"),
        }
    }

    pub fn with_port(mut self, port: u16) -> Self {
        self.socket.set_port(port);
        self
    }
}

pub fn udp(from: Endpoint, to: Endpoint) -> Vec<u8> {
    let mut frame = Vec::new();
    let headers = ip(from, to).udp(from.socket.port(), to.socket.port());
    headers.write(&mut frame, &PAYLOAD).expect("the payload is small");
    frame
}

/// The first segment of a connection.
pub fn syn(from: Endpoint, to: Endpoint) -> Vec<u8> {
    let mut frame = Vec::new();
    let headers = ip(from, to).tcp(from.socket.port(), to.socket.port(), 1, 8192).syn();
    headers.write(&mut frame, &[]).expect("there is no payload");
    frame
}

/// A segment in the middle of a connection.
pub fn ack(from: Endpoint, to: Endpoint) -> Vec<u8> {
    let mut frame = Vec::new();
    let headers = ip(from, to).tcp(from.socket.port(), to.socket.port(), 2, 8192).ack(2);
    headers.write(&mut frame, &PAYLOAD).expect("the payload is small");
    frame
}

fn ip(from: Endpoint, to: Endpoint) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(from.mac.0, to.mac.0);
    match (from.socket.ip(), to.socket.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the endpoints are of different families"),
    }
}
