//! A commit in `ovs-vsctl`'s words, such as `Port eth1: tag=20 (was 10)`.

use std::collections::HashMap;
use std::sync::Arc;

use vswitch_config::DATABASE;
use vswitch_ofproto::history::{Author, Batch, Subject, Verb};
use vswitch_ovsdb::schema::Column;
use vswitch_ovsdb::{Commit, Database, Datum, Row, Uuid};

/// How much is kept of what one row has gained and lost.
const MAX_CHARS: usize = 2000;

pub(super) fn of(commit: &Commit, author: &Arc<Author>, database: &Database) -> Batch {
    let rows = commit.rows.iter().filter_map(|(old, new)| new.as_ref().or(old.as_ref()));
    let names = Names { database, changed: rows.map(|row| (row.uuid(), row)).collect() };
    let mut batch = Batch::new(Arc::clone(author));
    let mut describe = |verb, row: &Row, columns: &dyn Fn() -> Vec<String>| {
        batch.describe(verb, Subject::Database, || {
            let (columns, title) =
                (columns().join(" "), format!("{} {}", row.table().name, name(row)));
            if columns.is_empty() { title } else { format!("{title}: {columns:.MAX_CHARS$}") }
        });
    };
    for rows in &commit.rows {
        match rows {
            (None, Some(new)) => describe(Verb::Added, new, &|| names.settings(new)),
            (Some(old), None) => describe(Verb::Deleted, old, &|| names.settings(old)),
            (Some(old), Some(new)) if old.differences(new).any(is_told) => {
                describe(Verb::Modified, new, &|| {
                    let columns = old.differences(new).filter(|column| is_told(column));
                    columns.map(|column| names.difference(column, old, new)).collect()
                });
            }
            _ => {}
        }
    }
    batch
}

fn is_told(column: &Column) -> bool {
    !column.ephemeral
        && !matches!(&*column.name, "name" | "target" | "next_cfg" | "cur_cfg" | "ofport")
}

fn name(row: &Row) -> String {
    match ["name", "target"].into_iter().find_map(|column| row.get(column).as_str()) {
        Some(name) => name.to_owned(),
        None if row.table().name == DATABASE => ".".to_owned(),
        None => row.uuid().to_string(),
    }
}

struct Names<'a> {
    database: &'a Database,
    /// With those that are no longer in the database.
    changed: HashMap<Uuid, &'a Row>,
}

impl Names<'_> {
    fn settings(&self, row: &Row) -> Vec<String> {
        let columns = row.non_default().filter(|(column, _)| is_told(column));
        columns
            .map(|(column, datum)| format!("{}={}", column.name, self.value(column, datum)))
            .collect()
    }

    fn difference(&self, column: &Column, old: &Row, new: &Row) -> String {
        let (name, old, new) = (&column.name, old.get(&column.name), new.get(&column.name));
        if column.kind.max == 1 {
            return format!("{name}={} (was {})", self.value(column, new), self.value(column, old));
        }
        let parts = [("-=", old.without(new)), ("+=", new.without(old))].into_iter();
        let parts = parts.filter(|(_, part)| !part.is_empty());
        Vec::from_iter(parts.map(|(sign, it)| format!("{name}{sign}{}", self.value(column, &it))))
            .join(" ")
    }

    /// Rows go by their names.
    fn value(&self, column: &Column, datum: &Datum) -> String {
        let Some(reference) = &column.kind.key.reference else { return datum.to_string() };
        let find =
            |uuid| self.changed.get(&uuid).copied().or(self.database.row(&reference.table, uuid));
        Datum::set(datum.uuids().filter_map(find).map(name)).to_string()
    }
}
