//! AF_PACKET ports, for devices whose other end is on this machine.
//!
//! A virtio-net header in front of each frame carries its offload state, so 64 KiB of TCP crosses
//! the switch as one frame, copied once in and once out. Ordinary frames arrive in a shared ring
//! and leave through AF_XDP, at one system call a batch.

mod ring;
mod rx;
mod tx;
mod vnet;

use std::io;

use socket2::{Domain, Socket, Type};
use vswitch_dataplane::{Offloads, PortIo};

use self::rx::PacketRx;
use self::tx::PacketTx;
use crate::claim::Claim;
use crate::error::{During, Error};
use crate::host::Link;
use crate::ports::Opened;
use crate::{afxdp, sys};

const ACTION: &str = "open a packet socket";

/// Room for a full TCP window of large frames. The kernel doubles it, and uses only what it needs.
const SOCKET_BUFFER: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Somebody else's device.
    Existing,
    /// The switch's end of an internal port, where frames carry marks.
    Internal,
}

pub(crate) fn open(link: &Link, claim: Claim, role: Role) -> Result<Opened, Error> {
    let rx = PacketRx::open(link, role, claim).during(ACTION)?;
    let xdp = link.allows_direct_transmit().then(|| afxdp::open_tx_only(link)).and_then(|xdp| {
        xdp.inspect_err(|error| tracing::warn!("{}: sending without AF_XDP: {error}", link.name))
            .ok()
    });
    let method = if xdp.is_some() { "af_packet + afxdp tx" } else { "af_packet" }.into();
    let tx = PacketTx::open(link, role, xdp).during(ACTION)?;
    let offloads = Offloads { checksum: true, segmentation: true };
    let io = PortIo { rx: vec![Box::new(rx)], tx: vec![Box::new(tx)], offloads };
    let suits: fn(&Link) -> bool = match role {
        Role::Internal => |_| true,
        Role::Existing if link.allows_direct_transmit() => Link::allows_direct_transmit,
        Role::Existing => |link| !link.allows_direct_transmit(),
    };
    Ok(Opened { io, method, suits })
}

/// A socket that keeps the device promiscuous for as long as it is open.
pub(crate) fn promiscuity(link: &Link) -> Result<Socket, Error> {
    let socket = new_socket().during(ACTION)?;
    hold_promiscuous(&socket, link).during("make the device promiscuous")?;
    Ok(socket)
}

fn hold_promiscuous(socket: &Socket, link: &Link) -> io::Result<()> {
    // A `packet_mreq`: the index, the type with an address length of 0, and no address.
    let kind = bytemuck::cast([libc::PACKET_MR_PROMISC as u16, 0]);
    sys::set_option(socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, [link.index, kind, 0, 0])
}

/// A socket that receives nothing until it is bound to a protocol.
fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)
}

fn set_option(socket: &Socket, name: libc::c_int, value: u32) -> io::Result<()> {
    sys::set_option(socket, libc::SOL_PACKET, name, value)
}
