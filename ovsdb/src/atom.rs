//! Single values, and their types.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use uuid::Uuid;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AtomicType {
    Integer,
    Real,
    Boolean,
    String,
    Uuid,
}

impl AtomicType {
    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Real)
    }
}

impl fmt::Display for AtomicType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Integer(i64),
    Real(Real),
    Boolean(bool),
    String(Arc<str>),
    Uuid(Uuid),
}

/// A finite number, and so a totally ordered one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Real(pub(crate) f64);

impl Eq for Real {}

impl Ord for Real {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).expect("reals are finite")
    }
}

impl PartialOrd for Real {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The `named-uuid`s of one transaction. A name may be used before the `insert` that defines it.
pub(crate) type Names = HashMap<String, Uuid>;

impl Atom {
    pub(crate) fn default_of(kind: AtomicType) -> Self {
        match kind {
            AtomicType::Integer => Self::Integer(0),
            AtomicType::Real => Self::Real(Real(0.0)),
            AtomicType::Boolean => Self::Boolean(false),
            AtomicType::String => Self::String(Arc::default()),
            AtomicType::Uuid => Self::Uuid(Uuid::nil()),
        }
    }

    /// Reads an atom. `names` is absent outside a transaction.
    pub(crate) fn parse(kind: AtomicType, json: &Value, names: Option<&mut Names>) -> Result<Self> {
        let atom = match kind {
            AtomicType::Integer => parse_integer(json).map(Self::Integer),
            AtomicType::Real => json.as_f64().map(|real| Self::Real(Real(real))),
            AtomicType::Boolean => json.as_bool().map(Self::Boolean),
            AtomicType::String => json.as_str().map(check_text).transpose()?.map(Self::from),
            AtomicType::Uuid => parse_uuid(json, names).map(Self::Uuid),
        };
        atom.ok_or_else(|| Error::expected(kind, json))
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(*integer) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Boolean(boolean) = self { Some(*boolean) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(string) = self { Some(string) } else { None }
    }

    pub fn as_uuid(&self) -> Option<Uuid> {
        if let Self::Uuid(uuid) = self { Some(*uuid) } else { None }
    }
}

/// OVS's JSON parser gives up at `\u0000`, so one stored NUL would lock out every stock tool.
pub(crate) fn check_text(text: &str) -> Result<&str> {
    if text.contains('\0') { Err(Error::syntax("a string may not contain NUL")) } else { Ok(text) }
}

/// Whether `text` is what RFC 7047 calls an `<id>`.
pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// JSON has one kind of number, so `1e3` and `2.0` are integers too.
fn parse_integer(json: &Value) -> Option<i64> {
    let is_exact = |real: &f64| real.fract() == 0.0 && real.abs() < i64::MAX as f64;
    json.as_i64().or_else(|| json.as_f64().filter(is_exact).map(|real| real as i64))
}

fn parse_uuid(json: &Value, names: Option<&mut Names>) -> Option<Uuid> {
    let [tag, Value::String(text)] = json.as_array()?.as_slice() else { return None };
    match tag.as_str()? {
        "uuid" => parse_bare_uuid(text).ok(),
        "named-uuid" if is_identifier(text) => {
            Some(*names?.entry(text.clone()).or_insert_with(crate::random_uuid))
        }
        _ => None,
    }
}

pub(crate) fn parse_bare_uuid(text: &str) -> Result<Uuid> {
    let uuid = text.parse().map(uuid::fmt::Hyphenated::into_uuid);
    uuid.map_err(|_| Error::expected("a UUID", &text.into()))
}

impl Serialize for Atom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(integer) => integer.serialize(serializer),
            Self::Real(real) => real.0.serialize(serializer),
            Self::Boolean(boolean) => boolean.serialize(serializer),
            Self::String(string) => string.serialize(serializer),
            Self::Uuid(uuid) => ("uuid", uuid).serialize(serializer),
        }
    }
}

/// As ovs-vsctl prints it: a string is quoted unless it could be read as nothing else.
impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(real) => real.0.fmt(f),
            Self::Boolean(boolean) => boolean.fmt(f),
            Self::String(string) if is_bare_word(string) => string.fmt(f),
            Self::String(string) => Value::from(&**string).fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

fn is_bare_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !matches!(text, "true" | "false")
        && parse_bare_uuid(text).is_err()
}

macro_rules! atoms_from {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Atom {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

atoms_from! {
    Integer: i64, i32, u32, u16, u8;
    Boolean: bool;
    String: &str, String;
    Uuid: Uuid;
}

impl From<&String> for Atom {
    fn from(value: &String) -> Self {
        value.as_str().into()
    }
}
