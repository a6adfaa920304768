//! Making the switch agree with the database and the host.
//!
//! ```text
//! rows -> Wanted -> devices -> SwitchSpec -> status in the rows -> cur_cfg
//! ```
//!
//! A pass looks at the state of things, not at what changed, and never waits: it describes the
//! devices that are open now, and runs again when more are. So any event may ask for a pass, and a
//! pass with nothing to do changes nothing. A commit that touches no setting gets no pass.

mod export;
mod file_flows;
mod identity;
mod link_protocols;
mod numbering;
mod port_types;
mod qos;
mod remarks;
mod spec;
mod status;
mod threads;
mod wanted;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{error, info, warn};
use vswitch_config::{Bridge, Config, DATABASE, PortCache};
use vswitch_ofproto::{BridgeIdentity, Surroundings, Switch};
use vswitch_packet::{Time, VlanLimit};
use vswitch_pipeline::SwitchSpec;

use self::file_flows::FileFlows;
use self::link_protocols::LinkProtocols;
use self::numbering::Numbering;
pub use self::wanted::{Wanted, interfaces};
use self::zones::Zones;
use crate::host::collectors::Collectors;
use crate::host::devices::Devices;
use crate::host::kernel_conntrack::KernelConntrackSync;
use crate::host::routes::HostNetwork;
use crate::net::endpoint::{EndpointContext, Tls};
use crate::serve::controllers::Connections;
use crate::serve::database::{Edits, SharedDatabase};
use crate::serve::managers::Managers;
use crate::serve::metrics::Warnings;

/// How often frames may cross the cables of dummy interfaces in one step of a moved clock.
const MAX_CABLE_ROUNDS: usize = 16;

/// The interfaces that controllers want up or down, by name.
pub type AdminRequests = Arc<Mutex<BTreeMap<String, bool>>>;

/// Owns all that the database configures, and knows what the last pass made of it.
pub struct Reconciler {
    switch: Arc<Switch>,
    database: Arc<SharedDatabase>,
    enable_dummy: bool,
    admin_requests: AdminRequests,

    devices: Devices,
    connections: Connections,
    managers: Managers,
    tls: Tls,
    conntrack_sync: KernelConntrackSync,
    pub file_flows: FileFlows,
    link_protocols: LinkProtocols,
    collectors: Arc<Collectors>,
    zones: Zones,

    port_cache: PortCache,
    wanted: Wanted,
    warnings: Warnings,
    spec: SwitchSpec,
    /// The `next_cfg` that the last pass saw.
    last_cfg: i64,
    /// By bridge.
    numbering: BTreeMap<String, Numbering>,
    /// Bridges that must end, even if the database has one of that name again.
    deleted: BTreeSet<String>,
    /// The faults that still stand, so that each is logged once.
    logged: BTreeSet<String>,
    statistics_at: Time,
}

impl Reconciler {
    /// Reads the database, but does not act on it yet.
    pub fn new(
        endpoints: EndpointContext,
        database: Arc<SharedDatabase>,
        mut devices: Devices,
        admin_requests: AdminRequests,
        enable_dummy: bool,
    ) -> io::Result<Self> {
        let switch = Arc::clone(&endpoints.switch);
        if database.began_empty {
            devices.keep_inherited();
        }
        let mut reconciler = Self {
            tls: endpoints.tls.clone(),
            connections: Connections::new(endpoints.clone()),
            managers: Managers::new(endpoints, Arc::clone(&database)),
            link_protocols: LinkProtocols::start(Arc::clone(&switch))?,
            collectors: Collectors::start(Arc::clone(&switch))?,
            zones: Zones::default(),
            switch,
            database,
            enable_dummy,
            admin_requests,
            devices,
            conntrack_sync: KernelConntrackSync::default(),
            file_flows: FileFlows::default(),
            port_cache: PortCache::default(),
            wanted: Wanted::default(),
            warnings: Warnings::default(),
            spec: SwitchSpec::default(),
            last_cfg: 0,
            numbering: BTreeMap::new(),
            deleted: BTreeSet::new(),
            logged: BTreeSet::new(),
            statistics_at: Time::default(),
        };
        reconciler.read_database();
        Ok(reconciler)
    }

    pub fn wanted(&self) -> &Wanted {
        &self.wanted
    }

    pub fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    /// The bridges that are running.
    pub fn spec(&self) -> &SwitchSpec {
        &self.spec
    }

    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    pub fn conntrack_sync(&self) -> &KernelConntrackSync {
        &self.conntrack_sync
    }

    pub fn collectors(&self) -> &Collectors {
        &self.collectors
    }

    pub fn connections(&mut self) -> &mut Connections {
        &mut self.connections
    }

