//! Translation: running a packet's flow through the OpenFlow pipeline, to get datapath actions.
//!
//! It is pure. From the state and the packet it yields the actions, the bits of the key and the
//! parts of the state that they depend on, and the effects that the packet has. It follows the
//! packet only as far as the key can tell; where the data plane must look first (`ct`, a select
//! group, `check_pkt_larger`, `pop_mpls`) it stops, and leaves a [`Continuation`] from which a later
//! pass resumes.

mod action_set;
mod actions;
mod bond;
mod continuation;
mod control;
mod controller;
mod ct;
mod export;
mod fields;
mod flow;
mod fork;
mod group;
mod hash;
mod learn;
mod limits;
mod lookups;
mod mirror;
mod normal;
mod observe;
mod output;
mod ports;
mod qos;
mod record;
mod reframe;
mod snooping;
mod table;
mod tags;
mod tunnel;

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, Dependency, DpPort, DropReason};
use vswitch_openflow::{Action, PacketInReason, TableId, Value};
use vswitch_packet::{Key, Packet, key};
use vswitch_report::Direction;
use vswitch_tables::TablesId;
use vswitch_tables::counters::Counters;
use vswitch_tables::groups::Groups;
use vswitch_tables::rule::{Rule, TablesVersion};

pub use self::continuation::{Continuation, ResumeAt};
pub use self::ct::{helper, tuple_fields};
use self::flow::TrackedFlow;
pub use self::flow::{Pipeline, assemble, pipeline_of};
use self::fork::Freeze;
pub use self::limits::Limit;
use self::limits::MAX_RESUBMITS;
use self::observe::DropCandidate;
pub use self::observe::{Note, Observer, Scene};
use self::output::blockage;
pub use self::record::{
    Credit, Effect, HoldPlan, LearnedFlow, PacketInPlan, Record, SamplePlan, Sampler, Upcall,
};
use self::table::Jump;
pub use self::tunnel::tunnel_destination;
use crate::model::{Bridge, Cause, DropSite, Part, PortRef, State};

/// Why an action list ends early.
enum Halt {
    Exit,
    Freeze(Box<Freeze>),
    /// A limit was passed, and the packet is dropped whatever it had been given so far.
    Limit(Limit),
}

type Step = Result<(), Halt>;

/// Where the running actions come from.
#[derive(Clone, Copy)]
struct Context<'a> {
    bridge: &'a Bridge,
    table: TableId,
    cookie: Option<u64>,
    rule: Option<&'a Arc<Rule>>,
    /// What an output to the controller gives as its reason.
    reason: PacketInReason,
    /// Whether the actions are a bucket's own, which changes that reason.
    in_bucket: bool,
    /// The bytes of the tunnel headers that the packet has gained in this pass.
    overhead: u16,
    depth: u32,
    nesting: u32,
}

struct Translator<'a, 'o> {
    state: &'a State,
    staged: Option<Staged<'a>>,
    observer: Option<Observer<'o>>,
    input: DpPort,
    at: Context<'a>,
    flow: TrackedFlow,
    stack: Vec<Value>,
    action_set: Vec<Action>,
    /// Where the action set was last written to, in this pass.
    action_set_writer: Option<Context<'a>>,
    mirrored: u32,
    /// Whether the running action is the last of its list.
    is_last: bool,
    /// Not if only a flow is traced, from which nothing is learned.
    has_bytes: bool,
    is_flooding: bool,
    is_mirroring: bool,
    /// Whether what is sent now will be cut short.
    is_truncating: bool,
    resubmits: u32,
    steps: u32,
    /// Whether the packet goes anywhere, and the best explanation if it does not.
    delivered: bool,
    drop_candidate: DropCandidate<'a>,
    /// How many of the actions only show the arriving packet to captures.
    arrival_taps: usize,
    arrival: Option<export::Arrival>,
    actions: Vec<DpAction>,
    children: Vec<Continuation>,
    dependencies: Vec<Dependency>,
    rechecked: Vec<Dependency>,
    record: Record,
    effects: Vec<Effect>,
}

pub type Translation = vswitch_dataplane::Translation<Continuation, Record>;

pub struct Outcome {
    pub translation: Translation,
    pub effects: Vec<Effect>,
    /// The limit that the packet passed, if any.
    pub limit: Option<Limit>,
}

/// The flows and groups as an open transaction has them so far.
#[derive(Clone, Copy)]
pub struct Staged<'a> {
    pub version: TablesVersion,
    pub tables: TablesId,
    pub groups: &'a Groups,
}

