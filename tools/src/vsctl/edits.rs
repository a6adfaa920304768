//! What each command changes. Every edit verifies the rows that it was decided on.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use vswitch_config::{check_bridge_name, parse_controller_target};
use vswitch_ovsdb::{Atom, Database, Datum, Row, Transaction, Uuid};

use super::bridges::Bridge;
use super::query::Record;
use super::records;
use super::settings::Draft;
use super::values::Reader;

const MAX_VLAN: i64 = 4095;

pub(super) struct Edit<'a> {
    db: &'a Database,
    root: &'a Row,
    reader: &'a Reader,
    pub transaction: Transaction,
}

impl<'a> Edit<'a> {
    pub fn new(db: &'a Database, root: &'a Row, reader: &'a Reader) -> Self {
        Self { db, root, reader, transaction: Transaction::default() }
    }

    pub fn add_bridge(&mut self, name: &str, settings: &[String], may_exist: bool) -> Result<()> {
        check_bridge_name(name).map_err(anyhow::Error::msg)?;
        if let [parent, vlan] = settings
            && !settings.iter().any(|setting| setting.contains('='))
        {
            return self.add_fake_bridge(name, parent, vlan, may_exist);
        }
        let bridge = self.draft("Bridge", name)?.set(settings)?;
        if may_exist && self.db.find("Bridge", "name", name).is_some() {
            return Ok(());
        }
        self.claim_name(name, "bridge")?;
        let local_port = self.insert_port(name, &[name], &["type=internal".to_owned()])?;
        let bridge = bridge.with("ports", local_port).insert(&mut self.transaction);
        self.transaction.mutate(self.root, "bridges", "insert", bridge);
        Ok(())
    }

    fn add_fake_bridge(
        &mut self,
        name: &str,
        parent: &str,
        vlan: &str,
        may_exist: bool,
    ) -> Result<()> {
        let parent = self.bridge(parent)?;
        ensure!(parent.fake.is_none(), "{} is itself a fake bridge", parent.name());
        let vlan = vlan.parse().ok().filter(|vlan| (0..=MAX_VLAN).contains(vlan));
        let vlan = vlan.with_context(|| format!("a VLAN is a number from 0 to {MAX_VLAN}"))?;
        let is_rival = |it: &Bridge| it.row.uuid() == parent.row.uuid() && it.vlan() == Some(vlan);
        if let Some(rival) = Bridge::all(self.db).find(is_rival).map(Bridge::name) {
            ensure!(may_exist && rival == name, "{rival} is the bridge of VLAN {vlan} already");
            return Ok(());
        }
        self.claim_name(name, "bridge")?;
        let settings = ["type=internal".into(), "fake_bridge=true".into(), format!("tag={vlan}")];
        let port = self.insert_port(name, &[name], &settings)?;
        self.transaction.verify(parent.row, &["ports"]);
        self.transaction.mutate(parent.row, "ports", "insert", port);
        Ok(())
    }

    pub fn delete_bridge(&mut self, name: &str, if_exists: bool) -> Result<()> {
        if if_exists && Bridge::named(self.db, name).is_err() {
            return Ok(());
        }
        let bridge = self.bridge(name)?;
        if bridge.fake.is_some() {
            let ports = Datum::set(bridge.ports().into_iter().map(Row::uuid));
            self.transaction.verify(bridge.row, &["ports"]);
            self.transaction.mutate(bridge.row, "ports", "delete", ports);
            return Ok(());
        }
        let bridge = bridge.row.uuid();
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
        interfaces: &[&str],
        settings: &[String],
        may_exist: bool,
    ) -> Result<()> {
        ensure!(!name.is_empty() && !interfaces.contains(&""), "a port's name may not be empty");
        let bridge = self.bridge(bridge)?;
        if may_exist
            && Bridge::holding(self.db, "Port", name).is_some_and(|it| it.name() == bridge.name())
        {
            let members = self
                .db
                .find("Port", "name", name)
                .into_iter()
                .flat_map(|it| self.db.follow(it, "interfaces"));
            let is_same =
                Datum::set(members.map(Row::name)) == Datum::set(interfaces.iter().copied());
            ensure!(is_same, "port {name} exists, but has other interfaces");
            return Ok(());
        }
        self.claim_name(name, "port")?;
        let mut members = interfaces.iter().filter(|&&it| it != name);
        members.try_for_each(|member| self.claim_name(member, "member"))?;
        let tag = bridge.vlan().map(|vlan| format!("tag={vlan}"));
        let port = self.insert_port(name, interfaces, &[tag.as_slice(), settings].concat())?;
        self.transaction.mutate(bridge.row, "ports", "insert", port);
        Ok(())
    }

