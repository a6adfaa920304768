//! Not reading again the ports that a commit has left alone.

use std::collections::HashMap;

use vswitch_ovsdb::{Database, Row, Uuid};

use super::{Claimed, Port, is_setting};

#[derive(Default)]
pub struct PortCache(HashMap<Uuid, Entry>);

struct Entry {
    row: Row,
    interfaces: Vec<Row>,
    /// Its QoS, and the queues of that.
    qos: Vec<Row>,
    port: Port,
}

impl PortCache {
    pub(super) fn read(&mut self, db: &Database, row: &Row, claimed: &mut Claimed) -> Port {
        let interfaces = || db.follow(row, "interfaces");
        // What is read of a port that shares an interface depends on the other port.
        if interfaces().any(|interface| claimed.0.contains(&interface.uuid())) {
            return Port::read(db, row, claimed);
        }
        let qos = || {
            db.follow(row, "qos").flat_map(|qos| [qos].into_iter().chain(db.follow(qos, "queues")))
        };
        let is_current = |entry: &&Entry| {
            reads_alike(&entry.row, row)
                && entry.interfaces.iter().zip(interfaces()).all(|(old, new)| reads_alike(old, new))
                && entry.qos.iter().zip(qos()).all(|(old, new)| reads_alike(old, new))
        };
        if let Some(entry) = self.0.get(&row.uuid()).filter(is_current) {
            claimed.0.extend(entry.interfaces.iter().map(Row::uuid));
            return entry.port.clone();
        }
        let port = Port::read(db, row, claimed);
        let entry = Entry {
            row: row.clone(),
            interfaces: interfaces().cloned().collect(),
            qos: qos().cloned().collect(),
            port: port.clone(),
        };
        self.0.insert(row.uuid(), entry);
        port
    }

    pub(super) fn retain(&mut self, claimed: &Claimed) {
        self.0.retain(|uuid, _| claimed.0.contains(uuid));
    }
}

fn reads_alike(old: &Row, new: &Row) -> bool {
    old.differences(new).all(|it| it.name != "ofport" && (it.ephemeral || !is_setting(&it.name)))
}
