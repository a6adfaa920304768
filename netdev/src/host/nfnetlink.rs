//! The framing that netfilter's netlink protocols share.

use std::io;
use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType};
use rtnetlink::packet_core::{NLM_F_REQUEST, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader};
use socket2::Socket;

use super::attributes::{Attributes, Builder, emit};

pub(super) const SENDER_AT: usize = 12;
const HEADER_LEN: usize = 16;
/// After netlink's header comes netfilter's, which has the address family.
pub(super) const ATTRIBUTES_AT: usize = HEADER_LEN + 4;

/// A socket that also hears the news of `groups`.
pub(super) fn bind(groups: u32) -> io::Result<Socket> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let protocol = SockProtocol::NetlinkNetFilter;
    let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
    socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
    Ok(socket.into())
}

/// The number by which the kernel knows `socket`.
pub(super) fn port_id(socket: &Socket) -> io::Result<u32> {
    Ok(socket::getsockname::<NetlinkAddr>(socket.as_raw_fd())?.pid())
}

/// What a message has before its attributes.
#[derive(Clone, Copy, Default)]
pub(super) struct MessageHead {
    pub subsystem: libc::c_int,
    pub command: libc::c_int,
    pub flags: u16,
    pub family: libc::c_int,
    pub resource: u16,
}

impl MessageHead {
    pub fn request(self, attributes: &Builder) -> Vec<u8> {
        let attributes = attributes.finish();
        let mut header = NetlinkHeader::default();
        header.length = (ATTRIBUTES_AT + attributes.len()) as u32;
        header.message_type = (self.subsystem << 8 | self.command) as u16;
        header.flags = NLM_F_REQUEST | self.flags;
        [&emit(&header)[..], &[self.family as u8, 0], &self.resource.to_be_bytes(), &attributes]
            .concat()
    }
}

/// An answer or an event.
pub(super) struct Message<'a> {
    kind: u16,
    /// The socket whose request caused it, or 0 for the kernel.
    pub sender: u32,
    /// An error's code, or netfilter's header.
    first_word: [u8; 4],
    pub attributes: Attributes<'a>,
}

impl<'a> Message<'a> {
    /// The messages of one datagram.
    pub fn parse_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let message = NetlinkBuffer::new_checked(bytes).ok()?;
            bytes = bytes.get((message.length() as usize).next_multiple_of(4)..).unwrap_or(&[]);
            let (&first_word, attributes) = message.payload().split_first_chunk()?;
            let (kind, sender) = (message.message_type(), message.port_number());
            Some(Self { kind, sender, first_word, attributes: Attributes(attributes) })
        })
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::parse_all(bytes).next()
    }

    pub fn error(&self) -> Option<io::Error> {
        let code = i32::from_ne_bytes(self.first_word).wrapping_neg();
        (self.kind == NLMSG_ERROR && code != 0).then(|| io::Error::from_raw_os_error(code))
    }
}
