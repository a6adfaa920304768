//! A client's replica of some rows and columns.
//!
//! A monitor does not queue updates. It remembers each changed row as the client last saw it, and
//! works out the update when one is sent. So a client that stops reading costs at most one copy of
//! each row, and on its return it gets the net change.

use std::collections::BTreeMap;
use std::mem;

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::database::{Database, RowId};
use crate::edit::Changes;
use crate::error::{Error, Result};
use crate::execute::Condition;
use crate::footprint;
use crate::jsonrpc::Message;
use crate::row::Row;
use crate::schema::{Table, VERSION};

/// The method that made a monitor, which fixes the form of its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Monitor,
    Cond,
    CondSince,
}

/// No history is kept, so this is the only transaction id, as with a standalone ovsdb-server.
const TRANSACTION_ID: Uuid = Uuid::nil();

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Initial,
    Insert,
    Delete,
    Modify,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    columns: Option<Vec<String>>,
    r#where: Option<Vec<Value>>,
    #[serde(default)]
    select: BTreeMap<Event, bool>,
}

/// What a client wants of one table.
#[derive(Clone, Debug, Default)]
struct Watch {
    /// The columns to send on each event that is selected at all.
    columns: BTreeMap<Event, Vec<usize>>,
    condition: Condition,
    /// The memory that the condition uses.
    footprint: usize,
}

impl Watch {
    fn parse(table: &Table, requests: Vec<Request>, dialect: Dialect) -> Result<Self> {
        let (mut watch, mut taken, mut clauses) = (Self::default(), Vec::new(), Vec::new());
        for request in requests {
            let columns = match &request.columns {
                Some(names) => table.resolve_all(names)?,
                None => (VERSION..table.columns.len()).collect(),
            };
            for &column in &columns {
                if taken.contains(&column) {
                    let fault = Error::syntax("the column is mentioned more than once");
                    return Err(table.error_in_column(column, fault));
                }
                taken.push(column);
            }
            for event in [Event::Initial, Event::Insert, Event::Delete, Event::Modify] {
                if request.select.get(&event) != Some(&false) {
                    watch.columns.entry(event).or_default().extend(&columns);
                }
            }
            if request.r#where.is_some() && dialect == Dialect::Monitor {
                return Err(Error::syntax("\"where\" needs monitor_cond"));
            }
            clauses.extend(request.r#where.into_iter().flatten());
        }
        let condition = Condition::parse(table, &clauses, None)?;
        Ok(Self { condition, footprint: footprint::of_all(&clauses), ..watch })
    }

    fn shows<'r>(&self, row: Option<&'r Row>) -> Option<&'r Row> {
        row.filter(|row| self.condition.any_holds(row))
    }

    fn addition(&self, dialect: Dialect, event: Event, row: &Row) -> Option<Value> {
        let columns = self.columns.get(&event)?.iter().copied();
        Some(Value::from_iter([match (dialect, event) {
            (Dialect::Monitor, _) => ("new", row.to_json(columns)),
            (_, Event::Initial) => ("initial", row.to_sparse_json(columns)),
            _ => ("insert", row.to_sparse_json(columns)),
        }]))
    }

    fn removal(&self, dialect: Dialect, row: &Row) -> Option<Value> {
        let columns = self.columns.get(&Event::Delete)?.iter().copied();
        Some(match dialect {
            Dialect::Monitor => json!({"old": row.to_json(columns)}),
            _ => json!({"delete": null}),
        })
    }

    fn modification(&self, dialect: Dialect, old: &Row, new: &Row) -> Option<Value> {
        let columns = self.columns.get(&Event::Modify)?.iter().copied();
        let changed: Vec<_> = columns.clone().filter(|&at| !old.at(at).same(new.at(at))).collect();
        (!changed.is_empty()).then(|| match dialect {
            Dialect::Monitor => json!({"old": old.to_json(changed), "new": new.to_json(columns)}),
            _ => json!({"modify": new.diff_json(old, changed)}),
        })
    }
}

#[derive(Debug)]
pub(super) struct Monitor {
    id: Value,
    id_footprint: usize,
    /// The position of its database in the server.
    pub database: usize,
    pub dialect: Dialect,
    watches: BTreeMap<usize, Watch>,
    /// The changed rows as the client last saw them, or `None` if it does not have them.
    pending: Changes,
}

impl Monitor {
    pub fn new(
        id: Value,
        database: usize,
        dialect: Dialect,
        db: &Database,
        requests: &Value,
    ) -> Result<Self> {
        let watches = parse_requests(db, requests)?.into_iter().map(|(table, requests)| {
            Ok((table, Watch::parse(&db.schema().tables[table], requests, dialect)?))
        });
        let watches = watches.collect::<Result<_>>()?;
        let id_footprint = footprint::of(&id);
        Ok(Self { id, id_footprint, database, dialect, watches, pending: Changes::new() })
    }

