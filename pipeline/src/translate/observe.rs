//! What translation does for traces, captures and the log of drops.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, DropReason};
use vswitch_openflow::{Action, OfPort, TableId};
use vswitch_report::Direction;
use vswitch_tables::pattern::Flow;
use vswitch_tables::rule::Rule;

use super::{Context, Translator, Upcall};
use crate::model::{Bridge, Cause, DropSite, FlowLocation, Interface};

/// What translation has to say to someone who is watching.
#[derive(Clone, Copy)]
pub enum Note<'a> {
    /// The packet enters the bridge, or a pass begins in it.
    Bridge,
    /// With whether the action that led here was the last of its list.
    Lookup(TableId, Option<&'a Rule>, bool),
    /// The table is not searched, since the bridge drops fragments.
    Fragment(TableId),
    /// The link protocol with this name takes the frame.
    Diverted(&'static str),
    Action(&'a Action),
    /// An action has ended, and its list goes on.
    Done,
    Remark(std::fmt::Arguments<'a>),
    /// The packet is handed to the host's socket for this port.
    Tunnel(&'a Interface),
    End,
}

/// Where translation is when it makes a note.
pub struct Scene<'a> {
    pub bridge: &'a Bridge,
    pub flow: &'a Flow,
    pub nesting: u32,
}

pub type Observer<'a> = &'a mut dyn FnMut(Scene, Note);

/// The best explanation of why the packet goes nowhere. The rest is as in a [`FlowLocation`].
#[derive(Clone, Copy)]
pub(super) struct DropCandidate<'a> {
    pub reason: DropReason,
    bridge: &'a Bridge,
    in_port: OfPort,
    table: Option<TableId>,
    rule: Option<&'a Arc<Rule>>,
}

impl<'a> DropCandidate<'a> {
    /// For a pass that has yet to look at a table.
    pub fn new(bridge: &'a Bridge, in_port: OfPort) -> Self {
        Self { reason: DropReason::NoOutput, bridge, in_port, table: None, rule: None }
    }

    pub fn move_from(&mut self, from: &Context, to: &Context<'a>) {
        if self.rule.map(Arc::as_ptr) == from.rule.map(Arc::as_ptr) {
            (self.table, self.rule) = (Some(to.table), to.rule);
        }
    }

    pub fn location(self) -> FlowLocation {
        let Self { bridge, in_port, table, rule, .. } = self;
        FlowLocation { bridge: bridge.id, in_port, table, rule: rule.cloned() }
    }
}

impl<'a> Translator<'a, '_> {
    #[inline]
    pub(super) fn note(&mut self, note: Note) {
        if let Some(observer) = &mut self.observer {
            let (bridge, nesting) = (self.at.bridge, self.at.nesting);
            self.flow.search(|flow, _| observer(Scene { bridge, flow, nesting }, note));
        }
    }

    /// Has the packet, as it is now, copied to each capture of `interface`.
    pub(super) fn tap(&mut self, interface: &Interface, direction: Direction) {
        let taps = if self.observer.is_some() { &[][..] } else { &self.state.taps };
        for tap in taps.iter().filter(|tap| tap.wants(&interface.spec.name, direction)) {
            // On a copy, so that a failure to cut it into frames leaves the packet alone.
            self.emit(DpAction::Clone(vec![DpAction::Upcall(self.record.upcalls.len() as u32)]));
            self.record.upcalls.push(Upcall::Capture(Arc::clone(tap), direction));
        }
    }

    /// Takes the running flow for the cause, in case the packet goes nowhere.
    pub(super) fn note_possible_drop(&mut self, reason: DropReason) {
        self.drop_candidate = self.here(reason);
    }

    /// Notes that a lookup has ended. It explains more than an earlier one, but less than a fault.
    pub(super) fn note_lookup_end(&mut self) {
        if self.at.rule.is_none() {
            self.note_possible_drop(DropReason::TableMiss);
            self.drop_candidate.table = Some(self.at.table);
        } else if matches!(self.drop_candidate.reason, DropReason::NoOutput | DropReason::TableMiss)
        {
            self.note_possible_drop(DropReason::NoOutput);
        }
    }

    /// Has the drops of the action known as `cause` counted against the running flow.
    pub(super) fn add_drop_site(&mut self, cause: Cause) {
        let location = self.here(self.drop_candidate.reason).location();
        self.record.drop_sites.push(DropSite::new(cause, self.input, location));
    }

    fn here(&self, reason: DropReason) -> DropCandidate<'a> {
        let (at, in_port) = (&self.at, self.flow.in_port());
        // What is left of a flow from an earlier pass has only its table and cookie.
        let table = at.cookie.map(|_| at.table);
        DropCandidate { reason, bridge: at.bridge, in_port, table, rule: at.rule }
    }
}
