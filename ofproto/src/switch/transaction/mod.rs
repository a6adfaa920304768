//! Changes that take effect together or not at all.
//!
//! New rules are linked into the live tables but belong to the next version, and old ones are
//! marked as ending with it, so packets see neither change until the version moves. Groups and meters
//! are changed in a copy, and port mods wait in the transaction. Committing or undoing costs what the
//! change costs, whatever the size of the tables.
//!
//! A transaction holds the switch's `control` lock, and lets others have it between slices of its work.
//! Meanwhile its tables may be replaced, as when the bridge is deleted. It then fails, and has nothing to undo.

mod check;
mod commit;
mod eviction;
mod flows;
mod groups;
mod history;
mod leftovers;
mod meters;
mod monitors;
mod packets;
mod record;
mod restore;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use vswitch_dataplane::Dependency;
use vswitch_openflow::message::{Event, FlowEvent, FlowFlags, PortMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, GroupId, MeterId, TableId};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, FlowChange, Part, PortChanges};
use vswitch_tables::flow_tables::{Search, Tag};
use vswitch_tables::groups::Groups;
use vswitch_tables::meters::Meters;
use vswitch_tables::rule::{Rule, TablesVersion};
use vswitch_tables::{Tables, TablesId};

pub(crate) use self::flows::check_table;
pub(crate) use self::restore::{Past, PastFlow};
use super::journal::Commit;
use super::target::Target;
use crate::Switch;
use crate::history::Batch;

/// The rules that are changed between two pauses: some tens of microseconds' work.
const SLICE: usize = 32;
/// How long a thread that forwards packets waits for each lock.
const BRIEF_WAIT: Duration = Duration::from_micros(400);

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    MayWait,
    /// It gives up where it would have to wait or to pause.
    Hurried,
    GaveUp,
}

pub(crate) struct Transaction<'a> {
    switch: &'a Switch,
    control: MutexGuard<'a, ()>,
    pace: Pace,
    bridge: BridgeId,
    tables: TablesId,
    /// The version that is being made.
    version: TablesVersion,
    now: Time,
    /// Those that it has also removed are no longer linked.
    added: Vec<Arc<Rule>>,
    /// The rules of earlier versions.
    removed: Vec<Arc<Rule>>,
    changed_tables: BTreeSet<TableId>,
    /// Removed rules that asked for a message.
    flow_removed: Vec<(Arc<Rule>, RemovalReason)>,
    /// `None` unless a flow monitor follows these tables.
    watched: Option<Vec<FlowChange>>,
    /// `None` if the history is not to know of it, as of what is learned or restored.
    signed: Option<Batch>,
    /// The table and cookie of each `learn(delete_learned)` that has been removed.
    removed_learners: BTreeSet<Tag>,
    groups: Groups,
    meters: Meters,
    changed_groups: BTreeSet<GroupId>,
    changed_meters: BTreeSet<MeterId>,
    /// Whether anything else of the tables has changed.
    is_edited: bool,
    /// Whether the flows that it adds are learned.
    is_learning: bool,
    port_mods: Vec<PortMod>,
    /// What changes besides flows and ports.
    stale: Vec<Dependency>,
    deletes_restored: bool,
}

/// What is left to do once the locks are free.
#[derive(Default)]
#[must_use]
struct AfterCommit {
    flow_removed: Vec<(Arc<Rule>, RemovalReason)>,
    port_changes: Option<PortChanges>,
}

impl Switch {
    /// Makes the changes that `stage` makes, unless it fails. Not for poll threads.
    pub(crate) fn transact(
        &self,
        bridge: BridgeId,
        target: Target,
        stage: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let outcome = self.attempt(bridge, target, Pace::MayWait, stage);
        let after_commit = outcome.expect("only a hurried transaction gives up")?;
        if !after_commit.flow_removed.is_empty() || after_commit.port_changes.is_some() {
            self.blocking(|| {
                self.dataplane.sync();
                self.notify(bridge, after_commit);
            });
        }
        Ok(())
    }

