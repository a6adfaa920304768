//! Changes that take effect together or not at all.
//!
//! New rules are linked into the live tables but belong to the next version, and old ones are
//! marked as ending with it, so packets see neither change until the version moves. Groups, meters
//! and port mods wait in the transaction. Committing or undoing costs what the change costs,
//! whatever the size of the tables.

mod check;
mod eviction;
mod flows;
mod groups;
mod meters;
mod packets;
mod restore;

use std::collections::BTreeMap;
use std::sync::Arc;

use vswitch_openflow::message::{Event, FlowFlags, PortConfig, PortMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, MeterId, OfPort};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Part};
use vswitch_tables::groups::StagedGroups;
use vswitch_tables::meters::MeterEntry;
use vswitch_tables::rule::{Rule, TablesVersion};

pub(crate) use self::restore::History;
use crate::Switch;

/// The rules that are touched in one hold of the lock: some tens of microseconds' work.
const SLICE: usize = 64;

pub(crate) struct Transaction<'a> {
    switch: &'a Switch,
    bridge: BridgeId,
    /// The version that is being made.
    version: TablesVersion,
    now: Time,
    added: Vec<Arc<Rule>>,
    /// Without a reason if it was replaced.
    removed: Vec<(Arc<Rule>, Option<RemovalReason>)>,
    groups: StagedGroups,
    meters: BTreeMap<MeterId, Option<MeterEntry>>,
    port_mods: Vec<PortMod>,
}

/// What is left to do once the locks are free.
#[derive(Default)]
#[must_use]
pub(crate) struct AfterCommit {
    /// Removed rules that asked for a message.
    flow_removed: Vec<(Arc<Rule>, RemovalReason)>,
    failovers: Vec<OfPort>,
}

impl Switch {
    /// Makes the changes that `stage` makes, unless it fails. Not for poll threads.
    pub(crate) fn transact(
        &self,
        bridge: BridgeId,
        stage: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let after_commit = self.transact_only(bridge, stage)?;
        if !after_commit.flow_removed.is_empty() {
            self.dataplane.sync();
        }
        self.notify(bridge, after_commit);
        Ok(())
    }

    /// The same, but for a poll thread: the caller is left to [`Self::notify`].
    pub(super) fn transact_only(
        &self,
        bridge: BridgeId,
        stage: impl FnOnce(&mut Transaction) -> Result<(), Error>,
    ) -> Result<AfterCommit, Error> {
        let _writer = self.writer.lock();
        drop(self.bridge(bridge)?);
        let mut transaction = Transaction {
            switch: self,
            bridge,
            version: self.state.read().version.next(),
            now: self.now(),
            added: Vec::new(),
            removed: Vec::new(),
            groups: BTreeMap::new(),
            meters: BTreeMap::new(),
            port_mods: Vec::new(),
        };
        match stage(&mut transaction) {
            Ok(()) => Ok(transaction.commit()),
            Err(error) => {
                transaction.undo();
                Err(error)
            }
        }
    }

    /// Tells controllers and neighbouring switches what a commit has changed.
    pub(super) fn notify(&self, id: BridgeId, after_commit: AfterCommit) {
        let Ok(listeners) = self.bridge(id).map(|bridge| Arc::clone(&bridge.listeners)) else {
            return;
        };
        for (rule, reason) in after_commit.flow_removed {
            listeners.post(Event::FlowRemoved(rule.removed(reason, self.now())));
        }
        after_commit.failovers.into_iter().for_each(|port| self.announce_stations((id, port)));
    }
}

