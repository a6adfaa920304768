//! A database's tables and columns.

mod types;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
pub use types::{BaseType, ColumnType, Reference, UNLIMITED, map, optional, scalar, set};

pub use crate::atom::AtomicType;
use crate::atom::{Names, is_identifier};
use crate::datum::Datum;
use crate::error::{Error, Result};

/// The positions of the columns that every table has, and of the first that a schema declares.
pub(crate) const UUID: usize = 0;
pub(crate) const VERSION: usize = 1;
pub(crate) const DECLARED: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub mutable: bool,
    /// Not kept in the file.
    pub ephemeral: bool,
    default: Datum,
}

impl Column {
    pub fn new(name: &str, kind: ColumnType) -> Self {
        let default = kind.default_datum();
        Self { name: name.to_owned(), kind, mutable: true, ephemeral: false, default }
    }

    pub fn immutable(self) -> Self {
        Self { mutable: false, ..self }
    }

    pub fn ephemeral(self) -> Self {
        Self { ephemeral: true, ..self }
    }

    pub fn default_value(&self) -> &Datum {
        &self.default
    }

    /// Losing a strong reference on restart would delete its target, so those are always stored.
    pub(crate) fn is_stored(&self) -> bool {
        !self.ephemeral || self.kind.references().any(|reference| !reference.weak)
    }

    fn parse(name: &str, json: &Value) -> Result<Self> {
        check_name(name)?;
        let column = Self::new(name, ColumnType::parse(&json["type"])?);
        Ok(Self {
            mutable: json["mutable"] != false,
            ephemeral: json["ephemeral"] == true,
            ..column
        })
    }

    fn to_json(&self) -> Value {
        let mut json = json!({"type": self.kind.to_json()});
        if !self.mutable {
            json["mutable"] = json!(false);
        }
        if self.ephemeral {
            json["ephemeral"] = json!(true);
        }
        json
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    /// `_uuid`, `_version`, then the declared columns in order of name.
    pub(crate) columns: Vec<Column>,
    /// Rows of other tables live only while a strong reference holds them.
    pub is_root: bool,
    pub max_rows: Option<usize>,
    /// Groups of columns in which no two rows may be equal.
    pub indexes: Vec<Vec<String>>,
}

impl Table {
    pub fn new(name: &str, mut declared: Vec<Column>) -> Self {
        declared.sort_by(|a, b| a.name.cmp(&b.name));
        let uuid = || scalar(BaseType::new(AtomicType::Uuid));
        let builtin = ["_uuid", "_version"].map(|name| Column::new(name, uuid()));
        let builtin = builtin.map(|column| column.immutable().ephemeral());
        let columns = builtin.into_iter().chain(declared).collect();
        Self { name: name.to_owned(), columns, is_root: false, max_rows: None, indexes: Vec::new() }
    }

    pub fn root(self) -> Self {
        Self { is_root: true, ..self }
    }

    pub fn max_rows(self, limit: usize) -> Self {
        Self { max_rows: Some(limit), ..self }
    }

    pub fn unique(mut self, columns: &[&str]) -> Self {
        self.indexes.push(columns.iter().map(|&name| name.to_owned()).collect());
        self
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|at| &self.columns[at])
    }

    /// The columns other than `_uuid` and `_version`.
    pub fn declared(&self) -> &[Column] {
        &self.columns[DECLARED..]
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        match name {
            "_uuid" => Some(UUID),
            "_version" => Some(VERSION),
            _ => Some(DECLARED + self.declared().binary_search_by_key(&name, |c| &c.name).ok()?),
        }
    }

