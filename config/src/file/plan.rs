//! The difference between the rows that a file asks for and those in the database.
//!
//! The file shares the database with controllers and people, so each row records in `external_ids`
//! whether a file made it, and which of its settings a file gave. Only those are ever taken back.
//! A file that asks for nothing new writes nothing, not even those records.

use std::collections::{BTreeMap, HashMap, HashSet};

use vswitch_ovsdb::{Atom, Database, Datum, Row, Transaction, Uuid};

use super::draft::{Draft, OWNER, SETTINGS, is_same};
use super::keys::Key;
use super::rows::Wanted;
use super::{Fault, syntax};
use crate::DATABASE;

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
        DATABASE => &[
            ("bridges", "Bridge"),
            ("manager_options", "Manager"),
            ("ssl", "SSL"),
            ("datapaths", "Datapath"),
        ],
        // Ports come before the mirrors that refer to them.
        "Bridge" => &[
            ("ports", "Port"),
            ("mirrors", "Mirror"),
            ("controller", "Controller"),
            ("sflow", "sFlow"),
            ("netflow", "NetFlow"),
            ("ipfix", "IPFIX"),
        ],
        "Port" => &[("interfaces", "Interface"), ("qos", "QoS")],
        "QoS" => &[("queues", "Queue")],
        "Datapath" => &[("ct_zones", "CT_Zone")],
        "CT_Zone" => &[("timeout_policy", "CT_Timeout_Policy")],
        _ => &[],
    }
}

/// Other rows are the only ones of their kind in their parents, or are held there under a key.
pub(super) fn name_column(table: &str) -> Option<&'static str> {
    match table {
        "Bridge" | "Port" | "Interface" | "Mirror" => Some("name"),
        "Controller" | "Manager" => Some("target"),
        _ => None,
    }
}

/// The rows that a column refers to, each with its key if the column is a map.
type Members = BTreeMap<Option<Atom>, HashSet<Uuid>>;

pub(super) fn references(column: &Datum) -> impl Iterator<Item = (Option<&Atom>, Uuid)> {
    let in_map = column.pairs().filter_map(|(key, row)| Some((Some(key), row.as_uuid()?)));
    in_map.chain(column.keys().filter_map(|row| Some((None, row.as_uuid()?))))
}

fn to_column(table: &str, members: Members) -> Datum {
    match table {
        "Datapath" | "CT_Zone" | "Queue" => Datum::map(
            members.into_iter().filter_map(|(key, rows)| key.zip(rows.into_iter().next())),
        ),
        _ => Datum::set(members.into_values().flatten()),
    }
}

fn is_ours(row: &Row) -> bool {
    row.get("external_ids").get(OWNER).is_some()
}

pub(super) fn plan(db: &Database, root: &Wanted) -> Result<Outcome, Fault> {
    let movable =
        root.ports_and_interfaces().map(|it| ((it.table, it.name.as_str()), it.at)).collect();
    let (port_uuids, reached, plan, writes, has_effect) = Default::default();
    let mut planner = Planner { db, movable, port_uuids, reached, plan, writes, has_effect };
    let root = planner.sync(root, crate::root(db))?;
    planner.delete_unused_qos();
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
    /// The rows that the root will still lead to.
    reached: HashSet<Uuid>,
    plan: Plan,
    writes: Writes,
    has_effect: bool,
}

