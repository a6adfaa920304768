//! Starting where the last run stopped, or was killed.
//!
//! A clean stop writes the state [`file`], which may outlast a reboot. In case of a crash, the run directory
//! always has a [`journal`] and the [`connections`]. Most of a restart is spent waiting for the kernel to
//! close and open devices, so the state is saved and read meanwhile, on another thread.

mod connections;
mod crashes;
mod file;
mod journal;
mod keeper;
mod load;
mod run_file;

use std::sync::Arc;

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{info, warn};
use vswitch_config::{Bridge, RunDir};
use vswitch_ofproto::saved::{self, RestoreError, SavedBridge};
use vswitch_ofproto::{BridgeIdentity, Switch};

pub use self::crashes::Crashes;
pub use self::file::StateFile;
pub use self::keeper::{ConnectionKeeper, JournalKeeper, Keeper};
use self::load::Sources;
pub use self::load::{Earlier, forget_crash_state, set_clock};
pub use self::run_file::remove_drafts;
use crate::host::routes::HostNetwork;
use crate::reconcile::Reconciler;

/// Opens the devices and makes the bridges, with any state that the last run left. No port is
/// polled yet, so no packet meets a part of it.
pub async fn resume(
    (file, dir, crashes): (&StateFile, &RunDir, &mut Crashes),
    switch: &Switch,
    reconciler: &mut Reconciler,
    host: &mut HostNetwork,
) {
    let (file, database) = (file.clone(), reconciler.database_identity());
    let sources = Sources { file, dir: dir.clone(), database, crashes: crashes.count() };
    if sources.has_any() {
        crashes.begin_probation(sources.crashes);
    }
    let dataplane = Arc::clone(switch.dataplane());
    let loading = spawn_blocking(move || sources.load(&dataplane));
    reconciler.open_devices(host).await;
    let Some(earlier) = loading.await.expect("loading does not panic") else {
        crashes.forget();
        return reconciler.configure_switch(host);
    };
    let failures = restore(earlier, switch, reconciler, host, |it| saved::restore(switch, it));
    for (name, why) in failures {
        warn!("bridge {name:?}: starting cold, as its state is stale: {why}");
    }
    switch.expire();
}

/// Makes the bridges, and has `restore` give each its state. Returns those that could not take it.
pub fn restore(
    Earlier { surroundings, mut bridges, links }: Earlier,
    switch: &Switch,
    reconciler: &mut Reconciler,
    host: &mut HostNetwork,
    mut restore: impl FnMut(SavedBridge) -> Result<usize, RestoreError>,
) -> Vec<(String, RestoreError)> {
    host.edit_user_routing(|routing| *routing = surroundings.routing);
    bridges.retain(|SavedBridge { name, .. }| {
        let BridgeIdentity { uuid, spent_ports } = &surroundings.bridges[name];
        let is_same = |it: &Bridge| it.name == *name && it.uuid.as_u128() == *uuid;
        let exists = reconciler.wanted().config.bridges.iter().any(is_same);
        match exists {
            true => reconciler.spend_ports(name, spent_ports),
            false => warn!("bridge {name:?}: its saved state is stale, as it is not running"),
        }
        exists
    });
    reconciler.configure_switch(host);
    // These come first, since a bond's buckets can go only to members that are enabled.
    for owner in switch.restore_link_protocols(links) {
        info!("the link protocol of {owner:?} starts afresh");
    }
    let mut failures = Vec::new();
    for bridge in bridges {
        let (name, has_failed_open) = (bridge.name.clone(), bridge.has_failed_open);
        match restore(bridge) {
            Ok(flows) => {
                info!("bridge {name:?}: restored {flows} flows");
                if has_failed_open {
                    reconciler.connections().stop_waiting(&name);
                }
            }
            Err(why) => failures.push((name, why)),
        }
    }
    // A bridge that had failed open must be a learning switch from its first packet.
    reconciler.configure_switch(host);
    failures
}

/// Starts to save the state. The poll threads must have stopped. If that fails, the journal stays.
pub fn save(file: StateFile, dir: RunDir, switch: Arc<Switch>) -> JoinHandle<Result<()>> {
    spawn_blocking(move || {
        let bytes = saved::save(&switch);
        file.write(&bytes)?;
        forget_crash_state(&dir);
        info!("saved {} bytes of state", bytes.len());
        Ok(())
    })
}
