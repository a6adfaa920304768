//! Geneve and VXLAN over the host's UDP stack, which brings its own routes, neighbours and
//! firewall, and needs no tunnel module.
//!
//! One port serves every peer of a UDP port number: endpoints, identifier and options travel in
//! each packet's key. The stack's cost is per call rather than per byte, so datagrams cross it in
//! trains of equal size (`UDP_SEGMENT` and `UDP_GRO`).

mod control;
mod rx;
mod socket;
#[cfg(test)]
mod tests;
mod tx;

use vswitch_dataplane::{Offloads, PortIo};
use vswitch_packet::tunnel::Kind;

use self::rx::Receiver;
use self::socket::Family;
use self::tx::Transmitter;
use crate::error::{During, Error};

/// Opens the tunnel port for `dst_port` on every local address, with IPv6 if the host has it.
pub fn open(kind: Kind, dst_port: u16) -> Result<PortIo, Error> {
    let mut port = PortIo::default();
    let mut transmitter = Transmitter::new(kind, dst_port);
    for family in [Family::Ipv4, Family::Ipv6] {
        match socket::listen(family, dst_port) {
            Ok(socket) => port.rx.push(Box::new(Receiver::new(kind, socket))),
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => continue,
            Err(error) => return Err(Error::new("listen on the tunnel's UDP port", error)),
        }
        transmitter.open_sources(family).during("open the tunnel's source ports")?;
    }
    port.tx.push(Box::new(transmitter));
    port.offloads = Offloads { checksum: true, segmentation: true };
    Ok(port)
}