impl<'a> Planner<'a> {
    /// Makes `existing`, or a new row, agree with `wanted`.
    fn sync(&mut self, wanted: &'a Wanted, existing: Option<&'a Row>) -> Result<Uuid, Fault> {
        let mut draft = Draft { row: existing, columns: BTreeMap::new() };
        for &(column, table) in child_columns(wanted.table) {
            let mut members = Members::new();
            for child in wanted.children.iter().filter(|child| child.table == table) {
                let uuid = match self.find(child, existing, column) {
                    Some(shared)
                        if name_column(table).is_none()
                            && self.reached.contains(&shared.uuid()) =>
                    {
                        shared.uuid()
                    }
                    found => self.sync(child, found)?,
                };
                members.entry(child.key.clone()).or_default().insert(uuid);
            }
            if let Some(parent) = existing {
                self.add_kept_rows(parent, (column, table), &mut members)?;
            }
            draft.columns.insert(column, to_column(table, members));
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
            draft.set_key("external_ids", OWNER, Some("file".into()));
        }
        let uuid = self.write(wanted.table, draft);
        self.reached.insert(uuid);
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
            table => {
                let rows =
                    references(parent?.get(column)).filter(|(key, _)| *key == wanted.key.as_ref());
                // Ports may share a QoS row, but a file gives each its own settings.
                let is_free =
                    |row: &&Row| !self.reached.contains(&row.uuid()) || self.agrees(wanted, row);
                rows.filter_map(|(_, uuid)| self.db.row(table, uuid)).filter(has_name).find(is_free)
            }
        }
    }

    /// Whether the plan leaves `row` with the settings and the children of `wanted`.
    fn agrees(&self, wanted: &Wanted, row: &Row) -> bool {
        let column = |name: &str| {
            self.writes.get(&row.uuid()).and_then(|it| it.get(name)).or(Some(row.get(name)))
        };
        let has_setting = |key: &Key| {
            let spell = |datum: &Datum| key.spell(datum);
            key.stored(column).as_ref().and_then(spell)
                == wanted.settings.get(key.setting).and_then(spell)
        };
        let has_child = |child: &Wanted| self.find(child, Some(row), "queues").is_some();
        syntax::keys_of(wanted.table).iter().all(has_setting)
            && column("queues").map(Datum::len) == Some(wanted.children.len())
            && wanted.children.iter().all(has_child)
    }

    /// Adds, of the rows in `column` that the file does not put there, those that stay.
    fn add_kept_rows(
        &mut self,
        parent: &'a Row,
        (column, table): (&str, &str),
        members: &mut Members,
    ) -> Result<(), Fault> {
        let has_only_child = name_column(table).is_none();
        for (key, uuid) in references(parent.get(column)) {
            let is_replaced =
                members.get(&key.cloned()).is_some_and(|it| has_only_child || it.contains(&uuid));
            let Some(row) = self.db.row(table, uuid).filter(|_| !is_replaced) else { continue };
            if self.stays(row, parent)? {
                self.release(row)?;
                members.entry(key.cloned()).or_default().insert(uuid);
            }
        }
        Ok(())
    }

    /// The database keeps the rows of these two tables, even when nothing refers to them.
    fn delete_unused_qos(&mut self) {
        let is_unused = |row: &&Row| is_ours(row) && !self.reached.contains(&row.uuid());
        let (unused, kept): (Vec<_>, Vec<_>) = self.db.rows("QoS").partition(is_unused);
        // References are checked before the ports that go are collected.
        let holds_unused = |port: &&Row| self.db.follow(port, "qos").any(|qos| is_unused(&qos));
        for port in self
            .db
            .rows("Port")
            .filter(|it| !self.reached.contains(&it.uuid()))
            .filter(holds_unused)
        {
            self.plan.transaction.update(port, [("qos", Datum::default())]);
        }
        let unreached = kept.into_iter().filter(|qos| !self.reached.contains(&qos.uuid()));
        let held: HashSet<_> =
            unreached.flat_map(|qos| references(qos.get("queues"))).map(|it| it.1).collect();
        let queues =
            self.db.rows("Queue").filter(|queue| is_unused(queue) && !held.contains(&queue.uuid()));
        unused.into_iter().chain(queues).for_each(|row| self.plan.transaction.delete(row));
    }

    fn stays(&mut self, row: &'a Row, parent: &Row) -> Result<bool, Fault> {
        let (table, name) = (row.table().name.as_str(), row.name());
        let is_local_port =
            parent.table().name == "Bridge" && table == "Port" && name == parent.name();
        let is_fixed = is_local_port || !is_ours(row);
        if let Some(&at) = self.movable.get(&(table, name)) {
            let owner = format!("{} {}", parent.table().name.to_lowercase(), parent.name());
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
        if !self.reached.insert(row.uuid()) {
            return Ok(());
        }
        let mut draft = Draft { row: Some(row), columns: BTreeMap::new() };
        if !is_ours(row) {
            draft.set_key("external_ids", SETTINGS, None);
        }
        for &(column, table) in child_columns(&row.table().name) {
            let mut kept_rows = Members::new();
            self.add_kept_rows(row, (column, table), &mut kept_rows)?;
            // A port cannot be empty.
            if table != "Interface" || !kept_rows.is_empty() {
                draft.columns.insert(column, to_column(table, kept_rows));
            }
        }
        draft.columns.retain(|column, value| !is_same(row.get(column), value));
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
