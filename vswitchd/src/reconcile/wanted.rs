//! From what the database says to what the daemon will attempt, and the devices that this takes.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use vswitch_config::{Bridge, Config, DummyOptions, Interface, InterfaceKind, Port};
use vswitch_conntrack::Scope;
use vswitch_openflow::{Subfield, Version};
use vswitch_ovsdb::Uuid;
use vswitch_packet::Mac;
use vswitch_pipeline::MirrorSpec;

use super::port_types::{PortType, Role, is_dummy, is_name_of_tunnel_device};
use super::{identity, qos, threads};
use crate::host::devices::{Backend, DEFAULT_MTU, Device, Devices, Settings, WantedDevice};

/// The configuration, with every bridge's local interface, and with the faults that show only
/// when rows are seen together.
#[derive(Default)]
pub struct Wanted {
    pub config: Config,
    /// Bridges that cannot run, with the reason.
    pub refused: Vec<(Bridge, String)>,
    /// Running bridges that go on with their last good `datapath_type`, with what is wrong.
    pub mistyped: HashMap<Uuid, String>,
}

impl Wanted {
    pub fn new(mut config: Config, enable_dummy: bool, last: &Self) -> Self {
        let (mut refused, mut mistyped) = (Vec::new(), HashMap::new());
        for mut bridge in std::mem::take(&mut config.bridges) {
            let running = last.config.bridges.iter().find(|it| it.uuid == bridge.uuid);
            match (check_bridge(&bridge, enable_dummy), running) {
                (Ok(()), _) => config.bridges.push(bridge),
                (Err(fault), Some(running)) => {
                    mistyped.insert(bridge.uuid, format!("{fault}; the bridge runs as before"));
                    bridge.datapath_type.clone_from(&running.datapath_type);
                    config.bridges.push(bridge);
                }
                (Err(fault), None) => refused.push((bridge, fault)),
            }
        }
        let bridge_names = config.bridges.iter().map(|bridge| bridge.name.clone()).collect();
        for bridge in &mut config.bridges {
            report_limits(bridge);
            add_local_port(bridge);
            refuse_paths(bridge, enable_dummy);
            qos::report_missing_queues(bridge);
            for interface in bridge.ports.iter_mut().flat_map(|port| &mut port.interfaces) {
                check_interface(interface, &bridge.name, &bridge_names);
            }
        }
        refuse_twin_tunnels(&mut config);
        threads::check_processors(&mut config);
        Self { config, refused, mistyped }
    }

    /// The interfaces that a mistake in the database keeps from opening.
    pub fn misconfigured(&self) -> HashSet<&str> {
        let refused = self.refused.iter().map(|(bridge, _)| bridge);
        let faulty = self.config.bridges.iter().flat_map(interfaces).filter(|it| it.kind.is_err());
        let named = faulty.chain(refused.clone().flat_map(interfaces)).map(|it| it.name.as_str());
        named.chain(refused.map(|bridge| bridge.name.as_str())).collect()
    }

    pub fn mirrors_connections(&self) -> Option<Scope> {
        let config = &self.config;
        let scope = if config.kernel_conntrack_mirror_all { Scope::All } else { Scope::Deletable };
        (config.kernel_conntrack_mirror && !config.bridges.iter().all(is_dummy)).then_some(scope)
    }

    /// By the names of their data plane ports.
    pub fn devices(&self, devices: &Devices) -> BTreeMap<String, WantedDevice> {
        let mut wants = BTreeMap::new();
        // Dummy bridges come first, so that a tunnel port that they share gets its sockets.
        let (dummy, real): (Vec<_>, Vec<_>) =
            self.config.bridges.iter().partition(|it| is_dummy(it));
        for bridge in dummy.into_iter().chain(real) {
            let least_mtu = least_mtu(bridge, devices);
            let members = bridge
                .ports
                .iter()
                .flat_map(|port| port.interfaces.iter().map(move |it| (port, it)));
            for (port, interface) in members {
                let Some(port_type) = PortType::of(interface) else { continue };
                let Some(backend) = port_type.backend_in(bridge) else { continue };
                let mac = wanted_mac(bridge, interface, &backend, devices);
                let is_mtu_implied = follows_mtu(interface);
                let mtu = if is_mtu_implied {
                    Some(least_mtu)
                } else {
                    interface.mtu_request.map(u32::from)
                };
                let settings = Settings { mac, mtu, is_mtu_implied, up: None };
                wants.insert(
                    port_type.device.into_owned(),
                    WantedDevice {
                        row: interface.uuid,
                        backend,
                        settings,
                        placement: threads::placement(interface),
                        shaping: qos::shaping(bridge, port, interface, devices),
                    },
                );
            }
        }
        wants
    }
}

