//! All that a running switch has, and that the other is to get.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use vswitch_config::{DATABASE, root};
use vswitch_ovsdb::{Database, Row};

use super::service::{FOLDER, PATIENCE, Service};
use crate::addressing::Addressing;
use crate::daemon;
use crate::ofctl::{Context, Pipeline};

pub struct Inventory {
    /// With the columns that only a running switch has.
    pub db: Database,
    /// The database's file.
    pub file: Vec<u8>,
    pub pipelines: Vec<Pipeline>,
    /// The bridges whose flows could not be read, each with the cause.
    pub unreadable: Vec<String>,
    pub addressing: Addressing,
}

#[derive(Serialize)]
pub struct BridgeSummary {
    pub name: String,
    pub ports: usize,
    pub flows: usize,
    pub groups: usize,
    pub meters: usize,
    pub tlv_maps: usize,
}

/// The interface's OpenFlow port number, if it has opened.
pub fn ofport(interface: &Row) -> Option<i64> {
    interface.get("ofport").as_integer().filter(|&number| number > 0)
}

pub fn snapshot(context: &Context) -> Result<Database> {
    let mut client = daemon::database(&context.rundir)?;
    client.set_deadline(Some(Instant::now() + PATIENCE));
    Ok(client.snapshot(DATABASE)?)
}

impl Inventory {
    pub fn take(from: Service, context: &Context) -> Result<Self> {
        let mut control = daemon::control(&context.rundir)
            .with_context(|| format!("{} must be running", from.name()))?;
        control.set_deadline(Some(Instant::now() + PATIENCE));
        let is_vswitch = control.call(vswitch_report::command::REMARKS, Vec::new()).is_ok();
        ensure!(
            is_vswitch == (from == Service::Vswitch),
            "the host runs {} already",
            from.other().name()
        );
        let db = snapshot(context)?;
        let path = from.database();
        let file = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let identity = root(&db).context("the database is empty")?.uuid().to_string();
        ensure!(
            String::from_utf8_lossy(&file).contains(&identity),
            "{} is not the running switch's database",
            path.display()
        );

        let (mut pipelines, mut unreadable) = (Vec::new(), Vec::new());
        for bridge in
            db.rows("Bridge").filter(|it| !it.get("datapath_id").is_empty()).map(Row::name)
        {
            match Pipeline::read(bridge, context) {
                Ok(pipeline) => pipelines.push(pipeline),
                Err(error) => unreadable.push(format!("{bridge}: {error:#}")),
            }
        }
        pipelines.sort_by(|one, other| one.bridge.cmp(&other.bridge));
        let is_internal = |row: &&Row| {
            matches!(row.get("type").as_str(), Some("internal" | "tap")) && ofport(row).is_some()
        };
        let addressing = Addressing::read(&Vec::from_iter(
            db.rows("Interface").filter(is_internal).map(Row::name),
        ))?;
        Ok(Self { db, file, pipelines, unreadable, addressing })
    }

    pub fn summaries(&self) -> Vec<BridgeSummary> {
        let summary = |it: &Pipeline| BridgeSummary {
            name: it.bridge.clone(),
            ports: self
                .db
                .find("Bridge", "name", &it.bridge)
                .map_or(0, |row| row.get("ports").len()),
            flows: it.flow_count(),
            groups: it.groups.len(),
            meters: it.meters.len(),
            tlv_maps: it.tlv_maps.len(),
        };
        self.pipelines.iter().map(summary).collect()
    }

    /// For an operator to recover from, should this process be killed. Returns their folder.
    pub fn keep_copies(&self) -> Result<&'static Path> {
        ensure!(
            self.unreadable.is_empty(),
            "cannot read the flows of {}",
            self.unreadable.join("; ")
        );
        let (folder, openflow) =
            (Path::new(FOLDER), String::from_iter(self.pipelines.iter().map(Pipeline::to_string)));
        let written = fs::write(folder.join("conf.db"), &self.file)
            .and_then(|()| fs::write(folder.join("openflow.txt"), openflow));
        written.with_context(|| format!("cannot write to {FOLDER}"))?;
        Ok(folder)
    }
}
