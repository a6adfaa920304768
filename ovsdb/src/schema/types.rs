//! The types of columns and their constraints (RFC 7047, section 3.2).

use serde::Deserialize;
use serde_json::{Value, json};

use crate::atom::{Atom, AtomicType, Names};
use crate::datum::{Datum, Entry};
use crate::error::{Error, Result};

/// The `max` of a set or map of any size.
pub const UNLIMITED: usize = usize::MAX;

/// The type of a key or a value.
#[derive(Clone, Debug, PartialEq)]
pub struct BaseType {
    pub kind: AtomicType,
    /// The only values allowed.
    pub choices: Option<Datum>,
    /// Bounds on a number, or on the characters in a string.
    pub min: Option<Atom>,
    pub max: Option<Atom>,
    pub reference: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub table: String,
    /// A weak reference vanishes with its target; a strong one keeps its target.
    pub weak: bool,
}

impl BaseType {
    pub const fn new(kind: AtomicType) -> Self {
        Self { kind, choices: None, min: None, max: None, reference: None }
    }

    /// The names of the members that hold `min` and `max`, and their type.
    fn bounds(&self) -> ([&'static str; 2], AtomicType) {
        match self.kind {
            AtomicType::Real => (["minReal", "maxReal"], AtomicType::Real),
            AtomicType::String => (["minLength", "maxLength"], AtomicType::Integer),
            _ => (["minInteger", "maxInteger"], AtomicType::Integer),
        }
    }

    fn parse(json: &Value) -> Result<Self> {
        if json.is_string() {
            return Ok(Self::new(AtomicType::deserialize(json)?));
        }
        let mut base = Self::new(AtomicType::deserialize(&json["type"])?);
        let (members, kind) = base.bounds();
        let [min, max] = members.map(|name| json.get(name).map(|it| Atom::parse(kind, it, None)));
        (base.min, base.max) = (min.transpose()?, max.transpose()?);
        if let Some(choices) = json.get("enum") {
            base.choices = Some(set(Self::new(base.kind)).parse_datum(choices, None)?);
        }
        base.reference = json["refTable"]
            .as_str()
            .map(|table| Reference { table: table.to_owned(), weak: json["refType"] == "weak" });
        Ok(base)
    }

    fn to_json(&self) -> Value {
        if *self == Self::new(self.kind) {
            return json!(self.kind);
        }
        let mut json = json!({"type": self.kind});
        for (member, bound) in self.bounds().0.into_iter().zip([&self.min, &self.max]) {
            if let Some(bound) = bound {
                json[member] = json!(bound);
            }
        }
        if let Some(choices) = &self.choices {
            json["enum"] = json!(choices);
        }
        if let Some(reference) = &self.reference {
            json["refTable"] = json!(reference.table);
            if reference.weak {
                json["refType"] = json!("weak");
            }
        }
        json
    }

    pub(crate) fn parse_atom(&self, json: &Value, names: Option<&mut Names>) -> Result<Atom> {
        let atom = Atom::parse(self.kind, json, names)?;
        self.check(&atom)?;
        Ok(atom)
    }

    pub(crate) fn check(&self, atom: &Atom) -> Result<()> {
        if let Some(choices) = &self.choices
            && !choices.contains(&(atom.clone(), None))
        {
            return Err(Error::constraint(format_args!("{atom} is not one of {choices}")));
        }
        let (what, measure) = match atom {
            Atom::String(text) => ("the length of ", Atom::Integer(text.chars().count() as i64)),
            _ => ("", atom.clone()),
        };
        let fault = match (&self.min, &self.max) {
            (Some(min), _) if measure < *min => format!("less than the minimum of {min}"),
            (_, Some(max)) if measure > *max => format!("greater than the maximum of {max}"),
            _ => return Ok(()),
        };
        Err(Error::constraint(format_args!("{what}{atom} is {fault}")))
    }
}

/// A set of `key`s, or a map from `key` to `value`, of between `min` and `max` elements.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnType {
    pub key: BaseType,
    pub value: Option<BaseType>,
    pub min: usize,
    pub max: usize,
}

pub fn scalar(key: BaseType) -> ColumnType {
    ColumnType { key, value: None, min: 1, max: 1 }
}

pub fn optional(key: BaseType) -> ColumnType {
    ColumnType { min: 0, ..scalar(key) }
}

pub fn set(key: BaseType) -> ColumnType {
    ColumnType { max: UNLIMITED, ..optional(key) }
}

