//! Finding tables, rows and columns by what people call them.

use anyhow::{Context, Result};
use vswitch_openflow::text::Span;
use vswitch_ovsdb::schema::{Column, Table};
use vswitch_ovsdb::{Database, Row};

/// Tables whose rows go by the name of the row that has them, with that row's table and column.
const OWNERS: [(&str, &str, &str); 5] = [
    ("Controller", "Bridge", "controller"),
    ("IPFIX", "Bridge", "ipfix"),
    ("NetFlow", "Bridge", "netflow"),
    ("QoS", "Port", "qos"),
    ("sFlow", "Bridge", "sflow"),
];

/// How much of a UUID must be given.
const MIN_PREFIX_LEN: usize = 4;

/// Letter case does not matter, and `-` stands for `_`.
pub(super) fn fold(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "_")
}

/// Any beginning of its name will do that no other table has.
pub(super) fn table<'a>(db: &'a Database, name: &str) -> Result<&'a Table> {
    let (tables, folded) = (|| db.schema().tables(), fold(name));
    let begun = Vec::from_iter(tables().filter(|it| fold(&it.name).starts_with(&folded)));
    let found = begun.iter().find(|it| begun.len() == 1 || fold(&it.name) == folded);
    found.copied().with_context(|| {
        format!("no table named {name}{}", Span::from(name).hint(tables().map(|it| &it.name)))
    })
}

/// The same holds for a column.
pub(super) fn column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let folded = fold(name);
    let mut begun = table.declared().iter().filter(|it| it.name.starts_with(&folded));
    let only = begun.next().filter(|_| begun.next().is_none());
    table.column(&folded).or(only).with_context(|| {
        let hint = Span::from(name).hint(table.declared().iter().map(|it| &it.name));
        format!("{} has no column {name}{hint}", table.name)
    })
}

/// By its UUID, name or target, by its owner's name, or as `.` in a table of one row.
fn find<'a>(db: &'a Database, table: &Table, record: &str) -> Option<&'a Row> {
    let by_owner = || {
        let &(_, owner, column) = OWNERS.iter().find(|it| it.0 == table.name)?;
        let rows = Vec::from_iter(db.follow(db.find(owner, "name", record)?, column));
        rows.first().copied().filter(|_| rows.len() == 1)
    };
    let by_prefix = || {
        let mut rows = db.rows(&table.name).filter(|it| it.uuid().to_string().starts_with(record));
        rows.next().filter(|_| record.len() >= MIN_PREFIX_LEN && rows.next().is_none())
    };
    (record.parse().ok().and_then(|uuid| db.row(&table.name, uuid)))
        .or_else(|| {
            db.rows(&table.name).next().filter(|_| record == "." && table.max_rows == Some(1))
        })
        .or_else(|| ["name", "target"].into_iter().find_map(|it| db.find(&table.name, it, record)))
        .or_else(by_owner)
        .or_else(by_prefix)
}

/// `None` only `if_exists`.
pub(super) fn row<'a>(
    db: &'a Database,
    table: &Table,
    record: &str,
    if_exists: bool,
) -> Result<Option<&'a Row>> {
    let row = find(db, table, record);
    let missing = || format!("no row {record:?} in table {}", table.name);
    if if_exists { Ok(row) } else { row.with_context(missing).map(Some) }
}
