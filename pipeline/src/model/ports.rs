//! A bridge's ports: interfaces, which OpenFlow names, and the ports of NORMAL that group them.

use std::collections::BTreeMap;
use std::sync::Arc;

use vswitch_dataplane::DpPort;
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{PortConfig, PortDesc, PortState};
use vswitch_packet::Time;
use vswitch_tables::counters::Counters;

use super::{Balance, Policers};
use crate::port_gate::{FrameFilter, PortGate};
use crate::{BondMode, InterfaceKind, InterfaceSpec, PortSpec, VlanMode, Vlans};

#[derive(Clone, Debug)]
pub struct Interface {
    pub spec: InterfaceSpec,
    /// What controllers have turned off.
    pub config: PortConfig,
    pub gate: PortGate,
    pub control_filters: Vec<FrameFilter>,
    pub policers: Policers,
    /// Its index among the bridge's ports.
    port: usize,
    pub added: Time,
    /// The traffic of a patch or tunnel port, which has no device to count it.
    pub received: Arc<Counters>,
    pub sent: Arc<Counters>,
}

impl Interface {
    pub fn is_live(&self) -> bool {
        self.has_link() && self.gate.live
    }

    /// Whether its bond may use it.
    pub fn is_enabled(&self) -> bool {
        self.gate.is_enabled.unwrap_or(self.has_link())
    }

    pub fn has_link(&self) -> bool {
        self.spec.carrier && !self.config.contains(PortConfig::PORT_DOWN)
    }

    pub fn device(&self) -> Option<DpPort> {
        match self.spec.kind {
            InterfaceKind::Device(port) | InterfaceKind::Internal(port) => Some(port),
            InterfaceKind::Patch { .. } | InterfaceKind::Tunnel(_) => None,
        }
    }

    pub fn desc(&self) -> PortDesc {
        let InterfaceSpec { ref name, number, mac, link, .. } = self.spec;
        let mut state = PortState::empty();
        state.set(PortState::LIVE, self.is_live());
        state.set(PortState::BLOCKED, self.has_link() && !self.gate.may_forward);
        state.set(PortState::LINK_DOWN, !self.has_link());
        PortDesc { port: number, mac, name: name.clone(), config: self.config, state, link }
    }

    fn is_same(&self, other: &InterfaceSpec) -> bool {
        self.spec.number == other.number && self.spec.name == other.name
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub spec: PortSpec,
    /// The interface in use, unless the port balances. A bond has none while no member is enabled.
    pub active: Option<OfPort>,
    /// The mode in effect, which for want of a partner may not be the specified one.
    pub mode: BondMode,
    pub is_aggregated: bool,
    /// If it is specified to balance.
    pub balance: Option<Balance>,
}

impl Port {
    /// The number by which the MAC table knows the port.
    pub fn id(&self) -> OfPort {
        self.spec.interfaces[0].number
    }

    pub fn is_bond(&self) -> bool {
        self.spec.interfaces.len() > 1
    }

    /// The interface by which the frames of a bucket leave.
    pub fn member_for(&self, bucket: u8) -> Option<OfPort> {
        let balance = self.balance.as_ref().filter(|_| self.mode != BondMode::ActiveBackup);
        self.active.map(|active| balance.map_or(active, |it| it.members()[usize::from(bucket)]))
    }

    /// Gives buckets to members, as far as those are enabled.
    pub fn assign(&mut self, moves: impl IntoIterator<Item = (u8, OfPort)>) {
        let Some(balance) = &mut self.balance else { return };
        moves.into_iter().for_each(|(bucket, member)| balance.assign(bucket, member));
    }

