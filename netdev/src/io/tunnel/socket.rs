//! The sockets and their options.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use libc::{SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_UDP};
use socket2::{Domain, Protocol, Socket, Type};
use vswitch_packet::tunnel::Kind;

use crate::handles::Handles;
use crate::host::priority_of;
use crate::sys::{enlarge_receive_buffer, enlarge_send_buffer, get_option, set_option};

/// About ten milliseconds of traffic, for while the poll thread is kept from running.
const BUFFER_SIZE: usize = 8 << 20;
/// Above Linux's ephemeral ports and Antrea's NodePortLocal range, and in RFC 7348's.
const SOURCE_PORTS: RangeInclusive<u16> = 62_001..=65_534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
}

/// `None` if the host does not have the family that `result` is about.
pub(super) fn if_supported<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ok(None),
        result => result.map(Some),
    }
}

/// A socket for `purpose`. If a process that is taken over has none, the host lacks the family.
pub(super) fn handle(
    handles: &Handles,
    family: Family,
    purpose: &str,
    make: impl FnOnce() -> io::Result<Socket>,
) -> io::Result<Socket> {
    let name = format!("{family:?} {purpose}");
    if family == Family::Ipv6 && handles.lack(&name) {
        return Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT));
    }
    handles.take_or_make(&name, make)
}

/// The most that one datagram with `mark` can carry to `destination`, without being fragmented.
pub(super) fn longest_payload(destination: SocketAddr, mark: u32) -> io::Result<usize> {
    const UDP_HEADER_LEN: usize = 8;
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
    socket.set_mark(mark)?;
    socket.connect(&destination.into())?;
    let (level, name, ip_header_len) = match destination {
        SocketAddr::V4(_) => (SOL_IP, libc::IP_MTU, 20),
        SocketAddr::V6(_) => (SOL_IPV6, libc::IPV6_MTU, 40),
    };
    let mtu: u32 = get_option(&socket, level, name)?;
    Ok((mtu as usize).saturating_sub(ip_header_len + UDP_HEADER_LEN))
}

/// The socket that receives for `port`, and tells the outer headers of each datagram.
pub(super) fn listen(family: Family, kind: Kind, port: u16) -> io::Result<Socket> {
    let socket = if kind == Kind::Gre { open_raw(family, kind)? } else { bind(family, port)? };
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
    let applies = |&&(level, _): &&_| level != SOL_UDP || kind != Kind::Gre;
    for &(level, name) in outer_headers.iter().chain(&general).filter(applies) {
        set_option(&socket, level, name, 1)?;
    }
    // Before Linux 5.19 packets arrive without their mark.
    set_option(&socket, SOL_SOCKET, libc::SO_RCVMARK, 1).ok();
    enlarge_receive_buffer(&socket, BUFFER_SIZE)?;
    Ok(socket)
}

/// A socket to send by. With UDP it has a port of its own.
pub(super) struct Source {
    pub socket: Socket,
    family: Family,
    dont_fragment: Option<bool>,
    /// The queue and the TOS that the socket has been given.
    class: Option<(u16, u8)>,
}

impl Source {
    pub fn open(family: Family, handles: &Handles) -> io::Result<Self> {
        let socket = handle(handles, family, "source port", || {
            let socket = bind_source(family)?;
            socket.set_recv_buffer_size(0)?;
            enlarge_send_buffer(&socket, BUFFER_SIZE).map(|()| socket)
        })?;
        Ok(Self::new(family, socket))
    }

    pub fn new(family: Family, socket: Socket) -> Self {
        Self { socket, family, dont_fragment: None, class: None }
    }

    /// No control message names a queue, and one for the TOS of IPv4 would choose its own. So with a queue, the
    /// socket is given both. Returns whether it now has `tos`.
    pub fn set_queue(&mut self, queue: u16, tos: u8) -> io::Result<bool> {
        let has_tos = queue != 0 && self.family == Family::Ipv4;
        let class = (queue, if has_tos { tos } else { 0 });
        if self.class != Some(class) {
            if self.family == Family::Ipv4 {
                self.socket.set_tos_v4(class.1.into())?;
            }
            self.socket.set_priority(priority_of(queue))?;
            self.class = Some(class);
        }
        Ok(has_tos)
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

fn open_raw(family: Family, kind: Kind) -> io::Result<Socket> {
    let domain = if family == Family::Ipv4 { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(
        domain,
        Type::RAW.nonblocking(),
        Some(Protocol::from(i32::from(kind.protocol()))),
    )?;
    enlarge_send_buffer(&socket, BUFFER_SIZE).map(|()| socket)
}

/// The kernel's own choice may be a port that a service is about to listen on, such as WireGuard's 51820.
fn bind_source(family: Family) -> io::Result<Socket> {
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let start = rand::random_range(SOURCE_PORTS);
    let ports = (start..=*SOURCE_PORTS.end()).chain(*SOURCE_PORTS.start()..start);
    let mut attempts = ports.map(|port| bind(family, port));
    attempts.find(|it| !it.as_ref().is_err_and(is_taken)).unwrap_or_else(|| bind(family, 0))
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
