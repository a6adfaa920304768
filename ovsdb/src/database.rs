//! The rows of a database, with what is derived from them.
//!
//! Indexes and reference counts are functions of the rows, and one method, `replace`, keeps them
//! so. It checks nothing: an index may hold two equal rows, and a missing row may have referrers.
//! So a transaction works in place, is checked when it ends, and is undone by `replace` as well.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use uuid::Uuid;

use crate::atom::Atom;
use crate::datum::{Datum, Entry};
use crate::row::Row;
use crate::schema::{BaseType, ColumnType, Schema, UUID};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowId {
    pub table: usize,
    pub uuid: Uuid,
}

/// One reference held by a row.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub target: RowId,
    pub weak: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Referrers {
    pub strong: isize,
    /// How many weak references each row holds.
    pub weak: BTreeMap<RowId, isize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Index {
    pub columns: Vec<usize>,
    entries: BTreeSet<(Vec<Datum>, Uuid)>,
}

impl Index {
    pub fn find(&self, key: Vec<Datum>) -> impl Iterator<Item = Uuid> {
        self.entries.range((key.clone(), Uuid::nil())..=(key, Uuid::max())).map(|entry| entry.1)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub rows: BTreeMap<Uuid, Row>,
    pub indexes: Vec<Index>,
}

#[derive(Clone, Debug)]
pub struct Database {
    schema: Schema,
    tables: Vec<Contents>,
    referrers: HashMap<RowId, Referrers>,
}

impl Database {
    pub(crate) fn new(schema: Schema) -> Self {
        let tables = schema.tables.iter().map(|table| {
            let indexes = table.indexes.iter().map(|names| Index {
                columns: table.resolve_all(names).expect("an index names columns of its table"),
                entries: BTreeSet::new(),
            });
            Contents { rows: BTreeMap::new(), indexes: indexes.collect() }
        });
        Self { tables: tables.collect(), schema, referrers: HashMap::new() }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The rows of `table` in order of UUID; none if the schema lacks the table.
    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Row> + use<'_> {
        self.schema.resolve(table).into_iter().flat_map(|at| self.tables[at].rows.values())
    }

    pub fn row(&self, table: &str, uuid: Uuid) -> Option<&Row> {
        self.get(RowId { table: self.schema.resolve(table).ok()?, uuid })
    }

    /// The row of `table` whose `column` equals `value`, by index if there is one.
    pub fn find(&self, table: &str, column: &str, value: impl Into<Datum>) -> Option<&Row> {
        let table = self.schema.resolve(table).ok()?;
        let (column, value) = (self.schema.tables[table].position(column)?, value.into());
        let candidates = self.candidates(table, |at| (at == column).then_some(&value));
        candidates.into_iter().find(|row| row.at(column).same(&value))
    }

    /// The rows that `column` of `row` refers to.
    pub fn follow<'a>(
        &'a self,
        row: &'a Row,
        column: &str,
    ) -> impl Iterator<Item = &'a Row> + use<'a> {
        let (kind, entries) =
            (row.table().column(column).map(|c| &c.kind), row.get(column).entries());
        let links = kind.into_iter().flat_map(move |kind| {
            entries.iter().flat_map(move |entry| links(&self.schema, kind, entry))
        });
        links.filter_map(|link| self.get(link.target))
    }

    pub(crate) fn contents(&self, table: usize) -> &Contents {
        &self.tables[table]
    }

    pub(crate) fn get(&self, id: RowId) -> Option<&Row> {
        self.tables[id.table].rows.get(&id.uuid)
    }

    pub(crate) fn referrers(&self, id: RowId) -> Option<&Referrers> {
        self.referrers.get(&id)
    }

    /// The rows that may hold the values that `required` gives for some columns: a few if those
    /// columns cover `_uuid` or an index, else all.
    pub(crate) fn candidates<'v>(
        &self,
        table: usize,
        required: impl Fn(usize) -> Option<&'v Datum>,
    ) -> Vec<&Row> {
        let Contents { rows, indexes } = &self.tables[table];
        if let Some(uuid) = required(UUID).and_then(Datum::as_uuid) {
            return rows.get(&uuid).into_iter().collect();
        }
        for index in indexes {
            if let Some(key) = index.columns.iter().map(|&at| required(at).cloned()).collect() {
                return index.find(key).map(|uuid| &rows[&uuid]).collect();
            }
        }
        rows.values().collect()
    }

    /// Stores or removes a row and returns the previous one. The rows whose referrers change are
    /// added to `affected`.
    pub(crate) fn replace(
        &mut self,
        id: RowId,
        new: Option<Row>,
        affected: &mut Vec<RowId>,
    ) -> Option<Row> {
        let Contents { rows, indexes } = &mut self.tables[id.table];
        let old = match &new {
            Some(row) => rows.insert(id.uuid, row.clone()),
            None => rows.remove(&id.uuid),
        };
        for Index { columns, entries } in indexes {
            if let Some(old) = &old {
                entries.remove(&(old.project(columns), id.uuid));
            }
            entries.extend(new.as_ref().map(|new| (new.project(columns), id.uuid)));
        }
        for (link, change) in self.link_changes(id.table, old.as_ref(), new.as_ref()) {
            // A row does not keep itself alive.
            if link.target != id {
                self.count(id, link, change);
                affected.push(link.target);
            }
        }
        old
    }

    /// The references lost (-1) and gained (+1) when `old` becomes `new`.
    fn link_changes(
        &self,
        table: usize,
        old: Option<&Row>,
        new: Option<&Row>,
    ) -> Vec<(Link, isize)> {
        let (mut changes, nothing) = (Vec::new(), Datum::default());
        for (at, column) in self.schema.tables[table].columns.iter().enumerate() {
            let [old, new] = [old, new].map(|row| row.map_or(&nothing, |row| row.at(at)));
            if column.kind.references().next().is_none() || old.same(new) {
                continue;
            }
            for (entry, change) in old.differences(new).flat_map(|(a, b)| [(a, -1), (b, 1)]) {
                let found = entry.into_iter().flat_map(|it| links(&self.schema, &column.kind, it));
                changes.extend(found.map(|link| (link, change)));
            }
        }
        changes
    }

    fn count(&mut self, holder: RowId, link: Link, change: isize) {
        let referrers = self.referrers.entry(link.target).or_default();
        if link.weak {
            let count = referrers.weak.entry(holder).or_default();
            *count += change;
            if *count == 0 {
                referrers.weak.remove(&holder);
            }
        } else {
            referrers.strong += change;
        }
        if referrers.strong == 0 && referrers.weak.is_empty() {
            self.referrers.remove(&link.target);
        }
    }
}

/// The references in one element of a column of type `kind`.
pub(crate) fn links(
    schema: &Schema,
    kind: &ColumnType,
    (key, value): &Entry,
) -> impl Iterator<Item = Link> + use<> {
    let link = |(base, atom): (&BaseType, &Atom)| {
        let reference = base.reference.as_ref()?;
        let table = schema.resolve(&reference.table).expect("references name known tables");
        Some(Link { target: RowId { table, uuid: atom.as_uuid()? }, weak: reference.weak })
    };
    link((&kind.key, key)).into_iter().chain(kind.value.as_ref().zip(value.as_ref()).and_then(link))
}
