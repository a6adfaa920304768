//! An outline of the database, in the format of `ovs-vsctl show`.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use vswitch_config::{DATABASE, RunDir};
use vswitch_ovsdb::{Atom, Database, Row};
use vswitch_report::{Remark, Shortcut, command};

use crate::daemon;
use crate::output::print_json;

const ROOT_COLUMNS: &[&str] = &["manager_options", "bridges", "ovs_version"];
/// What is shown of an interface's `status`.
const STATUS_KEYS: [&str; 3] = ["io", "shortcut", "warning"];

pub fn show(rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let db = daemon::database(rundir)?.snapshot(DATABASE)?;
    let outline = Outline::new(&db, rundir);
    for root in db.rows(DATABASE) {
        writeln!(out, "{}", root.uuid())?;
        outline.write_columns(root, ROOT_COLUMNS, 1, out)?;
    }
    if let Some(Shortcut { flows, carried, other_packets, .. }) = shortcut(rundir) {
        let all = carried.packets + other_packets;
        let percent = 100 * carried.packets / all.max(1);
        writeln!(out, "    shortcut: {} flows, {percent}% of {all} packets", flows.count)?;
    }
    Ok(())
}

/// The database may be served by a switch that has no such thing.
fn shortcut(rundir: &RunDir) -> Option<Shortcut> {
    daemon::ask(&mut daemon::control(rundir).ok()?, command::SHORTCUT, None).ok()?
}

/// The same outline, with the rows of each list in order of name.
pub fn show_json(rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let db = daemon::database(rundir)?.snapshot(DATABASE)?;
    let root = vswitch_config::root(&db);
    let mut outline =
        root.map_or(json!({}), |root| Outline::new(&db, rundir).to_json(root, ROOT_COLUMNS));
    if let Some(shortcut) = shortcut(rundir) {
        outline["shortcut"] = json!(shortcut);
    }
    print_json(&outline, out)
}

/// The column that names a row of `table`, and the columns shown beneath it.
fn layout(table: &str) -> (&'static str, &'static [&'static str]) {
    match table {
        "Bridge" => ("name", &["controller", "fail_mode", "datapath_type", "ports"]),
        "Port" => ("name", &["tag", "trunks", "interfaces"]),
        "Interface" => ("name", &["type", "options", "error", "bfd_status"]),
        _ => ("target", &["is_connected"]),
    }
}

struct Outline<'a> {
    db: &'a Database,
    /// By table and name.
    remarks: HashMap<(String, String), Vec<Remark>>,
}

impl<'a> Outline<'a> {
    fn new(db: &'a Database, rundir: &RunDir) -> Self {
        let mut remarks = HashMap::<_, Vec<_>>::new();
        for remark in daemon::remarks(rundir) {
            remarks.entry((remark.table.clone(), remark.name.clone())).or_default().push(remark);
        }
        Self { db, remarks }
    }

    fn remarks_on(&self, row: &Row) -> &[Remark] {
        let table = &row.table().name;
        let name = row.get(layout(table).0).as_str().unwrap_or_default();
        self.remarks.get(&(table.clone(), name.to_owned())).map_or(&[], Vec::as_slice)
    }

    fn to_json(&self, row: &Row, columns: &[&str]) -> Value {
        let mut object = json!({"uuid": row.uuid()});
        for column in columns.iter().filter_map(|name| row.table().column(name)) {
            let (name, kind, value) = (&column.name, &column.kind, row.get(&column.name));
            object[name] = if kind.key.reference.is_some() {
                self.children_to_json(self.db.follow(row, name).collect())
            } else if kind.value.is_some() {
                value.string_pairs().collect()
            } else if kind.max > 1 {
                json!(value.keys().collect::<Vec<&Atom>>())
            } else {
                json!(value.keys().next())
            };
        }
        let remarks =
            self.remarks_on(row).iter().map(|it| json!({"topic": it.topic, "text": it.text}));
        object["remarks"] = remarks.collect();
        object
    }

    fn children_to_json(&self, mut rows: Vec<&Row>) -> Value {
        rows.sort_by_cached_key(|row| row.get(layout(&row.table().name).0).as_str());
        let child = |row: &Row| {
            let (title, columns) = layout(&row.table().name);
            let mut object = self.to_json(row, &[&[title], columns].concat());
            if row.table().name == "Interface" {
                object["ofport"] = json!(row.get("ofport").as_integer());
                for key in STATUS_KEYS {
                    object[key] = json!(row.get("status").get(key));
                }
            }
            object
        };
        rows.into_iter().map(child).collect()
    }

    fn write_columns(
        &self,
        row: &Row,
        columns: &[&str],
        depth: usize,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let indent = "    ".repeat(depth);
        for Remark { topic, text, .. } in self.remarks_on(row) {
            writeln!(out, "{indent}{topic}: {}", text.replace(char::is_control, " "))?;
        }
        for column in columns.iter().filter_map(|name| row.table().column(name)) {
            let (name, kind, value) = (&column.name, &column.kind, row.get(&column.name));
            if kind.key.reference.is_some() {
                for child in self.db.follow(row, name) {
                    let (title, columns) = layout(&child.table().name);
                    writeln!(out, "{indent}{} {}", child.table().name, child.get(title))?;
                    self.write_columns(child, columns, depth + 1, out)?;
                }
            } else if kind.max > 1 && kind.value.is_none() && value.len() == 1 {
                writeln!(out, "{indent}{name}: [{value}]")?;
            } else if value != column.default_value() {
                writeln!(out, "{indent}{name}: {value}")?;
            }
        }
        for key in STATUS_KEYS.iter().filter(|_| row.table().name == "Interface") {
            // A port that uses the shortcut is the usual case.
            if let Some(text) = row.get("status").get(key).filter(|&text| text != "on") {
                writeln!(out, "{indent}{key}: {}", text.replace(char::is_control, " "))?;
            }
        }
        Ok(())
    }
}
