//! The database in the file's terms: as it is, or as a plan would leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;
use vswitch_ovsdb::{Atom, Database, Datum, Row, Uuid};

use super::draft::{given, users_ids};
use super::keys::Key;
use super::plan::{Writes, child_columns, name_column, references};
use super::rows::DATAPATH;
use super::syntax::{key_for, keys_of};
use crate::DATABASE;
use crate::state::NOT_SETTINGS;

const MIRRORED_PORTS: [&str; 3] = ["select_src_port", "select_dst_port", "output_port"];
/// Columns that the switch and its clients fill in as they work.
const STATUS_COLUMNS: [&str; 2] = ["next_cfg", "ofport"];

/// One table of the file, such as `[bridge.br0.port.eth1]`.
#[derive(Clone, Debug)]
pub(super) struct Section {
    /// The database's table that it stands for.
    pub table: &'static str,
    pub path: Vec<String>,
    pub entries: Vec<Entry>,
    /// Keys in which the members of a bond, or the controllers, differ. Their entries list a value for each member.
    pub mixed: Vec<&'static str>,
    /// Settings for which the file has no key.
    pub unexpressed: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub key: &'static str,
    pub value: Value,
}

/// Which keys of `external_ids` an outline has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExternalIds {
    All,
    /// The others belong to one host or one controller, as `system-id` does.
    FromFile,
}

/// The sections for all that can be reached from the row `root`, each after the one that holds it.
pub(super) fn outline(
    db: &Database,
    writes: &Writes,
    root: Uuid,
    ids: ExternalIds,
) -> Vec<Section> {
    let root = Node { db, writes, ids, table: DATABASE, uuid: root };
    let mut switch = root.section(&["switch"]);
    switch.add_targets("managers", root.children("manager_options", "Manager"));
    switch.add_ids("external_ids", &[root]);
    let (own, others): (Vec<_>, Vec<_>) =
        root.keyed("datapaths", "Datapath").partition(|it| it.0 == DATAPATH);
    let with_zones =
        others.into_iter().filter(|(_, it)| it.keyed("ct_zones", "CT_Zone").next().is_some());
    switch.unexpressed.extend(with_zones.map(|(name, _)| format!("the zones of datapath {name}")));
    let mut sections = vec![switch];
    sections.extend(root.children("ssl", "SSL").iter().map(|ssl| ssl.section(&["ssl"])));
    for (number, zone) in own.iter().flat_map(|(_, datapath)| datapath.keyed("ct_zones", "CT_Zone"))
    {
        let policy = zone.children("timeout_policy", "CT_Timeout_Policy");
        sections.extend(policy.iter().map(|policy| policy.section(&["zone", &number])));
    }
    sections.extend(root.children("bridges", "Bridge").into_iter().flat_map(bridge));
    sections
}

fn bridge(bridge: Node) -> Vec<Section> {
    let (name, ports) = (bridge.name(), bridge.children("ports", "Port"));
    let mut own = bridge.section(&["bridge", name]);
    own.add_targets("controllers", bridge.children("controller", "Controller"));
    own.add_ids("external_ids", &[bridge]);
    let mut sections = vec![own];
    for (column, table) in [("sflow", "sFlow"), ("netflow", "NetFlow"), ("ipfix", "IPFIX")] {
        sections.extend(
            bridge.children(column, table).iter().map(|it| it.section(&["bridge", name, column])),
        );
    }
    sections.extend(ports.iter().flat_map(|&it| port(name, it).into_iter().chain(qos(name, it))));
    sections
        .extend(bridge.children("mirrors", "Mirror").iter().map(|&it| mirror(name, it, &ports)));
    sections
}

