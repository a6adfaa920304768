//! The UDP sockets and their options.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_UDP};
use socket2::{Domain, Socket, Type};

use crate::sys::{enlarge_receive_buffer, enlarge_send_buffer, set_option};

/// About ten milliseconds of traffic, for while the poll thread is kept from running.
const BUFFER_SIZE: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
}

/// The socket that receives for `port`, and tells the outer headers of each datagram.
pub(super) fn listen(family: Family, port: u16) -> io::Result<Socket> {
    let socket = bind(family, port)?;
    let outer_headers: &[_] = match family {
        Family::Ipv4 => {
            &[(SOL_IP, libc::IP_PKTINFO), (SOL_IP, libc::IP_RECVTOS), (SOL_IP, libc::IP_RECVTTL)]
        }
        Family::Ipv6 => &[
            (SOL_IPV6, libc::IPV6_RECVPKTINFO),
            (SOL_IPV6, libc::IPV6_RECVTCLASS),
            (SOL_IPV6, libc::IPV6_RECVHOPLIMIT),
            (SOL_UDP, libc::UDP_NO_CHECK6_RX),
        ],
    };
    let general = [(SOL_UDP, libc::UDP_GRO), (SOL_SOCKET, libc::SO_RXQ_OVFL)];
    for &(level, name) in outer_headers.iter().chain(&general) {
        set_option(&socket, level, name, 1)?;
    }
    // Before Linux 5.19 packets arrive without their mark.
    set_option(&socket, SOL_SOCKET, libc::SO_RCVMARK, 1).ok();
    enlarge_receive_buffer(&socket, BUFFER_SIZE)?;
    Ok(socket)
}

/// A socket that only sends, from a port of its own.
pub(super) struct Source {
    pub socket: Socket,
    family: Family,
    dont_fragment: Option<bool>,
}

impl Source {
    pub fn open(family: Family) -> io::Result<Self> {
        let socket = bind(family, 0)?;
        socket.set_recv_buffer_size(0)?;
        enlarge_send_buffer(&socket, BUFFER_SIZE)?;
        Ok(Self { socket, family, dont_fragment: None })
    }

    /// IPv4 has no control message for this, so the socket changes when the packets do.
    pub fn set_dont_fragment(&mut self, wanted: bool) -> io::Result<()> {
        if self.dont_fragment != Some(wanted) {
            let (level, name) = match self.family {
                Family::Ipv4 => (SOL_IP, libc::IP_MTU_DISCOVER),
                Family::Ipv6 => (SOL_IPV6, libc::IPV6_MTU_DISCOVER),
            };
            let mode = if wanted { libc::IP_PMTUDISC_DO } else { libc::IP_PMTUDISC_DONT };
            set_option(&self.socket, level, name, mode)?;
            self.dont_fragment = Some(wanted);
        }
        Ok(())
    }
}

fn bind(family: Family, port: u16) -> io::Result<Socket> {
    let any: IpAddr = match family {
        Family::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
        Family::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
    };
    let address = SocketAddr::new(any, port);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    if family == Family::Ipv6 {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}
