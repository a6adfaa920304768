//! What a translation leaves behind besides datapath actions.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use vswitch_dataplane::{Action, DpPort};
use vswitch_export::Passage;
use vswitch_export::ipfix::{Ipfix, Probe};
use vswitch_export::netflow::{self, Netflow};
use vswitch_export::sflow::Sflow;
use vswitch_openflow::message::FlowMod;
use vswitch_openflow::{OfPort, PacketInReason, TableId};
use vswitch_packet::{Key, Mac};
use vswitch_report::Direction;
use vswitch_tables::TablesId;
use vswitch_tables::counters::Counters;
use vswitch_tables::flow_tables::Deadlines;
use vswitch_tables::rule::Rule;

use super::lookups::Lookups;
use super::{Continuation, Pipeline};
use crate::BridgeId;
use crate::model::{Cause, DropSite, PortRef, State, StationKey, Tap};

/// What is kept with a cached translation.
#[derive(Default)]
pub struct Record {
    pub credits: Vec<Credit>,
    pub upcalls: Vec<Upcall>,
    pub samples: Vec<SamplePlan>,
    pub drop_sites: Vec<DropSite>,
    pub lookups: Lookups,
}

impl Record {
    pub fn drop_sites(&self, cause: Cause) -> impl Iterator<Item = &DropSite> {
        self.drop_sites.iter().filter(move |site| site.cause == cause)
    }

    /// The site of `action`, which is one of the translation's `actions`, at any depth.
    pub fn drop_site_of(&self, action: &Action, actions: &[Action]) -> Option<&DropSite> {
        let cause = Cause::of(action)?;
        let mut sites = self.drop_sites(cause);
        let first = sites.next()?;
        if sites.next().is_none() {
            return Some(first);
        }
        self.drop_sites(cause).nth(count_earlier(actions, action, cause)).or(Some(first))
    }

    /// Whether the translation holds for its megaflow, though tables that it used have changed.
    pub fn still_holds(&self, state: &State, key: &Key, mask: &Key) -> bool {
        let is_gone =
            |credit: &Credit| matches!(credit, Credit::Relearn(rule) if !rule.is_current());
        !self.credits.iter().any(is_gone) && self.lookups.still_hold(state, key, mask)
    }
}

/// How many of `actions`, at any depth, come before `action` and can drop for the same `cause`.
fn count_earlier(actions: &[Action], action: &Action, cause: Cause) -> usize {
    let (mut pending, mut count) = (Vec::from_iter(actions.iter().rev()), 0);
    while let Some(next) = pending.pop().filter(|&next| !std::ptr::eq(next, action)) {
        count += usize::from(Cause::of(next) == Some(cause));
        pending.extend(next.nested().iter().rev());
    }
    count
}

/// What each packet that follows the translation counts towards.
pub enum Credit {
    /// With the bytes of any tunnel headers that it has gained by then.
    Traffic(Arc<Counters>, u16),
    /// The packet would learn this rule again.
    Relearn(Arc<Rule>),
    Netflow(Box<(Arc<Netflow>, netflow::Flow, Passage)>),
    FinTimeout {
        rule: Arc<Rule>,
        deadlines: Weak<Deadlines>,
        idle: u16,
        hard: u16,
    },
}

pub enum Upcall {
    PacketIn(Box<PacketInPlan>),
    Hold(Arc<HoldPlan>),
    /// A frame for this session of a link protocol, on the named interface.
    Control(u64, String),
    /// A message of IGMP or MLD.
    Snoop {
        bridge: BridgeId,
        port: OfPort,
        vlan: u16,
    },
    /// A gratuitous ARP.
    Announcement(BridgeId, StationKey),
    Capture(Arc<Tap>, Direction),
}

/// What becomes of a packet that is sampled.
pub struct SamplePlan {
    pub sampler: Sampler,
    pub passage: Passage,
}

pub enum Sampler {
    Sflow(Arc<Sflow>),
    Ipfix(Arc<Ipfix>, Probe),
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
    Flow(Box<LearnedFlow>),
    Station { bridge: BridgeId, station: StationKey, port: OfPort },
    Neighbour { bridge: BridgeId, address: IpAddr, mac: Mac },
}

pub struct LearnedFlow {
    pub bridge: BridgeId,
    pub tables: TablesId,
    pub flow: FlowMod,
    pub limit: u32,
    /// Whether it may exist only while a flow has a `learn(delete_learned)` for it.
    pub needs_learner: bool,
    /// The flow that learned it, if that is known.
    pub learner: Option<Arc<Rule>>,
}
