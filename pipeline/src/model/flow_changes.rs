//! What flow monitors are told.

use std::sync::Arc;

use vswitch_openflow::message::FlowEvent;
use vswitch_tables::rule::{Rule, TablesVersion};

/// A moment between two transactions.
#[derive(Clone, Copy, Debug)]
pub struct Milestone {
    pub version: TablesVersion,
    /// Rules that are added later have this serial number, or a higher one.
    pub next_serial: u64,
}

/// What one transaction did.
pub struct FlowChanges {
    pub after: Milestone,
    pub list: Vec<FlowChange>,
}

#[derive(Clone)]
pub struct FlowChange {
    pub event: FlowEvent,
    pub rule: Arc<Rule>,
    pub replaced: Option<Arc<Rule>>,
}

impl FlowChanges {
    /// What a session that has fallen behind at `paused` cannot find out later from the tables.
    pub(super) fn removals_of_those_at(&self, paused: Milestone) -> Self {
        let is_lost = |it: &&FlowChange| {
            matches!(it.event, FlowEvent::Removed(_)) && it.rule.serial < paused.next_serial
        };
        Self { after: self.after, list: self.list.iter().filter(is_lost).cloned().collect() }
    }
}
