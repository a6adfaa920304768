//! A flow in a table.

mod packed_match;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use vswitch_openflow::message::{
    FlowCommand, FlowFilter, FlowFlags, FlowMod, FlowRemoved, FlowStats, RemovalReason,
};
use vswitch_openflow::{Action, OfPort, TableId, action};
use vswitch_packet::Time;

pub use self::packed_match::PackedMatch;
use crate::counters::{Counters, Stamp};

/// Counts the transactions that have been committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TablesVersion(u64);

impl TablesVersion {
    const NEVER: u64 = u64::MAX;

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A client that changes the switch, as an operator would know it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Author(pub String);

/// A rule's match and actions never change: modifying one makes a successor.
#[derive(Debug)]
pub struct Rule {
    pub table: TableId,
    pub priority: u16,
    pub matches: PackedMatch,
    pub actions: Arc<[Action]>,
    pub cookie: u64,
    pub flags: FlowFlags,
    pub importance: u16,
    /// Shared with its successors, so that hits credited late still count.
    pub counters: Arc<Counters>,
    pub created: Time,
    /// When it was last modified or learned again, which restarts the hard timeout.
    pub modified: Stamp,
    /// Its place in a dump.
    pub serial: u64,
    /// Whether a `learn` action made its match.
    pub is_learned: bool,
    /// Who last added or modified it, unless the switch did.
    pub author: Option<Arc<Author>>,
    idle_timeout: AtomicU16,
    hard_timeout: AtomicU16,
    added_in: TablesVersion,
    removed_in: AtomicU64,
    /// When its timeouts are next looked at.
    pub(crate) due: AtomicU64,
}

impl Rule {
    pub fn new(flow: &FlowMod, serial: u64, added_in: TablesVersion, now: Time) -> Self {
        Self {
            table: flow.table(),
            priority: flow.priority,
            matches: PackedMatch::new(&flow.filter.matches),
            actions: Arc::clone(&flow.actions),
            cookie: flow.cookie.unwrap_or(0),
            flags: flow.flags,
            importance: flow.importance,
            counters: Arc::new(Counters::new(now)),
            created: now,
            modified: Stamp::new(now),
            serial,
            is_learned: false,
            author: None,
            idle_timeout: flow.idle_timeout.into(),
            hard_timeout: flow.hard_timeout.into(),
            added_in,
            removed_in: TablesVersion::NEVER.into(),
            due: 0.into(),
        }
    }

    /// What `flow` makes of this rule: all of it if an addition, else the actions and cookie.
    pub fn successor(
        &self,
        flow: &FlowMod,
        replace: bool,
        version: TablesVersion,
        now: Time,
    ) -> Self {
        let mut new = Self::new(flow, self.serial, version, now);
        new.counters = match flow.flags.contains(FlowFlags::RESET_COUNTS) {
            true => Arc::new(Counters::new(self.counters.used.get())),
            false => Arc::clone(&self.counters),
        };
        if replace {
            return new;
        }
        Self {
            table: self.table,
            priority: self.priority,
            matches: self.matches.clone(),
            cookie: flow.cookie.filter(|_| !flow.keeps_cookies).unwrap_or(self.cookie),
            flags: self.flags,
            importance: self.importance,
            created: self.created,
            is_learned: self.is_learned,
            idle_timeout: self.idle_timeout().into(),
            hard_timeout: self.hard_timeout().into(),
            ..new
        }
    }

    pub fn is_visible(&self, version: TablesVersion) -> bool {
        (self.added_in.0..self.removed_in.load(Relaxed)).contains(&version.0)
    }

    /// Whether no transaction, not even an open one, has removed it.
    pub fn is_current(&self) -> bool {
        self.removed_in.load(Relaxed) == TablesVersion::NEVER
    }

    pub fn added_in(&self) -> TablesVersion {
        self.added_in
    }

    /// The addition that makes a rule like this one.
    pub fn to_flow_mod(&self) -> FlowMod {
        let (table, matches) = (Some(self.table), self.matches.unpack());
        FlowMod {
            command: FlowCommand::Add,
            filter: FlowFilter { table, matches, ..FlowFilter::default() },
            priority: self.priority,
            cookie: Some(self.cookie),
            keeps_cookies: false,
            idle_timeout: self.idle_timeout(),
            hard_timeout: self.hard_timeout(),
            importance: self.importance,
            flags: self.flags,
            actions: Arc::clone(&self.actions),
        }
    }

