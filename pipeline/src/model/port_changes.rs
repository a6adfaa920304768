//! What follows when a bridge's ports take the place of others.

use std::collections::BTreeSet;

use vswitch_dataplane::Dependency;
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{PortChange, PortDesc, PortStatus};

use super::{Interface, Part, Port, Ports};
use crate::{BridgeId, InterfaceKind};

pub struct PortChanges {
    pub bridge: BridgeId,
    /// For controllers. A modification comes with how the port was before.
    pub statuses: Vec<(PortStatus, Option<PortDesc>)>,
    /// What translations can no longer rely on.
    pub stale: Vec<Dependency>,
    /// The ports whose learned addresses no longer hold, and those of them that have been deleted.
    pub unlearned: BTreeSet<OfPort>,
    pub deleted: BTreeSet<OfPort>,
    /// The bonds whose neighbours must be told where the stations now are.
    pub failovers: Vec<OfPort>,
}

impl PortChanges {
    pub fn between(bridge: BridgeId, old: &Ports, new: &Ports) -> Self {
        let (statuses, stale, unlearned, deleted, failovers) = Default::default();
        let mut changes = Self { bridge, statuses, stale, unlearned, deleted, failovers };
        for gone in old.interfaces().filter(|it| new.find_same(&it.spec).is_none()) {
            changes
                .statuses
                .push((PortStatus { change: PortChange::Delete, desc: gone.desc() }, None));
            changes.invalidate(gone);
        }
        for interface in new.interfaces() {
            let before = old.find_same(&interface.spec);
            if before.is_some_and(|before| forwards_alike([old, new], [before, interface])) {
                continue;
            }
            before.into_iter().chain([interface]).for_each(|it| changes.invalidate(it));
            let (before, desc) = (before.map(Interface::desc), interface.desc());
            let change = if before.is_some() { PortChange::Modify } else { PortChange::Add };
            changes.statuses.push((PortStatus { change, desc }, before));
        }
        for before in old.ports() {
            let now = new.port_of(before.id()).filter(|now| now.spec.name == before.spec.name);
            if now.is_none_or(|now| now.spec.vlans != before.spec.vlans) {
                changes.unlearned.insert(before.id());
            }
            changes.deleted.extend(now.is_none().then_some(before.id()));
        }
        let bonds = new.ports().filter(|port| port.is_bond() && !port.is_aggregated);
        let moved =
            bonds.filter(|now| old.port_of(now.id()).is_some_and(|it| has_failed_over(it, now)));
        changes.failovers = moved.filter_map(|bond| bond.active).collect();
        changes
    }

    fn invalidate(&mut self, Interface { spec, .. }: &Interface) {
        let input = match &spec.kind {
            &InterfaceKind::Device(port) | &InterfaceKind::Internal(port) => {
                Some(Part::Input(port))
            }
            InterfaceKind::Tunnel(tunnel) => Some(Part::Tunnels(tunnel.port, tunnel.remote)),
            InterfaceKind::Patch { .. } => None,
        };
        let own = [
            Part::Ports(self.bridge),
            Part::Interface(self.bridge, spec.number),
            Part::Name(&spec.name),
        ];
        self.stale.extend(own.into_iter().chain(input).map(Dependency::from));
    }
}

fn has_failed_over(before: &Port, now: &Port) -> bool {
    let balances = before.balance.as_ref().zip(now.balance.as_ref());
    before.active != now.active || balances.is_some_and(|(before, now)| now.has_lost_member(before))
}

/// Whether an interface and its port are the same among two sets of ports.
fn forwards_alike(ports: [&Ports; 2], [before, now]: [&Interface; 2]) -> bool {
    let [old, new] = ports.map(|ports| ports.port_of(now.spec.number));
    old == new
        && (before.config, before.gate) == (now.config, now.gate)
        && before.control_filters == now.control_filters
}
