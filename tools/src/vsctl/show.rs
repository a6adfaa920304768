//! An outline of the database, in the format of `ovs-vsctl show`.

use std::io::{self, Write};

use anyhow::Result;
use vswitch_config::{DATABASE, RunDir};
use vswitch_ovsdb::{Database, Row};

use crate::daemon;

pub fn show(rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let db = daemon::database(rundir)?.snapshot(DATABASE)?;
    for root in db.rows(DATABASE) {
        writeln!(out, "{}", root.uuid())?;
        write_columns(&db, root, &["manager_options", "bridges", "ovs_version"], 1, out)?;
    }
    Ok(())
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

fn write_columns(
    db: &Database,
    row: &Row,
    columns: &[&str],
    depth: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let indent = "    ".repeat(depth);
    for column in columns.iter().filter_map(|name| row.table().column(name)) {
        let (name, kind, value) = (&column.name, &column.kind, row.get(&column.name));
        if kind.key.reference.is_some() {
            for child in db.follow(row, name) {
                let (title, columns) = layout(&child.table().name);
                writeln!(out, "{indent}{} {}", child.table().name, child.get(title))?;
                write_columns(db, child, columns, depth + 1, out)?;
            }
        } else if kind.max > 1 && kind.value.is_none() && value.len() == 1 {
            writeln!(out, "{indent}{name}: [{value}]")?;
        } else if value != column.default_value() {
            writeln!(out, "{indent}{name}: {value}")?;
        }
    }
    match row.get("status").get("io").filter(|_| row.table().name == "Interface") {
        Some(io) => writeln!(out, "{indent}io: {}", io.escape_debug()),
        None => Ok(()),
    }
}
