//! `NORMAL`: a learning switch with VLANs.

use vswitch_dataplane::DropReason;
use vswitch_openflow::OfPort;
use vswitch_packet::Mac;
use vswitch_packet::key::{self, VLAN_PRESENT};

use super::{Effect, Note, Step, Translator};
use crate::model::{Location, Part, Port, StationKey};
use crate::{PriorityTags, VlanMode, Vlans};

const VID: u16 = 0x0fff;
const PRIORITY: u16 = 0xe000;

/// The VLAN that a frame is in.
#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub vlan: u16,
    /// The type of the outer tag that it needs, if its own tag is a customer's.
    pub service_tpid: Option<u16>,
}

impl<'a> Translator<'a, '_> {
    pub(super) fn normal(&mut self) -> Step {
        let (bridge, in_port) = (self.at.bridge, self.flow.in_port());
        // A controller's packet counts as coming from a trunk.
        let input = self.port_of(in_port);
        let is_blocked = |port: &Port| bridge.is_mirror_output(port);
        if input.map_or(![OfPort::CONTROLLER, OfPort::ANY].contains(&in_port), is_blocked) {
            return self.drop_because(DropReason::PortBlocked);
        }
        let Some(member) =
            self.membership(input.map_or(&Vlans::default(), |port| &port.spec.vlans))
        else {
            return self.drop_because(DropReason::VlanFiltered);
        };
        let destination = Mac::from_bits(self.flow.read(key::ETH_DST));
        if !bridge.spec.forward_bpdu && is_reserved(destination) {
            return self.drop_because(DropReason::ReservedAddress);
        }
        if let Some(input) = input {
            if input.is_bond() && !self.bond_admits(input, in_port, member.vlan) {
                return self.drop_because(DropReason::PortBlocked);
            }
            self.learn_source(member.vlan, input.id());
            self.note_announcement(input, member.vlan);
        }

        let is_input = |port: &Port| input.is_some_and(|input| input.id() == port.id());
        let is_multicast = destination.is_multicast() && destination != Mac::BROADCAST;
        let snooping = bridge.spec.snooping.filter(|_| is_multicast);
        if let Some(listeners) = snooping.and_then(|spec| self.snoop(spec, input, member.vlan)) {
            self.note_possible_drop(DropReason::NoListener);
            return self.flood_vlan(member, |port| !is_input(port) && listeners.include(port));
        }
        let station = (member.vlan, destination);
        let known = self.just_learned(station).or(self.locate(station).map(|at| at.port));
        match known.and_then(|port| self.port_of(port)) {
            Some(port) if is_input(port) => self.drop_because(DropReason::SamePort),
            Some(port) => {
                self.note(Note::Remark(format_args!("forwarding to learned port")));
                self.output_in_vlan(port, member)
            }
            None => {
                self.note(Note::Remark(format_args!("no learned MAC for destination, flooding")));
                self.flood_vlan(member, |port| !is_input(port) && bridge.ports.floods_to(port))
            }
        }
    }

    fn flood_vlan(&mut self, member: Membership, is_wanted: impl Fn(&Port) -> bool) -> Step {
        let mut ports = self.ports_in(member.vlan).filter(|port| is_wanted(port));
        self.flooding(|this| ports.try_for_each(|port| this.output_in_vlan(port, member)))
    }

    /// The VLAN that the frame has on a port with `vlans`, unless the port does not allow it.
    pub(super) fn membership(&mut self, vlans: &Vlans) -> Option<Membership> {
        let vlan = vlans.admit(self.tag(VID))?;
        let service_tpid =
            if let VlanMode::Dot1qTunnel(tpid) = vlans.mode { Some(tpid) } else { None };
        Some(Membership { vlan, service_tpid })
    }

    pub(super) fn ports_in(&mut self, vlan: u16) -> impl Iterator<Item = &'a Port> + use<'a> {
        let bridge = self.at.bridge;
        let ports = self.all_ports().ports();
        ports.filter(move |port| port.spec.vlans.carries(vlan) && !bridge.is_mirror_output(port))
    }

    /// Sends the frame with the tag that its VLAN has on `port`.
    pub(super) fn output_in_vlan(&mut self, port: &Port, member: Membership) -> Step {
        if port.active.is_none() {
            return self.drop_because(DropReason::PortBlocked);
        }
        let vlans = &port.spec.vlans;
        let vid = vlans.egress_vid(member.vlan);
        if vlans.mode == VlanMode::Access && self.customer_vlan(member) != 0 {
            return self.drop_because(DropReason::VlanFiltered);
        }
        self.fork(|this| {
            match member.service_tpid {
                Some(tpid) if vid != 0 => this.push_vlan(tpid, vid),
                Some(_) => {}
                None => this.retag(vid, member.vlan, vlans),
            }
            if matches!(vlans.mode, VlanMode::Dot1qTunnel(_)) && this.membership(vlans).is_none() {
                return this.drop_because(DropReason::VlanFiltered);
            }
            this.output_to_port(port, vid)
        })
    }

    /// The VLAN that the frame has inside the one that it is a `member` of.
    fn customer_vlan(&mut self, member: Membership) -> u16 {
        match member.service_tpid {
            Some(_) => self.tag(VID),
            None => self.flow.read_masked(key::INNER_VLAN_TCI, VID.into()) as u16,
        }
    }

    /// As in OVS, a trunk passes the priority tags of VLAN 0 on, and no port invents an empty one.
    fn retag(&mut self, vid: u16, vlan: u16, vlans: &Vlans) {
        let old = self.tag(u16::MAX);
        let is_trunked = vlans.mode != VlanMode::Access && vid == vlan;
        let tagged = vid != 0
            || match vlans.priority_tags {
                PriorityTags::Always if is_trunked => old & VLAN_PRESENT != 0,
                PriorityTags::Never if !is_trunked => false,
                _ => old & PRIORITY != 0,
            };
        let new = if tagged { old & PRIORITY | VLAN_PRESENT | vid } else { 0 };
        if new != old {
            self.write_tci(new, u16::MAX);
        }
    }

    fn learn_source(&mut self, vlan: u16, port: OfPort) {
        let (bridge, source) = (self.at.bridge, Mac::from_bits(self.flow.read(key::ETH_SRC)));
        if !self.has_bytes || source.is_multicast() || bridge.spec.flood_vlans.contains(&vlan) {
            return;
        }
        let has_moved = self.just_learned((vlan, source)).is_some();
        match self.locate((vlan, source)) {
            Some(at) if at.port == port && !has_moved || at.is_static => self.credit(&at.activity),
            _ => self.effects.push(Effect::Station {
                bridge: bridge.id,
                station: (vlan, source),
                port,
            }),
        }
    }

    /// Where this very packet has shown the station to be.
    fn just_learned(&self, wanted: StationKey) -> Option<OfPort> {
        self.effects.iter().rev().find_map(|effect| match *effect {
            Effect::Station { bridge, station, port } => {
                ((bridge, station) == (self.at.bridge.id, wanted)).then_some(port)
            }
            _ => None,
        })
    }

    pub(super) fn locate(&mut self, station: StationKey) -> Option<Location> {
        let bridge = self.at.bridge;
        let (found, fact) = bridge.macs.locate(station);
        self.depend_on(Part::Station(bridge.id, fact));
        found
    }
}

/// Whether the address is one of the link-local ones of IEEE 802.1, Extreme or Cisco.
pub(super) fn is_reserved(address: Mac) -> bool {
    matches!(
        address.0,
        [0x01, 0x80, 0xc2, 0, 0, 0..=0x0f]
            | [0x00, 0xe0, 0x2b, 0, 0, 0 | 4 | 6]
            | [0x01, 0x00, 0x0c, 0, 0, 0]
            | [0x01, 0x00, 0x0c, 0xcc, 0xcc, 0xc0..=0xc7 | 0xcc | 0xcd]
            | [0x01, 0x00, 0x0c, 0xcd, 0xcd, 0xcd]
    )
}
