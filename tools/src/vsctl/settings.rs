//! The values of rows, from `COLUMN[:KEY]=VALUE` arguments.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use vswitch_openflow::text::Span;
use vswitch_ovsdb::schema::{Column, Table};
use vswitch_ovsdb::{Datum, Row, Transaction, Uuid};

use super::records;
use super::values::Reader;

pub(super) struct Draft<'a> {
    table: &'a Table,
    reader: &'a Reader,
    /// Another table whose columns a misspelt setting may have meant.
    sibling: Option<&'a Table>,
    /// The row that it changes, unless it is a new one.
    old: Option<&'a Row>,
    values: BTreeMap<&'a str, Datum>,
}

impl<'a> Draft<'a> {
    pub fn new(table: &'a Table, reader: &'a Reader) -> Self {
        Self { table, reader, sibling: None, old: None, values: BTreeMap::new() }
    }

    pub fn update(
        row: &'a Row,
        reader: &'a Reader,
        settings: &[String],
        transaction: &mut Transaction,
    ) -> Result<()> {
        let draft = Self { old: Some(row), ..Self::new(row.table(), reader) }.set(settings)?;
        transaction.verify(row, &Vec::from_iter(draft.values.keys().copied()));
        transaction.update(row, draft.values);
        Ok(())
    }

    /// For a row that shares one list of settings with `other`.
    pub fn beside(self, other: &Self) -> Self {
        Self { sibling: Some(other.table), ..self }
    }

    pub fn with(mut self, column: &'a str, value: impl Into<Datum>) -> Self {
        self.values.insert(column, value.into());
        self
    }

    pub fn insert(self, transaction: &mut Transaction) -> Uuid {
        transaction.insert(&self.table.name, self.values)
    }

    pub fn insert_as(self, uuid: Uuid, transaction: &mut Transaction) {
        transaction.insert_as(&self.table.name, uuid, self.values);
    }

    /// The column that `setting` starts with, in any letter case and with `-` for `_`.
    pub fn column(&self, setting: &str) -> Option<&'a Column> {
        self.table.column(&records::fold(setting.split([':', '=']).next()?))
    }

    pub fn set(mut self, settings: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        for setting in settings {
            let setting = setting.as_ref();
            self.apply(setting).map_err(|error| anyhow!("{setting}: {error}"))?;
        }
        Ok(self)
    }

    fn apply(&mut self, setting: &str) -> Result<()> {
        let (target, text) = setting.split_once('=').context("expected COLUMN[:KEY]=VALUE")?;
        let (name, key) = target.split_once(':').map_or((target, None), |(a, b)| (a, Some(b)));
        // With two tables to choose from, a name must be whole.
        let begun = || records::column(self.table, name).ok().filter(|_| self.sibling.is_none());
        let column = self.column(name).or_else(begun).with_context(|| self.no_such_column(name))?;
        let (name, kind, reader) = (column.name.as_str(), &column.kind, self.reader);
        let is_free = self.old.is_none() && !self.values.contains_key(name);
        ensure!(column.mutable || is_free, "the column cannot be set");
        let datum = match (key, &kind.value) {
            (Some(key), Some(value_type)) => {
                let pair = (reader.atom(&kind.key, key)?, reader.atom(value_type, text)?);
                let earlier = self.values.get(name).or(self.old.map(|row| row.get(name)));
                let earlier = earlier.into_iter().flat_map(Datum::pairs);
                Datum::map([pair].into_iter().chain(earlier.map(|(k, v)| (k.clone(), v.clone()))))
            }
            (Some(_), None) => bail!("the column has no keys"),
            (None, _) => reader.value(column, text)?,
        };
        self.values.insert(name, datum);
        Ok(())
    }

    fn no_such_column(&self, name: &str) -> String {
        let columns = self.sibling.into_iter().chain([self.table]).flat_map(Table::declared);
        format!("no such column{}", Span::from(name).hint(columns.map(|column| &column.name)))
    }
}
