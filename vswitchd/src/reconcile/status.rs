//! Telling the database how things stand.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

use tracing::warn;
use vswitch_config::{Bridge, Controller, DATABASE, Interface, InterfaceType, Manager, Port};
use vswitch_netdev::host::Address;
use vswitch_ofproto::{BridgeStatus, InterfaceStatus};
use vswitch_openflow::message::{PortStats, Role};
use vswitch_ovsdb::{Database, Datum, Row, Transaction, Uuid};
use vswitch_pipeline::{BridgeSpec, FromFlow, InterfaceKind, InterfaceSpec};
use vswitch_protocols::spanning_tree::{PortStatus as TreePort, Status as Tree};

use super::Reconciler;
use super::link_protocols::columns;
use super::wanted::{self, Condition, condition};
use crate::features::FEATURES;
use crate::host::devices::Device;
use crate::host::routes::HostNetwork;
use crate::net::endpoint::Status;
use crate::{OVS_VERSION, VERSION};

/// The columns that mean something only while an interface works.
const LIVE_COLUMNS: [&str; 8] = [
    "admin_state",
    "duplex",
    "ifindex",
    "link_resets",
    "link_speed",
    "link_state",
    "mac_in_use",
    "mtu",
];

type Values = Vec<(&'static str, Datum)>;
type StatusMap = Vec<(&'static str, String)>;

impl Reconciler {
    /// Without `statistics`, only rows that have no counters yet get them.
    pub(super) fn write_status(&mut self, host: &HostNetwork, statistics: bool) {
        let statuses = self.switch.status();
        let faults = self.write(|db| Report::new(self, host, db, statistics).everything(&statuses));
        faults.difference(&self.logged).for_each(|fault| warn!("{fault}"));
        self.logged = faults;
    }

    /// For when nothing else has changed.
    pub(super) fn write_cur_cfg(&self) {
        let faults = self.write(|db| {
            let mut writes = Writes::default();
            let root = self.wanted.config.uuid.and_then(|uuid| db.row(DATABASE, uuid));
            root.into_iter()
                .for_each(|root| writes.set(root, vec![("cur_cfg", self.cur_cfg(root).into())]));
            writes
        });
        faults.iter().for_each(|fault| warn!("{fault}"));
    }

    /// The newest configuration that is wholly in effect.
    fn cur_cfg(&self, root: &Row) -> i64 {
        let written = root.get("cur_cfg").as_integer().unwrap_or_default();
        match self.connections.is_starting() {
            true => written,
            false => {
                self.devices.settled_cfg().map_or(self.wanted.config.next_cfg, |it| it.max(written))
            }
        }
    }

    /// Returns the faults.
    fn write(&self, describe: impl FnOnce(&Database) -> Writes) -> BTreeSet<String> {
        self.database.with(|server, now| {
            let Writes { ephemeral, durable, mut faults } = describe(server.database());
            // `cur_cfg` and `ofport` are what clients wait for, so they come last.
            for transaction in [ephemeral, durable].iter().filter(|it| !it.is_empty()) {
                if let Err(error) = server.transact(transaction, now) {
                    faults.insert(format!("cannot write to the database: {error}"));
                }
            }
            faults
        })
    }
}

#[derive(Default)]
struct Writes {
    ephemeral: Transaction,
    /// What goes to the file.
    durable: Transaction,
    /// For the log.
    faults: BTreeSet<String>,
}

impl Writes {
    fn set(&mut self, row: &Row, values: Values) {
        let is_ephemeral = |name| row.table().column(name).is_some_and(|it| it.ephemeral);
        let changed = values.into_iter().filter(|(name, value)| row.get(name) != value);
        let (ephemeral, durable): (Values, Values) =
            changed.partition(|(name, _)| is_ephemeral(*name));
        self.ephemeral.update(row, ephemeral);
        self.durable.update(row, durable);
    }
}

struct Report<'a> {
    reconciler: &'a Reconciler,
    host: &'a HostNetwork,
    db: &'a Database,
    statistics: bool,
    /// The running interfaces, by name.
    specs: HashMap<&'a str, &'a InterfaceSpec>,
    writes: Writes,
}

impl<'a> Report<'a> {
    fn new(
        reconciler: &'a Reconciler,
        host: &'a HostNetwork,
        db: &'a Database,
        statistics: bool,
    ) -> Self {
        let ports = reconciler.spec.bridges.iter().flat_map(|bridge| &bridge.ports);
        let specs = ports.flat_map(|port| &port.interfaces).map(|it| (it.name.as_str(), it));
        Self { reconciler, host, db, statistics, specs: specs.collect(), writes: Writes::default() }
    }

    fn everything(mut self, statuses: &[BridgeStatus]) -> Writes {
        let reconciler = self.reconciler;
        for bridge in &reconciler.wanted.config.bridges {
            let spec = reconciler.spec.bridges.iter().find(|it| it.name == bridge.name);
            let status = statuses.iter().find(|it| it.name == bridge.name);
            let Some((spec, status)) = spec.zip(status) else { continue };
            self.bridge(bridge, spec);
            let live = status.interfaces.iter().map(|it| (it.desc.name.as_str(), it)).collect();
            let tree = reconciler.link_protocols.statuses.trees.get(&bridge.name);
            let parts =
                tree.iter().flat_map(|&tree| tree.ports.iter().map(move |port| (tree, port)));
            let parts: HashMap<_, _> = parts.map(|part| (&part.1.spec.link, part)).collect();
            for port in &bridge.ports {
                let part = port.interfaces.first().and_then(|only| parts.get(&only.name));
                self.port(port, part.copied(), &live);
            }
            for mirror in &bridge.mirrors {
                let counted =
                    status.mirrors.iter().find(|(name, _)| *name == mirror.uuid.to_string());
                let sent = counted.map(|&(_, tally)| tally).unwrap_or_default();
                let counters = [("tx_packets", Some(sent.packets)), ("tx_bytes", Some(sent.bytes))];
                self.count("Mirror", mirror.uuid, counters);
            }
        }
        reconciler.wanted.refused.iter().for_each(|(bridge, why)| self.refused_bridge(bridge, why));
        self.root();
        self.writes
    }

    fn set(&mut self, table: &str, uuid: Uuid, values: Values) {
        self.db
            .row(table, uuid)
            .into_iter()
            .zip([values])
            .for_each(|(row, it)| self.writes.set(row, it));
    }

    fn count(
        &mut self,
        table: &str,
        uuid: Uuid,
        counters: impl IntoIterator<Item = (&'static str, Option<u64>)>,
    ) {
        if self.statistics
            || self.db.row(table, uuid).is_some_and(|it| it.get("statistics").is_empty())
        {
            let known =
                counters.into_iter().filter_map(|(name, count)| Some((name, count? as i64)));
            self.set(table, uuid, vec![("statistics", Datum::map(known))]);
        }
    }

    /// Logs `faults`, and returns them as one text.
    fn note(&mut self, what: &str, name: &str, faults: &[impl Display]) -> Option<String> {
        self.writes.faults.extend(faults.iter().map(|fault| format!("{what} {name:?}: {fault}")));
        let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
        (!faults.is_empty()).then(|| faults.join("; "))
    }

    fn unsupported(&mut self, what: &str, name: &str, reports: &[String]) -> StatusMap {
        self.note(what, name, reports).map(|text| ("unsupported", text)).into_iter().collect()
    }

    fn root(&mut self) {
        let config = &self.reconciler.wanted.config;
        self.note("table", DATABASE, &config.unsupported);
        if let Some(ssl) = &config.ssl {
            self.note("table", "SSL", &ssl.unsupported);
        }
        config.managers.iter().for_each(|manager| self.manager(manager));
        let vlans = [("max_vlan_headers", config.vlan_limit.to_string())];
        for datapath in &config.datapaths {
            self.note("table", "Datapath", &datapath.unsupported);
            let features = FEATURES.iter().map(|it| (it.capability, it.support.in_database()));
            let capabilities = Datum::map(features.chain(vlans.clone()));
            let values = vec![("capabilities", capabilities), ("datapath_version", VERSION.into())];
            self.set("Datapath", datapath.uuid, values);
        }
        let Some(root) = config.uuid.and_then(|uuid| self.db.row(DATABASE, uuid)) else { return };
        let datapath_types = wanted::datapath_types(self.reconciler.enable_dummy);
        let values = vec![
            ("cur_cfg", self.reconciler.cur_cfg(root).into()),
            ("ovs_version", OVS_VERSION.into()),
            ("system_type", "vswitch".into()),
            ("system_version", VERSION.into()),
            ("datapath_types", Datum::set(datapath_types.iter().copied())),
            ("iface_types", Datum::set(InterfaceType::WORDS.iter().copied())),
        ];
        self.set(DATABASE, root.uuid(), values);
    }

    fn bridge(&mut self, bridge: &Bridge, spec: &BridgeSpec) {
        let mut status = self.unsupported("bridge", &bridge.name, &bridge.unsupported);
        let mistyped = self.reconciler.wanted.mistyped.get(&bridge.uuid);
        let mistyped = self.note("bridge", &bridge.name, mistyped.as_slice());
        let management = self.reconciler.connections.management_fault(&bridge.name);
        // Without a row of its own, the local interface has nowhere else to say what is wrong.
        let rowless = wanted::interfaces(bridge).find(|it| it.uuid.is_nil());
        let local = rowless.and_then(|it| match condition(it, &self.reconciler.devices) {
            Condition::Failed(fault) => Some(format!("local interface: {fault}")),
            Condition::Ready(device) => device?.shortcomings().next(),
            Condition::Opening => None,
        });
        status.extend(mistyped.or(management).or(local).map(|fault| ("error", fault)));
        let tree = self.reconciler.link_protocols.statuses.trees.get(&bridge.name);
        let mut values = columns::of_bridge(tree, status);
        values.push(("datapath_id", format!("{:016x}", spec.datapath_id).into()));
        values.push(("datapath_version", "<built-in>".into()));
        self.set("Bridge", bridge.uuid, values);
        bridge.controllers.iter().for_each(|controller| self.controller(bridge, controller));
    }

    fn refused_bridge(&mut self, bridge: &Bridge, why: &str) {
        self.note("bridge", &bridge.name, &[why]);
        let values =
            vec![("datapath_id", Datum::default()), ("status", Datum::map([("error", why)]))];
        self.set("Bridge", bridge.uuid, values);
        wanted::interfaces(bridge).for_each(|interface| self.failed_interface(interface, why));
        bridge.controllers.iter().for_each(|controller| self.controller(bridge, controller));
    }

    fn controller(&mut self, bridge: &Bridge, controller: &Controller) {
        let mut map = self.unsupported("controller", &controller.target, &controller.unsupported);
        let status = self.reconciler.connections.status(&bridge.name, &controller.target);
        map.extend(Status::describe(status.as_ref(), self.reconciler.switch.now()));
        let role = status.and_then(|it| it.peers.first().copied()).map(|role| match role {
            Role::Equal => "other",
            Role::Primary => "master",
            Role::Secondary => "slave",
        });
        let values = vec![
            ("is_connected", role.is_some().into()),
            ("role", Datum::set(role)),
            ("status", Datum::map(map)),
        ];
        self.set("Controller", controller.uuid, values);
    }

    fn manager(&mut self, manager: &Manager) {
        let mut map = self.unsupported("manager", &manager.target, &manager.unsupported);
        let status = self.reconciler.managers.status(&manager.target);
        map.extend(Status::describe(status.as_ref(), self.reconciler.switch.now()));
        let connected = status.is_some_and(|it| !it.peers.is_empty());
        let values = vec![("is_connected", connected.into()), ("status", Datum::map(map))];
        self.set("Manager", manager.uuid, values);
    }

    fn port(
        &mut self,
        port: &Port,
        part: Option<(&Tree, &TreePort)>,
        live: &HashMap<&str, &InterfaceStatus>,
    ) {
        let mut members = port.interfaces.iter().filter_map(|it| live.get(it.name.as_str()));
        let active =
            members.find(|it| it.bond_active == Some(true)).map(|it| it.desc.mac.to_string());
        let status = self.unsupported("port", &port.name, &port.unsupported);
        let mut values = columns::of_port(part, status, self.reconciler.switch.now());
        values.push(("bond_active_slave", Datum::set(active)));
        self.set("Port", port.uuid, values);

        for interface in &port.interfaces {
            let name = interface.name.as_str();
            let fault = match (condition(interface, &self.reconciler.devices), live.get(name)) {
                (Condition::Opening, _) => continue,
                (Condition::Failed(fault), _) => fault,
                (Condition::Ready(_), None) => "the bridge has no free port number",
                (Condition::Ready(device), Some(status)) => {
                    self.interface(port, interface, self.specs[name], device);
                    self.count("Interface", interface.uuid, counters(&status.stats));
                    continue;
                }
            };
            self.note("interface", name, &[fault]);
            self.failed_interface(interface, fault);
        }
    }

    fn failed_interface(&mut self, interface: &Interface, fault: &str) {
        let error = format!("could not open network device {} ({fault})", interface.name);
        let mut values = vec![("ofport", (-1).into()), ("error", error.into())];
        values.extend(LIVE_COLUMNS.map(|column| (column, Datum::default())));
        values.extend(["status", "statistics"].map(|it| (it, Datum::map(StatusMap::new()))));
        values.extend(columns::of_interface(None, None));
        self.set("Interface", interface.uuid, values);
    }

    fn interface(
        &mut self,
        port: &Port,
        interface: &Interface,
        spec: &InterfaceSpec,
        device: Option<&Device>,
    ) {
        let mut status = self.unsupported("interface", &interface.name, &interface.unsupported);
        status.extend(device.map(|device| ("io", device.method().to_owned())));
        status.extend(device.and_then(Device::shortcut_status).map(|it| ("shortcut", it)));
        status.extend(device.into_iter().flat_map(Device::guest_status));
        let mut shortcomings: Vec<_> = device.into_iter().flat_map(Device::shortcomings).collect();
        shortcomings.extend(self.reconciler.devices.stranded_address(&interface.name, self.host.snapshot()).map(
            |Address { ip, prefix_len, .. }| {
                format!(
                    "the host cannot use its address {ip}/{prefix_len} while the device is a port; \
                     move the address to the bridge's interface"
                )
            },
        ));
        status.extend(
            self.note("interface", &interface.name, &shortcomings).map(|it| ("warning", it)),
        );
        let mut error = None;
        match &spec.kind {
            InterfaceKind::Patch { peer } => error = self.patch_fault(&spec.name, peer),
            InterfaceKind::Tunnel(tunnel) => status.extend(self.egress(tunnel.remote)),
            _ => {}
        }

        let own = device.filter(|_| !matches!(spec.kind, InterfaceKind::Tunnel(_)));
        let speed = own.and_then(|device| device.link.speed);
        let mut values = vec![
            ("ofport", spec.number.to_u16().into()),
            ("error", Datum::set(error)),
            ("admin_state", up_or_down(spec.admin_up).into()),
            ("duplex", Datum::set(speed.map(|it| if it.full_duplex { "full" } else { "half" }))),
            ("ifindex", own.map_or(0, |device| device.link.index).into()),
            ("link_resets", own.map_or(0, |device| device.link_resets).into()),
            ("link_speed", Datum::set(speed.map(|it| i64::from(it.megabits) * 1_000_000))),
            ("link_state", up_or_down(spec.carrier).into()),
            ("mac_in_use", spec.mac.to_string().into()),
            ("mtu", Datum::set(own.map(|device| device.link.mtu))),
            ("status", Datum::map(status)),
        ];
        let links = &self.reconciler.link_protocols.statuses;
        let member = links.bonds.get(&port.name).and_then(|bond| bond.member(&interface.name));
        values.extend(columns::of_interface(links.bfd.get(&interface.name), member));
        self.set("Interface", interface.uuid, values);
    }

    fn patch_fault(&self, name: &str, peer: &str) -> Option<String> {
        let points_back =
            |it: &&InterfaceSpec| matches!(&it.kind, InterfaceKind::Patch { peer } if peer == name);
        let usable = name != peer && self.specs.get(peer).is_some_and(points_back);
        (!usable).then(|| {
            format!("No usable peer '{peer}' exists: add a patch port whose peer is '{name}'.")
        })
    }

    /// The interface by which a tunnel with a fixed peer leaves.
    fn egress(&self, remote: FromFlow<std::net::IpAddr>) -> StatusMap {
        let FromFlow::Fixed(remote) = remote else { return Vec::new() };
        let Some(route) = self.host.routes().route(remote) else { return Vec::new() };
        let ours = self.specs.get(route.device.as_str()).map(|it| it.carrier);
        let hosts = || Some(self.host.snapshot().link_named(&route.device)?.carrier);
        let carrier = up_or_down(ours.or_else(hosts) == Some(true));
        vec![
            ("tunnel_egress_iface", route.device.clone()),
            ("tunnel_egress_iface_carrier", carrier.to_owned()),
        ]
    }
}

fn up_or_down(up: bool) -> &'static str {
    if up { "up" } else { "down" }
}

fn counters(PortStats { rx, tx, .. }: &PortStats) -> [(&'static str, Option<u64>); 8] {
    [
        ("rx_packets", rx.packets),
        ("rx_bytes", rx.bytes),
        ("rx_dropped", rx.dropped),
        ("rx_errors", rx.errors),
        ("tx_packets", tx.packets),
        ("tx_bytes", tx.bytes),
        ("tx_dropped", tx.dropped),
        ("tx_errors", tx.errors),
    ]
}
