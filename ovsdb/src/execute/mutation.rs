//! The mutations of a `mutate` operation.

use serde::Deserialize;
use serde_json::Value;

use crate::atom::{Atom, Names, Real};
use crate::datum::Datum;
use crate::error::{Error, Result};
use crate::row::Row;
use crate::schema::{AtomicType, BaseType, ColumnType, Table, UNLIMITED, scalar, set};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mutator {
    Insert,
    Delete,
    #[serde(untagged)]
    Arithmetic(Operator),
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
enum Operator {
    #[serde(rename = "+=")]
    Add,
    #[serde(rename = "-=")]
    Subtract,
    #[serde(rename = "*=")]
    Multiply,
    #[serde(rename = "/=")]
    Divide,
    #[serde(rename = "%=")]
    Remainder,
}

impl Mutator {
    fn operand_type(self, kind: &ColumnType, operand: &Value) -> Result<ColumnType> {
        match self {
            Self::Insert | Self::Delete if kind.is_scalar() => {
                Err(Error::syntax("\"insert\" and \"delete\" need a set or a map"))
            }
            Self::Insert => Ok(kind.sized(0, kind.max)),
            Self::Delete if operand[0] == "map" => Ok(kind.sized(0, UNLIMITED)),
            Self::Delete => Ok(set(kind.key.clone())),
            Self::Arithmetic(Operator::Remainder) if kind.key.kind == AtomicType::Real => {
                Err(Error::syntax("\"%=\" needs integers"))
            }
            Self::Arithmetic(_) if kind.value.is_none() && kind.key.kind.is_number() => {
                Ok(scalar(BaseType::new(kind.key.kind)))
            }
            Self::Arithmetic(_) => Err(Error::syntax("arithmetic needs a number or a set of them")),
        }
    }
}

impl Operator {
    fn apply(self, left: &Atom, right: &Atom) -> Result<Atom> {
        let by_zero = matches!(right, Atom::Integer(0) | Atom::Real(Real(0.0)));
        if by_zero && matches!(self, Self::Divide | Self::Remainder) {
            return Err(Error::new("domain error", "division by zero"));
        }
        let result = match (left, right) {
            (&Atom::Integer(a), &Atom::Integer(b)) => self.on_integers(a, b).map(Atom::Integer),
            (&Atom::Real(a), &Atom::Real(b)) => self.on_reals(a.0, b.0).map(Real).map(Atom::Real),
            _ => unreachable!("the operand has the column's numeric type"),
        };
        result.ok_or_else(|| Error::new("range error", "the result is out of range"))
    }

    fn on_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::Remainder => a.checked_rem(b),
        }
    }

    fn on_reals(self, a: f64, b: f64) -> Option<f64> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        result.is_finite().then_some(result)
    }
}

pub(super) struct Mutation {
    column: usize,
    mutator: Mutator,
    operand: Datum,
}

impl Mutation {
    pub fn parse(table: &Table, json: &Value, names: &mut Names) -> Result<Self> {
        let (column, mutator, operand) = super::parse_triple(table, json, "mutator")?;
        table.check_mutable(column)?;
        // OVS reports any error in the pairs to delete as a malformed set of keys.
        let deletes_pairs = mutator == Mutator::Delete && operand[0] == "map";
        let operand = Mutator::operand_type(mutator, &table.columns[column].kind, operand)
            .and_then(|kind| kind.parse_datum(operand, Some(names)))
            .map_err(|error| if deletes_pairs { Error::syntax(error.details) } else { error })
            .map_err(|error| table.error_in_column(column, error))?;
        Ok(Self { column, mutator, operand })
    }

    pub fn apply(&self, row: Row) -> Result<Row> {
        let table = row.table();
        let result = self.result(row.at(self.column), &table.columns[self.column].kind);
        let datum = result.map_err(|error| table.error_in_column(self.column, error))?;
        Ok(row.with([(self.column, datum)]))
    }

    fn result(&self, old: &Datum, kind: &ColumnType) -> Result<Datum> {
        let new = match self.mutator {
            Mutator::Insert => old.union(&self.operand),
            Mutator::Delete => old.filter(|entry| !self.deletes(entry)),
            Mutator::Arithmetic(operator) => {
                let operand = &self.operand.entries()[0].0;
                let atoms = old.keys().map(|atom| operator.apply(atom, operand));
                let new = Datum::set(atoms.collect::<Result<Vec<_>>>()?);
                if new.len() < old.len() {
                    return Err(Error::constraint("the result contains duplicates"));
                }
                new
            }
        };
        kind.check(&new)?;
        Ok(new)
    }

    /// A map loses pairs that are named whole, or by their key alone.
    fn deletes(&self, entry: &(Atom, Option<Atom>)) -> bool {
        match self.operand.pairs().next() {
            Some(_) => self.operand.contains(entry),
            None => self.operand.contains(&(entry.0.clone(), None)),
        }
    }
}