pub fn translate(
    state: &State,
    input: DpPort,
    continuation: Option<&Continuation>,
    packet: &Packet,
    observer: Option<Observer>,
) -> Outcome {
    translate_with(state, None, input, continuation, packet, observer)
}

/// [`translate`], for a packet that may be part of a transaction.
pub fn translate_with(
    state: &State,
    staged: Option<Staged>,
    input: DpPort,
    continuation: Option<&Continuation>,
    packet: &Packet,
    observer: Option<Observer>,
) -> Outcome {
    let arrival;
    let start = match continuation {
        Some(continuation) => continuation,
        None => {
            let Some((bridge, port)) = receiver(state, input, &packet.key) else {
                return Outcome::unclaimed(state, input, &packet.key);
            };
            arrival = Continuation::arriving(bridge, port, ResumeAt::Arrival);
            &arrival
        }
    };
    // A packet that has begun in other tables must not go on in these.
    let is_in_place = |bridge: &&Bridge| start.tables.is_none_or(|id| id == bridge.tables.id);
    let Some(bridge) = state.bridges.get(&start.bridge).filter(is_in_place) else {
        return Outcome::refusing(state, input, &packet.key);
    };
    let (table, reason) = (TableId(0), start.reason());
    let flow = TrackedFlow::new(assemble(packet, &start.pipeline, &bridge.tables.flows.tlv));
    let mut translator = Translator {
        state,
        staged,
        observer,
        input,
        at: Context {
            bridge,
            table,
            cookie: None,
            rule: None,
            reason,
            in_bucket: false,
            overhead: 0,
            depth: 0,
            nesting: 0,
        },
        drop_candidate: DropCandidate::new(bridge, flow.in_port()),
        flow,
        stack: start.stack.clone(),
        action_set: start.action_set.clone(),
        action_set_writer: None,
        mirrored: start.mirrored,
        is_last: true,
        has_bytes: packet.frame_len() > 0,
        is_flooding: false,
        is_mirroring: false,
        is_truncating: false,
        resubmits: 0,
        steps: 0,
        delivered: false,
        arrival_taps: 0,
        arrival: None,
        actions: Vec::new(),
        children: Vec::new(),
        dependencies: Vec::with_capacity(32),
        rechecked: Vec::with_capacity(16),
        record: Record::default(),
        effects: Vec::new(),
    };
    translator.depend_on(Part::Bridge(bridge.id));
    translator.depend_on(Part::Input(input));
    if continuation.is_none() {
        translator.dependencies.extend(tunnel::receiver_dependencies(input, &packet.key));
    }
    // Nearly every pipeline needs it, and masks that differ only in it would cost probes.
    translator.flow.read(key::ETH_TYPE);
    let result = match continuation {
        Some(continuation) => translator.resume(continuation),
        None => translator.arrive(packet),
    };
    translator.finish(result)
}

/// The port that a packet from the data plane's `input` comes in by.
pub fn receiver(state: &State, input: DpPort, key: &Key) -> Option<PortRef> {
    state.directory.by_device.get(&input).copied().or_else(|| tunnel::receiver(state, input, key))
}

impl Outcome {
    /// For a packet that belongs to no port of a bridge. A device is polled a moment before it joins one, and
    /// what it receives until then is no more a drop of ours than what came before it was opened.
    fn unclaimed(state: &State, input: DpPort, key: &Key) -> Self {
        let mut outcome = Self::refusing(state, input, key);
        outcome
            .translation
            .actions
            .retain(|it| matches!(it, DpAction::Drop(DropReason::UnknownTunnel)));
        outcome
    }

    fn refusing(state: &State, input: DpPort, key: &Key) -> Self {
        let is_tunnel = state.directory.underlay_ports.values().any(|&(_, port)| port == input);
        let reason = if is_tunnel { DropReason::UnknownTunnel } else { DropReason::PortBlocked };
        let mut mask = Key::ZERO;
        tunnel::IDENTITY.into_iter().for_each(|bits| mask.set(bits, u128::MAX));
        let own = [Part::Input(input), Part::UnderlayPorts].map(Dependency::from);
        let translation = Translation {
            actions: vec![DpAction::Drop(reason)],
            children: Vec::new(),
            mask,
            dependencies: own
                .into_iter()
                .chain(tunnel::receiver_dependencies(input, key))
                .collect(),
            rechecked: Vec::new(),
            record: Record::default(),
        };
        Self { translation, effects: Vec::new(), limit: None }
    }
}

