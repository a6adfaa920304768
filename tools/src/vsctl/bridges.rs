//! Bridges as ovs-vsctl sees them. A fake one is a VLAN of another, and is recorded as a port of that.

use anyhow::{Context, Result};
use vswitch_ovsdb::{Database, Row};

#[derive(Clone, Copy)]
pub(super) struct Bridge<'a> {
    db: &'a Database,
    /// Of a fake bridge, its parent's.
    pub row: &'a Row,
    /// The port that stands for a fake bridge.
    pub fake: Option<&'a Row>,
}

impl<'a> Bridge<'a> {
    pub fn all(db: &'a Database) -> impl Iterator<Item = Self> {
        db.rows("Bridge").flat_map(move |row| {
            let fakes = db.follow(row, "ports").filter(|port| is_fake(port)).map(Some);
            fakes.chain([None]).map(move |fake| Self { db, row, fake })
        })
    }

    pub fn named(db: &'a Database, name: &str) -> Result<Self> {
        Self::all(db)
            .find(|it| it.name() == name)
            .with_context(|| format!("no bridge named {name}"))
    }

    /// The one that has the port or the interface `name`.
    pub fn holding(db: &'a Database, table: &str, name: &str) -> Option<Self> {
        let uuid = db.find(table, "name", name)?.uuid();
        let is_or_has = |port: &&Row| {
            port.uuid() == uuid || port.get("interfaces").uuids().any(|it| it == uuid)
        };
        let port = db.rows("Port").find(is_or_has)?;
        Self::all(db).find(|bridge| bridge.ports().iter().any(|it| it.uuid() == port.uuid()))
    }

    pub fn name(self) -> &'a str {
        self.fake.unwrap_or(self.row).name()
    }

    pub fn vlan(self) -> Option<i64> {
        self.fake?.get("tag").as_integer()
    }

    /// Its local port is among them, and those of its fake bridges are not.
    pub fn ports(self) -> Vec<&'a Row> {
        let ports = || self.db.follow(self.row, "ports");
        let tag = |port: &Row| port.get("tag").as_integer();
        let taken = Vec::from_iter(ports().filter(|port| is_fake(port)).map(tag));
        let is_own = |port: &&Row| match self.fake {
            Some(fake) => tag(port) == tag(fake),
            None => !taken.contains(&tag(port)),
        };
        ports().filter(is_own).collect()
    }
}

fn is_fake(port: &Row) -> bool {
    port.get("fake_bridge").as_bool() == Some(true) && !port.get("tag").is_empty()
}
