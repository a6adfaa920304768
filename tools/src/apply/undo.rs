//! Taking back what a file has changed.
//!
//! The database keeps what others have changed since. A bridge whose flows were replaced or lost gets
//! back exactly those that it had.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use vswitch_config::{BridgeFlows, ConfigFile, Plan};
use vswitch_ovsdb::{Database, Datum, Row, Transaction};

use crate::addressing::Addressing;
use crate::daemon;
use crate::ofctl::{Context, Pipeline, replace_flows};
use crate::vsctl::{Waiting, commit};

const PATIENCE: Duration = Duration::from_secs(120);

/// What the change has done to a bridge's pipeline.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Untouched,
    NewFlows,
    Emptied,
}

pub struct Undo {
    before: Database,
    after: Database,
    pipelines: Vec<(Pipeline, Fate)>,
    /// Of the internal ports that go.
    addressing: Addressing,
}

impl Undo {
    /// Call before `change` is committed.
    pub fn prepare(
        before: &Database,
        change: &Transaction,
        file: &ConfigFile,
        context: &Context,
    ) -> Result<Self> {
        let mut after = before.clone();
        after.rehearse(change)?;
        // A bridge loses its flows when this changes.
        let mode = |row: &Row| match row.get("controller").is_empty() {
            true => Some(row.get("fail_mode").as_str() == Some("secure")),
            false => None,
        };
        let mut pipelines = Vec::new();
        for bridge in before.rows("Bridge").filter(|it| !it.get("datapath_id").is_empty()) {
            let is_flushed = after.row("Bridge", bridge.uuid()).map(mode) != Some(mode(bridge));
            if is_flushed || file.flows().iter().any(|flows| flows.bridge == bridge.name()) {
                pipelines.push((
                    Pipeline::read(bridge.name(), context)?,
                    if is_flushed { Fate::Emptied } else { Fate::Untouched },
                ));
            }
        }
        let is_internal = |row: &&Row| row.get("type").as_str() == Some("internal");
        let goes =
            |row: &&Row| !after.row("Interface", row.uuid()).is_some_and(|it| is_internal(&it));
        let ports = Vec::from_iter(
            before.rows("Interface").filter(is_internal).filter(goes).map(Row::name),
        );
        let addressing = Addressing::read(&ports)?;
        Ok(Self { before: before.clone(), after, pipelines, addressing })
    }

    /// Call after the commit. If that has emptied the bridge, it first gets back what flows rely on.
    pub fn load(&mut self, flows: &BridgeFlows, context: &Context) -> Result<()> {
        let own = self.pipelines.iter_mut().find(|it| it.0.bridge == flows.bridge);
        if let Some((pipeline, Fate::Emptied)) = &own {
            pipeline.load_groundwork(context)?;
        }
        replace_flows(flows, context)?;
        if let Some((_, fate @ Fate::Untouched)) = own {
            *fate = Fate::NewFlows;
        }
        Ok(())
    }

    /// What no undoing could bring back.
    pub fn losses(&self) -> &[String] {
        &self.addressing.losses
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        // The switch may be restarting, and will then have the change again.
        let start = Instant::now();
        while daemon::control(&context.rundir).is_err() && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(100));
        }
        let waiting = Waiting { for_switch: true, timeout: Some(PATIENCE) };
        let inverse = |now: &_| Ok(Plan { transaction: self.inverse(now), warnings: Vec::new() });
        // Each step may be the one that gives the host back, so all are tried.
        let mut outcomes = vec![commit(&context.rundir, waiting, inverse).map(drop)];
        outcomes.extend(self.pipelines.iter().map(|(pipeline, fate)| match fate {
            Fate::Untouched => Ok(()),
            Fate::NewFlows => pipeline.restore_flows(context),
            Fate::Emptied => pipeline.load(context),
        }));
        outcomes.push(self.addressing.restore());
        outcomes.into_iter().collect()
    }

    fn inverse(&self, now: &Database) -> Transaction {
        let (mut transaction, replaced) = (Transaction::default(), &self.replaced(now));
        for table in self.before.schema().tables().map(|table| &table.name) {
            for old in
                self.before.rows(table).filter(|it| replaced.uuids().all(|uuid| uuid != it.uuid()))
            {
                match (self.after.row(table, old.uuid()), now.row(table, old.uuid())) {
                    (Some(new), Some(current)) => {
                        revert([old, new, current], replaced, &mut transaction)
                    }
                    (None, None) => {
                        let durable = old.non_default().filter(|(column, _)| !column.ephemeral);
                        let values =
                            durable.map(|(column, it)| (&*column.name, it.without(replaced)));
                        transaction.insert_as(table, old.uuid(), values);
                    }
                    _ => {}
                }
            }
            let added =
                self.after.rows(table).filter(|it| self.before.row(table, it.uuid()).is_none());
            added
                .filter_map(|it| now.row(table, it.uuid()))
                .for_each(|row| transaction.delete(row));
        }
        transaction
    }

    /// The bridges and ports that the file removed, and whose names somebody else has used again.
    fn replaced(&self, now: &Database) -> Datum {
        let is_taken = |row: &Row| {
            let (table, rival) =
                (&row.table().name, now.find(&row.table().name, "name", row.name()));
            rival.is_some_and(|it| {
                it.uuid() != row.uuid() && self.after.row(table, it.uuid()).is_none()
            })
        };
        let is_gone = |row: &&Row| self.after.row(&row.table().name, row.uuid()).is_none();
        let rows = self.before.rows("Bridge").chain(self.before.rows("Port")).filter(is_gone);
        Datum::set(
            rows.filter(|it| is_taken(it) || self.before.follow(it, "interfaces").any(is_taken))
                .map(Row::uuid),
        )
    }
}

/// A set or a map keeps what others have put in it.
fn revert([old, new, current]: [&Row; 3], replaced: &Datum, transaction: &mut Transaction) {
    for column in old.differences(new) {
        let (name, became) = (&*column.name, new.get(&column.name));
        let was = old.get(name).without(replaced);
        let (added, removed) = (("delete", became.without(&was)), ("insert", was.without(became)));
        // An insertion leaves a key of a map as it is, and a set may not be empty in between.
        let steps = match (&column.kind.value, column.kind.max) {
            (Some(_), _) => [added, removed],
            (None, 2..) => [removed, added],
            (None, _) => {
                transaction.update(current, [(name, was)]);
                continue;
            }
        };
        for (mutator, part) in steps.into_iter().filter(|(_, part)| !part.is_empty()) {
            transaction.mutate(current, name, mutator, part);
        }
    }
}
