//! Printing names, values and rows as ovs-vsctl does, or as JSON.

use serde_json::{Value, json};
use vswitch_ovsdb::schema::Column;
use vswitch_ovsdb::{Atom, Datum, Row};

pub(super) enum Listing<'a> {
    Names(Vec<String>),
    /// Each as text and as JSON.
    Values(Vec<(String, Value)>),
    Rows {
        rows: Vec<&'a Row>,
        columns: Vec<&'a Column>,
        is_bare: bool,
    },
}

impl Listing<'_> {
    pub fn names(names: impl IntoIterator<Item: ToString>) -> Self {
        let mut names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
        names.sort();
        Self::Names(names)
    }

    pub fn into_lines(self) -> Vec<String> {
        match self {
            Self::Names(names) => names,
            Self::Values(values) => values.into_iter().map(|(text, _)| text).collect(),
            Self::Rows { rows, columns, is_bare } => {
                let line = |row: &Row, column: &Column| match row.get(&column.name) {
                    datum if is_bare => bare(datum),
                    datum => format!("{:20}: {}", column.name, text(column, datum)),
                };
                let lines = |row| Vec::from_iter(columns.iter().map(|column| line(row, column)));
                Vec::from_iter(rows.into_iter().map(lines)).join(&String::new())
            }
        }
    }

    pub fn into_json(self) -> Value {
        match self {
            Self::Names(names) => json!(names),
            Self::Values(values) => values.into_iter().map(|(_, value)| value).collect(),
            Self::Rows { rows, columns, .. } => {
                let cell =
                    |row: &Row, it: &Column| (it.name.clone(), to_json(it, row.get(&it.name)));
                let object = |row| Value::from_iter(columns.iter().map(|column| cell(row, column)));
                rows.into_iter().map(object).collect()
            }
        }
    }
}

pub(super) fn text(column: &Column, datum: &Datum) -> String {
    let is_list_of_one = column.kind.max > 1 && column.kind.value.is_none() && datum.len() == 1;
    if is_list_of_one { format!("[{datum}]") } else { datum.to_string() }
}

fn bare(datum: &Datum) -> String {
    let mut items = Vec::from_iter(datum.pairs().map(|(k, v)| format!("{}={}", word(k), word(v))));
    if items.is_empty() {
        items.extend(datum.keys().map(word));
    }
    items.join(" ")
}

fn word(atom: &Atom) -> String {
    atom.as_str().map_or_else(|| atom.to_string(), str::to_owned)
}

/// A map is an object, a set a list, and an optional value that is absent `null`.
pub(super) fn to_json(column: &Column, datum: &Datum) -> Value {
    match (&column.kind.value, column.kind.max) {
        (Some(_), _) => datum.pairs().map(|(key, value)| (word(key), atom_json(value))).collect(),
        (None, 1) => datum.keys().next().map_or(Value::Null, atom_json),
        (None, _) => datum.keys().map(atom_json).collect(),
    }
}

pub(super) fn atom_json(atom: &Atom) -> Value {
    atom.as_uuid().map_or_else(|| json!(atom), |uuid| json!(uuid))
}
