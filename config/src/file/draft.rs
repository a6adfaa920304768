//! Giving one row its settings, and taking back those that only an earlier file gave.

use std::collections::BTreeMap;

use vswitch_ovsdb::{Atom, Datum, Row, Transaction, Uuid};

use super::syntax;

pub(super) const OWNER: &str = "vswitch-config-owner";
pub(super) const SETTINGS: &str = "vswitch-config-settings";

/// The settings that a row's `external_ids` say came from a file.
pub(super) fn given(external_ids: &Datum) -> impl Iterator<Item = &str> {
    external_ids.get(SETTINGS).unwrap_or_default().split_whitespace()
}

/// The pairs of a row's `external_ids` that are not a file's own records.
pub(super) fn users_ids(external_ids: &Datum) -> impl Iterator<Item = (&str, &str)> {
    external_ids.string_pairs().filter(|(key, _)| ![OWNER, SETTINGS].contains(key))
}

/// An empty set is the same as an empty map.
pub(super) fn is_same(one: &Datum, other: &Datum) -> bool {
    one.keys().eq(other.keys()) && one.pairs().eq(other.pairs())
}

/// The columns to write to a row, or to a new one.
pub(super) struct Draft<'a> {
    pub row: Option<&'a Row>,
    pub columns: BTreeMap<&'a str, Datum>,
}

impl<'a> Draft<'a> {
    /// Gives the row `settings`, and takes back those that only an earlier file gave.
    pub fn apply(&mut self, settings: BTreeMap<&'a str, Datum>) {
        for setting in self.row.into_iter().flat_map(|row| given(row.get("external_ids"))) {
            self.set(setting, None);
        }
        let names = settings.keys().copied().collect::<Vec<_>>().join(" ");
        self.set_key("external_ids", SETTINGS, (!names.is_empty()).then(|| names.into()));
        for (setting, value) in settings {
            self.set(setting, Some(self.as_stored(setting, &value).unwrap_or(value)));
        }
    }

    /// What the row holds, if that is `value` in another spelling.
    fn as_stored(&self, setting: &str, value: &Datum) -> Option<Datum> {
        let row = self.row?;
        let key = syntax::key_for(&row.table().name, setting)?;
        let stored = key.stored(|column| Some(row.get(column)))?;
        (key.spell(&stored) == key.spell(value)).then_some(stored)
    }

    /// Whether writing does more than record that the file gives settings which the row has.
    pub fn has_effect(&self) -> bool {
        let Some(row) = self.row else { return true };
        self.columns.iter().any(|(&column, new)| match column {
            "external_ids" => {
                let old = row.get(column);
                given(old).any(|old| given(new).all(|it| it != old))
                    || users_ids(old).ne(users_ids(new))
            }
            _ => !is_same(new, row.get(column)),
        })
    }

    fn set(&mut self, setting: &'a str, value: Option<Datum>) {
        if let Some((column, key)) = setting.split_once(':') {
            return self.set_key(column, key, value.and_then(|it| it.keys().next().cloned()));
        }
        let default = || Some(self.row?.table().column(setting)?.default_value().clone());
        self.columns.extend(value.or_else(default).map(|value| (setting, value)));
    }

    pub fn set_key(&mut self, column: &'a str, key: &str, value: Option<Atom>) {
        let current = self.columns.get(column).or(self.row.map(|row| row.get(column)));
        let others =
            current.into_iter().flat_map(Datum::pairs).filter(|it| it.0.as_str() != Some(key));
        let others = others.map(|(key, value)| (key.clone(), value.clone()));
        let map = Datum::map(others.chain(value.map(|value| (key.into(), value))));
        self.columns.insert(column, map);
    }

    pub fn write(self, table: &str, transaction: &mut Transaction) -> Uuid {
        let Some(row) = self.row else { return transaction.insert(table, self.columns) };
        // Checking the rows that stay as they are would make a small change as long as the file.
        if self.columns.iter().any(|(column, value)| !is_same(row.get(column), value)) {
            transaction.verify(row, &self.columns.keys().copied().collect::<Vec<_>>());
            transaction.update(row, self.columns);
        }
        row.uuid()
    }
}