/// How far an interface has come.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Opening,
    Failed(&'a str),
    /// A patch port has no device.
    Ready(Option<&'a Device>),
}

pub fn condition<'a>(interface: &'a Interface, devices: &'a Devices) -> Condition<'a> {
    let port_type = match &interface.kind {
        Ok(_) => PortType::of(interface).expect("the kind is valid"),
        Err(fault) => return Condition::Failed(fault),
    };
    match (port_type.role, devices.get(&port_type.device)) {
        (Role::Patch { .. }, _) => Condition::Ready(None),
        (_, None) => Condition::Opening,
        (_, Some(Err(fault))) => Condition::Failed(fault),
        (_, Some(Ok(device))) => Condition::Ready(Some(device)),
    }
}

pub fn interfaces(bridge: &Bridge) -> impl Iterator<Item = &Interface> {
    bridge.ports.iter().flat_map(|port| &port.interfaces)
}

/// The name of the interface's port in the data plane, if it comes to have one.
pub fn device_name(interface: &Interface) -> Cow<'_, str> {
    PortType::of(interface).map_or(interface.name.as_str().into(), |port_type| port_type.device)
}

pub fn eviction_group(text: &str) -> Result<Subfield, String> {
    Subfield::parse(text.into()).map_err(|error| format!("groups={text:?} is invalid: {error}"))
}

/// Whether the interface takes its MTU from the bridge's other ports.
fn follows_mtu(interface: &Interface) -> bool {
    matches!(interface.kind, Ok(InterfaceKind::Internal { .. })) && interface.mtu_request.is_none()
}

fn least_mtu(bridge: &Bridge, devices: &Devices) -> u32 {
    let mtu = |interface: &Interface| {
        devices.get(&interface.name)?.ok()?.coming_mtu(interface.mtu_request.map(u32::from))
    };
    interfaces(bridge).filter(|it| !follows_mtu(it)).filter_map(mtu).min().unwrap_or(DEFAULT_MTU)
}

fn wanted_mac(
    bridge: &Bridge,
    interface: &Interface,
    backend: &Backend,
    devices: &Devices,
) -> Option<Mac> {
    if interface.name == bridge.name {
        // A port that is still opening may yet give the bridge its address.
        let opening = |it| matches!(condition(it, devices), Condition::Opening);
        return (!interfaces(bridge).any(opening)).then(|| identity::bridge_mac(bridge, devices));
    }
    let made_up = || (!backend.marks_host()).then(|| identity::mac_of_row(interface.uuid));
    interface.mac.map(Mac).or_else(made_up)
}

pub fn datapath_types(enable_dummy: bool) -> &'static [&'static str] {
    &["dummy", "netdev", "system"][usize::from(!enable_dummy)..]
}

