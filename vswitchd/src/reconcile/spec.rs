//! Describing a bridge to the switch.

use vswitch_config as config;
use vswitch_config::{Bridge, Inheritable, Interface, Mirror, Port, TunnelField};
use vswitch_dataplane::DpPort;
use vswitch_netdev::host::Speed;
use vswitch_openflow::message::{Link, LinkModes};
use vswitch_openflow::{OfPort, TableId, Version};
use vswitch_ovsdb::Uuid;
use vswitch_packet::Mac;
use vswitch_packet::tunnel::Kind;
use vswitch_pipeline::{
    BondMode, BondSpec, BridgeSpec, Controllers, FailMode, FromFlow, InterfaceKind, InterfaceSpec,
    MirrorOutput, MirrorSpec, MulticastFlooding, PortGate, PortSpec, PriorityTags, SnoopingSpec,
    TableSpec, TunnelSpec, VlanMode, Vlans,
};

use super::numbering::{Claim, Numbering};
use super::port_types::{PortType, Role};
use super::wanted::{self, Condition, condition};
use super::{identity, qos};
use crate::host::devices::Devices;

/// The bridge, with those of its interfaces that are ready.
pub fn bridge(
    bridge: &Bridge,
    devices: &Devices,
    numbering: &mut Numbering,
    controllers: Controllers,
    export: vswitch_export::Spec,
) -> BridgeSpec {
    let claims = wanted::interfaces(bridge).filter(|it| it.name != bridge.name).map(|it| Claim {
        name: &it.name,
        request: it.ofport_request,
        stored: it.last_ofport,
        usable: matches!(condition(it, devices), Condition::Ready(_)),
    });
    numbering.assign(&claims.collect::<Vec<_>>());
    let describe = |port: &Port, it: &Interface| {
        let local = (it.name == bridge.name).then_some(OfPort::LOCAL);
        let number = local.or_else(|| numbering.get(&it.name).map(OfPort::from_u16))?;
        Some(InterfaceSpec { qos: qos::spec(bridge, port, it), ..interface(it, number, devices)? })
    };
    let ports = bridge
        .ports
        .iter()
        .map(|own| port(bridge, own, own.interfaces.iter().filter_map(|it| describe(own, it))));
    let ports: Vec<_> = ports.filter(|port| !port.interfaces.is_empty()).collect();

    BridgeSpec {
        name: bridge.name.clone(),
        datapath_id: identity::datapath_id(bridge, identity::bridge_mac(bridge, devices)),
        description: bridge.description.clone(),
        fail_mode: match bridge.fail_mode {
            config::FailMode::Standalone => FailMode::Standalone,
            config::FailMode::Secure => FailMode::Secure,
        },
        controllers,
        versions: match bridge.protocols.as_slice() {
            [] => Version::ALL.into(),
            named => named.iter().filter_map(|it| Version::from_name(it.as_str())).collect(),
        },
        mirrors: bridge.mirrors.iter().filter_map(|it| mirror(it, bridge, &ports)).collect(),
        ports,
        tables: bridge.flow_tables.iter().map(|(&id, it)| (TableId(id), table(it))).collect(),
        mac_ageing: bridge.mac_aging_time,
        mac_limit: bridge.mac_table_size,
        forward_bpdu: bridge.forward_bpdu,
        flood_vlans: bridge.flood_vlans.iter().copied().collect(),
        export,
        snooping: bridge.snooping.map(|it| SnoopingSpec {
            ageing: it.aging_time,
            limit: it.table_size,
            floods_unregistered: it.floods_unregistered,
        }),
    }
}

fn table(table: &config::FlowTable) -> TableSpec {
    TableSpec {
        name: table.name.clone(),
        flow_limit: table.flow_limit.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
        evict: table.overflow_policy == config::OverflowPolicy::Evict,
        eviction_groups: table
            .groups
            .iter()
            .filter_map(|text| wanted::eviction_group(text).ok())
            .collect(),
    }
}

/// The switch knows a mirror by its UUID, since names need not be unique.
fn mirror(mirror: &Mirror, bridge: &Bridge, running: &[PortSpec]) -> Option<MirrorSpec> {
    let name = |uuid: &Uuid| {
        let name = &bridge.ports.iter().find(|port| port.uuid == *uuid)?.name;
        running.iter().any(|port| port.name == *name).then(|| name.clone())
    };
    Some(MirrorSpec {
        name: mirror.uuid.to_string(),
        select_all: mirror.select_all,
        select_from: mirror.select_src_ports.iter().filter_map(name).collect(),
        select_to: mirror.select_dst_ports.iter().filter_map(name).collect(),
        select_vlans: mirror.select_vlans.iter().copied().collect(),
        output: match mirror.output_port {
            Some(port) => MirrorOutput::Port(name(&port)?),
            None => MirrorOutput::Vlan(mirror.output_vlan?),
        },
        snap_len: mirror.snaplen.filter(|&len| len < u16::MAX).map(u32::from),
    })
}

