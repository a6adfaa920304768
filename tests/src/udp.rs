//! UDP through a switch.

use std::net::{Ipv6Addr, SocketAddr, UdpSocket};

use socket2::SockRef;

use crate::{Host, TIMEOUT, digest, noise};

/// A socket for IPv4 and IPv6.
pub struct Udp(UdpSocket);

impl Udp {
    /// Binds a port on every address of a host; 0 picks one.
    pub fn bind(host: &Host, port: u16) -> Self {
        let socket = host.bind(|| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)));
        socket.set_read_timeout(Some(TIMEOUT)).expect("a valid timeout");
        Self(socket)
    }

    /// Gives what is sent from now on a packet mark.
    pub fn set_mark(&self, mark: u32) {
        SockRef::from(&self.0).set_mark(mark).expect("root may set a mark");
    }

    /// Gives the IPv4 datagrams that are sent from now on a type of service.
    pub fn set_tos(&self, tos: u8) {
        SockRef::from(&self.0).set_tos_v4(tos.into()).expect("any value will do");
    }

    /// The payload of a datagram that has arrived already.
    pub fn try_receive(&self) -> Option<Vec<u8>> {
        self.0.set_nonblocking(true).expect("a socket can be");
        let has_one = self.0.peek(&mut []).is_ok();
        self.0.set_nonblocking(false).expect("a socket can be");
        has_one.then(|| self.receive())
    }

    /// Sends to a target such as `10.0.0.2:53`.
    #[track_caller]
    pub fn send(&self, target: &str, payload: &[u8]) {
        self.0.send_to(payload, target).expect("the datagram can be sent");
    }

    /// The payload of the next datagram.
    #[track_caller]
    pub fn receive(&self) -> Vec<u8> {
        self.receive_from().0
    }

    #[track_caller]
    fn receive_from(&self) -> (Vec<u8>, SocketAddr) {
        let mut payload = vec![0; 1 << 16];
        let (len, source) = self.0.recv_from(&mut payload).expect("a datagram arrives");
        payload.truncate(len);
        (payload, source)
    }
}

/// Echoes datagrams of odd and even lengths, up to one that fills the client's MTU, and one that
/// needs fragments. None may be lost or damaged.
#[track_caller]
pub fn assert_udp(client: &Host, server: &Host, target: SocketAddr) {
    let headers = if target.is_ipv4() { 28 } else { 48 };
    let full = client.mtu_towards(target.ip()) - headers;
    let (client, server) = (Udp::bind(client, 0), Udp::bind(server, target.port()));
    for len in [0, 1, 18, 513, full - 1, full, 2 * full] {
        let sent = noise(len as u64, len);
        client.send(&target.to_string(), &sent);
        let (request, source) = server.receive_from();
        server.send(&source.to_string(), &request);
        assert_eq!(digest(&client.receive()), digest(&sent), "a datagram of {len} was damaged");
    }
}