pub fn map(key: BaseType, value: BaseType) -> ColumnType {
    ColumnType { value: Some(value), ..set(key) }
}

impl ColumnType {
    /// The same elements in another number.
    pub fn sized(&self, min: usize, max: usize) -> Self {
        Self { min, max, ..self.clone() }
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.value.is_none() && (self.min, self.max) == (1, 1)
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Reference> {
        self.value.iter().chain([&self.key]).filter_map(|base| base.reference.as_ref())
    }

    pub(super) fn parse(json: &Value) -> Result<Self> {
        if json.is_string() {
            return BaseType::parse(json).map(scalar);
        }
        let count = |member| match json.get(member) {
            None => Ok(1),
            Some(count) if count == "unlimited" => Ok(UNLIMITED),
            Some(count) => usize::deserialize(count),
        };
        let (min, max) = (count("min")?, count("max")?);
        if min > 1 || max == 0 {
            return Err(Error::expected("a \"min\" of 0 or 1 and a \"max\" of at least 1", json));
        }
        let value = json.get("value").map(BaseType::parse).transpose()?;
        Ok(Self { key: BaseType::parse(&json["key"])?, value, min, max })
    }

    pub(super) fn to_json(&self) -> Value {
        let key = self.key.to_json();
        if self.is_scalar() && key.is_string() {
            return key;
        }
        let mut json = json!({"key": key});
        if let Some(value) = &self.value {
            json["value"] = value.to_json();
        }
        if self.min != 1 {
            json["min"] = json!(self.min);
        }
        if self.max != 1 {
            json["max"] = if self.max == UNLIMITED { json!("unlimited") } else { json!(self.max) };
        }
        json
    }

    pub(crate) fn default_datum(&self) -> Datum {
        let value = self.value.as_ref().map(|value| Atom::default_of(value.kind));
        let entry = (self.min > 0).then(|| (Atom::default_of(self.key.kind), value));
        Datum::collect(entry.into_iter(), self.value.is_some())
    }

    /// Reads a value of this type and checks the type's constraints.
    pub(crate) fn parse_datum(&self, json: &Value, mut names: Option<&mut Names>) -> Result<Datum> {
        let is_map = self.value.is_some();
        let elements = match json.as_array().map(Vec::as_slice) {
            Some([tag, Value::Array(elements)]) if tag == if is_map { "map" } else { "set" } => {
                elements
            }
            _ if is_map => return Err(Error::expected("[\"map\", [...]]", json)),
            _ => std::slice::from_ref(json),
        };
        self.check_len(elements.len()).map_err(Error::syntax)?;
        let entries = elements.iter().map(|json| self.parse_entry(json, names.as_deref_mut()));
        let datum = Datum::collect(entries.collect::<Result<Vec<_>>>()?.into_iter(), is_map);
        if datum.len() < elements.len() {
            let fault =
                if is_map { "map contains duplicate key" } else { "set contains duplicate" };
            return Err(Error::new("ovsdb error", fault));
        }
        Ok(datum)
    }

    fn parse_entry(&self, json: &Value, mut names: Option<&mut Names>) -> Result<Entry> {
        match (&self.value, json.as_array().map(Vec::as_slice)) {
            (None, _) => Ok((self.key.parse_atom(json, names)?, None)),
            (Some(value_kind), Some([key, value])) => {
                let key = self.key.parse_atom(key, names.as_deref_mut())?;
                Ok((key, Some(value_kind.parse_atom(value, names)?)))
            }
            (Some(_), _) => Err(Error::expected("[key, value]", json)),
        }
    }

    /// The difference as `update2` and the file give it. The operation is its own inverse:
    /// `diff(old, diff(old, new))` is `new`, so it also applies a difference.
    pub(crate) fn diff(&self, old: &Datum, new: &Datum) -> Datum {
        if self.max == 1 { new.clone() } else { old.changed_entries(new) }
    }

    /// Gives only the details, because the kind of error depends on where the value came from.
    pub(crate) fn check_len(&self, len: usize) -> Result<(), String> {
        if len < self.min {
            Err("the value may not be empty".to_owned())
        } else if len > self.max {
            Err(format!("{len} elements are more than the maximum of {}", self.max))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check(&self, datum: &Datum) -> Result<()> {
        self.check_len(datum.len()).map_err(Error::constraint)?;
        datum.keys().try_for_each(|key| self.key.check(key))?;
        let Some(base) = &self.value else { return Ok(()) };
        datum.pairs().try_for_each(|(_, value)| base.check(value))
    }
}
