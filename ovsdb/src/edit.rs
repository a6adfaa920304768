//! A change to a database that is undone unless it is kept.
//!
//! The deferred rules (references, garbage, indexes, row limits) are checked only on the rows that
//! the change touched or pointed at, so the cost does not depend on the size of the database.

use std::collections::BTreeMap;
use std::mem;

use crate::database::{Database, RowId, links};
use crate::datum::Entry;
use crate::error::{Error, Result};
use crate::row::Row;
use crate::schema::VERSION;

/// Each changed row as it was before, or `None` if it is new.
pub(crate) type Changes = BTreeMap<RowId, Option<Row>>;

pub(crate) struct Edit<'a> {
    db: &'a mut Database,
    before: Changes,
    /// Rows that may now be garbage, or missing yet referred to.
    unchecked: Vec<RowId>,
}

impl<'a> Edit<'a> {
    pub fn new(db: &'a mut Database) -> Self {
        Self { db, before: Changes::new(), unchecked: Vec::new() }
    }

    pub fn db(&self) -> &Database {
        self.db
    }

    pub fn changes(&self) -> &Changes {
        &self.before
    }

    pub fn put(&mut self, table: usize, row: Row) {
        self.replace(RowId { table, uuid: row.uuid() }, Some(row));
    }

    pub fn remove(&mut self, id: RowId) {
        self.replace(id, None);
    }

    fn replace(&mut self, id: RowId, row: Option<Row>) {
        let old = self.db.replace(id, row, &mut self.unchecked);
        self.before.entry(id).or_insert(old);
        self.unchecked.push(id);
    }

    /// Applies the deferred rules. Afterwards `changes` holds only the rows that really differ.
    pub fn check_deferred_rules(&mut self) -> Result<()> {
        self.check_strong_references()?;
        self.tidy()?;
        self.assign_versions();
        self.before.keys().try_for_each(|&id| self.check_limits(id))
    }

    /// Removes garbage, but not the new rows, to which a later step may yet refer.
    pub fn tidy_between_steps(&mut self) -> Result<()> {
        self.unchecked.retain(|id| !matches!(self.before.get(id), Some(None)));
        self.tidy()
    }

    fn tidy(&mut self) -> Result<()> {
        while !self.unchecked.is_empty() {
            for holder in self.collect_garbage() {
                self.drop_dangling_references(holder)?;
            }
        }
        Ok(())
    }

    pub fn keep(mut self) -> Changes {
        mem::take(&mut self.before)
    }

    fn has_strong_referrer(&self, id: RowId) -> bool {
        self.db.referrers(id).is_some_and(|referrers| referrers.strong > 0)
    }

    fn check_strong_references(&self) -> Result<()> {
        let dangling = |id: &&RowId| self.db.get(**id).is_none() && self.has_strong_referrer(**id);
        let Some(id) = self.unchecked.iter().find(dangling) else { return Ok(()) };
        let (table, uuid) = (&self.db.schema().tables[id.table].name, id.uuid);
        let details = if self.before.contains_key(id) {
            format!("cannot delete {table} row {uuid} because other rows still refer to it")
        } else {
            format!("reference to {table} row {uuid}, which does not exist")
        };
        Err(Error::new("referential integrity violation", details))
    }

    /// Deletes the unchecked rows that have no strong referrer.
    /// Returns the rows with dangling weak references.
    fn collect_garbage(&mut self) -> Vec<RowId> {
        let mut missing = Vec::new();
        while let Some(id) = self.unchecked.pop() {
            match self.db.get(id) {
                None => missing.push(id),
                Some(row) if !row.table().is_root && !self.has_strong_referrer(id) => {
                    self.remove(id)
                }
                Some(_) => {}
            }
        }
        missing.sort();
        missing.dedup();
        let referrers = missing.into_iter().filter_map(|id| self.db.referrers(id));
        let mut holders: Vec<_> = referrers.flat_map(|it| it.weak.keys().copied()).collect();
        holders.sort();
        holders.dedup();
        holders
    }

    fn drop_dangling_references(&mut self, holder: RowId) -> Result<()> {
        let row = self.db.get(holder).expect("only rows that exist hold references");
        let mut pruned = Vec::new();
        for (at, column) in row.table().columns.iter().enumerate() {
            if !column.kind.references().any(|reference| reference.weak) {
                continue;
            }
            let is_sound = |entry: &Entry| {
                links(self.db.schema(), &column.kind, entry)
                    .all(|it| self.db.get(it.target).is_some())
            };
            let datum = row.at(at).filter(is_sound);
            if datum.len() < column.kind.min {
                let fault = format!("row {} would lose its only weak reference", holder.uuid);
                return Err(row.table().error_in_column(at, Error::constraint(fault)));
            }
            pruned.push((at, datum));
        }
        self.put(holder.table, row.clone().with(pruned));
        Ok(())
    }

    fn assign_versions(&mut self) {
        self.before.retain(|&id, old| {
            let Some(new) = self.db.get(id) else { return old.is_some() };
            let changed = old.as_ref().is_none_or(|old| old.changed_columns(new).next().is_some());
            if changed {
                let new = new.clone().with([(VERSION, crate::random_uuid().into())]);
                self.db.replace(id, Some(new), &mut Vec::new());
            }
            changed
        });
    }

    fn check_limits(&self, id: RowId) -> Result<()> {
        let Some(row) = self.db.get(id) else { return Ok(()) };
        let (table, contents) = (row.table(), self.db.contents(id.table));
        let name = &table.name;
        if let Some(limit) = table.max_rows.filter(|&limit| contents.rows.len() > limit) {
            return Err(Error::constraint(format!("table {name} may hold at most {limit} row(s)")));
        }
        for index in &contents.indexes {
            if let Some(twin) = index.find(row.project(&index.columns)).find(|&it| it != id.uuid) {
                let values = row.to_json(index.columns.iter().copied());
                let fault = format!("{name} rows {} and {twin} would both have {values}", id.uuid);
                return Err(Error::constraint(fault));
            }
        }
        Ok(())
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        for (id, row) in mem::take(&mut self.before) {
            self.db.replace(id, row, &mut Vec::new());
        }
    }
}
