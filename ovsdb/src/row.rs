//! Rows.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::datum::Datum;
use crate::schema::{Column, DECLARED, Table, UUID};

/// A row of a table. Clones share their memory.
#[derive(Clone, Debug)]
pub struct Row {
    table: Arc<Table>,
    values: Arc<[Datum]>,
}

impl Row {
    /// A row of default values.
    pub(crate) fn new(table: &Arc<Table>, uuid: Uuid) -> Self {
        let values = table.columns.iter().map(|column| column.default_value().clone()).collect();
        Self { table: table.clone(), values }.with([(UUID, uuid.into())])
    }

    pub fn uuid(&self) -> Uuid {
        self.values[UUID].as_uuid().expect("_uuid holds a UUID")
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The value of `column`, which is empty if this database's schema lacks the column.
    pub fn get(&self, column: &str) -> &Datum {
        static ABSENT: std::sync::LazyLock<Datum> = std::sync::LazyLock::new(Datum::default);
        self.table.position(column).map_or(&ABSENT, |at| &self.values[at])
    }

    /// Empty if the table has no such column.
    pub fn name(&self) -> &str {
        self.get("name").as_str().unwrap_or_default()
    }

    /// The declared columns that do not hold their default value.
    pub fn non_default(&self) -> impl Iterator<Item = (&Column, &Datum)> {
        let columns = self.table.declared().iter().zip(&self.values[DECLARED..]);
        columns.filter(|(column, datum)| !datum.same(column.default_value()))
    }

    /// The declared columns in which it differs from `other`, a row of the same table.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &Column> {
        let others =
            (!Arc::ptr_eq(&self.values, &other.values)).then(|| self.changed_columns(other));
        others.into_iter().flatten().map(|at| &self.table.columns[at])
    }

    pub(crate) fn at(&self, column: usize) -> &Datum {
        &self.values[column]
    }

    pub(crate) fn with(mut self, values: impl IntoIterator<Item = (usize, Datum)>) -> Self {
        for (column, datum) in values {
            Arc::make_mut(&mut self.values)[column] = datum;
        }
        self
    }

    pub(crate) fn project(&self, columns: &[usize]) -> Vec<Datum> {
        columns.iter().map(|&at| self.values[at].clone()).collect()
    }

    /// The declared columns in which the two rows differ.
    pub(crate) fn changed_columns(&self, other: &Self) -> impl Iterator<Item = usize> {
        (DECLARED..self.values.len()).filter(|&at| !self.values[at].same(&other.values[at]))
    }

    pub(crate) fn to_json(&self, columns: impl IntoIterator<Item = usize>) -> Value {
        columns.into_iter().map(|at| (&self.table.columns[at].name, json!(self.at(at)))).collect()
    }

    /// Like `to_json`, without the columns that hold their default value.
    pub(crate) fn to_sparse_json(&self, columns: impl IntoIterator<Item = usize>) -> Value {
        let is_set = |&at: &usize| !self.at(at).same(self.table.columns[at].default_value());
        self.to_json(columns.into_iter().filter(is_set))
    }

    /// How to get from `old` to this row in `columns`.
    pub(crate) fn diff_json(&self, old: &Self, columns: impl IntoIterator<Item = usize>) -> Value {
        let diff = |at: usize| {
            let column = &self.table.columns[at];
            (&column.name, json!(column.kind.diff(old.at(at), self.at(at))))
        };
        columns.into_iter().map(diff).collect()
    }
}
