//! A bridge's ports: interfaces, which OpenFlow names, and the ports of NORMAL that group them.

use std::collections::BTreeMap;
use std::sync::Arc;

use vswitch_dataplane::DpPort;
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{PortConfig, PortDesc, PortState};
use vswitch_packet::Time;
use vswitch_tables::counters::Counters;

use super::{FrameFilter, PortGate};
use crate::{InterfaceKind, InterfaceSpec, PortSpec, VlanMode, Vlans};

#[derive(Clone, Debug)]
pub struct Interface {
    pub spec: InterfaceSpec,
    /// What controllers have turned off.
    pub config: PortConfig,
    pub gate: PortGate,
    pub control_filters: Vec<FrameFilter>,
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
        state.set(PortState::LINK_DOWN, !self.has_link());
        PortDesc { port: number, mac, name: name.clone(), config: self.config, state, link }
    }

    fn is_same(&self, other: &InterfaceSpec) -> bool {
        self.spec.number == other.number && self.spec.name == other.name
    }
}

#[derive(Clone, Debug)]
pub struct Port {
    pub spec: PortSpec,
    /// The interface in use; none for a bond whose members are all down.
    pub active: Option<OfPort>,
}

impl Port {
    /// The number by which the MAC table knows the port.
    pub fn id(&self) -> OfPort {
        self.spec.interfaces[0].number
    }

    pub fn is_bond(&self) -> bool {
        self.spec.interfaces.len() > 1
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
            new.ports.push(Port { spec: spec.clone(), active: old.and_then(|old| old.active) });
        }
        new.choose_active_members();
        new
    }

    /// The ports after `change` has seen each interface.
    pub fn changed(&self, change: impl FnMut(&mut Interface)) -> Self {
        let mut new = self.clone();
        new.interfaces.values_mut().for_each(change);
        new.choose_active_members();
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
                let (config, control_filters, received, sent) = Default::default();
                let (spec, gate) = (spec.clone(), PortGate::OPEN);
                Interface { spec, config, gate, control_filters, port, added: now, received, sent }
            }
        };
        // Only on a change: the device may not have caught up with a controller's port mod yet.
        if old.is_none_or(|old| old.spec.admin_up != spec.admin_up) {
            new.config.set(PortConfig::PORT_DOWN, !spec.admin_up);
        }
        new
    }

    /// A bond uses its primary, else stays where it is, else takes any member that is up.
    fn choose_active_members(&mut self) {
        for port in &mut self.ports {
            let members = || port.spec.interfaces.iter();
            let primary =
                members().filter(|member| Some(&member.name) == port.spec.primary.as_ref());
            let current = members().filter(|member| Some(member.number) == port.active);
            let mut candidates =
                primary.chain(current).chain(members()).map(|member| member.number);
            let usable = |number: &OfPort| !port.is_bond() || self.interfaces[number].is_live();
            port.active = candidates.find(usable);
        }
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
