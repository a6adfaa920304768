//! What translation does for those who watch: notes, taps, and whom to blame for a drop.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, DropReason};
use vswitch_openflow::{Action, OfPort, TableId};
use vswitch_report::Direction;

use super::{Translator, Upcall};
use crate::bridge::Bridge;
use crate::inspect::{Cause, Site, Suspect};
use crate::ports::Interface;
use crate::rule::Rule;
use crate::tlv::Flow;

/// What translation has to say to someone who is watching.
#[derive(Clone, Copy)]
pub(crate) enum Note<'a> {
    /// The packet enters the bridge, or a pass begins in it.
    Bridge,
    /// With whether the action that led here was the last of its list.
    Lookup(TableId, Option<&'a Rule>, bool),
    Action(&'a Action),
    /// An action has ended, and its list goes on.
    Done,
    Remark(std::fmt::Arguments<'a>),
    /// The packet is handed to the host's socket for this port.
    Tunnel(&'a Interface),
    End,
}

/// Where translation is when it makes a note.
pub(crate) struct Scene<'a> {
    pub bridge: &'a Bridge,
    pub flow: &'a Flow,
    pub nesting: u32,
}

pub(crate) type Observer<'a> = &'a mut dyn FnMut(Scene, Note);

/// The best explanation of why the packet goes nowhere. The rest is as in a [`Site`].
#[derive(Clone, Copy)]
pub(super) struct Excuse<'a> {
    pub reason: DropReason,
    bridge: &'a Bridge,
    in_port: OfPort,
    table: Option<TableId>,
    rule: Option<&'a Arc<Rule>>,
}

impl<'a> Excuse<'a> {
    /// For a pass that has yet to look at a table.
    pub fn new(bridge: &'a Bridge, in_port: OfPort) -> Self {
        Self { reason: DropReason::NoOutput, bridge, in_port, table: None, rule: None }
    }

    pub fn site(self) -> Site {
        let Self { bridge, in_port, table, rule, .. } = self;
        Site { bridge: bridge.id, in_port, table, rule: rule.cloned() }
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
        let taps = if self.observer.is_some() { &[][..] } else { &self.state.watch.taps };
        for tap in taps.iter().filter(|tap| tap.wants(&interface.spec.name, direction)) {
            // On a copy, so that a failure to cut it into frames leaves the packet alone.
            self.emit(DpAction::Clone(vec![DpAction::Upcall(self.record.upcalls.len() as u32)]));
            self.record.upcalls.push(Upcall::Capture(Arc::clone(tap), direction));
        }
    }

    /// Blames the running flow, in case the packet goes nowhere.
    pub(super) fn excuse(&mut self, reason: DropReason) {
        self.excuse = self.here(reason);
    }

    /// Notes that a lookup has ended. It explains more than an earlier one, but less than a fault.
    pub(super) fn excuse_lookup(&mut self) {
        if self.at.rule.is_none() {
            self.excuse(DropReason::TableMiss);
            self.excuse.table = Some(self.at.table);
        } else if matches!(self.excuse.reason, DropReason::NoOutput | DropReason::TableMiss) {
            self.excuse(DropReason::NoOutput);
        }
    }

    /// Blames the running flow for what the action known as `cause` may drop.
    pub(super) fn suspect(&mut self, cause: Cause) {
        let site = self.here(self.excuse.reason).site();
        self.record.suspects.push(Suspect::new(cause, self.input, site));
    }

    fn here(&self, reason: DropReason) -> Excuse<'a> {
        let (at, in_port) = (&self.at, self.flow.in_port());
        // What is left of a flow from an earlier pass has only its table and cookie.
        let table = at.cookie.map(|_| at.table);
        Excuse { reason, bridge: at.bridge, in_port, table, rule: at.rule }
    }
}
