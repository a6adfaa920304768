//! The commands that only read the database.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::Value;
use vswitch_ovsdb::schema::Table;
use vswitch_ovsdb::{Database, Row};

use super::bridges::Bridge;
use super::condition::{Condition, column_and_key, value_of};
use super::listing::{self, Listing};
use super::records;

#[derive(Debug, Subcommand)]
pub enum Query {
    /// Print the bridges' names
    ListBr,
    /// Exit with 0 if the bridge exists, and with 2 if not
    BrExists {
        /// The bridge's name
        bridge: String,
    },
    /// Print the names of a bridge's ports, without its local port
    ListPorts {
        /// The bridge's name
        bridge: String,
    },
    /// Print the names of a bridge's interfaces, without its local one
    ListIfaces {
        /// The bridge's name
        bridge: String,
    },
    /// Print the name of the bridge that has a port
    PortToBr {
        /// The port's name
        port: String,
    },
    /// Print the name of the bridge that has an interface
    IfaceToBr {
        /// The interface's name
        interface: String,
    },
    /// Print the VLAN of a fake bridge, or 0
    BrToVlan {
        /// The bridge's name
        bridge: String,
    },
    /// Print the parent of a fake bridge, or a real bridge's own name
    BrToParent {
        /// The bridge's name
        bridge: String,
    },
    /// Print a bridge's fail mode, if it has one
    GetFailMode {
        /// The bridge's name
        bridge: String,
    },
    /// Print the database's managers
    GetManager,
    /// Print a bridge's controllers
    GetController {
        /// The bridge's name
        bridge: String,
    },
    /// Print columns of a row
    Get {
        #[command(flatten)]
        record: Record,
        /// What to print, each on a line
        #[arg(value_name = "COLUMN[:KEY]", required_unless_present = "id")]
        columns: Vec<String>,
        /// Let later commands refer to the row by this name
        #[arg(long, value_name = "@NAME")]
        id: Option<String>,
    },
    /// Print some rows of a table, or all
    List {
        /// Such as bridge, port or interface
        table: String,
        /// Names or UUIDs
        records: Vec<String>,
        /// Take a missing row for no error
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        layout: Layout,
    },
    /// Print the rows of a table that meet every condition
    Find {
        /// Such as bridge, port or interface
        table: String,
        /// In place of = there may be != < > <= >=, and for sets {=} {<=} {>=}
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        conditions: Vec<String>,
        #[command(flatten)]
        layout: Layout,
    },
}

#[derive(Debug, Args)]
pub struct Record {
    /// Such as bridge, port or interface
    pub table: String,
    /// A name, a UUID, or . in Open_vSwitch
    #[arg(value_name = "RECORD")]
    pub name: String,
    /// Take a missing row or key for no error
    #[arg(long)]
    pub if_exists: bool,
}

impl Record {
    pub(super) fn find<'a>(&self, db: &'a Database) -> Result<Option<&'a Row>> {
        records::row(db, records::table(db, &self.table)?, &self.name, self.if_exists)
    }
}

#[derive(Debug, Args)]
pub struct Layout {
    /// Print only these columns
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Print values without names, quotes or brackets
    #[arg(long)]
    bare: bool,
}

impl Layout {
    fn show<'a>(&self, table: &'a Table, rows: Vec<&'a Row>) -> Result<Listing<'a>> {
        let columns = match &self.columns[..] {
            [] => table.column("_uuid").into_iter().chain(table.declared()).collect(),
            names => names.iter().map(|it| records::column(table, it)).collect::<Result<_>>()?,
        };
        Ok(Listing::Rows { rows, columns, is_bare: self.bare })
    }
}

pub(super) fn answer<'a>(query: &Query, db: &'a Database) -> Result<Option<Listing<'a>>> {
    let holder = |table: &str, name| {
        let missing = || format!("no {} named {name}", table.to_lowercase());
        Bridge::holding(db, table, name).with_context(missing).map(|it| Listing::names([it.name()]))
    };
    let target = |row: &'a Row| row.get("target").as_str();
    Ok(Some(match query {
        Query::ListBr => Listing::names(Bridge::all(db).map(Bridge::name)),
        Query::BrExists { .. } => return Ok(None),
        Query::ListPorts { bridge } => {
            let ports = Bridge::named(db, bridge)?.ports().into_iter();
            Listing::names(ports.map(Row::name).filter(|name| name != bridge))
        }
        Query::ListIfaces { bridge } => {
            let ports = Bridge::named(db, bridge)?.ports().into_iter();
            let interfaces = ports.flat_map(|port| db.follow(port, "interfaces"));
            Listing::names(interfaces.map(Row::name).filter(|name| name != bridge))
        }
        Query::PortToBr { port } => holder("Port", port)?,
        Query::IfaceToBr { interface } => holder("Interface", interface)?,
        Query::BrToVlan { bridge } => {
            let vlan = Bridge::named(db, bridge)?.vlan().unwrap_or(0);
            Listing::Values(vec![(vlan.to_string(), vlan.into())])
        }
        Query::BrToParent { bridge } => Listing::names([Bridge::named(db, bridge)?.row.name()]),
        Query::GetFailMode { bridge } => {
            Listing::names(Bridge::named(db, bridge)?.row.get("fail_mode").as_str())
        }
        Query::GetManager => Listing::names(db.rows("Manager").filter_map(target)),
        Query::GetController { bridge } => Listing::names(
            db.follow(Bridge::named(db, bridge)?.row, "controller").filter_map(target),
        ),
        Query::Get { record, columns, .. } => {
            let cells = |row| columns.iter().map(move |it| cell(row, it, record.if_exists));
            Listing::Values(record.find(db)?.into_iter().flat_map(cells).collect::<Result<_>>()?)
        }
        Query::List { table, records, layout, if_exists } if !records.is_empty() => {
            let table = records::table(db, table)?;
            let rows =
                records.iter().flat_map(|it| records::row(db, table, it, *if_exists).transpose());
            layout.show(table, rows.collect::<Result<_>>()?)?
        }
        Query::List { table, layout, .. } => find(db, table, &[], layout)?,
        Query::Find { table, conditions, layout } => find(db, table, conditions, layout)?,
    }))
}

fn cell(row: &Row, target: &str, if_exists: bool) -> Result<(String, Value)> {
    let (column, key) = column_and_key(row.table(), target)?;
    let datum = row.get(&column.name);
    let Some(key) = key else {
        return Ok((listing::text(column, datum), listing::to_json(column, datum)));
    };
    let found = value_of(datum, &key).map(|atom| (atom.to_string(), listing::atom_json(atom)));
    let missing = || format!("{} has no key {key}", column.name);
    found.or(if_exists.then(Default::default)).with_context(missing)
}

fn find<'a>(
    db: &'a Database,
    table: &str,
    conditions: &[String],
    layout: &Layout,
) -> Result<Listing<'a>> {
    let table = records::table(db, table)?;
    let conditions = conditions.iter().map(|text| Condition::parse(table, text));
    let conditions = conditions.collect::<Result<Vec<_>>>()?;
    let mut rows = Vec::from_iter(
        db.rows(&table.name).filter(|row| conditions.iter().all(|it| it.holds(row))),
    );
    rows.sort_by_key(|row| row.name());
    layout.show(table, rows)
}
