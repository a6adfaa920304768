//! The difference between the rows that a file asks for and those in the database.
//!
//! The file shares the database with controllers and people, so each row records in `external_ids`
//! whether a file made it, and which of its settings a file gave. Only those are ever taken back.
//! A file that asks for nothing new writes nothing, not even those records.

use std::collections::{BTreeMap, HashMap, HashSet};

use vswitch_ovsdb::{Database, Datum, Row, Transaction, Uuid};

use super::rows::Wanted;
use super::{Fault, keys};
use crate::DATABASE;
use crate::state::name_of;

const OWNER: &str = "vswitch-config-owner";
const SETTINGS: &str = "vswitch-config-settings";

/// What applying a file does.
#[derive(Debug, Default)]
pub struct Plan {
    /// Empty if the database already agrees with the file.
    pub transaction: Transaction,
    /// Where the result will differ from the file, for the user to read.
    pub warnings: Vec<String>,
}

/// The columns that a plan writes, by row.
pub(super) type Writes = HashMap<Uuid, BTreeMap<String, Datum>>;

/// A plan, and the rows as it would leave them.
pub(super) struct Outcome {
    pub plan: Plan,
    pub writes: Writes,
    pub root: Uuid,
}

/// The columns through which a row holds the rows that a file can name, with their tables.
pub(super) fn child_columns(table: &str) -> &'static [(&'static str, &'static str)] {
    match table {
        DATABASE => &[("bridges", "Bridge"), ("manager_options", "Manager"), ("ssl", "SSL")],
        // Ports come before the mirrors that refer to them.
        "Bridge" => &[("ports", "Port"), ("mirrors", "Mirror"), ("controller", "Controller")],
        "Port" => &[("interfaces", "Interface")],
        _ => &[],
    }
}

/// A table that has one row at most needs no names.
pub(super) fn name_column(table: &str) -> Option<&'static str> {
    match table {
        DATABASE | "SSL" => None,
        "Controller" | "Manager" => Some("target"),
        _ => Some("name"),
    }
}

fn is_ours(row: &Row) -> bool {
    row.get("external_ids").get(OWNER).is_some()
}

/// The settings that a row's `external_ids` say came from a file.
fn given(external_ids: &Datum) -> impl Iterator<Item = &str> {
    external_ids.get(SETTINGS).unwrap_or_default().split_whitespace()
}

pub(super) fn plan(db: &Database, root: &Wanted) -> Result<Outcome, Fault> {
    let movable =
        root.ports_and_interfaces().map(|it| ((it.table, it.name.as_str()), it.at)).collect();
    let (port_uuids, plan, writes, has_effect) = Default::default();
    let mut planner = Planner { db, movable, port_uuids, plan, writes, has_effect };
    let root = planner.sync(root, crate::root(db))?;
    let Planner { mut plan, writes, has_effect, .. } = planner;
    if !has_effect {
        plan.transaction = Transaction::default();
    }
    Ok(Outcome { plan, writes, root })
}

struct Planner<'a> {
    db: &'a Database,
    /// Where the file names each port and interface. These keep their rows when they change parent.
    movable: HashMap<(&'a str, &'a str), usize>,
    port_uuids: HashMap<&'a str, Uuid>,
    plan: Plan,
    writes: Writes,
    has_effect: bool,
}

impl<'a> Planner<'a> {
    /// Makes `existing`, or a new row, agree with `wanted`.
    fn sync(&mut self, wanted: &'a Wanted, existing: Option<&'a Row>) -> Result<Uuid, Fault> {
        let mut draft = Draft { row: existing, columns: BTreeMap::new() };
        for &(column, table) in child_columns(wanted.table) {
            let mut members = HashSet::new();
            for child in wanted.children.iter().filter(|child| child.table == table) {
                members.insert(self.sync(child, self.find(child, existing, column))?);
            }
            if let Some(parent) = existing {
                members.extend(self.kept_rows(parent, column, &members)?);
            }
            draft.columns.insert(column, Datum::set(members));
        }
        let lists = wanted.port_lists.iter().map(|(column, names)| {
            (*column, Datum::set(names.iter().map(|name| self.port_uuids[name.as_str()])))
        });
        let settings = wanted.settings.iter().map(|(name, value)| (name.as_str(), value.clone()));
        draft.apply(settings.chain(lists).collect());
        if existing.is_none() && wanted.table != DATABASE {
            draft
                .columns
                .extend(name_column(wanted.table).map(|it| (it, wanted.name.as_str().into())));
            draft.set_key("external_ids", OWNER, Some("file"));
        }
        let uuid = self.write(wanted.table, draft);
        if wanted.table == "Port" {
            self.port_uuids.insert(&wanted.name, uuid);
        }
        Ok(uuid)
    }

