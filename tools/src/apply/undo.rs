//! Taking back what a file has changed, and nothing that others have changed since.

use std::time::Duration;

use anyhow::Result;
use vswitch_config::{ConfigFile, Plan};
use vswitch_ovsdb::{Database, Row, Transaction};

use crate::addressing::Addressing;
use crate::ofctl::{Context, Pipeline};
use crate::vsctl::{Waiting, commit};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Undo {
    before: Database,
    after: Database,
    /// Each with whether it is known to have been replaced.
    pipelines: Vec<(Pipeline, bool)>,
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
        let name = |row: &Row| row.get("name").as_str().unwrap_or_default().to_owned();
        // A bridge loses its flows when this changes.
        let mode = |row: &Row| match row.get("controller").is_empty() {
            true => Some(row.get("fail_mode").as_str() == Some("secure")),
            false => None,
        };
        let mut pipelines = Vec::new();
        for bridge in before.rows("Bridge").filter(|it| !it.get("datapath_id").is_empty()) {
            let is_flushed = after.row("Bridge", bridge.uuid()).map(mode) != Some(mode(bridge));
            if is_flushed || file.flows().iter().any(|flows| flows.bridge == name(bridge)) {
                pipelines.push((Pipeline::read(&name(bridge), context)?, is_flushed));
            }
        }
        let is_internal = |row: &&Row| row.get("type").as_str() == Some("internal");
        let goes =
            |row: &&Row| !after.row("Interface", row.uuid()).is_some_and(|it| is_internal(&it));
        let ports =
            Vec::from_iter(before.rows("Interface").filter(is_internal).filter(goes).map(name));
        let addressing = Addressing::read(&Vec::from_iter(ports.iter().map(String::as_str)))?;
        Ok(Self { before: before.clone(), after, pipelines, addressing })
    }

    pub fn note_flows_of(&mut self, bridge: &str) {
        self.pipelines.iter_mut().for_each(|(it, is_replaced)| *is_replaced |= it.bridge == bridge);
    }

    pub fn run(&self, context: &Context) -> Result<()> {
        let waiting = Waiting { for_switch: true, timeout: Some(PATIENCE) };
        commit(&context.rundir, waiting, |now| {
            Ok(Plan { transaction: self.inverse(now), warnings: Vec::new() })
        })?;
        let mut replaced = self.pipelines.iter().filter(|it| it.1);
        // The way back to the host matters even if some flows cannot be had.
        replaced.try_for_each(|(pipeline, _)| pipeline.load(context)).and(self.addressing.restore())
    }

    fn inverse(&self, now: &Database) -> Transaction {
        let mut transaction = Transaction::default();
        for table in self.before.schema().tables().map(|table| &table.name) {
            for old in self.before.rows(table) {
                match (self.after.row(table, old.uuid()), now.row(table, old.uuid())) {
                    (Some(new), Some(current)) => revert(old, new, current, &mut transaction),
                    (None, None) => {
                        let durable = old.non_default().filter(|(column, _)| !column.ephemeral);
                        transaction.insert_as(
                            table,
                            old.uuid(),
                            durable.map(|(column, it)| (&*column.name, it.clone())),
                        );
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
}

/// A set or a map keeps what others have put in it.
fn revert(old: &Row, new: &Row, current: &Row, transaction: &mut Transaction) {
    for column in old.differences(new) {
        let (name, was, became) = (&*column.name, old.get(&column.name), new.get(&column.name));
        let (added, removed) = (("delete", became.without(was)), ("insert", was.without(became)));
        // An insertion leaves a key of a map as it is, and a set may not be empty in between.
        let steps = match (&column.kind.value, column.kind.max) {
            (Some(_), _) => [added, removed],
            (None, 2..) => [removed, added],
            (None, _) => {
                transaction.update(current, [(name, was.clone())]);
                continue;
            }
        };
        for (mutator, part) in steps.into_iter().filter(|(_, part)| !part.is_empty()) {
            transaction.mutate(current, name, mutator, part);
        }
    }
}