    /// A bond uses its primary, else stays where it is, else takes any member that is enabled.
    fn choose_members(&mut self, interfaces: &BTreeMap<OfPort, Interface>) {
        if !self.is_bond() {
            return self.active = Some(self.id());
        }
        let members = self.spec.interfaces.iter().map(|member| &interfaces[&member.number]);
        let (bond, enabled) = (&self.spec.bond, members.clone().filter(|it| it.is_enabled()));
        let preference = |it: &&Interface| {
            (Some(&it.spec.name) != bond.primary.as_ref(), Some(it.spec.number) != self.active)
        };
        self.active = enabled.clone().min_by_key(preference).map(|it| it.spec.number);
        self.is_aggregated = members.clone().any(|member| member.gate.is_aggregated);
        self.mode = match bond.mode {
            mode if self.is_aggregated => mode,
            BondMode::BalanceSlb if !bond.has_lacp => BondMode::BalanceSlb,
            _ => BondMode::ActiveBackup,
        };
        if let Some(balance) = &mut self.balance {
            balance.spread(enabled.map(|member| member.spec.number).collect());
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ports {
    interfaces: BTreeMap<OfPort, Interface>,
    ports: Vec<Port>,
}

impl Ports {
    /// The ports of `specs`, with the state of those that exist already.
    pub fn respecified(&self, specs: &[PortSpec], now: Time) -> Self {
        let mut new = Self::default();
        for spec in specs.iter().filter(|spec| !spec.interfaces.is_empty()) {
            for interface in &spec.interfaces {
                let carried = self.carry_over(interface, new.ports.len(), now);
                new.interfaces.insert(interface.number, carried);
            }
            let old = spec.interfaces.iter().find_map(|member| self.port_of(member.number));
            let balances = spec.interfaces.len() > 1 && spec.bond.mode != BondMode::ActiveBackup;
            let old_balance = old.and_then(|old| old.balance.as_ref());
            new.ports.push(Port {
                spec: spec.clone(),
                active: old.and_then(|old| old.active),
                mode: BondMode::ActiveBackup,
                is_aggregated: false,
                balance: balances.then(|| Balance::new(old_balance, spec.bond.basis, now)),
            });
        }
        new.choose_members();
        new
    }

    /// The ports after `change` has seen each interface.
    pub fn changed(&self, change: impl FnMut(&mut Interface)) -> Self {
        let mut new = self.clone();
        new.interfaces.values_mut().for_each(change);
        new.choose_members();
        new
    }

    /// The ports after `change` has seen the one that has `interface`.
    pub fn with_port(&self, interface: OfPort, change: impl FnOnce(&mut Port)) -> Self {
        let mut new = self.clone();
        if let Some(interface) = self.interface(interface) {
            change(&mut new.ports[interface.port]);
        }
        new.choose_members();
        new
    }

    pub fn interface(&self, number: OfPort) -> Option<&Interface> {
        self.interfaces.get(&number)
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces.values()
    }

    pub fn port_of(&self, interface: OfPort) -> Option<&Port> {
        self.interface(interface).map(|interface| &self.ports[interface.port])
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter()
    }

    pub fn floods_to(&self, port: &Port) -> bool {
        let mut members = port.spec.interfaces.iter().map(|spec| &self.interfaces[&spec.number]);
        members.all(|member| !member.config.contains(PortConfig::NO_FLOOD))
    }

    pub(super) fn find_same(&self, spec: &InterfaceSpec) -> Option<&Interface> {
        self.interface(spec.number).filter(|own| own.is_same(spec))
    }

    fn carry_over(&self, spec: &InterfaceSpec, port: usize, now: Time) -> Interface {
        let old = self.find_same(spec);
        let mut new = match old {
            Some(old) => Interface { spec: spec.clone(), port, ..old.clone() },
            None => {
                let (config, control_filters, policers, received, sent) = Default::default();
                let (spec, gate) = (spec.clone(), spec.first_gate);
                Interface {
                    spec,
                    config,
                    gate,
                    control_filters,
                    policers,
                    port,
                    added: now,
                    received,
                    sent,
                }
            }
        };
        if old.is_none_or(|old| old.spec.qos != spec.qos) {
            new.policers = Policers::new(&spec.qos, now);
        }
        // Only on a change: the device may not have caught up with a controller's port mod yet.
        if old.is_none_or(|old| old.spec.admin_up != spec.admin_up) {
            new.config.set(PortConfig::PORT_DOWN, !spec.admin_up);
        }
        new
    }

    fn choose_members(&mut self) {
        self.ports.iter_mut().for_each(|port| port.choose_members(&self.interfaces));
    }
}

impl Vlans {
    /// The VLAN that a frame with tag `vid` (0 if it has none) joins on coming in.
    pub fn admit(&self, vid: u16) -> Option<u16> {
        match self.mode {
            VlanMode::Access => (vid == 0).then_some(self.tag),
            VlanMode::Dot1qTunnel(_) => self.allows(vid).then_some(self.tag),
            VlanMode::NativeTagged | VlanMode::NativeUntagged if vid == 0 => Some(self.tag),
            _ => self.carries(vid).then_some(vid),
        }
    }

    pub fn carries(&self, vlan: u16) -> bool {
        match self.mode {
            VlanMode::Access | VlanMode::Dot1qTunnel(_) => vlan == self.tag,
            VlanMode::NativeTagged | VlanMode::NativeUntagged => {
                // What is untagged here is in the native VLAN, so VLAN 0 has no way out.
                vlan == self.tag || vlan != 0 && self.allows(vlan)
            }
            VlanMode::Trunk => self.allows(vlan),
        }
    }

    /// The tag with which a frame of `vlan` leaves; 0 for none.
    pub fn egress_vid(&self, vlan: u16) -> u16 {
        match self.mode {
            VlanMode::Access | VlanMode::Dot1qTunnel(_) => 0,
            VlanMode::NativeUntagged if vlan == self.tag => 0,
            _ => vlan,
        }
    }

    pub fn allows(&self, vid: u16) -> bool {
        self.allowed.is_empty() || self.allowed.contains(&vid)
    }
}
