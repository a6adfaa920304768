//! The conditions of `find`, such as `tag>=10` and `external_ids:iface-id=vm1`.

use anyhow::{Context, Result, anyhow};
use vswitch_ovsdb::schema::{Column, Table};
use vswitch_ovsdb::{Atom, Datum, Row};

use super::records;
use super::values::Reader;

/// Is given the row's value and then the condition's.
type Test = fn(&Datum, &Datum) -> bool;

/// One that begins as another does stands before it.
const OPERATORS: [(&str, Test); 9] = [
    ("{>=}", |own, given| includes(own, given)),
    ("{<=}", |own, given| includes(given, own)),
    ("{=}", |own, given| own == given),
    ("!=", |own, given| own != given),
    ("<=", |own, given| (own.len(), own) <= (given.len(), given)),
    (">=", |own, given| (own.len(), own) >= (given.len(), given)),
    ("<", |own, given| (own.len(), own) < (given.len(), given)),
    (">", |own, given| (own.len(), own) > (given.len(), given)),
    ("=", |own, given| own == given),
];

pub(super) struct Condition<'a> {
    column: &'a Column,
    key: Option<Atom>,
    test: Test,
    /// Whether the operator takes a key that is absent for the empty set.
    is_on_sets: bool,
    value: Datum,
}

impl<'a> Condition<'a> {
    pub fn parse(table: &'a Table, text: &str) -> Result<Self> {
        Self::try_parse(table, text).map_err(|error| anyhow!("{text}: {error}"))
    }

    fn try_parse(table: &'a Table, text: &str) -> Result<Self> {
        let (target, rest) = text.split_at(text.find(['=', '!', '<', '>', '{']).unwrap_or(0));
        let &(operator, test) = (OPERATORS.iter().find(|it| rest.starts_with(it.0)))
            .context("expected COLUMN[:KEY]=VALUE, or one of != < > <= >= {=} {<=} {>=}")?;
        let (column, key) = column_and_key(table, target)?;
        let value = match (&key, &column.kind.value, &rest[operator.len()..]) {
            (Some(_), _, "[]") => Datum::default(),
            (Some(_), Some(base), text) => Reader::default().atom(base, text)?.into(),
            (_, _, text) => Reader::default().value(column, text)?,
        };
        Ok(Self { column, key, test, is_on_sets: operator.starts_with('{'), value })
    }

    pub fn holds(&self, row: &Row) -> bool {
        let whole = row.get(&self.column.name);
        let Some(key) = &self.key else { return (self.test)(whole, &self.value) };
        let own = Datum::set(value_of(whole, key).cloned());
        (self.is_on_sets || !own.is_empty()) && (self.test)(&own, &self.value)
    }
}

/// Reads `COLUMN[:KEY]`.
pub(super) fn column_and_key<'a>(
    table: &'a Table,
    text: &str,
) -> Result<(&'a Column, Option<Atom>)> {
    let Some((name, key)) = text.split_once(':') else {
        return Ok((records::column(table, text)?, None));
    };
    let column = records::column(table, name)?;
    column.kind.value.as_ref().with_context(|| format!("{} has no keys", column.name))?;
    Ok((column, Some(Reader::default().atom(&column.kind.key, key)?)))
}

pub(super) fn value_of<'a>(map: &'a Datum, key: &Atom) -> Option<&'a Atom> {
    map.pairs().find(|pair| pair.0 == key).map(|pair| pair.1)
}

fn includes(whole: &Datum, part: &Datum) -> bool {
    part.keys()
        .all(|key| whole.keys().any(|it| it == key) && value_of(whole, key) == value_of(part, key))
}