    /// Bridges, ports and interfaces are known by name everywhere, other rows only to their parent.
    fn find(&self, wanted: &Wanted, parent: Option<&'a Row>, column: &str) -> Option<&'a Row> {
        let has_name = |row: &&Row| {
            name_column(wanted.table).is_none_or(|it| row.get(it).as_str() == Some(&wanted.name))
        };
        match wanted.table {
            "Bridge" | "Port" | "Interface" => self.db.find(wanted.table, "name", &wanted.name),
            _ => self.db.follow(parent?, column).find(has_name),
        }
    }

    /// Of the rows in `column` that the file does not put there, those that stay.
    fn kept_rows(
        &mut self,
        parent: &'a Row,
        column: &str,
        wanted: &HashSet<Uuid>,
    ) -> Result<Vec<Uuid>, Fault> {
        let mut kept_rows = Vec::new();
        for row in self.db.follow(parent, column).filter(|row| !wanted.contains(&row.uuid())) {
            if self.stays(row, parent)? {
                self.release(row)?;
                kept_rows.push(row.uuid());
            }
        }
        Ok(kept_rows)
    }

    fn stays(&mut self, row: &'a Row, parent: &Row) -> Result<bool, Fault> {
        let (table, name) = (row.table().name.as_str(), name_of(row));
        let is_local_port =
            parent.table().name == "Bridge" && table == "Port" && name == name_of(parent);
        let is_fixed = is_local_port || !is_ours(row);
        if let Some(&at) = self.movable.get(&(table, name)) {
            let owner = format!("{} {}", parent.table().name.to_lowercase(), name_of(parent));
            let message = format!("{name} is already part of {owner}; delete it there first");
            return if is_fixed { Err(Fault { at, message }) } else { Ok(false) };
        }
        if is_fixed || table != "Bridge" {
            return Ok(is_fixed);
        }
        self.plan.transaction.verify(row, &["ports"]);
        let foreign_port = self.db.follow(row, "ports").find(|port| !is_ours(port));
        if let Some(foreign_port) = foreign_port.map(|port| port.get("name")) {
            self.plan.warnings.push(format!(
                "bridge {name} is no longer in the file, but stays because someone else added port {foreign_port}"
            ));
        }
        Ok(foreign_port.is_some())
    }

    /// Leaves a row that the file does not name as it is, but for the rows in it that a file made.
    fn release(&mut self, row: &'a Row) -> Result<(), Fault> {
        let mut draft = Draft { row: Some(row), columns: BTreeMap::new() };
        if !is_ours(row) {
            draft.set_key("external_ids", SETTINGS, None);
        }
        for &(column, table) in child_columns(&row.table().name) {
            let kept_rows = self.kept_rows(row, column, &HashSet::new())?;
            // A port cannot be empty.
            if table != "Interface" || !kept_rows.is_empty() {
                draft.columns.insert(column, Datum::set(kept_rows));
            }
        }
        draft.columns.retain(|column, value| row.get(column) != value);
        if !draft.columns.is_empty() {
            self.write(&row.table().name, draft);
        }
        Ok(())
    }

    fn write(&mut self, table: &str, draft: Draft) -> Uuid {
        self.has_effect |= draft.has_effect();
        let columns = draft.columns.iter().map(|(&name, value)| (name.to_owned(), value.clone()));
        let columns = columns.collect();
        let uuid = draft.write(table, &mut self.plan.transaction);
        self.writes.insert(uuid, columns);
        uuid
    }
}

/// The columns to write to a row, or to a new one.
struct Draft<'a> {
    row: Option<&'a Row>,
    columns: BTreeMap<&'a str, Datum>,
}

impl<'a> Draft<'a> {
    /// Gives the row `settings`, and takes back those that only an earlier file gave.
    fn apply(&mut self, settings: BTreeMap<&'a str, Datum>) {
        for setting in self.row.into_iter().flat_map(|row| given(row.get("external_ids"))) {
            self.set(setting, None);
        }
        let names = settings.keys().copied().collect::<Vec<_>>().join(" ");
        self.set_key("external_ids", SETTINGS, Some(names.as_str()).filter(|it| !it.is_empty()));
        for (setting, value) in settings {
            self.set(setting, Some(self.as_stored(setting, &value).unwrap_or(value)));
        }
    }

    /// What the row holds, if that is `value` in another spelling.
    fn as_stored(&self, setting: &str, value: &Datum) -> Option<Datum> {
        let row = self.row?;
        let key = keys::find(&row.table().name, setting)?;
        let stored = key.stored(|column| Some(row.get(column)))?;
        (key.spell(&stored) == key.spell(value)).then_some(stored)
    }

    /// Whether writing does more than record that the file gives settings which the row has.
    fn has_effect(&self) -> bool {
        let Some(row) = self.row else { return true };
        self.columns.iter().any(|(&column, new)| match column {
            "external_ids" => given(row.get(column)).any(|old| given(new).all(|it| it != old)),
            _ => {
                !(new.keys().eq(row.get(column).keys()) && new.pairs().eq(row.get(column).pairs()))
            }
        })
    }

    fn set(&mut self, setting: &'a str, value: Option<Datum>) {
        if let Some((column, key)) = setting.split_once(':') {
            return self.set_key(column, key, value.as_ref().and_then(Datum::as_str));
        }
        let default = || Some(self.row?.table().column(setting)?.default_value().clone());
        self.columns.extend(value.or_else(default).map(|value| (setting, value)));
    }

    fn set_key(&mut self, column: &'a str, key: &str, value: Option<&str>) {
        let current = self.columns.get(column).or(self.row.map(|row| row.get(column)));
        let others = current.into_iter().flat_map(Datum::string_pairs).filter(|it| it.0 != key);
        let map = Datum::map(others.chain(value.map(|value| (key, value))));
        self.columns.insert(column, map);
    }

    fn write(self, table: &str, transaction: &mut Transaction) -> Uuid {
        let Some(row) = self.row else { return transaction.insert(table, self.columns) };
        // Checking the rows that stay as they are would make a small change as long as the file.
        if self.columns.iter().any(|(column, value)| row.get(column) != value) {
            transaction.verify(row, &self.columns.keys().copied().collect::<Vec<_>>());
            transaction.update(row, self.columns);
        }
        row.uuid()
    }
}
