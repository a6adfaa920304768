//! Flow monitors.
//!
//! A monitor begins within a transaction, which also lists the flows that there are. So it is told of each later
//! change once, and of no earlier one. A peer that falls behind is told only of the removal of flows that it knows.
//! Once it has caught up, the tables themselves say what else has changed.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use vswitch_openflow::message::{
    FlowEvent, FlowFilter, FlowStats, FlowUpdate, Monitor, MonitorFlags, MonitorMod, Xid,
};
use vswitch_openflow::{Error, ErrorCode, Match, TableId};
use vswitch_pipeline::model::{FlowChange, FlowChanges};
use vswitch_tables::rule::{Rule, TablesVersion};

use super::Session;
use super::queries::DUMP_SLICE;
use crate::switch::Transaction;

/// Each change is compared with each monitor.
const MAX_MONITORS: usize = 256;

/// Each monitor with the version after which it began.
type ById = BTreeMap<u32, (Monitor, TablesVersion)>;

#[derive(Default)]
pub(super) struct Monitors {
    by_id: ById,
    /// The parts so far of a request.
    requested: Vec<MonitorMod>,
    /// What the session's last request made. It hears of that before it is served again.
    own: Option<(TablesVersion, Xid)>,
    is_paused: bool,
    report: Option<Report>,
}

/// Updates that are written as the peer reads them.
struct Report {
    xid: Xid,
    source: Source,
    then_resumes: bool,
}

enum Source {
    Listing(std::collections::btree_map::IntoValues<(TableId, u64), Update>),
    Changes { changes: Arc<FlowChanges>, done: usize, is_abbreviated: bool },
}

/// With the flags of all the monitors that ask for it.
type Update = (FlowEvent, Arc<Rule>, MonitorFlags);

/// The rules that several monitors have selected, each once and in the order of a dump.
#[derive(Default)]
struct Listing(BTreeMap<(TableId, u64), Update>);

impl Listing {
    fn add(&mut self, flags: MonitorFlags, rules: impl Iterator<Item = (FlowEvent, Arc<Rule>)>) {
        for (event, rule) in rules.filter(|(event, _)| flags.contains(event.flag())) {
            self.0.entry((rule.table, rule.serial)).or_insert((event, rule, flags)).2 |= flags;
        }
    }

    fn into_report(self, xid: Xid, then_resumes: bool) -> Option<Report> {
        Some(Report { xid, source: Source::Listing(self.0.into_values()), then_resumes })
    }
}

impl Monitors {
    pub fn note_own(&mut self, xid: Xid, transaction: &Transaction) {
        self.own = (!self.by_id.is_empty()).then(|| (transaction.milestone().version, xid));
    }

    pub fn is_busy(&self) -> bool {
        self.report.is_some()
    }

    /// The flags of the monitors that want to hear of a change, which was made in `version`.
    fn interest(&self, change: &FlowChange, version: TablesVersion) -> MonitorFlags {
        let matches: Match = change.rule.matches.unpack();
        // As in OVS, a flow that ceases to name a group is not reported.
        let has_left_port = |filter: &FlowFilter| {
            filter.out_group.is_none() && change.replaced.iter().any(|old| old.passes(filter))
        };
        let wants = |(Monitor { flags, filter, .. }, since): &&(Monitor, TablesVersion)| {
            version > *since
                && flags.contains(change.event.flag())
                && filter.table.is_none_or(|table| table == change.rule.table)
                && filter.matches.covers(&matches)
                && (change.rule.passes(filter) || has_left_port(filter))
        };
        self.by_id.values().filter(wants).map(|(monitor, _)| monitor.flags).collect()
    }

    /// The monitors after `changes`, and the ids of those that are new.
    fn changed(&self, changes: Vec<MonitorMod>) -> Result<(ById, Vec<u32>), Error> {
        let (mut by_id, mut new) = (self.by_id.clone(), Vec::new());
        for change in changes {
            if let MonitorMod::Modify(Monitor { id, .. }) | MonitorMod::Delete(id) = change {
                by_id.remove(&id).ok_or_else(|| unknown(id))?;
            }
            if let MonitorMod::Add(monitor) | MonitorMod::Modify(monitor) = change {
                let id = monitor.id;
                if by_id.insert(id, (monitor, TablesVersion::default())).is_some() {
                    return Err(ErrorCode::OFPMOFC_MONITOR_EXISTS
                        .because(format!("monitor {id} exists already")));
                }
                new.push(id);
            }
        }
        if by_id.len() > MAX_MONITORS { Err(too_many()) } else { Ok((by_id, new)) }
    }
}

fn unknown(id: u32) -> Error {
    ErrorCode::OFPMOFC_UNKNOWN_MONITOR.because(format!("there is no monitor {id}"))
}

fn too_many() -> Error {
    ErrorCode::OFPBRC_EPERM.because(format!("a connection may have {MAX_MONITORS} monitors"))
}

