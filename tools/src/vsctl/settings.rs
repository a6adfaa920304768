//! New rows, from `COLUMN[:KEY]=VALUE` arguments in ovs-vsctl's notation.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use vswitch_openflow::text::Span;
use vswitch_ovsdb::schema::{AtomicType, BaseType, Column, Table};
use vswitch_ovsdb::{Atom, Database, Datum, Transaction, Uuid};

/// Enough for every VLAN.
const MAX_RANGE_LEN: u64 = 4096;

pub(super) struct Draft<'a> {
    table: &'a Table,
    /// Another table whose columns a misspelt setting may have meant.
    sibling: Option<&'a Table>,
    values: BTreeMap<&'a str, Datum>,
}

impl<'a> Draft<'a> {
    pub fn new(db: &'a Database, table: &str, name: &str) -> Result<Self> {
        let table = db
            .schema()
            .table(table)
            .with_context(|| format!("the database has no {table} table"))?;
        Ok(Self { table, sibling: None, values: BTreeMap::new() }.with("name", name))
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

    /// The column that `setting` starts with, in any letter case and with `-` for `_`.
    pub fn column(&self, setting: &str) -> Option<&'a Column> {
        let name = setting.split([':', '=']).next()?;
        self.table.column(&name.to_ascii_lowercase().replace('-', "_"))
    }

    pub fn apply(&mut self, setting: &str) -> Result<()> {
        self.try_apply(setting).map_err(|error| anyhow!("{setting}: {error}"))
    }

    fn try_apply(&mut self, setting: &str) -> Result<()> {
        let (target, text) = setting.split_once('=').context("expected COLUMN[:KEY]=VALUE")?;
        let column = self.column(setting).with_context(|| self.no_such_column(target))?;
        let (name, kind) = (column.name.as_str(), &column.kind);
        ensure!(column.mutable, "the column cannot be set");
        let datum = match (target.split_once(':'), &kind.value) {
            (Some((_, key)), Some(value_type)) => {
                let pair = (parse_atom(&kind.key, key)?, parse_atom(value_type, text)?);
                let earlier = self.values.get(name).into_iter().flat_map(Datum::pairs);
                Datum::map([pair].into_iter().chain(earlier.map(|(k, v)| (k.clone(), v.clone()))))
            }
            (Some(_), None) => bail!("the column has no keys"),
            (None, Some(_)) => bail!("the column is a map; write {name}:KEY=VALUE"),
            (None, None) if kind.max == 1 && text != "[]" => parse_atom(&kind.key, text)?.into(),
            (None, None) => parse_set(&kind.key, text)?,
        };
        self.values.insert(name, datum);
        Ok(())
    }

    fn no_such_column(&self, target: &str) -> String {
        let name = target.split_once(':').map_or(target, |(name, _)| name);
        let columns = self.sibling.into_iter().chain([self.table]).flat_map(Table::declared);
        format!("no such column{}", Span::from(name).hint(columns.map(|column| &column.name)))
    }
}

/// Reads `a,b` or `[a, b]`. Integers can be given as ranges, such as `10-20`.
fn parse_set(base: &BaseType, text: &str) -> Result<Datum> {
    let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let mut atoms = Vec::new();
    for item in list.split([',', ' ']).filter(|item| !item.is_empty()) {
        match item.split_once('-').and_then(|(a, b)| a.parse::<i64>().ok().zip(b.parse().ok())) {
            Some((first, last)) if base.kind == AtomicType::Integer => {
                let is_sane = first <= last && first.abs_diff(last) < MAX_RANGE_LEN;
                ensure!(is_sane, "a range must rise, and hold at most {MAX_RANGE_LEN} numbers");
                atoms.extend((first..=last).map(Atom::from));
            }
            _ => atoms.push(parse_atom(base, item)?),
        }
    }
    Ok(Datum::set(atoms))
}

/// The server checks the column's constraints.
fn parse_atom(base: &BaseType, text: &str) -> Result<Atom> {
    let atom = match base.kind {
        AtomicType::Integer => text.parse::<i64>().ok().map(Atom::from),
        AtomicType::Boolean => text.to_ascii_lowercase().parse::<bool>().ok().map(Atom::from),
        AtomicType::String if text.starts_with('"') => {
            serde_json::from_str::<String>(text).ok().map(Atom::from)
        }
        AtomicType::String => {
            let mut choices = base.choices.iter().flat_map(Datum::keys).filter_map(Atom::as_str);
            Some(choices.find(|word| word.eq_ignore_ascii_case(text)).unwrap_or(text).into())
        }
        AtomicType::Uuid | AtomicType::Real => bail!("a {} cannot be set here", base.kind),
    };
    atom.with_context(|| format!("{text:?} is not a valid {}", base.kind))
}