impl Transaction<'_> {
    pub fn read<T>(&self, read: impl FnOnce(&Bridge) -> T) -> T {
        read(&self.switch.state.read().bridges[&self.bridge])
    }

    pub fn port_mod(&mut self, change: PortMod) -> Result<(), Error> {
        let (number, mac) =
            (change.port.0, self.read(|b| b.ports.interface(change.port).map(|i| i.spec.mac)));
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

    fn write<T>(&self, write: impl FnOnce(&mut Bridge) -> T) -> T {
        let mut state = self.switch.state.write();
        write(state.bridges.get_mut(&self.bridge).expect("bridges go only in a writer's turn"))
    }

    fn add(&mut self, rule: Rule) {
        let rule = Arc::new(rule);
        self.write(|bridge| {
            bridge.flows.link(&rule);
            bridge.flows.next_serial += 1;
            bridge.flows.table_of(&rule).note_added(&rule);
        });
        self.added.push(rule);
    }

    fn remove(&mut self, rule: Arc<Rule>, reason: Option<RemovalReason>) {
        rule.hide_from(Some(self.version));
        self.write(|bridge| bridge.flows.table_of(&rule).note_removed(&rule));
        self.removed.push((rule, reason));
    }

    fn commit(mut self) -> AfterCommit {
        self.delete_flows_of_removed_learners();
        let mut after_commit = AfterCommit::default();
        let id = self.bridge;
        let rules = self.added.iter().chain(self.removed.iter().map(|(rule, _)| rule));
        let mut tables: Vec<_> = rules.map(|rule| rule.table).collect();
        tables.sort_unstable();
        tables.dedup();
        let mut changed: Vec<_> = tables.into_iter().map(|table| Part::Table(id, table)).collect();
        changed.extend(self.groups.keys().map(|&group| Part::Group(id, group)));
        changed.extend(self.meters.keys().map(|&meter| Part::Meter(id, meter)));
        changed.extend(self.port_mods.first().map(|_| Part::Topology));

        let mut state = self.switch.state.write();
        state.version = self.version;
        let bridge = state.bridges.get_mut(&id).expect("bridges go only in a writer's turn");
        apply_staged(&mut bridge.groups, std::mem::take(&mut self.groups));
        apply_staged(&mut bridge.meters, std::mem::take(&mut self.meters));
        for &PortMod { port, config, mask, .. } in &self.port_mods {
            let ports = bridge.ports.changed(|own| {
                if own.spec.number == port {
                    own.config = (own.config - mask) | (config & mask);
                }
            });
            after_commit.failovers.extend(bridge.replace_ports(ports));
            if let Some(interface) = bridge.ports.interface(port)
                && mask.contains(PortConfig::PORT_DOWN)
            {
                let up = !config.contains(PortConfig::PORT_DOWN);
                (self.switch.set_admin_state)(&interface.spec.name, up);
            }
        }
        drop(state);
        self.switch.changed(changed);

        // Newest first, which is how the classifier comes to the versions of one flow.
        for slice in self.removed.rchunks(SLICE) {
            self.write(|bridge| slice.iter().rev().for_each(|(rule, _)| bridge.flows.unlink(rule)));
        }
        let wants_message =
            |(rule, _): &(Arc<Rule>, _)| rule.flags.contains(FlowFlags::SEND_FLOW_REM);
        let announced = self.removed.into_iter().filter(wants_message);
        after_commit.flow_removed =
            announced.filter_map(|(rule, why)| Some((rule, why?))).collect();
        after_commit
    }

    fn undo(self) {
        for (rule, _) in &self.removed {
            rule.hide_from(None);
            self.write(|bridge| bridge.flows.table_of(rule).note_added(rule));
        }
        for rule in self.added.iter().rev() {
            self.write(|bridge| {
                bridge.flows.unlink(rule);
                bridge.flows.table_of(rule).note_removed(rule);
            });
        }
        // A `learn` may have found its table full meanwhile.
        self.switch.changed(self.added.iter().map(|rule| Part::Table(self.bridge, rule.table)));
    }
}

fn apply_staged<K: Ord, V>(live: &mut BTreeMap<K, V>, staged: BTreeMap<K, Option<V>>) {
    for (key, value) in staged {
        match value {
            Some(value) => live.insert(key, value),
            None => live.remove(&key),
        };
    }
}