    pub fn id(&self) -> &Value {
        &self.id
    }

    pub fn rename(&mut self, id: Value) {
        (self.id_footprint, self.id) = (footprint::of(&id), id);
    }

    /// The memory that its request keeps in use.
    pub fn footprint(&self) -> usize {
        self.id_footprint + self.watches.values().map(|watch| watch.footprint).sum::<usize>()
    }

    /// The result of the request that made the monitor.
    pub fn initial(&self, db: &Database) -> Value {
        let mut tables = json!({});
        for (&table, watch) in &self.watches {
            for row in db.contents(table).rows.values().filter(|row| watch.condition.any_holds(row))
            {
                if let Some(update) = watch.addition(self.dialect, Event::Initial, row) {
                    tables[&row.table().name][row.uuid().to_string()] = update;
                }
            }
        }
        match self.dialect {
            Dialect::CondSince => Value::from_iter([json!(false), json!(TRANSACTION_ID), tables]),
            _ => tables,
        }
    }

    /// Takes note of `changes`, which `db` already holds.
    pub fn record(&mut self, db: &Database, changes: &Changes) {
        for (&id, old) in changes {
            let Some(watch) = self.watches.get(&id.table) else { continue };
            let seen = self.pending.entry(id).or_insert_with(|| watch.shows(old.as_ref()).cloned());
            if seen.is_none() && db.get(id).is_none() {
                self.pending.remove(&id);
            }
        }
    }

    /// Replaces conditions. The rows that enter or leave the client's view become pending.
    pub fn change_conditions(&mut self, db: &Database, requests: &Value) -> Result<()> {
        let mut changed = Vec::new();
        for (table, requests) in parse_requests(db, requests)? {
            let schema = &db.schema().tables[table];
            if !self.watches.contains_key(&table) {
                return Err(Error::syntax(format!("table {} is not monitored", schema.name)));
            }
            if requests.iter().any(|it| it.columns.is_some() || !it.select.is_empty()) {
                return Err(Error::syntax("only the conditions of a monitor can be changed"));
            }
            let clauses: Vec<_> =
                requests.into_iter().filter_map(|it| it.r#where).flatten().collect();
            let condition = Condition::parse(schema, &clauses, None)?;
            changed.push((table, condition, footprint::of_all(&clauses)));
        }
        for (table, condition, footprint) in changed {
            let watch = self.watches.get_mut(&table).expect("the table was found above");
            watch.footprint = footprint;
            let before = mem::replace(&mut watch.condition, condition);
            for (&uuid, row) in &db.contents(table).rows {
                let seen = || before.any_holds(row).then(|| row.clone());
                self.pending.entry(RowId { table, uuid }).or_insert_with(seen);
            }
        }
        Ok(())
    }

    pub fn has_changes(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The notification that brings the client up to date, if it needs one.
    pub fn take_update(&mut self, db: &Database) -> Option<Message> {
        let mut tables = Value::Null;
        for (id, old) in mem::take(&mut self.pending) {
            let watch = &self.watches[&id.table];
            let update = match (&old, watch.shows(db.get(id))) {
                (None, None) => None,
                (None, Some(new)) => watch.addition(self.dialect, Event::Insert, new),
                (Some(old), None) => watch.removal(self.dialect, old),
                (Some(old), Some(new)) => watch.modification(self.dialect, old, new),
            };
            if let Some(update) = update {
                tables[&db.schema().tables[id.table].name][id.uuid.to_string()] = update;
            }
        }
        let (method, params) = match self.dialect {
            _ if tables.is_null() => return None,
            Dialect::Monitor => ("update", vec![self.id.clone(), tables]),
            Dialect::Cond => ("update2", vec![self.id.clone(), tables]),
            Dialect::CondSince => ("update3", vec![self.id.clone(), json!(TRANSACTION_ID), tables]),
        };
        Some(Message::Notification { method: method.to_owned(), params })
    }
}

/// Reads an object that gives each table one request, or an array of them.
fn parse_requests(db: &Database, json: &Value) -> Result<Vec<(usize, Vec<Request>)>> {
    let tables = json.as_object().ok_or_else(|| Error::expected("monitor requests", json))?;
    let parse = |(name, json): (&String, &Value)| {
        let requests = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
        let requests = requests.iter().map(Request::deserialize).collect::<Result<_, _>>()?;
        Ok((db.schema().resolve(name)?, requests))
    };
    tables.iter().map(parse).collect()
}
