//! What applying a file would change, in the file's own terms.

use std::collections::BTreeMap;
use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use super::outline::{Entry, Section, toml_key};

/// What [`ConfigFile::preview`](super::ConfigFile::preview) finds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// In order of name.
    pub differences: Vec<Difference>,
    /// Those of the [`Plan`](super::Plan).
    pub warnings: Vec<String>,
}

/// A table of the file that comes, goes or changes. It prints as lines of a unified diff.
#[derive(Debug)]
pub struct Difference {
    table: String,
    /// The entries that go, or `None` if the table is new.
    old: Option<Vec<Entry>>,
    /// The entries that come, or `None` if the table goes.
    new: Option<Vec<Entry>>,
}

pub(super) fn between(before: &[Section], after: &[Section]) -> Vec<Difference> {
    let mut pairs = BTreeMap::<_, (&Section, [Option<&Vec<Entry>>; 2])>::new();
    for (side, sections) in [before, after].into_iter().enumerate() {
        for section in sections {
            let pair = pairs.entry(&section.path).or_insert((section, [None; 2]));
            pair.1[side] = Some(&section.entries);
        }
    }
    let only_in = |these: Option<&Vec<Entry>>, those: Option<&Vec<Entry>>| {
        let is_shared = |entry: &Entry| those.is_some_and(|those| those.contains(entry));
        Some(these?.iter().filter(|entry| !is_shared(entry)).cloned().collect())
    };
    let changed = pairs.into_values().filter(|(_, [old, new])| old != new);
    let difference = |(section, [old, new]): (&Section, [_; 2])| Difference {
        table: section.name(),
        old: only_in(old, new),
        new: only_in(new, old),
    };
    changed.map(difference).collect()
}

impl Preview {
    /// Adds the lines of flows that would go and come in `bridge`.
    pub fn add_flows(&mut self, bridge: &str, old: Vec<String>, new: Vec<String>) {
        let entries = |lines: Vec<String>| {
            Vec::from_iter((!lines.is_empty()).then(|| Entry { key: "flows", value: lines.into() }))
        };
        let (table, old, new) =
            (format!("bridge.{}", toml_key(bridge)), entries(old), entries(new));
        match self.differences.iter_mut().find(|it| it.table == table) {
            Some(own) => {
                own.old.iter_mut().zip([old]).for_each(|(entries, more)| entries.extend(more));
                own.new.iter_mut().zip([new]).for_each(|(entries, more)| entries.extend(more));
            }
            None if old.is_empty() && new.is_empty() => {}
            None => {
                let at = self.differences.partition_point(|it| it.table < table);
                self.differences.insert(at, Difference { table, old: Some(old), new: Some(new) });
            }
        }
    }
}

impl Difference {
    fn sign_and_verb(&self) -> (char, &'static str) {
        match (&self.old, &self.new) {
            (None, _) => ('+', "add"),
            (_, None) => ('-', "remove"),
            _ => (' ', "change"),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}[{}]", self.sign_and_verb().0, self.table)?;
        for (sign, entries) in [('-', &self.old), ('+', &self.new)] {
            for entry in entries.iter().flatten() {
                match entry.value.as_array().filter(|_| entry.key == "flows") {
                    Some(flows) => {
                        let mut flows = flows.iter().filter_map(Value::as_str);
                        flows.try_for_each(|flow| writeln!(out, "{sign}flow: {}", flow.trim()))
                    }
                    None => writeln!(out, "{sign}{entry}"),
                }?;
            }
        }
        Ok(())
    }
}

impl Serialize for Difference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("action", self.sign_and_verb().1)?;
        map.serialize_entry("table", &self.table)?;
        for (side, entries) in [("old", &self.old), ("new", &self.new)] {
            let pairs = entries.iter().flatten().map(|entry| (entry.key, entry.value.clone()));
            map.serialize_entry(side, &Value::from_iter(pairs))?;
        }
        map.end()
    }
}
