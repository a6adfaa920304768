//! Making the switch agree with the database and the host.
//!
//! ```text
//! rows -> Wanted -> devices -> SwitchSpec -> status in the rows -> cur_cfg
//! ```
//!
//! A pass looks at the state of things, not at what changed, and never waits: it describes the
//! devices that are open now, and runs again when more are. So any event may ask for a pass, and a
//! pass with nothing to do changes nothing.

mod bfd;
mod identity;
mod numbering;
mod spec;
mod wanted;
mod write_back;

use std::collections::{BTreeMap, BTreeSet};

use bfd::BfdSessions;
use numbering::Numbering;
use tracing::{error, info, warn};
use vswitch_config::Bridge;
use vswitch_dataplane::ThreadConfig;
use vswitch_ofproto::SwitchSpec;
use vswitch_packet::{Time, VlanLimit};
pub use wanted::{Wanted, interfaces};

use crate::daemon::Daemon;

/// What the last pass worked from, and what it made of it.
#[derive(Default)]
pub struct Reconciled {
    /// The database's generation, of which `wanted` is a reading.
    pub generation: u64,
    pub wanted: Wanted,
    pub spec: SwitchSpec,
    pub bfd: BfdSessions,
    /// The `next_cfg` that the last pass saw.
    last_cfg: i64,
    /// By bridge.
    pub numbering: BTreeMap<String, Numbering>,
    /// The faults that still stand, so that each is logged once.
    logged: BTreeSet<String>,
    statistics_at: Time,
}

impl Daemon {
    pub fn read_database(&mut self) {
        self.reconciled.generation = self.database.generation();
        let wanted = &mut self.reconciled.wanted;
        *wanted = Wanted::read(&self.database.read(), self.enable_dummy, wanted);
    }

    /// Waits until every device that is wanted has opened or failed to.
    pub async fn open_devices(&mut self) {
        self.converge_devices();
        while self.devices.settled_cfg().is_some() {
            self.devices.progress().await;
            self.converge_devices();
        }
    }

    pub fn reconcile(&mut self) {
        if self.database.generation() != self.reconciled.generation {
            self.read_database();
        }
        self.tls.configure(&self.reconciled.wanted.config.ssl);
        self.managers.converge(&self.reconciled.wanted.config.managers);
        self.configure_dataplane();
        self.mirroring.set(self.reconciled.wanted.mirrors_connections(), &self.switch.dataplane);
        self.converge_devices();
        self.configure_switch();
        self.devices.free_retired();
        self.write_back(false);
    }

    /// Makes the bridges, of the devices that are open.
    pub fn configure_switch(&mut self) {
        let spec = self.describe_switch();
        let changed = spec != self.reconciled.spec;
        if changed {
            self.switch.configure(&spec);
            log_ports(&self.reconciled.spec, &spec);
            self.reconciled.spec = spec;
            self.copy_neighbours();
        }
        self.configure_bfd(changed);
    }

    /// Writes the counters to the database if that is due.
    pub fn refresh_statistics(&mut self) {
        let now = self.now();
        if now - self.reconciled.statistics_at
            >= self.reconciled.wanted.config.stats_update_interval
        {
            self.reconciled.statistics_at = now;
            self.switch.dataplane.sync();
            self.write_back(true);
        }
    }

    fn configure_dataplane(&self) {
        let (config, dataplane) = (&self.reconciled.wanted.config, &self.switch.dataplane);
        let vlan_limit = if config.vlan_limit == 1 { VlanLimit::One } else { VlanLimit::Two };
        if dataplane.vlan_limit() != vlan_limit {
            dataplane.set_vlan_limit(vlan_limit);
        }
        let threads = ThreadConfig {
            cpus: config.pmd_cpus.clone(),
            spin: config.pmd_sleep_max.is_some_and(|longest| longest.is_zero()),
            flow_limit: config.flow_limit.unwrap_or(ThreadConfig::default().flow_limit),
        };
        if let Err(cause) = dataplane.run_threads(&self.switch, threads) {
            error!("cannot start the poll threads: {cause}");
        }
    }

    fn converge_devices(&mut self) {
        for (name, up) in std::mem::take(&mut *self.admin_requests.lock()) {
            if !self.devices.set_admin_state(&name, up) {
                warn!("{name:?} has no device to bring up or down");
            }
        }
        let (Reconciled { wanted, last_cfg, .. }, host) =
            (&mut self.reconciled, self.host.snapshot());
        self.devices.follow(host);
        let last_cfg = std::mem::replace(last_cfg, wanted.config.next_cfg);
        self.devices.converge(
            &wanted.devices(&self.devices),
            &wanted.misconfigured(),
            host,
            last_cfg,
        );
    }

    /// Also starts and stops the connections of the bridges that it describes.
    fn describe_switch(&mut self) -> SwitchSpec {
        let now = self.now();
        let Reconciled { wanted, numbering, .. } = &mut self.reconciled;
        // A new bridge waits for its ports, so that controllers meet it with its final identity.
        let may_run = |bridge: &&Bridge| {
            numbering.contains_key(&bridge.name)
                || interfaces(bridge).all(|it| self.devices.is_settled(&wanted::device_name(it)))
        };
        let bridges: Vec<_> = wanted.config.bridges.iter().filter(may_run).collect();
        numbering.retain(|name, _| bridges.iter().any(|bridge| bridge.name == *name));

        let restore_wait = wanted.config.flow_restore_wait;
        self.connections.converge(&bridges, restore_wait, now);
        let describe = |bridge: &Bridge| {
            let numbering = numbering.entry(bridge.name.clone()).or_default();
            let controllers = self.connections.controllers(&bridge.name, now);
            spec::bridge(bridge, &self.devices, numbering, controllers)
        };
        SwitchSpec { bridges: bridges.into_iter().map(describe).collect(), restore_wait }
    }
}

fn log_ports(old: &SwitchSpec, new: &SwitchSpec) {
    fn places(spec: &SwitchSpec) -> BTreeSet<(&str, &str, u16)> {
        let places = spec.bridges.iter().flat_map(|bridge| {
            let interfaces = bridge.ports.iter().flat_map(|port| &port.interfaces);
            interfaces.map(|it| (bridge.name.as_str(), it.name.as_str(), it.number.to_u16()))
        });
        places.collect()
    }
    let (old, new) = (places(old), places(new));
    for (bridge, name, number) in old.difference(&new) {
        info!("bridge {bridge:?}: removed interface {name:?} from port {number}");
    }
    for (bridge, name, number) in new.difference(&old) {
        info!("bridge {bridge:?}: added interface {name:?} as port {number}");
    }
}