    pub fn delete_port(&mut self, bridge: Option<&str>, name: &str, if_exists: bool) -> Result<()> {
        let (Some(port), Some(parent)) =
            (self.db.find("Port", "name", name), Bridge::holding(self.db, "Port", name))
        else {
            ensure!(if_exists, "no port named {name}");
            return Ok(());
        };
        let (parent, parent_name) = (parent.row, parent.name());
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

    pub fn set_controllers(&mut self, bridge: &str, targets: &[String]) -> Result<()> {
        let bridge = self.real_bridge(bridge)?;
        self.set_targets(bridge, ("controller", "Controller"), targets)
    }

    pub fn set_managers(&mut self, targets: &[String]) -> Result<()> {
        self.set_targets(self.root, ("manager_options", "Manager"), targets)
    }

    /// A target that stays keeps its row, and so its settings and its connection.
    fn set_targets(
        &mut self,
        owner: &Row,
        (column, table): (&str, &str),
        targets: &[String],
    ) -> Result<()> {
        let targets =
            targets.iter().map(|it| parse_controller_target(it).map_err(anyhow::Error::msg));
        let targets = Datum::set(targets.collect::<Result<Vec<_>>>()?);
        let rows = targets.keys().cloned().map(Datum::from).map(|target| {
            let kept = self.db.follow(owner, column).find(|it| *it.get("target") == target);
            kept.map_or_else(|| self.transaction.insert(table, [("target", target)]), Row::uuid)
        });
        let rows = Datum::set(rows);
        self.transaction.verify(owner, &[column]);
        self.transaction.update(owner, [(column, rows)]);
        Ok(())
    }

    /// No `files` turn it off.
    pub fn set_ssl(&mut self, files: &[String]) -> Result<()> {
        // The daemon opens them, from another directory.
        ensure!(files.iter().all(|it| it.starts_with('/')), "the paths must be absolute");
        let columns = ["private_key", "certificate", "ca_cert"]
            .into_iter()
            .zip(files.iter().map(Datum::from));
        let row = (!files.is_empty()).then(|| self.transaction.insert("SSL", columns));
        self.transaction.update(self.root, [("ssl", Datum::set(row))]);
        Ok(())
    }

    pub fn set_fail_mode(&mut self, bridge: &str, mode: &str) -> Result<()> {
        let (bridge, setting) = (self.real_bridge(bridge)?, format!("fail_mode={mode}"));
        Draft::update(bridge, self.reader, &[setting], &mut self.transaction)
    }

    pub fn create(&mut self, table: &str, uuid: Uuid, settings: &[String]) -> Result<()> {
        let draft = Draft::new(records::table(self.db, table)?, self.reader).set(settings)?;
        draft.insert_as(uuid, &mut self.transaction);
        Ok(())
    }

    /// No `names` stand for all rows.
    pub fn destroy(&mut self, table: &str, names: &[String], if_exists: bool) -> Result<()> {
        let table = records::table(self.db, table)?;
        let all = self.db.rows(&table.name).filter(|_| names.is_empty()).map(Ok);
        let named =
            names.iter().filter_map(|it| records::row(self.db, table, it, if_exists).transpose());
        all.chain(named).try_for_each(|row| row.map(|row| self.transaction.delete(row)))
    }

    pub fn change(
        &mut self,
        record: &Record,
        change: impl FnOnce(&Row, &mut Transaction) -> Result<()>,
    ) -> Result<()> {
        record.find(self.db)?.map_or(Ok(()), |row| change(row, &mut self.transaction))
    }

    fn draft(&self, table: &str, name: &str) -> Result<Draft<'a>> {
        Ok(Draft::new(records::table(self.db, table)?, self.reader).with("name", name))
    }

    fn real_bridge(&mut self, name: &str) -> Result<&'a Row> {
        let bridge = self.bridge(name)?;
        ensure!(bridge.fake.is_none(), "{name} is a fake bridge");
        Ok(bridge.row)
    }

    fn bridge(&mut self, name: &str) -> Result<Bridge<'a>> {
        let bridge = Bridge::named(self.db, name)?;
        self.transaction.verify(bridge.fake.unwrap_or(bridge.row), &[]);
        Ok(bridge)
    }

    /// Bridges, ports and interfaces share one namespace.
    fn claim_name(&mut self, name: &str, wanted_for: &str) -> Result<()> {
        for (table, noun) in
            [("Bridge", "a bridge"), ("Port", "a port"), ("Interface", "an interface")]
        {
            if self.db.find(table, "name", name).is_some() {
                let bridge = Bridge::holding(self.db, table, name)
                    .map(|it| format!(" on bridge {}", it.name()));
                bail!(
                    "cannot create a {wanted_for} named {name} because {noun} named {name} already exists{}",
                    bridge.unwrap_or_default()
                );
            }
            self.transaction.verify_absent(table, "name", name);
        }
        Ok(())
    }

    /// A setting of an interface is for each of them.
    fn insert_port(
        &mut self,
        name: &str,
        interfaces: &[&str],
        settings: &[String],
    ) -> Result<Uuid> {
        let port = self.draft("Port", name)?;
        // Both tables have `mac`, and the interface's is the one that sets an address.
        let is_ports = |it: &&String| port.column(it).is_some_and(|column| column.name != "mac");
        let (own, others): (Vec<_>, Vec<_>) = settings.iter().partition(is_ports);
        let port = port.set(own)?;
        let mut members = Vec::new();
        for name in interfaces {
            let interface = self.draft("Interface", name)?.beside(&port).set(&others)?;
            members.push(interface.insert(&mut self.transaction));
        }
        Ok(port.with("interfaces", Datum::set(members)).insert(&mut self.transaction))
    }
}