    /// The position of a column that a peer named.
    pub(crate) fn resolve(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            Error::new("unknown column", format_args!("no column {name} in table {}", self.name))
        })
    }

    /// The same for a `columns` member, where OVS calls an unknown name a syntax error.
    pub(crate) fn resolve_all(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.resolve(name).map_err(|e| Error::syntax(e.details))).collect()
    }

    /// Reads the columns of a `<row>`.
    pub(crate) fn parse_row(
        &self,
        row: &Map<String, Value>,
        mut names: Option<&mut Names>,
    ) -> Result<Vec<(usize, Datum)>> {
        let parse = |(name, json): (&String, &Value)| {
            let at = self.resolve(name)?;
            let datum = self.columns[at].kind.parse_datum(json, names.as_deref_mut());
            Ok((at, datum.map_err(|error| self.error_in_column(at, error))?))
        };
        row.iter().map(parse).collect()
    }

    /// Names the column at fault in `error`.
    pub(crate) fn error_in_column(&self, column: usize, error: Error) -> Error {
        error.within(format_args!("{}.{}", self.name, self.columns[column].name))
    }

    pub(crate) fn check_mutable(&self, column: usize) -> Result<()> {
        if self.columns[column].mutable {
            return Ok(());
        }
        Err(self.error_in_column(column, Error::constraint("the column is immutable")))
    }

    fn parse(name: &str, json: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Members {
            columns: Map<String, Value>,
            #[serde(default)]
            is_root: bool,
            max_rows: Option<usize>,
            #[serde(default)]
            indexes: Vec<Vec<String>>,
        }
        check_name(name)?;
        let Members { columns, is_root, max_rows, indexes } = Members::deserialize(json)?;
        let parse =
            |(name, json): (&String, _)| Column::parse(name, json).map_err(|e| e.within(name));
        let table = Self::new(name, columns.iter().map(parse).collect::<Result<_>>()?);
        indexes.iter().try_for_each(|index| table.resolve_all(index).map(drop))?;
        Ok(Self { is_root, max_rows, indexes, ..table })
    }

    fn to_json(&self) -> Value {
        let columns: Value = self.declared().iter().map(|c| (&c.name, c.to_json())).collect();
        let mut json = json!({"columns": columns});
        if self.is_root {
            json["isRoot"] = json!(true);
        }
        if let Some(limit) = self.max_rows {
            json["maxRows"] = json!(limit);
        }
        if !self.indexes.is_empty() {
            json["indexes"] = json!(self.indexes);
        }
        json
    }

    /// This table, with the columns that only `other` has.
    pub fn widened_by(&self, other: &Self) -> Self {
        let extra = other.declared().iter().filter(|column| self.column(&column.name).is_none());
        let all = self.declared().iter().chain(extra).cloned().collect();
        Self { columns: Self::new(&self.name, all).columns, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    pub name: String,
    pub version: Option<String>,
    /// The checksum of the file that the schema came from, if any.
    pub cksum: Option<String>,
    /// In order of name.
    pub(crate) tables: Vec<Arc<Table>>,
}

impl Schema {
    pub fn new(name: &str, version: &str, tables: Vec<Table>) -> Self {
        let (name, version) = (name.to_owned(), Some(version.to_owned()));
        Self { name, version, cksum: None, tables: sort_and_mark_roots(tables) }
    }

    pub fn parse(json: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Members {
            name: String,
            version: Option<String>,
            cksum: Option<String>,
            tables: Map<String, Value>,
        }
        let Members { name, version, cksum, tables } = Members::deserialize(json)?;
        let parse =
            |(name, json): (&String, _)| Table::parse(name, json).map_err(|e| e.within(name));
        let tables = sort_and_mark_roots(tables.iter().map(parse).collect::<Result<_>>()?);
        let schema = Self { name, version, cksum, tables };
        for column in schema.tables.iter().flat_map(|table| table.declared()) {
            for reference in column.kind.references() {
                schema.resolve(&reference.table).map_err(|error| error.within(&column.name))?;
            }
        }
        Ok(schema)
    }

    pub fn to_json(&self) -> Value {
        let tables: Value = self.tables.iter().map(|t| (&t.name, t.to_json())).collect();
        let mut json = json!({"name": self.name, "tables": tables});
        for (member, text) in [("version", &self.version), ("cksum", &self.cksum)] {
            if let Some(text) = text {
                json[member] = json!(text);
            }
        }
        json
    }

    /// In order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|table| &**table)
    }

    pub fn table(&self, name: &str) -> Option<&Table> {
        self.resolve(name).ok().map(|at| &*self.tables[at])
    }

    pub(crate) fn resolve(&self, name: &str) -> Result<usize> {
        let found = self.tables.binary_search_by_key(&name, |table| &table.name);
        found.map_err(|_| Error::syntax(format_args!("no table named {name}")))
    }

    /// Every table and column of both. Where both define one, the later version's definition
    /// holds, and at equal versions that of `self`.
    pub(crate) fn merge(&self, other: &Self) -> Self {
        let (newer, older) = if other.version_numbers() > self.version_numbers() {
            (other, self)
        } else {
            (self, other)
        };
        let mut tables: BTreeMap<_, _> =
            older.tables.iter().map(|table| (&table.name, Table::clone(table))).collect();
        for table in &newer.tables {
            tables.insert(&table.name, table.widened_by(older.table(&table.name).unwrap_or(table)));
        }
        let tables = sort_and_mark_roots(tables.into_values().collect());
        let cksum = newer.cksum.clone().filter(|_| tables == newer.tables);
        Self { tables, cksum, ..newer.clone() }
    }

    fn version_numbers(&self) -> Vec<Option<u64>> {
        self.version.iter().flat_map(|text| text.split('.')).map(|part| part.parse().ok()).collect()
    }
}

/// A schema that marks no root predates garbage collection: all its tables are roots.
fn sort_and_mark_roots(mut tables: Vec<Table>) -> Vec<Arc<Table>> {
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    let has_root = tables.iter().any(|table| table.is_root);
    tables.into_iter().map(|table| Arc::new(if has_root { table } else { table.root() })).collect()
}

fn check_name(name: &str) -> Result<()> {
    if is_identifier(name) && !name.starts_with('_') {
        return Ok(());
    }
    Err(Error::syntax("a name must be an identifier that does not start with '_'"))
}
