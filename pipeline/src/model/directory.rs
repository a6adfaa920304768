//! Finding an interface without knowing its bridge.

use std::collections::HashMap;
use std::net::IpAddr;

use vswitch_dataplane::DpPort;
use vswitch_openflow::OfPort;
use vswitch_packet::tunnel::Kind;

use super::Ports;
use crate::{BridgeId, FromFlow, InterfaceKind};

/// An interface of any bridge.
pub type PortRef = (BridgeId, OfPort);

#[derive(Default)]
pub struct Directory {
    pub by_name: HashMap<String, PortRef>,
    pub by_device: HashMap<DpPort, PortRef>,
    /// The tunnels that share a data plane port and a remote end, the most particular first.
    pub tunnels: HashMap<(DpPort, FromFlow<IpAddr>), Vec<PortRef>>,
    /// By the tunnels' IP protocols and UDP ports.
    pub underlay_ports: HashMap<(u8, u16), (Kind, DpPort)>,
}

impl Directory {
    pub fn of<'a>(bridges: impl Iterator<Item = (BridgeId, &'a Ports)>) -> Self {
        let (mut directory, mut tunnels) = (Self::default(), Vec::new());
        for (bridge, ports) in bridges {
            for interface in ports.interfaces() {
                let place = (bridge, interface.spec.number);
                directory.by_name.insert(interface.spec.name.clone(), place);
                directory.by_device.extend(interface.device().map(|device| (device, place)));
                if let InterfaceKind::Tunnel(tunnel) = &interface.spec.kind {
                    tunnels.push((tunnel, place));
                }
            }
        }
        tunnels.sort_by_key(|(tunnel, _)| !matches!(tunnel.local, Some(FromFlow::Fixed(_))));
        for (tunnel, place) in tunnels {
            directory.tunnels.entry((tunnel.port, tunnel.remote)).or_default().push(place);
            directory
                .underlay_ports
                .insert((tunnel.kind.protocol(), tunnel.udp_port), (tunnel.kind, tunnel.port));
        }
        directory
    }
}
