//! Deleting the ports with `other_config:transient=true` after the host has booted.
//!
//! A file beside the database names the boot in which it was last used. A database without one may
//! have just come from a running OVS, so it keeps its ports.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tracing::info;
use vswitch_config::Config;
use vswitch_ovsdb::Transaction;

use crate::serve::database::SharedDatabase;

pub fn delete_transient_ports(database: &SharedDatabase, path: &Path) -> Result<()> {
    let this_boot =
        fs::read("/proc/sys/kernel/random/boot_id").context("cannot read the boot's id")?;
    let record = path.with_added_extension("boot");
    match fs::read(&record) {
        Ok(last_boot) if last_boot == this_boot => return Ok(()),
        Ok(_) => delete(database).context("cannot delete the transient ports")?,
        Err(_) => {}
    }
    fs::write(&record, this_boot).with_context(|| {
        // Half a record would make the next start look like a boot.
        let _ = fs::remove_file(&record);
        format!("cannot write {}, so transient ports will outlast a boot", record.display())
    })
}

fn delete(database: &SharedDatabase) -> Result<()> {
    database.with(|server, now| {
        let (db, mut transaction) = (server.database(), Transaction::default());
        for bridge in Config::read(db).bridges {
            let Some(row) = db.row("Bridge", bridge.uuid) else { continue };
            for port in bridge.ports.iter().filter(|port| port.transient) {
                info!("deleting the transient port {:?}", port.name);
                transaction.mutate(row, "ports", "delete", port.uuid);
            }
        }
        server.transact(&transaction, now)
    })?;
    Ok(())
}
