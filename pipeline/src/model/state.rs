//! Everything that translation reads, and the names under which it depends on it.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use vswitch_dataplane::{Dependency, DpPort};
use vswitch_openflow::{Error, ErrorCode, GroupId, MeterId, OfPort, TableId};
use vswitch_packet::tunnel::Kind;
use vswitch_tables::rule::TablesVersion;

use super::mac_table::{self, Fact};
use super::{Bridge, DropLog, Interface, Neighbours, Readiness, RoutingTable, Tap};
use crate::{BridgeId, FromFlow, InterfaceKind};

/// A part of the state that changes on its own.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Part {
    /// Bridges, ports and their settings, on which every translation depends.
    Topology,
    Routing,
    Table(BridgeId, TableId),
    Group(BridgeId, GroupId),
    Meter(BridgeId, MeterId),
    Station(BridgeId, Fact),
    Neighbour(BridgeId, IpAddr),
    /// Whether any controller wants the packets that match no flow.
    MissListeners(BridgeId),
}

/// Traffic changes neighbours at will, so their dependency slots are in a bank of their own.
const NEIGHBOURS: u8 = 3;

impl From<Part> for Dependency {
    fn from(part: Part) -> Self {
        match part {
            Part::Station(bridge, fact) => mac_table::dependency(bridge, fact),
            Part::Neighbour(..) => Self::on(part).in_bank(NEIGHBOURS),
            _ => Self::on(part),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no bridge named {0:?}")]
pub struct NoSuchBridge(String);

/// An interface of any bridge.
pub type PortRef = (BridgeId, OfPort);

#[derive(Default)]
pub struct State {
    pub version: TablesVersion,
    pub bridges: BTreeMap<BridgeId, Bridge>,
    pub bridges_made: u32,
    pub restore_wait: bool,
    pub routing: RoutingTable,
    pub neighbours: Neighbours,
    pub directory: Directory,
    /// The running captures.
    pub taps: Vec<Arc<Tap>>,
    pub drop_log: DropLog,
}

/// Ways to find an interface without knowing its bridge.
#[derive(Default)]
pub struct Directory {
    pub by_name: HashMap<String, PortRef>,
    pub by_device: HashMap<DpPort, PortRef>,
    /// The tunnels that share a data plane port and a remote end, the most particular first.
    pub tunnels: HashMap<(DpPort, FromFlow<IpAddr>), Vec<PortRef>>,
    /// The tunnels' UDP ports.
    pub udp_ports: HashMap<u16, (Kind, DpPort)>,
}

/// The answer to a request that was on its way when its bridge went.
pub fn deleted() -> Error {
    ErrorCode::OFPBRC_EPERM.because("the bridge has been deleted")
}

impl State {
    pub fn named(&self, name: &str) -> Result<&Bridge, NoSuchBridge> {
        let bridge = self.bridges.values().find(|bridge| bridge.spec.name == name);
        bridge.ok_or_else(|| NoSuchBridge(name.into()))
    }

    pub fn bridge(&self, id: BridgeId) -> Result<&Bridge, Error> {
        self.bridges.get(&id).ok_or_else(deleted)
    }

    /// Whether `bridge` must drop all packets until a controller has restored its flows.
    pub fn holds_back(&self, bridge: &Bridge) -> bool {
        self.restore_wait && bridge.readiness != Readiness::Resumed
    }

    pub fn at(&self, (bridge, number): PortRef) -> Option<(&Bridge, &Interface)> {
        let bridge = self.bridges.get(&bridge)?;
        Some((bridge, bridge.ports.interface(number)?))
    }

    pub fn interface_named(&self, name: &str) -> Option<(&Bridge, &Interface)> {
        self.at(*self.directory.by_name.get(name)?)
    }

    pub fn rebuild_directory(&mut self) {
        let mut directory = Directory::default();
        let mut tunnels = Vec::new();
        for bridge in self.bridges.values() {
            for interface in bridge.ports.interfaces() {
                let place = (bridge.id, interface.spec.number);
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
            directory.udp_ports.insert(tunnel.udp_port, (tunnel.kind, tunnel.port));
        }
        self.directory = directory;
    }
}