impl<'a> Translator<'a, '_> {
    /// The first pass of a packet that the data plane has received.
    fn arrive(&mut self, packet: &Packet) -> Step {
        if let Some(interface) = self.input_interface() {
            self.tap(interface, Direction::In);
            self.arrival_taps = self.actions.len();
        }
        if let Err(reason) = self.accept_from_tunnel(packet.tunnel_options()) {
            return self.drop_because(reason);
        }
        if self.divert_control() {
            return Ok(());
        }
        if self.state.holds_back(self.at.bridge) {
            return self.drop_because(DropReason::RestoreWait);
        }
        self.receive()
    }

    /// Runs the pipeline of the current bridge for a packet that has just come in.
    fn receive(&mut self) -> Step {
        if self.police_arrival() { Ok(()) } else { self.receive_admitted() }
    }

    fn receive_admitted(&mut self) -> Step {
        self.note(Note::Bridge);
        self.export_arrival();
        if !self.may_receive() {
            // As in OVS, the packet still counts towards its flow.
            self.lookup(TableId(0), Jump::default());
            let reason = self.input_interface().map_or(DropReason::PortBlocked, blockage);
            return self.drop_because(reason);
        }
        if self.input_interface().is_some_and(|interface| !interface.gate.may_forward) {
            return self.receive_to_learn();
        }
        self.run_pipeline()
    }

    /// For a port that spanning tree lets learn, but not yet forward.
    fn receive_to_learn(&mut self) -> Step {
        let delivered = self.delivered;
        self.isolated(Self::run_pipeline).1?;
        self.delivered = delivered;
        self.drop_because(DropReason::SpanningTree)
    }

    fn run_pipeline(&mut self) -> Step {
        self.mirror_arrival()?;
        let result = self.start_in(TableId(0));
        self.end_pipeline(result)
    }

    fn finish(mut self, result: Step) -> Outcome {
        let limit = if let Err(Halt::Limit(limit)) = result { Some(limit) } else { None };
        if let Some(limit) = limit {
            self.note(Note::Remark(format_args!("{}", limit.detail)));
            self.actions.truncate(self.arrival_taps);
            self.children.clear();
            (self.delivered, self.drop_candidate.reason) = (false, DropReason::TranslationLimit);
        }
        self.note(Note::End);
        self.finish_export();
        fork::simplify(&mut self.actions);
        if !self.delivered {
            self.actions.push(DpAction::Drop(self.drop_candidate.reason));
            self.record.drop_sites.push(DropSite::new(
                Cause::Flows,
                self.input,
                self.drop_candidate.location(),
            ));
        }
        for list in [&mut self.dependencies, &mut self.rechecked] {
            list.sort_unstable();
            list.dedup();
        }
        let Self { actions, children, dependencies, rechecked, record, effects, .. } = self;
        let mask = self.flow.mask();
        Outcome {
            translation: Translation { actions, children, mask, dependencies, rechecked, record },
            effects,
            limit,
        }
    }

    /// Appends an action that must see the packet as the flow has it.
    fn emit(&mut self, action: DpAction) {
        self.commit();
        self.actions.push(action);
    }

    /// [`Self::emit`] for an action that takes the packet somewhere.
    fn deliver(&mut self, action: DpAction) {
        self.emit(action);
        self.delivered = true;
    }

    fn commit(&mut self) {
        self.flow.commit(&self.at.bridge.tables.flows.tlv, &mut self.actions);
    }

    /// Gives the reason why this way leads nowhere. The packet may still take others.
    fn drop_because(&mut self, reason: DropReason) -> Step {
        self.note(Note::Remark(format_args!("not forwarded: {}", reason.name())));
        self.note_possible_drop(reason);
        Ok(())
    }

    fn version(&self) -> TablesVersion {
        self.staged_here().map_or(self.at.bridge.tables.version, |staged| staged.version)
    }

    fn staged_here(&self) -> Option<Staged<'a>> {
        self.staged.filter(|staged| staged.tables == self.at.bridge.tables.id)
    }

    fn credit(&mut self, counters: &Arc<Counters>) {
        self.record.credits.push(Credit::Traffic(Arc::clone(counters), self.at.overhead));
    }

    fn depend_on(&mut self, part: Part) {
        self.dependencies.push(part.into());
    }
}
