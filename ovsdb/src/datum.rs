//! The value of a column: a set of atoms or a map between atoms. A scalar is a set of one.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::atom::Atom;

/// A key, and in a map its value.
pub(crate) type Entry = (Atom, Option<Atom>);

/// A column's value. Clones share their memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Datum {
    /// Sorted by key, each key once.
    entries: Arc<[Entry]>,
    is_map: bool,
}

impl Datum {
    /// A set. An `Option` makes the value of an optional column.
    pub fn set(atoms: impl IntoIterator<Item = impl Into<Atom>>) -> Self {
        Self::collect(atoms.into_iter().map(|atom| (atom.into(), None)), false)
    }

    /// A map. Of equal keys, the first counts.
    pub fn map(pairs: impl IntoIterator<Item = (impl Into<Atom>, impl Into<Atom>)>) -> Self {
        Self::collect(pairs.into_iter().map(|(key, value)| (key.into(), Some(value.into()))), true)
    }

    pub(crate) fn collect(entries: impl Iterator<Item = Entry>, is_map: bool) -> Self {
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self { entries: entries.into(), is_map }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The members of a set or the keys of a map, in order.
    pub fn keys(&self) -> impl Iterator<Item = &Atom> {
        self.entries.iter().map(|(key, _)| key)
    }

    /// The pairs of a map, in order.
    pub fn pairs(&self) -> impl Iterator<Item = (&Atom, &Atom)> {
        self.entries.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// The pairs of a map from strings to strings.
    pub fn string_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().filter_map(|(key, value)| key.as_str().zip(value.as_str()))
    }

    /// Looks `key` up in a map from strings to strings.
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.entries.binary_search_by(|entry| entry.0.as_str().cmp(&Some(key)));
        self.entries[found.ok()?].1.as_ref()?.as_str()
    }

    pub fn uuids(&self) -> impl Iterator<Item = Uuid> {
        self.keys().filter_map(Atom::as_uuid)
    }

    /// The elements or pairs that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        self.filter(|entry| other.entries.binary_search(entry).is_err())
    }

    pub fn as_integer(&self) -> Option<i64> {
        self.keys().next()?.as_integer()
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.keys().next()?.as_bool()
    }

    pub fn as_str(&self) -> Option<&str> {
        self.keys().next()?.as_str()
    }

    pub fn as_uuid(&self) -> Option<Uuid> {
        self.keys().next()?.as_uuid()
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether this holds `entry`'s key, and its value if it has one.
    pub(crate) fn contains(&self, (key, value): &Entry) -> bool {
        let found = self.entries.binary_search_by(|entry| entry.0.cmp(key));
        found.is_ok_and(|at| value.is_none() || self.entries[at].1 == *value)
    }

    /// Adds the entries of `other` whose keys are new.
    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::collect(self.entries.iter().chain(other.entries()).cloned(), self.is_map)
    }

    pub(crate) fn filter(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        let entries = self.entries.iter().filter(|entry| keep(entry)).cloned().collect();
        Self { entries, is_map: self.is_map }
    }

    /// Whether the two are equal, found at once if one is a clone of the other.
    pub(crate) fn same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entries, &other.entries) || self.entries == other.entries
    }

    /// For each key whose entries differ, the entry in `self` and the one in `other`.
    pub(crate) fn differences<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a Entry>, Option<&'a Entry>)> {
        let (mut ours, mut theirs) =
            (self.entries.iter().peekable(), other.entries.iter().peekable());
        let aligned = std::iter::from_fn(move || {
            let order = match (ours.peek(), theirs.peek()) {
                (Some(a), Some(b)) => a.0.cmp(&b.0),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return None,
            };
            Some((ours.next_if(|_| order.is_le()), theirs.next_if(|_| order.is_ge())))
        });
        aligned.filter(|(a, b)| a != b)
    }

    /// The entries that only one of the two has. Where both have the key, that of `other`.
    pub(crate) fn changed_entries(&self, other: &Self) -> Self {
        let entries = self.differences(other).filter_map(|(old, new)| new.or(old)).cloned();
        Self { entries: entries.collect(), is_map: self.is_map }
    }
}

impl<T: Into<Atom>> From<T> for Datum {
    fn from(atom: T) -> Self {
        Self { entries: Arc::new([(atom.into(), None)]), is_map: false }
    }
}

impl Serialize for Datum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.entries() {
            entries if self.is_map => ("map", entries).serialize(serializer),
            [(only, _)] => only.serialize(serializer),
            _ => ("set", self.keys().collect::<Vec<_>>()).serialize(serializer),
        }
    }
}

/// As ovs-vsctl prints it: `{key=value, ...}`, `[a, b]`, or a lone atom.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show = |(key, value): &Entry| match value {
            Some(value) => format!("{key}={value}"),
            None => key.to_string(),
        };
        let list = self.entries.iter().map(show).collect::<Vec<_>>().join(", ");
        match self.len() {
            _ if self.is_map => write!(f, "{{{list}}}"),
            1 => f.write_str(&list),
            _ => write!(f, "[{list}]"),
        }
    }
}
