//! The records that follow the schema in a file: one for each transaction (ovsdb(5)).

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use crate::atom::parse_bare_uuid;
use crate::database::{Database, RowId};
use crate::edit::{Changes, Edit};
use crate::error::{Error, Result};
use crate::row::Row;
use crate::schema::UNLIMITED;

/// The record of `changes`, which `db` already holds; `None` if nothing in them is stored.
pub(super) fn of_changes(db: &Database, changes: &Changes, comment: &str) -> Option<Value> {
    let mut record = Value::Null;
    for (&id, old) in changes {
        if let Some(row) = row_change(old.as_ref(), db.get(id)) {
            record[&db.schema().tables[id.table].name][id.uuid.to_string()] = row;
        }
    }
    if record.is_null() {
        return None;
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    record["_date"] = json!(now.as_millis() as u64);
    record["_is_diff"] = json!(true);
    if !comment.is_empty() {
        record["_comment"] = json!(comment);
    }
    Some(record)
}

/// The record that fills an empty database with the rows of `db`.
pub(super) fn of_database(db: &Database) -> Option<Value> {
    let ids = (0..db.schema().tables.len()).flat_map(|table| {
        db.contents(table).rows.keys().map(move |&uuid| (RowId { table, uuid }, None))
    });
    of_changes(db, &ids.collect(), "compacted")
}

fn row_change(old: Option<&Row>, new: Option<&Row>) -> Option<Value> {
    let Some(new) = new else { return Some(Value::Null) };
    let columns = &new.table().columns;
    let is_stored = |&at: &usize| columns[at].is_stored();
    let Some(old) = old else {
        return Some(new.to_sparse_json((0..columns.len()).filter(is_stored)));
    };
    let changed: Vec<_> = old.changed_columns(new).filter(is_stored).collect();
    (!changed.is_empty()).then(|| new.diff_json(old, changed))
}

pub(super) fn replay(edit: &mut Edit, record: &Value) -> Result<()> {
    let is_diff = record["_is_diff"] == true;
    for (name, rows) in object(record)?.iter().filter(|(name, _)| !name.starts_with('_')) {
        let table = edit.db().schema().resolve(name)?;
        for (uuid, json) in object(rows)? {
            let id = RowId { table, uuid: parse_bare_uuid(uuid)? };
            let row = match edit.db().get(id) {
                Some(_) if json.is_null() => {
                    edit.remove(id);
                    continue;
                }
                Some(old) => change_row(old.clone(), json, is_diff),
                None => {
                    change_row(Row::new(&edit.db().schema().tables[table], id.uuid), json, false)
                }
            };
            edit.put(table, row.map_err(|error| error.within(format_args!("row {uuid}")))?);
        }
    }
    Ok(())
}

fn change_row(row: Row, json: &Value, is_diff: bool) -> Result<Row> {
    let table = row.table();
    let change = |(name, json): (&String, &Value)| {
        let at = table.resolve(name)?;
        let kind = &table.columns[at].kind;
        let datum = kind.sized(0, UNLIMITED).parse_datum(json, None).and_then(|given| {
            let datum = if is_diff { kind.diff(row.at(at), &given) } else { given };
            kind.check_len(datum.len()).map_err(Error::constraint).map(|()| datum)
        });
        Ok((at, datum.map_err(|error| table.error_in_column(at, error))?))
    };
    let columns = object(json)?.iter().filter(|(name, _)| !name.starts_with('_'));
    let values = columns.map(change).collect::<Result<Vec<_>>>()?;
    Ok(row.with(values))
}

fn object(json: &Value) -> Result<&Map<String, Value>> {
    json.as_object().ok_or_else(|| Error::expected("an object", json))
}