    /// The root row lasts as long as the database does.
    pub fn database_identity(&self) -> u128 {
        self.wanted.config.uuid.map_or(0, |uuid| uuid.as_u128())
    }

    /// Tells the switch what to keep with its state.
    pub fn note_surroundings(&self, host: &HostNetwork) {
        let running =
            self.wanted.config.bridges.iter().filter(|it| !self.deleted.contains(&it.name));
        let bridges = running.filter_map(|bridge| {
            let (uuid, spent_ports) =
                (bridge.uuid.as_u128(), self.numbering.get(&bridge.name)?.spent());
            Some((bridge.name.clone(), BridgeIdentity { uuid, spent_ports }))
        });
        let (database, routing) = (self.database_identity(), host.user_routing().clone());
        self.switch.set_surroundings(Surroundings {
            database,
            routing,
            bridges: bridges.collect(),
        });
    }

    /// Keeps `numbers`, which an earlier run used, from being given to other ports.
    pub fn spend_ports(&mut self, bridge: &str, numbers: &[u16]) {
        self.numbering.entry(bridge.to_owned()).or_default().spend(numbers);
    }

    /// Takes effect at the next pass.
    pub fn request_admin_state(&self, interface: String, up: bool) {
        self.admin_requests.lock().insert(interface, up);
    }

    /// Waits until the database or a device calls for a pass, and answers the commits that need none.
    /// It may be cancelled.
    pub async fn changed(&mut self) {
        loop {
            tokio::select! {
                () = self.database.edited() => {}
                () = self.devices.progress() => return,
            }
            if self.read_database() == Edits::Settings {
                return;
            }
            self.last_cfg = self.wanted.config.next_cfg;
            self.write_cur_cfg();
            tokio::task::yield_now().await;
        }
    }

    /// Starts the poll threads, which take up no port before [`Self::start_forwarding`]. They come first, since
    /// ports may use up all descriptors.
    pub fn start_threads(&mut self) -> io::Result<()> {
        self.switch.dataplane().set_paused(true);
        self.switch.hold_link_protocols(true);
        self.configure_dataplane()
    }

    pub async fn start_forwarding(&self) {
        self.switch.dataplane().set_paused(false);
        self.switch.hold_link_protocols(false);
        if let Err(error) = self.devices.ports().start().await {
            warn!("some ports will go without the shortcut: {error}");
        }
    }

    /// Waits until every device that is wanted has opened or failed to.
    pub async fn open_devices(&mut self, host: &HostNetwork) {
        self.converge_devices(host);
        while self.devices.settled_cfg().is_some() {
            self.devices.progress().await;
            self.converge_devices(host);
        }
    }

    /// One pass.
    pub fn reconcile(&mut self, host: &HostNetwork) {
        self.read_database();
        self.tls.configure(&self.wanted.config.ssl);
        self.managers.converge(&self.wanted.config.managers);
        if let Err(cause) = self.configure_dataplane() {
            error!("cannot start new poll threads, so the old ones go on: {cause}");
        }
        self.conntrack_sync.set(self.wanted.mirrors_connections(), self.switch.dataplane());
        self.converge_devices(host);
        if !self.deleted.is_empty() {
            self.configure_switch(host);
            self.deleted.clear();
        }
        self.configure_switch(host);
        self.connections
            .start_wanted(&self.wanted.config.bridges, self.wanted.config.flow_restore_wait);
        self.devices.free_retired();
        self.switch.settle();
        self.write_status(host, false);
    }

    /// Makes the bridges, of the devices that are open.
    pub fn configure_switch(&mut self, host: &HostNetwork) {
        let spec = self.describe_switch(host);
        let changed = spec != self.spec;
        if changed {
            self.switch.configure(&spec);
            self.collectors.follow_switch();
            log_ports(&self.spec, &spec);
            self.spec = spec;
            host.copy_neighbours();
        }
        self.note_surroundings(host);
        self.link_protocols.configure(
            &self.switch,
            (&self.wanted.config, &self.spec, &self.devices),
            changed,
        );
    }

    pub fn retry_failed_devices(&mut self, host: &HostNetwork) {
        if self.devices.retry_failed() {
            self.reconcile(host);
        }
    }

    pub fn inspect_devices(&mut self, host: &HostNetwork) {
        if self.devices.inspect(host.snapshot()) {
            self.reconcile(host);
        }
    }

    /// Does at once what other threads do when it is due. For a clock that has been moved.
    pub fn catch_up(&mut self, host: &HostNetwork) {
        self.switch.sweep_connections();
        self.switch.expire();
        self.switch.wake_sessions();
        for _ in 0..MAX_CABLE_ROUNDS {
            self.switch.catch_up_link_protocols();
            if !self.devices.drain_cables() {
                break;
            }
        }
        self.collectors.send_due();
        if self.link_protocols.refresh(&self.switch) {
            self.write_status(host, false);
        }
        self.run_timers(host);
    }