fn port(bridge: &Bridge, port: &Port, interfaces: impl Iterator<Item = InterfaceSpec>) -> PortSpec {
    let (mode, allowed) = match port.vlan_mode {
        config::VlanMode::Trunk => (VlanMode::Trunk, port.trunks.as_slice()),
        config::VlanMode::Access => (VlanMode::Access, [].as_slice()),
        config::VlanMode::NativeTagged => (VlanMode::NativeTagged, &*port.trunks),
        config::VlanMode::NativeUntagged => (VlanMode::NativeUntagged, &*port.trunks),
        config::VlanMode::Dot1qTunnel => (VlanMode::Dot1qTunnel(port.qinq_ethtype), &*port.cvlans),
    };
    let vlans = Vlans {
        mode,
        tag: port.tag.filter(|_| mode != VlanMode::Trunk).unwrap_or(0),
        allowed: allowed.iter().copied().collect(),
        priority_tags: match port.priority_tags {
            config::PriorityTags::Never => PriorityTags::Never,
            config::PriorityTags::IfNonzero => PriorityTags::IfNonzero,
            config::PriorityTags::Always => PriorityTags::Always,
        },
    };
    let first_gate = if bridge.spanning_tree.is_some_and(|tree| port.in_tree(&tree).takes_part) {
        PortGate::CLOSED
    } else if port.bond.lacp.is_some() && port.interfaces.len() > 1 {
        PortGate::DISABLED
    } else {
        PortGate::OPEN
    };
    let awaits_bfd =
        |name: &str| port.interfaces.iter().any(|it| it.name == name && it.bfd.is_some());
    let gated = |own: InterfaceSpec| {
        let live = first_gate.live && !awaits_bfd(&own.name);
        InterfaceSpec { first_gate: PortGate { live, ..first_gate }, ..own }
    };
    PortSpec {
        name: port.name.clone(),
        vlans,
        protected: port.protected,
        interfaces: interfaces.map(gated).collect(),
        bond: bond(&port.bond),
        multicast: MulticastFlooding { data: port.gets_multicast, reports: port.gets_reports },
    }
}

fn bond(bond: &config::Bond) -> BondSpec {
    let mode = match bond.mode {
        config::BondMode::ActiveBackup => BondMode::ActiveBackup,
        config::BondMode::BalanceSlb => BondMode::BalanceSlb,
        config::BondMode::BalanceTcp => BondMode::BalanceTcp,
    };
    BondSpec {
        mode,
        has_lacp: bond.lacp.is_some(),
        primary: bond.primary.clone(),
        basis: bond.hash_basis,
        rebalance_interval: bond.rebalance_interval,
        all_members_active: bond.all_members_active,
    }
}

fn interface(interface: &Interface, number: OfPort, devices: &Devices) -> Option<InterfaceSpec> {
    let Condition::Ready(device) = condition(interface, devices) else { return None };
    let without_link = |kind| {
        let mac = interface.mac.map_or_else(|| identity::mac_of_row(interface.uuid), Mac);
        Some(InterfaceSpec::new(&interface.name, number, kind, mac))
    };
    let kind = match PortType::of(interface)?.role {
        Role::Device => InterfaceKind::Device,
        Role::Internal => InterfaceKind::Internal,
        Role::Patch { peer } => return without_link(InterfaceKind::Patch { peer: peer.into() }),
        Role::Tunnel(kind, options) => {
            return without_link(InterfaceKind::Tunnel(tunnel(kind, options, device?.port.number)));
        }
    };
    let (port, link) = device.map(|device| (device.port.number, &device.link))?;
    Some(InterfaceSpec {
        ifindex: link.index,
        admin_up: link.up,
        carrier: link.carrier,
        link: link.speed.map(features).unwrap_or_default(),
        ..InterfaceSpec::new(&interface.name, number, kind(port), link.mac)
    })
}

fn features(Speed { megabits, full_duplex }: Speed) -> Link {
    let current = match (megabits, full_duplex) {
        (10, false) => LinkModes::HALF_10MB,
        (10, true) => LinkModes::FULL_10MB,
        (100, false) => LinkModes::HALF_100MB,
        (100, true) => LinkModes::FULL_100MB,
        (1_000, false) => LinkModes::HALF_1GB,
        (1_000, true) => LinkModes::FULL_1GB,
        (10_000, true) => LinkModes::FULL_10GB,
        (40_000, true) => LinkModes::FULL_40GB,
        (100_000, true) => LinkModes::FULL_100GB,
        (1_000_000, true) => LinkModes::FULL_1TB,
        _ => LinkModes::OTHER,
    };
    Link { current, current_kbps: megabits.saturating_mul(1000), ..Link::default() }
}

fn tunnel(kind: Kind, options: &config::Tunnel, port: DpPort) -> TunnelSpec {
    fn field<T, U: From<T>>(field: TunnelField<T>) -> FromFlow<U> {
        match field {
            TunnelField::Fixed(value) => FromFlow::Fixed(value.into()),
            TunnelField::Flow => FromFlow::Flow,
        }
    }
    let inheritable = |field| match field {
        Inheritable::Fixed(value) => FromFlow::Fixed(value),
        Inheritable::Inherit => FromFlow::Flow,
    };
    TunnelSpec {
        kind,
        udp_port: options.dst_port,
        port,
        remote: field(options.remote_ip),
        local: options.local_ip.map(field),
        in_key: field(options.in_key),
        out_key: options.out_key.map(field),
        has_policy: options.gbp,
        tos: inheritable(options.tos),
        ttl: inheritable(options.ttl),
        checksum: options.csum,
        mark: options.egress_pkt_mark,
        dont_fragment: options.df_default,
    }
}
