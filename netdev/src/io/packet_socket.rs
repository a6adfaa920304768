//! What every use of a packet socket needs.

use std::io;

use socket2::{Domain, Socket, Type};

use crate::sys;

/// A socket that receives nothing until it is bound to a protocol.
pub(super) fn open() -> io::Result<Socket> {
    Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)
}

pub(super) fn set_option(socket: &Socket, name: libc::c_int, value: u32) -> io::Result<()> {
    sys::set_option(socket, libc::SOL_PACKET, name, value)
}

/// Keeps the device promiscuous for as long as `socket` is open.
pub(super) fn hold_promiscuous(socket: &Socket, index: u32) -> io::Result<()> {
    // A `packet_mreq`: the index, the type with an address length of 0, and no address.
    let kind = bytemuck::cast([libc::PACKET_MR_PROMISC as u16, 0]);
    sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, [index, kind, 0, 0])
}

/// How many frames found no room in the socket since the last call.
pub(super) fn take_overflows(socket: &Socket) -> u32 {
    let statistics = sys::get_option(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS);
    let [_received, dropped]: [u32; 2] = statistics.unwrap_or_default();
    dropped
}