/// Nothing for a local port that has no settings, since every bridge has one.
fn port(bridge: &str, port: Node) -> Option<Section> {
    let (name, members) = (port.name(), port.children("interfaces", "Interface"));
    let mut section = port.section(&["bridge", bridge, "port", name]);
    let of_port = std::mem::take(&mut section.entries);
    section.add_shared("Interface", &members);
    section.entries.retain(|it| !(name == bridge && it.key == "type" && it.value == "internal"));
    let names: Vec<_> = members.iter().map(Node::name).collect();
    if names != [name] {
        section.add("bond", names);
    }
    section.entries.extend(of_port);
    section.add_ids("external_ids", &[port]);
    section.add_ids("interface_external_ids", &members);
    section.unexpressed.extend(members.iter().flat_map(Node::unexpressed));
    let is_implied = name == bridge && section.entries.is_empty() && section.unexpressed.is_empty();
    (!is_implied).then_some(section)
}

fn qos(bridge: &str, port: Node) -> Vec<Section> {
    let Some(qos) = port.children("qos", "QoS").pop() else { return Vec::new() };
    let path = ["bridge", bridge, "port", port.name(), "qos"];
    let queue =
        |(number, queue): (String, Node)| queue.section(&[&path[..], &["queue", &number]].concat());
    std::iter::once(qos.section(&path)).chain(qos.keyed("queues", "Queue").map(queue)).collect()
}

fn mirror(bridge: &str, mirror: Node, ports: &[Node]) -> Section {
    let mut section = mirror.section(&["bridge", bridge, "mirror", mirror.name()]);
    for column in MIRRORED_PORTS {
        let named: BTreeSet<_> = mirror.get(column).into_iter().flat_map(Datum::uuids).collect();
        let named = ports.iter().filter(|port| named.contains(&port.uuid));
        match named.map(Node::name).collect::<Vec<_>>()[..] {
            [] => {}
            [name] if column == "output_port" => section.add(column, name),
            ref names => section.add(column, names),
        }
    }
    section
}

/// A row, which may be one that is yet to be inserted.
#[derive(Clone, Copy)]
struct Node<'a> {
    db: &'a Database,
    writes: &'a Writes,
    ids: ExternalIds,
    table: &'static str,
    uuid: Uuid,
}

impl<'a> Node<'a> {
    fn row(&self) -> Option<&'a Row> {
        self.db.row(self.table, self.uuid)
    }

    fn get(&self, column: &str) -> Option<&'a Datum> {
        let written = self.writes.get(&self.uuid).and_then(|columns| columns.get(column));
        written.or_else(|| Some(self.row()?.get(column)))
    }

    fn name(&self) -> &'a str {
        name_column(self.table).and_then(|column| self.get(column)?.as_str()).unwrap_or_default()
    }

    fn value(&self, key: &Key) -> Option<Value> {
        let column = self.db.schema().table(self.table)?.column(key.setting);
        let stored = key.stored(|column| self.get(column))?;
        key.spell(&stored).filter(|_| column.is_none_or(|column| *column.default_value() != stored))
    }

    fn external_ids(&self) -> BTreeMap<&'a str, &'a str> {
        let Some(all) = self.get("external_ids") else { return BTreeMap::new() };
        let is_given = |key| given(all).any(|it| it.strip_prefix("external_ids:") == Some(key));
        users_ids(all).filter(|&(key, _)| self.ids == ExternalIds::All || is_given(key)).collect()
    }

    /// The rows of `table` that `column` refers to, by name.
    fn children(&self, column: &str, table: &'static str) -> Vec<Self> {
        let uuids = self.get(column).into_iter().flat_map(Datum::uuids);
        let mut children: Vec<_> = uuids.map(|uuid| Self { table, uuid, ..*self }).collect();
        children.sort_by_cached_key(Self::name);
        children
    }

    /// The rows of `table` in a map, each with its key.
    fn keyed(
        self,
        column: &str,
        table: &'static str,
    ) -> impl Iterator<Item = (String, Self)> + use<'a> {
        let text = |key: &Atom| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
        let rows = self.get(column).into_iter().flat_map(references);
        rows.filter_map(move |(key, uuid)| Some((text(key?), Self { table, uuid, ..self })))
    }

    fn section(&self, path: &[&str]) -> Section {
        let entry = |key: &Key| Some(Entry { key: key.name, value: self.value(key)? });
        Section {
            table: self.table,
            path: path.iter().map(|&name| name.to_owned()).collect(),
            entries: keys_of(self.table).iter().filter_map(entry).collect(),
            mixed: Vec::new(),
            unexpressed: self.unexpressed().into_iter().collect(),
        }
    }

    fn unexpressed(&self) -> Vec<String> {
        let is_setting = |column: &str| {
            let is_child = child_columns(self.table).iter().any(|child| child.0 == column);
            let others = [NOT_SETTINGS, &STATUS_COLUMNS, &MIRRORED_PORTS];
            let is_other = others.iter().any(|columns| columns.contains(&column));
            !is_child && !is_other && name_column(self.table) != Some(column)
        };
        let columns = self.row().into_iter().flat_map(Row::non_default);
        let columns = columns.filter(|(column, _)| !column.ephemeral && is_setting(&column.name));
        let settings = columns.flat_map(|(column, datum)| {
            let keys = datum
                .pairs()
                .filter_map(|(key, _)| Some(format!("{}:{}", column.name, key.as_str()?)));
            let keys: Vec<_> = keys.collect();
            if keys.is_empty() { vec![column.name.clone()] } else { keys }
        });
        settings.filter(|setting| key_for(self.table, setting).is_none()).collect()
    }
}

