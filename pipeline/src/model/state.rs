//! Everything that translation reads, and the names under which it depends on it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use vswitch_dataplane::{Dependency, DpPort};
use vswitch_openflow::{Error, ErrorCode, GroupId, MeterId, OfPort, TableId};

use super::mac_table::{self, Fact};
use super::{
    Audience, Bridge, Directory, DropLog, Interface, Neighbours, PortRef, Readiness, RoutingTable,
    Tap,
};
use crate::{BridgeId, FromFlow};

/// A part of the state that changes on its own.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Part<'a> {
    /// A bridge's settings, and which tables it has.
    Bridge(BridgeId),
    /// An interface and its port, or that there is none with this number.
    Interface(BridgeId, OfPort),
    /// Every port of a bridge.
    Ports(BridgeId),
    /// Which interface has this name.
    Name(&'a str),
    /// Which interface has this device.
    Input(DpPort),
    /// The tunnels with this data plane port and remote end.
    Tunnels(DpPort, FromFlow<IpAddr>),
    /// The IP protocols and UDP ports that tunnels use.
    UnderlayPorts,
    Routing,
    Table(BridgeId, TableId),
    Group(BridgeId, GroupId),
    Meter(BridgeId, MeterId),
    Station(BridgeId, Fact),
    Neighbour(BridgeId, IpAddr),
    Audience(BridgeId, Audience),
    /// Whether any controller wants the packets that match no flow.
    MissListeners(BridgeId),
}

/// Traffic changes neighbours and audiences at will, so their dependency slots are in a bank of their own.
const NEIGHBOURS: u8 = 3;

impl From<Part<'_>> for Dependency {
    fn from(part: Part) -> Self {
        match part {
            Part::Station(bridge, fact) => mac_table::dependency(bridge, fact),
            Part::Neighbour(..) | Part::Audience(..) => Self::on(part).in_bank(NEIGHBOURS),
            _ => Self::on(part),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no bridge named {0:?}")]
pub struct NoSuchBridge(String);

#[derive(Default)]
pub struct State {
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
}
