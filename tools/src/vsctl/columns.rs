//! The commands that change the columns of any row.

use anyhow::{Context, Result, ensure};
use vswitch_ovsdb::{Row, Transaction};

use super::records;
use super::values::Reader;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mutator {
    Insert,
    Delete,
}

/// Each of `items` is a value of a set or `KEY=VALUE` of a map. To delete from a map, the key will do.
pub(super) fn mutate(
    row: &Row,
    column: &str,
    mutator: Mutator,
    items: &[String],
    reader: &Reader,
    transaction: &mut Transaction,
) -> Result<()> {
    let column = records::column(row.table(), column)?;
    let (kind, is_insert) = (&column.kind, mutator == Mutator::Insert);
    ensure!(kind.min < kind.max, "{} always has one value; use set", column.name);
    transaction.verify(row, &[&column.name]);
    for item in items {
        let operand = || match kind.value {
            Some(_) if is_insert || item.contains('=') => reader.value(column, item),
            _ => reader.set(&kind.key, item),
        };
        let operand = operand().with_context(|| item.clone())?;
        transaction.mutate(row, &column.name, if is_insert { "insert" } else { "delete" }, operand);
    }
    Ok(())
}

pub(super) fn clear(row: &Row, columns: &[String], transaction: &mut Transaction) -> Result<()> {
    for name in columns {
        let column = records::column(row.table(), name)?;
        ensure!(column.kind.min == 0, "{} must have a value", column.name);
        transaction.verify(row, &[&column.name]);
        transaction.update(row, [(&*column.name, column.default_value().clone())]);
    }
    Ok(())
}
