//! Geneve and VXLAN over the host's UDP stack, which brings its own routes, neighbours and
//! firewall. Sockets need no tunnel module. The shortcut does, and the kernel's device then receives
//! in their place.
//!
//! One port serves every peer of a UDP port number: endpoints, identifier and options travel in
//! each packet's key. The stack's cost is per call rather than per byte, so datagrams cross it in
//! trains of equal size (`UDP_SEGMENT` and `UDP_GRO`).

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
    let mut rx: Vec<Box<dyn RxQueue>> = Vec::new();
    for family in [Family::Ipv4, Family::Ipv6] {
        let socket = socket::if_supported(socket::handle(handles, family, "listener", || {
            socket::listen(family, dst_port)
        }));
        if let Some(socket) = socket.during("listen on the tunnel's UDP port")? {
            rx.push(Box::new(Receiver::new(kind, socket)));
        }
    }
    with_transmitter(rx, kind, dst_port, handles)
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
    with_transmitter(vec![Box::new(DeviceReceiver::new(arrivals, device))], kind, dst_port, handles)
}

fn with_transmitter(
    rx: Vec<Box<dyn RxQueue>>,
    kind: Kind,
    dst_port: u16,
    handles: &Handles,
) -> Result<PortIo, Error> {
    let mut transmitter = Transmitter::new(kind, dst_port);
    for family in [Family::Ipv4, Family::Ipv6] {
        socket::if_supported(transmitter.open_sources(family, handles))
            .during("open the tunnel's source ports")?;
    }
    let offloads = Offloads { checksum: true, segmentation: true };
    Ok(PortIo { rx, tx: vec![Box::new(transmitter)], offloads })
}
