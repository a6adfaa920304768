//! From the database's settings to those of the link protocols. A new protocol gets its entry here.

use std::collections::{HashMap, HashSet};

use vswitch_config::{Bfd, Bridge, Config, Interface, Port, SpanningTree};
use vswitch_packet::Mac;
use vswitch_pipeline::{InterfaceSpec, SwitchSpec};
use vswitch_protocols::spanning_tree::{self, BridgeId, Times, Version};
use vswitch_protocols::{Settings, bfd, bond};

use crate::host::devices::Devices;
use crate::reconcile::identity;
use crate::reconcile::wanted::interfaces;

/// What a link of unknown speed counts as.
const DEFAULT_MEGABITS: u32 = 10_000;
/// The least speed in Mbit/s for each path cost, in IEEE 802.1D-1998 and in 802.1D-2004.
const STP_COSTS: &[(u32, u32)] =
    &[(10_000, 2), (1000, 4), (100, 19), (16, 62), (10, 100), (0, 250)];
const RSTP_COSTS: &[(u32, u32)] = &[
    (10_000_000, 2),
    (1_000_000, 20),
    (100_000, 200),
    (10_000, 2000),
    (1000, 20_000),
    (100, 200_000),
    (10, 2_000_000),
    (0, 20_000_000),
];

/// The interfaces that are running, by name.
type Running<'a> = HashMap<&'a str, &'a InterfaceSpec>;

/// Each with its owner.
pub(super) fn all(
    config: &Config,
    spec: &SwitchSpec,
    devices: &Devices,
) -> Vec<(String, Settings)> {
    let mut all = Vec::new();
    for bridge in config.bridges.iter().filter(|it| runs_any(it)) {
        let Some(spec) = spec.bridges.iter().find(|it| it.name == bridge.name) else { continue };
        let running = spec.ports.iter().flat_map(|port| &port.interfaces);
        let running: Running = running.map(|it| (it.name.as_str(), it)).collect();
        let mac = identity::bridge_mac(bridge, devices);
        for interface in interfaces(bridge).filter(|it| running.contains_key(it.name.as_str())) {
            all.extend(interface.bfd.map(|it| (interface.name.clone(), Settings::Bfd(bfd(it)))));
        }
        for port in bridge.ports.iter().filter(|port| is_bond(port)) {
            all.extend(bond(port, mac, &running).map(|it| (port.name.clone(), Settings::Bond(it))));
        }
        let tree = bridge.spanning_tree.map(|it| tree(it, bridge, mac, &running));
        all.extend(tree.map(|it| (bridge.name.clone(), Settings::SpanningTree(it))));
    }
    all
}

fn runs_any(bridge: &Bridge) -> bool {
    bridge.spanning_tree.is_some()
        || bridge.ports.iter().any(is_bond)
        || interfaces(bridge).any(|interface| interface.bfd.is_some())
}

fn is_bond(port: &Port) -> bool {
    port.interfaces.len() > 1 || port.bond.lacp.is_some()
}

fn bfd(bfd: Bfd) -> bfd::Spec {
    let default = bfd::Spec::default();
    bfd::Spec {
        min_tx: bfd.min_tx.unwrap_or(default.min_tx),
        min_rx: bfd.min_rx.unwrap_or(default.min_rx),
        idle_min_rx: bfd.decay_min_rx,
        trusts_traffic: bfd.forwarding_if_rx,
        is_oam: bfd.oam,
        multiplier: bfd.mult.unwrap_or(default.multiplier),
        path_down: bfd.cpath_down,
        check_tunnel_key: bfd.check_tnl_key,
        source_mac: bfd.local_src_mac.map(Mac),
        destination_mac: bfd.local_dst_mac.map_or(default.destination_mac, Mac),
        expected_mac: bfd.remote_dst_mac.map(Mac),
        source: bfd.src_ip.unwrap_or(default.source),
        destination: bfd.dst_ip.unwrap_or(default.destination),
    }
}

/// `None` if no member is running.
fn bond(port: &Port, bridge_mac: Mac, running: &Running) -> Option<bond::Spec> {
    let member = |interface: &Interface| {
        let spec = running.get(interface.name.as_str())?;
        Some(bond::MemberSpec {
            link: spec.name.clone(),
            has_carrier: spec.admin_up && spec.carrier,
            port: interface.lacp.port_id.unwrap_or(spec.number.to_u16()),
            priority: interface.lacp.priority.unwrap_or(u16::MAX),
        })
    };
    let members: Vec<_> = port.interfaces.iter().filter_map(member).collect();
    let first_port = members.first()?.port;
    let lacp = port.bond.lacp.map(|lacp| bond::LacpSpec {
        is_active: lacp.is_active,
        is_fast: lacp.is_fast,
        falls_back: lacp.falls_back,
        system: lacp.system_id.map_or(bridge_mac, Mac),
        system_priority: lacp.system_priority,
        key: port.interfaces.iter().find_map(|it| it.lacp.key).unwrap_or(first_port),
    });
    Some(bond::Spec {
        up_delay: port.bond.up_delay,
        down_delay: port.bond.down_delay,
        lacp,
        members,
    })
}

fn tree(tree: SpanningTree, bridge: &Bridge, mac: Mac, running: &Running) -> spanning_tree::Spec {
    let members = bridge.ports.iter().filter(|port| port.in_tree(&tree).takes_part);
    let members = members
        .filter_map(|it| Some((it.in_tree(&tree), *running.get(&*it.interfaces.first()?.name)?)));
    let members: Vec<_> = members.collect();

    // A port keeps its OpenFlow number if it can, so that other ports' coming and going does not change it.
    let mut taken: HashSet<_> = members.iter().filter_map(|(port, _)| port.number).collect();
    let mut own_number = |spec: &InterfaceSpec| {
        Some(spec.number.to_u16()).filter(|&it| it <= tree.max_port_number() && taken.insert(it))
    };
    let numbers: Vec<_> =
        members.iter().map(|(port, spec)| port.number.or_else(|| own_number(spec))).collect();
    let mut free = (1..).filter(|number| !taken.contains(number));

    let ports =
        members.into_iter().zip(numbers).map(|((port, spec), number)| spanning_tree::PortSpec {
            link: spec.name.clone(),
            has_carrier: port.is_up && spec.admin_up && spec.carrier,
            id: u16::from(port.priority) << 8 | number.or_else(|| free.next()).unwrap_or_default(),
            cost: port.cost.unwrap_or_else(|| path_cost(tree, spec.link.current_kbps / 1000)),
            is_edge: port.is_edge,
            may_become_edge: port.may_become_edge,
            checks_protocol: port.checks_protocol,
        });
    let SpanningTree { hello, max_age, forward_delay, hold_count, .. } = tree;
    let bridge = spanning_tree::BridgeSpec {
        version: match (tree.is_rapid, tree.speaks_stp) {
            (false, _) => Version::Stp,
            (true, true) => Version::RstpAsStp,
            (true, false) => Version::Rstp,
        },
        id: BridgeId::new(tree.priority, tree.address.map_or(mac, Mac)),
        times: Times { hello, max_age, forward_delay, ..Times::default() },
        hold_count,
    };
    spanning_tree::Spec { bridge, ports: ports.collect() }
}

fn path_cost(tree: SpanningTree, megabits: u32) -> u32 {
    let megabits = if megabits == 0 { DEFAULT_MEGABITS } else { megabits };
    let mut costs = if tree.is_rapid { RSTP_COSTS } else { STP_COSTS }.iter();
    costs.find(|&&(least, _)| megabits >= least).expect("the last is for any speed").1
}
