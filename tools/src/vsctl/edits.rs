//! What each command changes. Every edit verifies the rows that it was decided on.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use vswitch_config::{ConfigFile, Plan, check_bridge_name, parse_controller_target};
use vswitch_ovsdb::{Atom, Database, Datum, Row, Transaction, Uuid};

use super::settings::Draft;

pub(super) struct Edit<'a> {
    db: &'a Database,
    root: &'a Row,
    pub transaction: Transaction,
    pub warnings: Vec<String>,
}

impl<'a> Edit<'a> {
    pub fn new(db: &'a Database, root: &'a Row) -> Self {
        Self { db, root, transaction: Transaction::default(), warnings: Vec::new() }
    }

    pub fn add_bridge(&mut self, name: &str, settings: &[String], may_exist: bool) -> Result<()> {
        check_bridge_name(name).map_err(anyhow::Error::msg)?;
        let mut bridge = Draft::new(self.db, "Bridge", name)?;
        settings.iter().try_for_each(|setting| bridge.apply(setting))?;
        if may_exist && self.db.find("Bridge", "name", name).is_some() {
            return Ok(());
        }
        self.claim_name(name, "bridge")?;
        let local_port = self.insert_port(name, &["type=internal".to_owned()])?;
        let bridge = bridge.with("ports", local_port).insert(&mut self.transaction);
        self.transaction.mutate(self.root, "bridges", "insert", bridge);
        Ok(())
    }

    pub fn delete_bridge(&mut self, name: &str, if_exists: bool) -> Result<()> {
        if if_exists && self.db.find("Bridge", "name", name).is_none() {
            return Ok(());
        }
        let bridge = self.bridge(name)?.uuid();
        self.transaction.mutate(self.root, "bridges", "delete", bridge);
        // A collector set is a root, and would keep the bridge's row and name alive.
        self.transaction.push(json!({
            "op": "delete", "table": "Flow_Sample_Collector_Set",
            "where": [["bridge", "==", Atom::from(bridge)]],
        }));
        Ok(())
    }

    pub fn add_port(
        &mut self,
        bridge: &str,
        name: &str,
        settings: &[String],
        may_exist: bool,
    ) -> Result<()> {
        ensure!(!name.is_empty(), "a port's name may not be empty");
        let bridge = self.bridge(bridge)?;
        if may_exist && self.bridge_of("Port", name).is_some_and(|it| it.uuid() == bridge.uuid()) {
            return Ok(());
        }
        self.claim_name(name, "port")?;
        let port = self.insert_port(name, settings)?;
        self.transaction.mutate(bridge, "ports", "insert", port);
        Ok(())
    }

    pub fn delete_port(&mut self, bridge: Option<&str>, name: &str, if_exists: bool) -> Result<()> {
        let (Some(port), Some(parent)) =
            (self.db.find("Port", "name", name), self.bridge_of("Port", name))
        else {
            ensure!(if_exists, "no port named {name}");
            return Ok(());
        };
        let parent_name = parent.get("name").as_str().unwrap_or_default();
        ensure!(
            name != parent_name,
            "{name} is its bridge's local port; delete the bridge instead"
        );
        if let Some(bridge) = bridge {
            ensure!(
                bridge == parent_name,
                "port {name} is on bridge {parent_name}, not on {bridge}"
            );
        }
        self.transaction.verify(parent, &["ports"]);
        self.transaction.mutate(parent, "ports", "delete", port.uuid());
        Ok(())
    }

    /// A controller that stays keeps its row, and so its settings and its connection.
    pub fn set_controllers(&mut self, bridge: &str, targets: &[String]) -> Result<()> {
        let bridge = self.bridge(bridge)?;
        let targets =
            targets.iter().map(|it| parse_controller_target(it).map_err(anyhow::Error::msg));
        let targets = Datum::set(targets.collect::<Result<Vec<_>>>()?);
        let controllers = targets.keys().cloned().map(Datum::from).map(|target| {
            let kept = self.db.follow(bridge, "controller").find(|it| *it.get("target") == target);
            kept.map_or_else(
                || self.transaction.insert("Controller", [("target", target)]),
                Row::uuid,
            )
        });
        let controllers = Datum::set(controllers);
        self.transaction.verify(bridge, &["controller"]);
        self.transaction.update(bridge, [("controller", controllers)]);
        Ok(())
    }

    pub fn apply(&mut self, file: &ConfigFile) -> Result<()> {
        Plan { transaction: self.transaction, warnings: self.warnings } = file.plan(self.db)?;
        Ok(())
    }

    fn bridge(&mut self, name: &str) -> Result<&'a Row> {
        let bridge = self
            .db
            .find("Bridge", "name", name)
            .with_context(|| format!("no bridge named {name}"))?;
        self.transaction.verify(bridge, &[]);
        Ok(bridge)
    }

    /// The bridge that has the port or the interface `name`.
    fn bridge_of(&self, table: &str, name: &str) -> Option<&'a Row> {
        let uuid = self.db.find(table, "name", name)?.uuid();
        let holds =
            |port: &Row| port.uuid() == uuid || port.get("interfaces").uuids().any(|it| it == uuid);
        self.db.rows("Bridge").find(|bridge| self.db.follow(bridge, "ports").any(holds))
    }

    /// Bridges, ports and interfaces share one namespace.
    fn claim_name(&mut self, name: &str, wanted_for: &str) -> Result<()> {
        for (table, noun) in
            [("Bridge", "a bridge"), ("Port", "a port"), ("Interface", "an interface")]
        {
            if self.db.find(table, "name", name).is_some() {
                let bridge =
                    self.bridge_of(table, name).map(|it| format!(" on bridge {}", it.get("name")));
                bail!(
                    "cannot create a {wanted_for} named {name} because {noun} named {name} already exists{}",
                    bridge.unwrap_or_default()
                );
            }
            self.transaction.verify_absent(table, "name", name);
        }
        Ok(())
    }

    fn insert_port(&mut self, name: &str, settings: &[String]) -> Result<Uuid> {
        let mut port = Draft::new(self.db, "Port", name)?;
        let mut interface = Draft::new(self.db, "Interface", name)?.beside(&port);
        for setting in settings {
            // Both tables have `mac`, and the interface's is the one that sets an address.
            let is_ports = port.column(setting).is_some_and(|column| column.name != "mac");
            if is_ports { &mut port } else { &mut interface }.apply(setting)?;
        }
        let interface = interface.insert(&mut self.transaction);
        Ok(port.with("interfaces", interface).insert(&mut self.transaction))
    }
}
