//! What a translation leaves behind besides datapath actions.

use std::net::IpAddr;
use std::sync::Arc;

use vswitch_dataplane::DpPort;
use vswitch_openflow::message::FlowMod;
use vswitch_openflow::{OfPort, PacketInReason, TableId};
use vswitch_packet::Mac;
use vswitch_report::Direction;
use vswitch_tables::counters::Counters;
use vswitch_tables::rule::Rule;

use super::{Continuation, Pipeline};
use crate::BridgeId;
use crate::model::{Cause, DropSite, PortRef, StationKey, Tap};

/// What is kept with a cached translation.
#[derive(Default)]
pub struct Record {
    pub credits: Vec<Credit>,
    pub upcalls: Vec<Upcall>,
    pub drop_sites: Vec<DropSite>,
}

impl Record {
    pub fn drop_site(&self, cause: Cause) -> Option<&DropSite> {
        self.drop_sites.iter().find(|site| site.cause == cause)
    }
}

/// What each packet that follows the translation counts towards.
pub enum Credit {
    /// With the bytes of any tunnel headers that it has gained by then.
    Traffic(Arc<Counters>, u16),
    /// The packet would learn this rule again.
    Relearn(Arc<Rule>),
    FinTimeout {
        rule: Arc<Rule>,
        idle: u16,
        hard: u16,
    },
}

pub enum Upcall {
    PacketIn(Box<PacketInPlan>),
    Hold(Arc<HoldPlan>),
    /// A frame for the named link protocol, on the named interface.
    Control(&'static str, String),
    Capture(Arc<Tap>, Direction),
}

/// A packet-in, but for what the packet itself supplies.
pub struct PacketInPlan {
    pub bridge: BridgeId,
    pub controller_id: u16,
    pub reason: PacketInReason,
    pub table: TableId,
    pub cookie: Option<u64>,
    pub pipeline: Pipeline,
    pub userdata: Vec<u8>,
    pub continuation: Vec<u8>,
}

/// Keeps a packet until its tunnel's next hop is known.
pub struct HoldPlan {
    /// The internal port that the next hop is to be asked from, and that port's addresses.
    pub via: PortRef,
    pub mac: Mac,
    pub source: IpAddr,
    pub next_hop: IpAddr,
    /// How the packet goes on.
    pub input: DpPort,
    pub resume: Continuation,
}

/// What the switch is to learn from the packet. Translation only reports it.
pub enum Effect {
    Flow { bridge: BridgeId, flow: Box<FlowMod>, limit: u32 },
    Station { bridge: BridgeId, station: StationKey, port: OfPort },
    Neighbour { bridge: BridgeId, address: IpAddr, mac: Mac },
}