    /// The same for a thread that forwards packets. `None` if it would have taken long.
    pub(super) fn try_transact(
        &self,
        bridge: BridgeId,
        target: Target,
        stage: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> Option<Result<(), Error>> {
        let outcome = self.attempt(bridge, target, Pace::Hurried, stage)?;
        Some(outcome.map(|after_commit| self.notify(bridge, after_commit)))
    }

    fn attempt(
        &self,
        bridge: BridgeId,
        target: Target,
        pace: Pace,
        stage: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> Option<Result<AfterCommit, Error>> {
        loop {
            let found =
                target.find(&self.state.read(), bridge).map(|it| (it.id, Arc::clone(&it.writer)));
            let (id, writer) = match found {
                Ok(found) => found,
                Err(error) => return Some(Err(error)),
            };
            let writer = self.lock_at(pace, &writer)?;
            let (control, state) = (self.lock_at(pace, &self.control)?, self.state.read());
            let Some(tables) = target.find(&state, bridge).ok().filter(|it| it.id == id) else {
                continue;
            };
            let mut transaction = Transaction::new(self, control, pace, bridge, tables);
            let owner = &state.bridges[&bridge];
            transaction.watched =
                (owner.programmed().id == id && owner.listeners.are_watching()).then(Vec::new);
            drop(state);
            let staged =
                stage(&mut transaction).and_then(|()| transaction.delete_orphaned_learned_flows());
            let gave_up = transaction.pace == Pace::GaveUp;
            let outcome = match staged {
                Ok(()) => {
                    let (record, after_commit) = (transaction.record(), transaction.commit());
                    record.into_iter().for_each(|it| self.note_commit(it, pace));
                    Ok(after_commit)
                }
                Err(error) => {
                    transaction.undo();
                    Err(error)
                }
            };
            MutexGuard::unlock_fair(writer);
            return (!gave_up).then_some(outcome);
        }
    }

    fn note_commit(&self, commit: Commit, pace: Pace) {
        match (pace, commit.rules.len()) {
            (Pace::MayWait, ..SLICE) => self.recorder.note_commit(commit, true),
            (Pace::MayWait, _) => self.blocking(|| self.recorder.note_commit(commit, true)),
            (Pace::Hurried | Pace::GaveUp, _) => self.recorder.note_commit(commit, false),
        }
    }

    fn lock_at<'a>(&self, pace: Pace, lock: &'a Mutex<()>) -> Option<MutexGuard<'a, ()>> {
        if pace == Pace::MayWait { Some(self.lock(lock)) } else { lock.try_lock_for(BRIEF_WAIT) }
    }

    /// Tells controllers and neighbouring switches what a commit has changed.
    fn notify(&self, id: BridgeId, AfterCommit { flow_removed, port_changes }: AfterCommit) {
        if !flow_removed.is_empty()
            && let Ok(listeners) = self.bridge(id).map(|bridge| Arc::clone(&bridge.listeners))
        {
            for (rule, reason) in flow_removed {
                listeners.post(Event::FlowRemoved(rule.removed(reason, self.now())));
            }
        }
        port_changes.into_iter().for_each(|changes| self.follow_ports(&changes));
    }
}

impl<'a> Transaction<'a> {
    fn new(
        switch: &'a Switch,
        control: MutexGuard<'a, ()>,
        pace: Pace,
        bridge: BridgeId,
        tables: &Tables,
    ) -> Self {
        Self {
            switch,
            control,
            pace,
            bridge,
            tables: tables.id,
            version: tables.version.next(),
            now: switch.now(),
            added: Vec::new(),
            removed: Vec::new(),
            changed_tables: BTreeSet::new(),
            flow_removed: Vec::new(),
            watched: None,
            signed: None,
            removed_learners: BTreeSet::new(),
            groups: tables.groups.clone(),
            meters: tables.meters.clone(),
            changed_groups: BTreeSet::new(),
            changed_meters: BTreeSet::new(),
            is_edited: false,
            is_learning: false,
            port_mods: Vec::new(),
            stale: Vec::new(),
            deletes_restored: false,
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Bridge, &Tables) -> T) -> T {
        let state = self.switch.state.read();
        let bridge = &state.bridges[&self.bridge];
        read(bridge, bridge.tables_with(self.tables).expect("tables go only in a pause"))
    }