    /// Hides the rule from `version` on, or with `None` takes that back.
    pub fn hide_from(&self, version: Option<TablesVersion>) {
        self.removed_in.store(version.map_or(TablesVersion::NEVER, |version| version.0), Relaxed);
    }

    /// Whether it is a clause of conjunctive matches rather than a rule that packets follow.
    pub fn is_conjunctive(&self) -> bool {
        let first = self.actions.iter().find(|action| !matches!(action, Action::Note(_)));
        matches!(first, Some(Action::Conjunction { .. }))
    }

    pub fn is_table_miss(&self) -> bool {
        self.priority == 0 && self.matches.is_empty()
    }

    /// Applies all of `filter` but its table and match.
    pub fn passes(&self, filter: &FlowFilter) -> bool {
        let any_action = |wanted: &dyn Fn(&Action) -> bool| action::walk(&self.actions).any(wanted);
        filter.cookie.accepts(self.cookie)
            && filter.out_port.is_none_or(|port| any_action(&|action| outputs_to(action, port)))
            && filter.out_group.is_none_or(|id| any_action(&|action| *action == Action::Group(id)))
    }

    pub fn idle_timeout(&self) -> u16 {
        self.idle_timeout.load(Relaxed)
    }

    pub fn hard_timeout(&self) -> u16 {
        self.hard_timeout.load(Relaxed)
    }

    /// Carries out `fin_timeout`, in which zero means no limit. Returns whether anything changed.
    pub(crate) fn shorten_timeouts(&self, idle: u16, hard: u16) -> bool {
        let shorten = |(timeout, limit): (&AtomicU16, u16)| {
            let shorter = |old| (limit != 0 && (old == 0 || limit < old)).then_some(limit);
            timeout.fetch_update(Relaxed, Relaxed, shorter).is_ok()
        };
        [(&self.idle_timeout, idle), (&self.hard_timeout, hard)].map(shorten).contains(&true)
    }

    /// When it expires, unless it is used before.
    pub fn deadline(&self) -> Option<Time> {
        self.deadlines().map(|(deadline, _)| deadline).min()
    }

    /// When each timeout that it has will run out, the hard one first.
    fn deadlines(&self) -> impl Iterator<Item = (Time, RemovalReason)> {
        [
            (self.hard_timeout(), self.modified.get(), RemovalReason::HardTimeout),
            (self.idle_timeout(), self.used(), RemovalReason::IdleTimeout),
        ]
        .into_iter()
        .filter(|&(seconds, ..)| seconds != 0)
        .map(|(seconds, start, reason)| (start + Duration::from_secs(seconds.into()), reason))
    }

    pub fn expiry(&self, now: Time) -> Option<RemovalReason> {
        self.deadlines().find(|&(deadline, _)| now > deadline).map(|(_, reason)| reason)
    }

    pub fn stats(&self, now: Time) -> FlowStats<'_> {
        FlowStats {
            table: self.table,
            priority: self.priority,
            matches: Cow::Owned(self.matches.unpack()),
            cookie: self.cookie,
            idle_timeout: self.idle_timeout(),
            hard_timeout: self.hard_timeout(),
            importance: self.importance,
            flags: self.flags,
            duration: now - self.created,
            idle_age: Some((now - self.counters.used.get()).as_secs() as u32),
            hard_age: Some((now - self.modified.get()).as_secs() as u32),
            counts: self.counters.counts(),
            actions: Arc::clone(&self.actions),
        }
    }

    pub fn removed(&self, reason: RemovalReason, now: Time) -> FlowRemoved {
        FlowRemoved {
            reason,
            table: self.table,
            priority: self.priority,
            matches: self.matches.unpack(),
            cookie: self.cookie,
            idle_timeout: self.idle_timeout(),
            hard_timeout: self.hard_timeout(),
            duration: now - self.created,
            counts: self.counters.counts(),
        }
    }

    /// Unlike in OVS, adding a flow again restarts its idle timeout.
    fn used(&self) -> Time {
        self.counters.used.get().max(self.created)
    }
}

/// Tells a rule from its successor.
pub(crate) fn address(rule: &Arc<Rule>) -> usize {
    Arc::as_ptr(rule).addr()
}

fn outputs_to(action: &Action, wanted: OfPort) -> bool {
    match action {
        Action::Output { port, .. }
        | Action::OutputTruncated { port, .. }
        | Action::Enqueue { port, .. } => *port == wanted,
        Action::Controller(_) => wanted == OfPort::CONTROLLER,
        _ => false,
    }
}