impl Session {
    /// Makes all of a request's changes or none, once its last part has come.
    pub(super) fn change_monitors(
        &mut self,
        xid: Xid,
        part: Vec<MonitorMod>,
        more: bool,
    ) -> Result<(), Error> {
        let changes = [take(&mut self.monitors.requested), part].concat();
        if changes.len() > 2 * MAX_MONITORS {
            return Err(too_many());
        }
        if more {
            self.monitors.requested = changes;
            return Ok(());
        }
        let ((mut by_id, new), mut listing) = (self.monitors.changed(changes)?, Listing::default());
        self.switch.transact(self.bridge, self.target, |transaction| {
            for (_, (monitor, since)) in by_id.iter_mut().filter(|(id, _)| new.contains(id)) {
                let rules = transaction.select(&mut monitor.filter)?.into_iter();
                transaction.unlocked(|| {
                    listing.add(monitor.flags, rules.map(|rule| (FlowEvent::Initial, rule)))
                })?;
                *since = transaction.milestone().version;
            }
            self.listeners.set_watching(&self.mailbox, !by_id.is_empty());
            Ok(())
        })?;
        (self.monitors.by_id, self.monitors.report) = (by_id, listing.into_report(xid, false));
        Ok(())
    }

    pub(super) fn cancel_monitor(&mut self, id: u32) -> Result<(), Error> {
        self.monitors.by_id.remove(&id).ok_or_else(|| unknown(id))?;
        if self.monitors.by_id.is_empty() {
            self.listeners.set_watching(&self.mailbox, false);
        }
        Ok(())
    }

    pub(super) fn start_flow_updates(&mut self, changes: Arc<FlowChanges>) {
        let source = Source::Changes { changes, done: 0, is_abbreviated: false };
        self.monitors.report = Some(Report { xid: Xid::default(), source, then_resumes: false });
    }

    pub(super) fn pause_monitors(&mut self) {
        self.monitors.is_paused = true;
        self.codec().encode_monitors_paused(true, &mut self.output);
    }

    /// Returns whether there is now something to send.
    pub(super) fn resume_monitors(&mut self) -> Result<bool, Error> {
        if !self.monitors.is_paused || !self.output.is_empty() {
            return Ok(false);
        }
        let mut listing = None;
        let catch_up = |transaction: &mut Transaction| {
            let Some(paused) = self.mailbox.resume_monitors() else { return Ok(()) };
            let listing = listing.insert(Listing::default());
            for (monitor, since) in self.monitors.by_id.values_mut() {
                let known = paused.version.max(*since);
                let changed = transaction
                    .select(&mut monitor.filter)?
                    .into_iter()
                    .filter(|rule| rule.added_in() > known);
                let event = |rule: &Rule| {
                    if rule.serial < paused.next_serial {
                        FlowEvent::Modified
                    } else {
                        FlowEvent::Added
                    }
                };
                transaction.unlocked(|| {
                    listing.add(monitor.flags, changed.map(|rule| (event(&rule), rule)))
                })?;
            }
            Ok(())
        };
        self.switch.blocking(|| self.switch.transact(self.bridge, self.target, catch_up))?;
        self.monitors.is_paused = listing.is_none();
        self.monitors.report = listing.and_then(|it| it.into_report(Xid::default(), true));
        Ok(true)
    }

    /// Returns whether there were updates to go on with.
    pub(super) fn continue_flow_updates(&mut self) -> bool {
        let Some(mut report) = self.monitors.report.take() else { return false };
        let (codec, now) = (self.codec(), self.switch.now());
        let (slice, abbreviation, more) = self.next_updates(&mut report.source);
        let updates = slice.iter().map(|(event, rule, flags)| {
            let flow = rule.stats(now);
            let actions =
                if flags.contains(MonitorFlags::ACTIONS) { flow.actions } else { Arc::default() };
            FlowUpdate::Full(*event, FlowStats { actions, ..flow })
        });
        // A request has a reply even if it is empty. What comes unasked is whole in each message.
        let is_reply = matches!(report.source, Source::Listing(_)) && !report.then_resumes;
        if is_reply || !slice.is_empty() || abbreviation.is_some() {
            let updates = abbreviation.map(FlowUpdate::Abbreviated).into_iter().chain(updates);
            codec.encode_flow_updates(report.xid, updates, more && is_reply, &mut self.output);
        }
        if !more && report.then_resumes {
            codec.encode_monitors_paused(false, &mut self.output);
        }
        self.monitors.report = more.then_some(report);
        true
    }

    /// Also returns the request that stands for further ones, and whether more are to come.
    fn next_updates(&self, source: &mut Source) -> (Vec<Update>, Option<Xid>, bool) {
        let (changes, done, is_abbreviated) = match source {
            Source::Listing(rest) => {
                return (rest.by_ref().take(DUMP_SLICE).collect(), None, rest.len() > 0);
            }
            Source::Changes { changes, done, is_abbreviated } => (changes, done, is_abbreviated),
        };
        let version = changes.after.version;
        let own = self.monitors.own.filter(|&(own, _)| own == version && !self.monitors.is_paused);
        let (mut slice, mut abbreviation) = (Vec::new(), None);
        for change in changes.list[*done..].iter().take(DUMP_SLICE) {
            *done += 1;
            match (self.monitors.interest(change, version), own) {
                (flags, _) if flags.is_empty() => {}
                (flags, Some((_, xid))) if !flags.contains(MonitorFlags::OWN) => {
                    abbreviation =
                        abbreviation.or((!std::mem::replace(is_abbreviated, true)).then_some(xid));
                }
                (flags, _) => slice.push((change.event, Arc::clone(&change.rule), flags)),
            }
        }
        (slice, abbreviation, *done < changes.list.len())
    }
}