    /// Changes what is no flow, group or meter. That takes effect at once, and is not undone.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Tables)) {
        self.write(edit);
        self.is_edited = true;
        self.switch.recorder.note_new_settings();
        self.stale.push(Part::Bridge(self.bridge).into());
    }

    /// Lets others have the `control` lock for a moment.
    pub fn pause(&mut self) -> Result<(), Error> {
        MutexGuard::bump(&mut self.control);
        self.check_in_place()
    }

    pub fn port_mod(&mut self, change: PortMod) -> Result<(), Error> {
        let (number, mac) =
            (change.port.0, self.read(|b, _| b.ports.interface(change.port).map(|i| i.spec.mac)));
        match mac {
            None => Err(ErrorCode::OFPPMFC_BAD_PORT.because(format!("there is no port {number}"))),
            Some(mac) if mac != change.mac => {
                Err(ErrorCode::OFPPMFC_BAD_HW_ADDR
                    .because(format!("port {number} has address {mac}")))
            }
            Some(_) if !change.advertise.is_empty() => {
                Err(ErrorCode::OFPPMFC_BAD_ADVERTISE.because("link modes are set with ethtool"))
            }
            Some(_) => {
                self.port_mods.push(change);
                Ok(())
            }
        }
    }

    fn write<T>(&self, write: impl FnOnce(&mut Tables) -> T) -> T {
        self.write_bridge(|it| {
            write(it.tables_with_mut(self.tables).expect("tables go only in a pause"))
        })
    }

    fn write_bridge<T>(&self, write: impl FnOnce(&mut Bridge) -> T) -> T {
        self.switch.write(|it| {
            write(it.bridges.get_mut(&self.bridge).expect("bridges go only in a pause"))
        })
    }

    fn check_in_place(&self) -> Result<(), Error> {
        Target::Tables(self.tables).find(&self.switch.state.read(), self.bridge).map(drop)
    }

    fn check_may_wait(&mut self) -> Result<(), Error> {
        if self.pace == Pace::MayWait {
            return Ok(());
        }
        self.pace = Pace::GaveUp;
        Err(ErrorCode::OFPBRC_EPERM.because("there is no time for it"))
    }

    /// Calls `slice`, with pauses, until it returns that there is no more to do.
    fn in_slices(
        &mut self,
        mut slice: impl FnMut(&mut Self) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        if !slice(self)? {
            return Ok(());
        }
        self.check_may_wait()?;
        self.switch.blocking(|| {
            loop {
                self.pause()?;
                if !slice(self)? {
                    return Ok(());
                }
            }
        })
    }

    fn for_each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut act: impl FnMut(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut items = items.into_iter().peekable();
        self.in_slices(|this| {
            items.by_ref().take(SLICE).try_for_each(|item| act(this, item))?;
            Ok(items.peek().is_some())
        })
    }

    /// Does long work that needs no lock, as a pause.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.check_may_wait()?;
        let (switch, control) = (self.switch, &mut self.control);
        let result = switch.blocking(|| MutexGuard::unlocked_fair(control, work));
        self.check_in_place().map(|()| result)
    }

    fn search(&mut self, mut search: Search) -> Result<Vec<Arc<Rule>>, Error> {
        self.in_slices(|this| Ok(this.read(|_, tables| search.step(&tables.flows))))?;
        if search.has_found_many() {
            self.unlocked(|| search.finish())
        } else {
            Ok(search.finish())
        }
    }

    fn add(&mut self, mut rule: Rule) -> Arc<Rule> {
        rule.is_learned |= self.is_learning;
        if let Some(batch) = &self.signed {
            rule.author = Some(Arc::clone(&batch.author));
        }
        let rule = Arc::new(rule);
        self.write(|tables| tables.flows.link(&rule));
        self.changed_tables.insert(rule.table);
        self.added.push(Arc::clone(&rule));
        rule
    }

    /// Without a `reason`, it is being replaced.
    fn remove(&mut self, rule: Arc<Rule>, reason: Option<RemovalReason>) {
        let is_own = rule.added_in() == self.version;
        self.write(|tables| {
            tables.flows.hide(&rule, self.version);
            // Or a bundle could leave any number of versions of one flow for packets to step over.
            if is_own {
                tables.flows.unlink(&rule);
            }
        });
        self.removed_learners
            .extend(Tag::all_of(&rule).filter(|tag| matches!(tag, Tag::LearnsInto(..))));
        reason.into_iter().for_each(|reason| self.report(FlowEvent::Removed(reason), &rule, None));
        if let Some(reason) = reason.filter(|_| rule.flags.contains(FlowFlags::SEND_FLOW_REM)) {
            self.flow_removed.push((Arc::clone(&rule), reason));
        }
        self.changed_tables.insert(rule.table);
        self.removed.extend((!is_own).then_some(rule));
    }
}
