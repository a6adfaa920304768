//! Composing a transaction from rows that were read.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::atom::Atom;
use crate::datum::Datum;
use crate::error::Error;
use crate::row::Row;

/// Operations to run as one, through [`Server::transact`](crate::Server::transact) or
/// [`Client::transact`](crate::Client::transact).
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// These run first, so that they see the rows as they were read.
    pub(crate) checks: Vec<Value>,
    pub(crate) operations: Vec<Value>,
}

impl Transaction {
    /// Whether there is nothing to do, checks aside.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Adds an operation in RFC 7047's notation.
    pub fn push(&mut self, operation: Value) {
        self.operations.push(operation);
    }

    /// Adds a row, and returns the UUID that it will have.
    pub fn insert<'a>(
        &mut self,
        table: &str,
        values: impl IntoIterator<Item = (&'a str, Datum)>,
    ) -> Uuid {
        self.insert_as(table, crate::random_uuid(), values)
    }

    /// The same with a UUID that the caller has chosen.
    pub fn insert_as<'a>(
        &mut self,
        table: &str,
        uuid: Uuid,
        values: impl IntoIterator<Item = (&'a str, Datum)>,
    ) -> Uuid {
        self.push(json!({"op": "insert", "table": table, "uuid": uuid, "row": to_row(values)}));
        uuid
    }

    /// Sets those of `values` that `row` does not hold already.
    pub fn update<'a>(&mut self, row: &Row, values: impl IntoIterator<Item = (&'a str, Datum)>) {
        let mut changed =
            values.into_iter().filter(|(name, new)| !row.get(name).same(new)).peekable();
        if changed.peek().is_some() {
            self.push(on_row(row, json!({"op": "update", "row": to_row(changed)})));
        }
    }

    /// Changes a column with a mutator such as `+=`, `insert` or `delete`.
    pub fn mutate(&mut self, row: &Row, column: &str, mutator: &str, operand: impl Into<Datum>) {
        let mutations = [(column, mutator, operand.into())];
        self.push(on_row(row, json!({"op": "mutate", "mutations": mutations})));
    }

    pub fn delete(&mut self, row: &Row) {
        self.push(on_row(row, json!({"op": "delete"})));
    }

    /// Reads `columns` as the operations so far have left them.
    pub fn select(&mut self, row: &Row, columns: &[&str]) {
        self.push(on_row(row, json!({"op": "select", "columns": columns})));
    }

    /// Makes the transaction fail, with an error that [`is_timeout`](Error::is_timeout), unless
    /// `row` still exists and holds the same in `columns`.
    pub fn verify(&mut self, row: &Row, columns: &[&str]) {
        let rows = [to_row(columns.iter().map(|&name| (name, row.get(name).clone())))];
        let wait =
            json!({"op": "wait", "timeout": 0, "columns": columns, "until": "==", "rows": rows});
        self.checks.push(on_row(row, wait));
    }

    /// Makes the transaction fail in the same way if a row of `table` has `value` in `column`.
    pub fn verify_absent(&mut self, table: &str, column: &str, value: impl Into<Datum>) {
        self.checks.push(json!({
            "op": "wait", "timeout": 0, "table": table, "where": [(column, "==", value.into())],
            "columns": [], "until": "==", "rows": [],
        }));
    }

    pub(crate) fn to_json(&self) -> Vec<Value> {
        [&self.checks[..], &self.operations].concat()
    }

    /// Turns a reply into the first error in it, or else the results of the operations.
    pub(crate) fn outcome(&self, results: Vec<Value>) -> Result<Vec<Value>, Error> {
        match results.iter().find(|result| result.get("error").is_some()) {
            Some(error) => Err(serde::Deserialize::deserialize(error)?),
            None => Ok(results.into_iter().skip(self.checks.len()).collect()),
        }
    }
}

fn to_row<'a>(values: impl IntoIterator<Item = (&'a str, Datum)>) -> Value {
    values.into_iter().map(|(name, datum)| (name, json!(datum))).collect()
}

fn on_row(row: &Row, mut operation: Value) -> Value {
    operation["table"] = json!(row.table().name);
    operation["where"] = json!([("_uuid", "==", Atom::from(row.uuid()))]);
    operation
}