impl Section {
    fn add(&mut self, key: &'static str, value: impl Into<Value>) {
        self.entries.push(Entry { key, value: value.into() });
    }

    fn add_targets(&mut self, key: &'static str, mut rows: Vec<Node>) {
        let unexpressed = rows.iter().flat_map(Node::unexpressed);
        self.unexpressed.extend(unexpressed.map(|setting| format!("{setting} of the {key}")));
        rows.dedup_by_key(|row| row.name());
        if let Some(first) = rows.first() {
            self.add(key, rows.iter().map(Node::name).collect::<Vec<_>>());
            self.add_shared(first.table, &rows);
        }
    }

    /// The keys that a file gives to all of `rows` alike.
    fn add_shared(&mut self, table: &str, rows: &[Node]) {
        for key in keys_of(table) {
            let values: Vec<_> = rows.iter().map(|row| row.value(key)).collect();
            if values.iter().any(|value| *value != values[0]) {
                self.mixed.push(key.name);
                self.add(key.name, values);
            } else if let Some(Some(value)) = values.into_iter().next() {
                self.add(key.name, value);
            }
        }
    }

    /// The pairs that all of `rows` have.
    fn add_ids(&mut self, key: &'static str, rows: &[Node]) {
        let shared = rows.iter().map(Node::external_ids).reduce(|mut shared, ids| {
            shared.retain(|key, value| ids.get(key) == Some(value));
            shared
        });
        if let Some(ids) = shared.filter(|ids| !ids.is_empty()) {
            self.add(key, Value::from_iter(ids));
        }
    }

    /// What stands between the brackets.
    pub fn name(&self) -> String {
        self.path.iter().map(|name| toml_key(name)).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for Section {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "[{}]", self.name())?;
        self.entries.iter().try_for_each(|entry| writeln!(out, "{entry}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} = {}", self.key, to_toml(&self.value))
    }
}

pub(super) fn toml_key(name: &str) -> String {
    let is_bare = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    match !name.is_empty() && name.chars().all(is_bare) {
        true => name.to_owned(),
        false => to_toml(&name.into()),
    }
}

/// A value in TOML. That is JSON's way, once the control characters that JSON allows are escaped.
fn to_toml(value: &Value) -> String {
    if let Value::Array(items) = value {
        return format!("[{}]", items.iter().map(to_toml).collect::<Vec<_>>().join(", "));
    }
    if let Value::Object(pairs) = value {
        let pairs =
            pairs.iter().map(|(key, value)| format!("{} = {}", toml_key(key), to_toml(value)));
        return format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "));
    }
    let escape = |letter: char| match letter.is_control() {
        true => format!("\\u{:04x}", u32::from(letter)),
        false => letter.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}
