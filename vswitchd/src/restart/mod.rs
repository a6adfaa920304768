//! Starting where the last run stopped.
//!
//! Nothing is forwarded from the stop of one run's poll threads to the start of the next's. Most of
//! that gap is spent waiting for the kernel to close and open devices, so the state is saved and
//! read meanwhile, on another thread.

mod file;

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
pub use file::StateFile;
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{info, warn};
use vswitch_config::Bridge;
use vswitch_dataplane::Dataplane;
use vswitch_ofproto::Switch;
use vswitch_ofproto::saved::{self, BridgeContext, SaveContext, SavedBridge, SavedState};

use crate::host::routes::HostNetwork;
use crate::reconcile::Reconciler;

/// Opens the devices and makes the bridges, with any state that was saved in `file`. No port is
/// polled yet, so no packet meets a part of it.
pub async fn resume(
    file: &StateFile,
    switch: &Switch,
    reconciler: &mut Reconciler,
    host: &mut HostNetwork,
) {
    let (file, database) = (file.clone(), database_identity(reconciler));
    let dataplane = Arc::clone(switch.dataplane());
    let loading = spawn_blocking(move || load(&file, database, &dataplane));
    reconciler.open_devices(host).await;
    let Some((context, mut bridges)) = loading.await.expect("loading does not panic") else {
        return;
    };
    host.edit_user_routing(|routing| *routing = context.routing);
    bridges.retain(|SavedBridge { name, .. }| {
        let BridgeContext { uuid, spent_ports } = &context.bridges[name];
        let is_same = |it: &Bridge| it.name == *name && it.uuid.as_u128() == *uuid;
        let exists = reconciler.wanted().config.bridges.iter().any(is_same);
        match exists {
            true => reconciler.spend_ports(name, spent_ports),
            false => warn!("bridge {name:?}: its saved state is stale, as it is not running"),
        }
        exists
    });
    reconciler.configure_switch(host);
    bridges.into_iter().for_each(|bridge| restore(bridge, switch, reconciler));
    switch.expire();
}

/// Starts to save the state. The poll threads must have stopped.
pub fn save(
    file: StateFile,
    switch: Arc<Switch>,
    reconciler: &Reconciler,
    host: &HostNetwork,
) -> JoinHandle<Result<()>> {
    let bridges = reconciler.wanted().config.bridges.iter().filter_map(|bridge| {
        let spent_ports = reconciler.spent_ports(&bridge.name)?;
        Some((bridge.name.clone(), BridgeContext { uuid: bridge.uuid.as_u128(), spent_ports }))
    });
    let context = SaveContext {
        database: database_identity(reconciler),
        date: SystemTime::now(),
        routing: host.user_routing().clone(),
        bridges: bridges.collect(),
    };
    spawn_blocking(move || {
        let bytes = saved::save(&switch, &context);
        file.write(&bytes).inspect(|()| info!("saved {} bytes of state", bytes.len()))
    })
}

fn restore(bridge: SavedBridge, switch: &Switch, reconciler: &mut Reconciler) {
    let (name, has_failed_open) = (bridge.name.clone(), bridge.has_failed_open);
    match saved::restore(switch, bridge) {
        Ok(flows) => info!("bridge {name:?}: restored {flows} flows"),
        Err(why) => return warn!("bridge {name:?}: starting cold, as its state is stale: {why}"),
    }
    if has_failed_open {
        reconciler.connections().stop_waiting(&name);
    }
}

/// The root row lasts as long as the database does.
fn database_identity(reconciler: &Reconciler) -> u128 {
    reconciler.wanted().config.uuid.map_or(0, |uuid| uuid.as_u128())
}

/// Restores the clock and the connections, and returns the rest.
fn load(
    file: &StateFile,
    database: u128,
    dataplane: &Dataplane,
) -> Option<(SaveContext, Vec<SavedBridge>)> {
    let (SavedState { context, clock, bridges, connections }, age) = file.take(database)?;
    dataplane.clock.warp(clock + age - dataplane.clock.now());
    let count = dataplane.conntrack.restore(connections, dataplane.clock.now());
    info!("restored {count} connections, from state that was saved {age:.1?} ago");
    Some((context, bridges))
}
