//! Geneve, VXLAN and GRE over the host's IP stack, which brings its own routes, neighbours and
//! firewall. Sockets need no tunnel module. The shortcut does, and the kernel's device then receives
//! in their place.
//!
//! One port serves every peer of a UDP port number: endpoints, identifier and options travel in
//! each packet's key. The stack's cost is per call rather than per byte, so datagrams cross it in
//! trains of equal size (`UDP_SEGMENT` and `UDP_GRO`). GRE has raw sockets, which know no trains.

mod control;
mod device_rx;
mod rx;
mod socket;
#[cfg(test)]
mod tests;
mod tx;

use vswitch_dataplane::{Offloads, PortIo, RxQueue};
use vswitch_packet::tunnel::Kind;

use self::device_rx::DeviceReceiver;
use self::rx::Receiver;
use self::socket::Family;
use self::tx::Transmitter;
use super::link_probe::LinkProbe;
use crate::bpf::Arrivals;
use crate::error::{During, Error};
use crate::handles::Handles;

/// Opens the tunnel port for `dst_port` on every local address, with IPv6 if the host has it.
pub(crate) fn open(kind: Kind, dst_port: u16, handles: &Handles) -> Result<PortIo, Error> {
    let (mut rx, mut transmitter) =
        (Vec::<Box<dyn RxQueue>>::new(), Transmitter::new(kind, dst_port));
    for family in [Family::Ipv4, Family::Ipv6] {
        let listen = || socket::listen(family, kind, dst_port);
        let socket = socket::if_supported(socket::handle(handles, family, "listener", listen));
        let Some(socket) = socket.during("listen on the tunnel's UDP port")? else { continue };
        if kind == Kind::Gre {
            // Another raw socket would get a copy of all that arrives.
            transmitter.use_source(family, socket.try_clone().during("open a socket")?);
        }
        rx.push(Box::new(Receiver::new(kind, family, socket)));
    }
    with_transmitter(rx, transmitter, handles)
}

/// The same, where the device with index `device` listens.
pub(crate) fn open_on_device(
    kind: Kind,
    dst_port: u16,
    device: u32,
    arrivals: Arrivals,
    handles: &Handles,
) -> Result<PortIo, Error> {
    let device = LinkProbe::open(device).during("open a socket")?;
    let rx = Box::new(DeviceReceiver::new(kind, arrivals, device));
    with_transmitter(vec![rx], Transmitter::new(kind, dst_port), handles)
}

fn with_transmitter(
    rx: Vec<Box<dyn RxQueue>>,
    mut transmitter: Transmitter,
    handles: &Handles,
) -> Result<PortIo, Error> {
    for family in [Family::Ipv4, Family::Ipv6] {
        socket::if_supported(transmitter.open_sources(family, handles))
            .during("open the tunnel's source ports")?;
    }
    let offloads = Offloads { checksum: true, segmentation: true };
    Ok(PortIo { rx, tx: vec![Box::new(transmitter)], offloads })
}