fn check_bridge(bridge: &Bridge, enable_dummy: bool) -> Result<(), String> {
    check_name(&bridge.name)?;
    match bridge.datapath_type.as_str() {
        kind if kind.is_empty() || datapath_types(enable_dummy).contains(&kind) => Ok(()),
        "dummy" => Err("datapath_type=dummy needs vswitchd --enable-dummy".to_owned()),
        kind => Err(format!("unknown datapath_type {kind:?}: expected system or netdev")),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if is_name_of_tunnel_device(name) {
        return Err("the name is reserved for tunnels; choose another".to_owned());
    }
    Ok(())
}

fn report_limits(bridge: &mut Bridge) {
    let reports = &mut bridge.unsupported;
    let lacking = bridge.protocols.iter().filter(|it| Version::from_name(it.as_str()).is_none());
    reports.extend(lacking.map(|protocol| format!("protocols={protocol} is not supported")));

    // The mirrors that are in effect must not depend on the order of their UUIDs.
    bridge.mirrors.sort_by(|a, b| a.name.cmp(&b.name));
    for (index, mirror) in bridge.mirrors.iter_mut().enumerate() {
        if index >= MirrorSpec::MAX {
            mirror
                .unsupported
                .push(format!("a bridge may have at most {} mirrors", MirrorSpec::MAX));
        }
        reports
            .extend(mirror.unsupported.iter().map(|it| format!("mirror {:?}: {it}", mirror.name)));
    }
    bridge.mirrors.truncate(MirrorSpec::MAX);

    for (number, table) in &bridge.flow_tables {
        let bad_groups = table.groups.iter().filter_map(|text| eviction_group(text).err());
        let faults = table.unsupported.iter().cloned().chain(bad_groups);
        reports.extend(faults.map(|fault| format!("flow table {number}: {fault}")));
    }
}

/// These options let a database client write to any file or socket as the daemon's user, so they are for tests.
fn refuse_paths(bridge: &mut Bridge, enable_dummy: bool) {
    let dummy_bridge = is_dummy(bridge);
    for interface in bridge.ports.iter_mut().flat_map(|port| &mut port.interfaces) {
        let (refused, need) = match &mut interface.kind {
            Ok(InterfaceKind::Internal { tx_pcap }) if !dummy_bridge => (
                DummyOptions { tx_pcap: tx_pcap.take(), ..DummyOptions::default() },
                "a dummy bridge",
            ),
            Ok(InterfaceKind::Dummy(options)) if !enable_dummy => {
                (std::mem::take(options), "vswitchd --enable-dummy")
            }
            _ => continue,
        };
        let DummyOptions { tx_pcap, rx_pcap, stream } = refused;
        let refused =
            [tx_pcap.map(|_| "tx_pcap"), rx_pcap.map(|_| "rxq_pcap"), stream.map(|_| "stream")];
        interface.unsupported.extend(
            refused.into_iter().flatten().map(|option| format!("options:{option} needs {need}")),
        );
    }
}

/// The local port exists even without rows.
fn add_local_port(bridge: &mut Bridge) {
    if interfaces(bridge).all(|interface| interface.name != bridge.name) {
        bridge.ports.push(Port::local(&bridge.name));
    }
}

fn check_interface(interface: &mut Interface, bridge: &str, bridges: &HashSet<String>) {
    let reports = &mut interface.unsupported;
    if interface.name == bridge {
        if !matches!(interface.kind, Ok(InterfaceKind::Internal { .. })) {
            if interface.kind != Ok(InterfaceKind::System) {
                reports.push("a bridge's own interface is always of type internal".to_owned());
            }
            interface.kind = Ok(InterfaceKind::Internal { tx_pcap: None });
        }
        if interface.mac.take().is_some() {
            reports.push("mac is not used: set the bridge's other_config:hwaddr".to_owned());
        }
    } else if bridges.contains(&interface.name) {
        interface.kind = Err("the name belongs to another bridge; choose another".to_owned());
    } else if let Err(fault) = check_name(&interface.name) {
        interface.kind = Err(fault);
    }
    let Some(PortType { takes_mac, takes_mtu, .. }) = PortType::of(interface) else { return };
    let reports = &mut interface.unsupported;
    if !takes_mac && interface.mac.take().is_some() {
        reports.push("mac is not used: an existing device keeps its address".to_owned());
    }
    if !takes_mtu && interface.mtu_request.take().is_some() {
        reports.push("mtu_request is not used: this type has no MTU".to_owned());
    }
}

/// Of tunnels that would receive the same packets only one can work: the one that already does.
fn refuse_twin_tunnels(config: &mut Config) {
    let ports = config.bridges.iter_mut().flat_map(|bridge| &mut bridge.ports);
    let mut all: Vec<_> = ports.flat_map(|port| &mut port.interfaces).collect();
    all.sort_by_key(|interface| interface.last_ofport.is_none());
    let mut receivers = HashMap::new();
    for interface in all {
        let Some(Role::Tunnel(kind, it)) = PortType::of(interface).map(|it| it.role) else {
            continue;
        };
        let receives = (kind, it.dst_port, it.remote_ip, it.local_ip, it.in_key);
        let first = receivers.entry(receives).or_insert_with(|| interface.name.clone());
        if *first != interface.name {
            interface.kind = Err(format!("{first:?} has the same endpoints and key; change one"));
        }
    }
}
