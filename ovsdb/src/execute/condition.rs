//! The `where` of an operation or a monitor.

use serde::Deserialize;
use serde_json::Value;

use crate::atom::Names;
use crate::datum::Datum;
use crate::error::{Error, Result};
use crate::row::Row;
use crate::schema::{ColumnType, Table, UNLIMITED};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Function {
    #[serde(rename = "==")]
    Equal,
    #[serde(rename = "!=")]
    NotEqual,
    #[serde(rename = "<")]
    Less,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = ">")]
    Greater,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = "includes")]
    Includes,
    #[serde(rename = "excludes")]
    Excludes,
}

impl Function {
    /// The type of what a column of type `kind` is compared with.
    fn operand_type(self, kind: &ColumnType) -> Result<ColumnType> {
        match self {
            Self::Includes if !kind.is_scalar() => Ok(kind.sized(0, kind.max)),
            Self::Excludes if !kind.is_scalar() => Ok(kind.sized(0, UNLIMITED)),
            Self::Equal | Self::NotEqual | Self::Includes | Self::Excludes => Ok(kind.clone()),
            _ if kind.max == 1 && kind.value.is_none() && kind.key.kind.is_number() => {
                Ok(kind.sized(1, 1))
            }
            _ => Err(Error::syntax("only a single number can be compared by size")),
        }
    }

    fn holds(self, value: &Datum, operand: &Datum) -> bool {
        match self {
            Self::Equal => value == operand,
            Self::NotEqual => value != operand,
            Self::Includes => operand.entries().iter().all(|entry| value.contains(entry)),
            Self::Excludes => !operand.entries().iter().any(|entry| value.contains(entry)),
            _ if value.is_empty() => false,
            Self::Less => value < operand,
            Self::AtMost => value <= operand,
            Self::Greater => value > operand,
            Self::AtLeast => value >= operand,
        }
    }
}

#[derive(Clone, Debug)]
enum Clause {
    Constant(bool),
    Test { column: usize, function: Function, operand: Datum },
}

impl Clause {
    fn parse(table: &Table, json: &Value, names: Option<&mut Names>) -> Result<Self> {
        if let Some(constant) = json.as_bool() {
            return Ok(Self::Constant(constant));
        }
        let (column, function, operand) = super::parse_triple(table, json, "function")?;
        let operand = Function::operand_type(function, &table.columns[column].kind)
            .and_then(|kind| kind.parse_datum(operand, names))
            .map_err(|error| table.error_in_column(column, error))?;
        Ok(Self::Test { column, function, operand })
    }

    fn holds(&self, row: &Row) -> bool {
        match self {
            Self::Constant(constant) => *constant,
            Self::Test { column, function, operand } => function.holds(row.at(*column), operand),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition(Vec<Clause>);

impl Condition {
    pub fn parse(table: &Table, clauses: &[Value], mut names: Option<&mut Names>) -> Result<Self> {
        let clauses = clauses.iter().map(|json| Clause::parse(table, json, names.as_deref_mut()));
        clauses.collect::<Result<_>>().map(Self)
    }

    /// How an operation reads a condition.
    pub fn all_hold(&self, row: &Row) -> bool {
        self.0.iter().all(|clause| clause.holds(row))
    }

    /// How a monitor reads one.
    pub fn any_holds(&self, row: &Row) -> bool {
        self.0.is_empty() || self.0.iter().any(|clause| clause.holds(row))
    }

    /// The value that `wanted` must have for all clauses to hold, if a clause says.
    pub fn required(&self, wanted: usize) -> Option<&Datum> {
        self.0.iter().find_map(|clause| match clause {
            Clause::Test { column, function: Function::Equal, operand } if *column == wanted => {
                Some(operand)
            }
            _ => None,
        })
    }
}
