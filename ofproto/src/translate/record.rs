//! What a translation leaves behind besides datapath actions.

use std::net::IpAddr;
use std::sync::Arc;

use vswitch_dataplane::DpPort;
use vswitch_openflow::message::FlowMod;
use vswitch_openflow::{OfPort, PacketInReason, TableId};
use vswitch_packet::Mac;
use vswitch_report::Direction;

use super::{Frozen, Pipeline};
use crate::bridge::BridgeId;
use crate::counters::Counters;
use crate::inspect::{Suspect, Tap};
use crate::mac_table::StationKey;
use crate::rule::Rule;
use crate::state::Place;

/// What is kept with a cached translation.
#[derive(Default)]
pub struct Record {
    pub(crate) credits: Vec<Credit>,
    pub(crate) upcalls: Vec<Upcall>,
    pub(crate) suspects: Vec<Suspect>,
}

/// What each packet that follows the translation counts towards.
pub(crate) enum Credit {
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

pub(crate) enum Upcall {
    PacketIn(Box<PacketInPlan>),
    Hold(Arc<HoldPlan>),
    /// A control packet for the named interface's session.
    Bfd(String),
    Capture(Arc<Tap>, Direction),
}

/// A packet-in, but for what the packet itself supplies.
pub(crate) struct PacketInPlan {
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
pub(crate) struct HoldPlan {
    /// The internal port that the next hop is to be asked from, and that port's addresses.
    pub via: Place,
    pub mac: Mac,
    pub source: IpAddr,
    pub next_hop: IpAddr,
    /// How the packet goes on.
    pub input: DpPort,
    pub resume: Frozen,
}

/// What the packet teaches the switch. Translation only reports it.
pub(crate) enum Effect {
    Flow { bridge: BridgeId, flow: Box<FlowMod>, limit: u32 },
    Station { bridge: BridgeId, station: StationKey, port: OfPort },
    Neighbour { bridge: BridgeId, address: IpAddr, mac: Mac },
}
