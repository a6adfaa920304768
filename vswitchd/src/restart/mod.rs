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
use vswitch_ofproto::{BridgeCircumstances, Circumstances, SavedBridge, SavedState};

use crate::daemon::Daemon;

impl Daemon {
    /// Opens the devices and makes the bridges, with any state that was saved. No poll thread runs
    /// yet, so no packet meets a part of it.
    pub async fn resume(&mut self) {
        let (file, database) = (self.state_file.clone(), self.database_identity());
        let dataplane = Arc::clone(&self.switch.dataplane);
        let loading = spawn_blocking(move || load(&file, database, &dataplane));
        self.open_devices().await;
        let Some((circumstances, mut bridges)) = loading.await.expect("loading does not panic")
        else {
            return;
        };
        self.routes.user = circumstances.routing;
        self.follow_routes();
        bridges.retain(|SavedBridge { name, .. }| {
            let BridgeCircumstances { uuid, spent_ports } = &circumstances.bridges[name];
            let is_same = |it: &Bridge| it.name == *name && it.uuid.as_u128() == *uuid;
            let exists = self.reconciled.wanted.config.bridges.iter().any(is_same);
            match exists {
                true => {
                    self.reconciled.numbering.entry(name.clone()).or_default().spend(spent_ports)
                }
                false => warn!("bridge {name:?}: its saved state is stale, as it is not running"),
            }
            exists
        });
        self.configure_switch();
        bridges.into_iter().for_each(|bridge| self.restore(bridge));
        self.switch.expire();
    }

    /// Starts to save the state. The poll threads must have stopped.
    pub fn save(&self) -> JoinHandle<Result<()>> {
        let running = self.reconciled.wanted.config.bridges.iter();
        let bridges = running.filter_map(|bridge| {
            let spent_ports = self.reconciled.numbering.get(&bridge.name)?.spent();
            Some((
                bridge.name.clone(),
                BridgeCircumstances { uuid: bridge.uuid.as_u128(), spent_ports },
            ))
        });
        let circumstances = Circumstances {
            database: self.database_identity(),
            date: SystemTime::now(),
            routing: self.routes.user.clone(),
            bridges: bridges.collect(),
        };
        let (switch, file) = (Arc::clone(&self.switch), self.state_file.clone());
        spawn_blocking(move || {
            let bytes = switch.save(&circumstances);
            file.write(&bytes).inspect(|()| info!("saved {} bytes of state", bytes.len()))
        })
    }

    fn restore(&mut self, bridge: SavedBridge) {
        let (name, has_failed_open) = (bridge.name.clone(), bridge.has_failed_open);
        match self.switch.restore(bridge) {
            Ok(flows) => info!("bridge {name:?}: restored {flows} flows"),
            Err(why) => {
                return warn!("bridge {name:?}: starting cold, as its state is stale: {why}");
            }
        }
        if has_failed_open {
            self.connections.stop_waiting(&name);
        }
    }

    /// The root row lasts as long as the database does.
    fn database_identity(&self) -> u128 {
        self.reconciled.wanted.config.uuid.map_or(0, |uuid| uuid.as_u128())
    }
}

/// Restores the clock and the connections, and returns the rest.
fn load(
    file: &StateFile,
    database: u128,
    dataplane: &Dataplane,
) -> Option<(Circumstances, Vec<SavedBridge>)> {
    let (SavedState { circumstances, clock, bridges, connections }, age) = file.take(database)?;
    dataplane.clock.warp(clock + age - dataplane.clock.now());
    let count = dataplane.conntrack.restore(connections, dataplane.clock.now());
    info!("restored {count} connections, from state that was saved {age:.1?} ago");
    Some((circumstances, bridges))
}