    /// Does what is due by the switch's clock.
    pub fn run_timers(&mut self, host: &HostNetwork) {
        let now = self.switch.now();
        let mut bridges = self.spec.bridges.iter();
        if bridges.any(|it| it.controllers != self.connections.controllers(&it.name, now)) {
            self.reconcile(host);
        }
        if now - self.statistics_at >= self.wanted.config.stats_update_interval {
            self.statistics_at = now;
            self.switch.dataplane().sync();
            self.link_protocols.refresh(&self.switch);
            self.write_status(host, true);
        }
    }

    /// Ends every connection and closes every device. With `release`, the host gets them back.
    pub async fn shut_down(self, release: bool) {
        drop((self.connections, self.managers));
        self.devices.close_all(release).await;
    }

    fn read_database(&mut self) -> Edits {
        let mut seen = Edits::Nothing;
        let deleted = self.database.read_edits(|db, edits| {
            seen = edits;
            if edits == Edits::Settings {
                let config = Config::read_with(db, &mut self.port_cache);
                self.wanted = Wanted::new(config, self.enable_dummy, &self.wanted);
                *self.warnings.lock() = remarks::warnings(&self.wanted);
            } else if let Some(root) =
                self.wanted.config.uuid.and_then(|uuid| db.row(DATABASE, uuid))
            {
                self.wanted.config.next_cfg = root.get("next_cfg").as_integer().unwrap_or_default();
            }
        });
        self.deleted.extend(deleted);
        seen
    }

    fn configure_dataplane(&mut self) -> io::Result<()> {
        let (config, dataplane) = (&self.wanted.config, self.switch.dataplane());
        self.zones.configure(config, &dataplane.conntrack);
        self.switch.set_bundle_timeout(config.bundle_idle_timeout);
        let vlan_limit = if config.vlan_limit == 1 { VlanLimit::One } else { VlanLimit::Two };
        if dataplane.vlan_limit() != vlan_limit {
            dataplane.set_vlan_limit(vlan_limit);
        }
        dataplane.run_threads(&self.switch, threads::config(config))
    }

    fn converge_devices(&mut self, host: &HostNetwork) {
        for (name, up) in std::mem::take(&mut *self.admin_requests.lock()) {
            if !self.devices.set_admin_state(&name, up) {
                warn!("{name:?} has no device to bring up or down");
            }
        }
        self.devices.follow(host.snapshot());
        let last_cfg = std::mem::replace(&mut self.last_cfg, self.wanted.config.next_cfg);
        let (wanted, misconfigured) =
            (self.wanted.devices(&self.devices), self.wanted.misconfigured());
        // Its table is large, so it is made only once a port can use it.
        let is_of_use =
            self.devices.has_shortcut() || wanted.values().any(|it| it.backend.may_use_shortcut());
        self.devices.set_shortcut(self.wanted.config.shortcut && is_of_use);
        self.devices.set_socket_folder(&self.wanted.config.vhost_sock_dir);
        self.devices.converge(&wanted, &misconfigured, host.snapshot(), last_cfg);
    }

    /// Also ends the connections that those bridges do not ask for.
    fn describe_switch(&mut self, host: &HostNetwork) -> SwitchSpec {
        let now = self.switch.now();
        let Self { wanted, numbering, devices, connections, deleted, .. } = self;
        // A new bridge waits for its ports, so that controllers meet it with its final identity.
        let may_run = |bridge: &&Bridge| {
            numbering.contains_key(&bridge.name)
                || interfaces(bridge).all(|it| devices.is_settled(&wanted::device_name(it)))
        };
        let bridges = wanted.config.bridges.iter().filter(|it| !deleted.contains(&it.name));
        let bridges: Vec<_> = bridges.filter(may_run).collect();
        numbering.retain(|name, _| bridges.iter().any(|bridge| bridge.name == *name));

        let restore_wait = wanted.config.flow_restore_wait;
        connections.stop_unwanted(&bridges, restore_wait, now);
        let describe = |(place, bridge): (usize, &Bridge)| {
            let numbering = numbering.entry(bridge.name.clone()).or_default();
            let export = export::spec(bridge, place, host.snapshot());
            spec::bridge(
                bridge,
                devices,
                numbering,
                connections.controllers(&bridge.name, now),
                export,
            )
        };
        SwitchSpec {
            bridges: bridges.into_iter().enumerate().map(describe).collect(),
            restore_wait,
        }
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
