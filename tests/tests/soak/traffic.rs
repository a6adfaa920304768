//! Packets that must each arrive once, on the right port and with the right bytes.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use etherparse::PacketBuilder;
use nix::ifaddrs::getifaddrs;
use nix::libc::ETH_P_IP;
use nix::sys::socket::{LinkAddr, MsgFlags, recvfrom, sendto};
use socket2::{Domain, Protocol, Socket, Type};
use vswitch_tests::{Host, TIMEOUT};

use crate::route::{LANES, Port, Route, SERVICE, Way};

/// Packets are sent with the stamp of the fallback route, which leaves them as they are.
const UNSTAMPED: [u8; 6] = [2, 0, 0, 0, 0, 0];

pub struct Traffic {
    /// Receives on all of the lab's devices.
    socket: Socket,
    source: Port,
    serial: u32,
    /// The ways in which each packet that is on its way may arrive, by its serial number.
    awaited: HashMap<u32, Vec<Arrival>>,
    pub checked: u64,
}

#[derive(Clone, Copy, Debug)]
struct Datagram {
    stamp: [u8; 6],
    from: SocketAddrV4,
    to: SocketAddrV4,
    serial: u32,
}

#[derive(Clone, Copy, Debug)]
struct Arrival {
    port: Port,
    datagram: Datagram,
    is_answered: bool,
}

impl Datagram {
    /// Long enough to need no padding, and ending with the serial number.
    fn frame(self) -> Vec<u8> {
        let mut frame = Vec::new();
        PacketBuilder::ethernet2(self.stamp, [2, 1, 1, 1, 1, 1])
            .ipv4(self.from.ip().octets(), self.to.ip().octets(), 64)
            .udp(self.from.port(), self.to.port())
            .write(&mut frame, &self.serial.to_be_bytes().repeat(5))
            .unwrap();
        frame
    }
}

impl Traffic {
    pub fn new(lab: &Host, source: Port) -> Self {
        // A socket for one protocol does not see what its host sends.
        let ip = Protocol::from(i32::from((ETH_P_IP as u16).to_be()));
        let socket = lab.enter(|| Socket::new(Domain::PACKET, Type::RAW, Some(ip))).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, source, serial: 0, awaited: HashMap::new(), checked: 0 }
    }

    /// Sends a packet of a new connection in each lane, which may take either of its two routes.
    pub fn send(&mut self, old: &[Route; LANES], new: &[Route; LANES]) {
        for lane in 0..=LANES {
            self.serial += 1;
            let from = SocketAddrV4::new(Ipv4Addr::from(10 << 24 | self.serial), 4000);
            let to = SocketAddrV4::new(SERVICE, lane as u16);
            let sent = Datagram { stamp: UNSTAMPED, from, to, serial: self.serial };
            let arrival = |route: &Route| {
                let to = SocketAddrV4::new(route.server(), to.port());
                let datagram = Datagram { stamp: route.stamp(), to, ..sent };
                Arrival { port: route.port, datagram, is_answered: route.way == Way::Nat }
            };
            let arrivals = old.get(lane).into_iter().chain(new.get(lane)).map(arrival).collect();
            self.transmit(self.source, sent, arrivals);
        }
    }

    /// Waits for all that is on its way. A packet that should have been dropped, or a second copy,
    /// fails this call or a later one.
    pub fn collect(&mut self) {
        let mut buffer = [0; 2048];
        while !self.awaited.is_empty() {
            let (len, link) = recvfrom::<LinkAddr>(self.socket.as_raw_fd(), &mut buffer)
                .unwrap_or_else(|error| panic!("{error}; these were lost: {:?}", self.awaited));
            let (frame, device) = (&buffer[..len], link.unwrap().ifindex());
            let allowed = self.awaited.remove(&u32::from_be_bytes(*frame.last_chunk().unwrap()));
            let fits = |arrival: &&Arrival| {
                arrival.port.far_end.ifindex() == device && arrival.datagram.frame() == frame
            };
            let Some(&arrival) = allowed.iter().flatten().find(fits) else {
                panic!("device {device} received {frame:02x?}, which is not one of {allowed:#?}");
            };
            self.checked += 1;
            if arrival.is_answered {
                self.answer(arrival);
            }
        }
    }

    /// The client must see the answer come from the service, whatever has changed since.
    fn answer(&mut self, Arrival { port, datagram: request, .. }: Arrival) {
        self.serial += 1;
        let sent = Datagram { from: request.to, to: request.from, serial: self.serial, ..request };
        let datagram = Datagram { from: SocketAddrV4::new(SERVICE, sent.from.port()), ..sent };
        self.transmit(
            port,
            sent,
            vec![Arrival { port: self.source, datagram, is_answered: false }],
        );
    }

    fn transmit(&mut self, port: Port, datagram: Datagram, arrivals: Vec<Arrival>) {
        sendto(self.socket.as_raw_fd(), &datagram.frame(), &port.far_end, MsgFlags::empty())
            .unwrap();
        if !arrivals.is_empty() {
            self.awaited.insert(datagram.serial, arrivals);
        }
    }
}

pub fn link_address(host: &Host, device: &str) -> LinkAddr {
    let own = host.enter(|| getifaddrs().unwrap().collect::<Vec<_>>()).into_iter();
    let mut own = own.filter(|interface| interface.interface_name == device);
    own.find_map(|interface| interface.address?.as_link_addr().copied()).unwrap()
}
