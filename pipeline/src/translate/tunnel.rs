//! Tunnel ports, and the two underlays that carry them.
//!
//! If the route to the peer leads through an internal port of one of our bridges, the packet is
//! encapsulated here and comes in by that port; what that bridge would hand to the port is
//! decapsulated instead. Otherwise the packet goes, with its tunnel fields, to the host's IP stack.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, Dependency, DpPort, DropReason};
use vswitch_openflow::{Action, OfPort, Prerequisite};
use vswitch_packet::key::{self, TunnelFlags, ip_proto};
use vswitch_packet::tunnel::{Encapsulation, Kind};
use vswitch_packet::{Bits, Key, Mac};
use vswitch_report::Direction;

use super::continuation::Frame;
use super::{Continuation, Effect, HoldPlan, Note, ResumeAt, Step, Translator, Upcall};
use crate::model::{Bridge, Interface, Part, PortRef, Route, State};
use crate::{FromFlow, InterfaceKind, TunnelSpec};

/// An address field's place in the key, for IPv4 and for IPv6.
type AddressBits = [Bits; 2];
const SOURCE: AddressBits = [key::TUN_IPV4_SRC, key::TUN_IPV6_SRC];
const DESTINATION: AddressBits = [key::TUN_IPV4_DST, key::TUN_IPV6_DST];
/// The fields that say which tunnel port a packet belongs to.
pub(super) const IDENTITY: [Bits; 5] =
    [key::TUN_ID, SOURCE[0], SOURCE[1], DESTINATION[0], DESTINATION[1]];

const OUTER_ECN: Bits = key::TUN_TOS.slice(0, 2);
const ECN_CAPABLE: u128 = 2;
const CONGESTED: u128 = 3;
/// The bit in the type of a Geneve option that forbids ignoring it.
const CRITICAL: u8 = 0x80;
const DEFAULT_TTL: u128 = 64;

/// The tunnel port that receives a packet from `input`: of those that fit, the most particular.
pub(super) fn receiver(state: &State, input: DpPort, key: &Key) -> Option<PortRef> {
    let from = address(SOURCE, |bits| key.get(bits))?;
    let to = tunnel_destination(key)?;
    let fits = |place: PortRef, in_key| {
        let Some(InterfaceKind::Tunnel(tunnel)) = state.at(place).map(|(_, own)| &own.spec.kind)
        else {
            return false;
        };
        tunnel.in_key == in_key && !matches!(tunnel.local, Some(FromFlow::Fixed(own)) if own != to)
    };
    [FromFlow::Fixed(key.get(key::TUN_ID) as u64), FromFlow::Flow].into_iter().find_map(|in_key| {
        let remotes = [FromFlow::Fixed(from), FromFlow::Flow].into_iter();
        let places = remotes.filter_map(|remote| state.directory.tunnels.get(&(input, remote)));
        places.flatten().copied().find(|&place| fits(place, in_key))
    })
}

/// What [`receiver`] depends on.
pub(super) fn receiver_dependencies(input: DpPort, key: &Key) -> impl Iterator<Item = Dependency> {
    let remotes =
        address(SOURCE, |bits| key.get(bits)).map(|from| [FromFlow::Fixed(from), FromFlow::Flow]);
    remotes.into_iter().flatten().map(move |remote| Part::Tunnels(input, remote).into())
}

pub fn tunnel_destination(key: &Key) -> Option<IpAddr> {
    address(DESTINATION, |bits| key.get(bits))
}

fn address([v4, v6]: AddressBits, mut read: impl FnMut(Bits) -> u128) -> Option<IpAddr> {
    match (read(v4), read(v6)) {
        (0, 0) => None,
        (0, v6) => Some(Ipv6Addr::from(v6).into()),
        (v4, _) => Some(Ipv4Addr::from(v4 as u32).into()),
    }
}

fn set_address(key: &mut Key, [v4, v6]: AddressBits, address: IpAddr) {
    match address {
        IpAddr::V4(address) => key.set(v4, address.to_bits().into()),
        IpAddr::V6(address) => key.set(v6, address.to_bits()),
    }
}

impl<'a> Translator<'a, '_> {
    /// Counts a packet that came from a tunnel, and passes on congestion that its outer header
    /// met (RFC 6040). Fails if the inner packet cannot carry that, or if its options cannot be read.
    pub(super) fn accept_from_tunnel(&mut self, options: &[u8]) -> Result<(), DropReason> {
        let interface = self.input_interface();
        let Some(interface) = interface.filter(|own| own.device().is_none()) else { return Ok(()) };
        self.credit(&interface.received);
        IDENTITY.into_iter().for_each(|bits| _ = self.flow.read(bits));
        self.flow.read(key::TUN_OPTIONS);
        if !self.understands(options) {
            return Err(DropReason::BadTunnelHeader);
        }
        let ignores_policy =
            matches!(&interface.spec.kind, InterfaceKind::Tunnel(it) if !it.has_policy);
        if ignores_policy && self.flow.read(key::TUN_GBP) != 0 {
            self.flow.write(key::TUN_GBP, 0);
        }
        if self.flow.read(OUTER_ECN) == CONGESTED && self.holds(Prerequisite::Ip) {
            if self.flow.read(key::IP_ECN) == 0 {
                return Err(DropReason::TunnelEcn);
            }
            self.flow.write(key::IP_ECN, CONGESTED);
        }
        Ok(())
    }

    /// A mapped option must have its length, and only one that is not critical may be skipped.
    fn understands(&self, options: &[u8]) -> bool {
        let mappings = self.at.bridge.tables.flows.tlv.mappings();
        vswitch_packet::tunnel::options(options).all(|(class, kind, data)| {
            let mapping = mappings.iter().find(|own| (own.class, own.kind) == (class, kind));
            mapping.map_or(kind & CRITICAL == 0, |own| usize::from(own.len) == data.len())
        })
    }

    pub(super) fn clear_tunnel(&mut self) {
        self.write_tunnel(&Key::ZERO);
        self.flow.clear_options();
    }

    pub(super) fn output_to_tunnel(&mut self, interface: &Interface, tunnel: &TunnelSpec) -> Step {
        self.depend_on(Part::Routing);
        let routing = &self.state.routing;
        // With `remote_ip=flow`, a packet from a tunnel still has our own address there, and a flow
        // may have set the other family's.
        let remote = self.addresses(tunnel.remote, DESTINATION).find(|&to| !routing.is_local(to));
        let Some((remote, route)) = remote.map(|remote| (remote, routing.route(remote))) else {
            return self.drop_because(DropReason::NoRoute);
        };
        let local = tunnel.local.and_then(|local| {
            self.addresses(local, SOURCE).find(|local| local.is_ipv4() == remote.is_ipv4())
        });
        let outer = self.outer_fields(tunnel, remote, local);
        self.note(Note::Remark(format_args!("tunnelling to {remote}")));

        let owner = route.and_then(|route| self.interface_named(&route.device));
        let owner = owner.filter(|(_, port)| matches!(port.spec.kind, InterfaceKind::Internal(_)));
        let Some((route, via)) = route.zip(owner) else {
            self.enter_tunnel(interface);
            self.note(Note::Tunnel(interface));
            return self.fork(|this| {
                this.write_tunnel(&outer);
                this.mark_outer_packet(tunnel);
                this.flow.rewrite_options();
                this.sample_departure(interface);
                this.deliver(DpAction::Output(tunnel.port));
                Ok(())
            });
        };
        self.output_through_bridge(interface, tunnel, outer, route, via)
    }

    /// What becomes of a packet for an internal port, if it is a tunnel's. Learns neighbours too.
    pub(super) fn intercept_underlay(&mut self, port: &Interface) -> Option<DpAction> {
        let State { directory, routing, .. } = self.state;
        self.depend_on(Part::UnderlayPorts);
        if directory.underlay_ports.is_empty() {
            return None;
        }
        self.depend_on(Part::Routing);
        routing.on(&port.spec.name).next()?;
        let is_own = |address| routing.on(&port.spec.name).any(|own| own.addr() == address);
        self.snoop_neighbour(is_own);

        let protocol = self.holds(Prerequisite::Ip).then(|| self.flow.read(key::IP_PROTO) as u8)?;
        let is_tunnel = directory.underlay_ports.keys().any(|&(own, _)| own == protocol);
        let is_whole = is_tunnel && self.flow.read(key::IP_FRAG) == 0;
        (is_whole && self.flow.read(key::ETH_DST) == port.spec.mac.to_bits()).then_some(())?;
        let to = address([key::IPV4_DST, key::IPV6_DST], |bits| self.flow.read(bits))?;
        is_own(to).then_some(())?;
        let udp_port =
            if protocol == ip_proto::UDP { self.flow.read(key::TP_DST) as u16 } else { 0 };
        let &(kind, input) = directory.underlay_ports.get(&(protocol, udp_port))?;
        Some(DpAction::Decapsulate(kind, input))
    }

    fn output_through_bridge(
        &mut self,
        interface: &Interface,
        tunnel: &TunnelSpec,
        mut outer: Key,
        route: &Route,
        (bridge, via): (&'a Bridge, &Interface),
    ) -> Step {
        let next_hop = route.gateway.or(tunnel_destination(&outer));
        let own_address = next_hop.and_then(|next_hop| self.state.routing.source(route, next_hop));
        let Some((next_hop, source)) = next_hop.zip(own_address) else {
            return self.drop_because(DropReason::NoRoute);
        };
        self.depend_on(Part::Neighbour(bridge.id, next_hop));
        let (mac, via) = (via.spec.mac, via.spec.number);
        let Some(neighbour) = self.state.neighbours.get(bridge.id, next_hop) else {
            self.note(Note::Remark(format_args!("holding the packet until {next_hop} answers")));
            let (via, input, resume) =
                ((bridge.id, via), self.input, self.retry(interface.spec.number));
            self.upcall(Upcall::Hold(Arc::new(HoldPlan {
                via,
                mac,
                source,
                next_hop,
                input,
                resume,
            })));
            self.delivered = true;
            return Ok(());
        };
        if address(SOURCE, |bits| outer.get(bits)).is_none() {
            set_address(&mut outer, SOURCE, source);
        }
        let options = match tunnel.kind {
            Kind::Geneve => self.flow.read_options(&self.at.bridge.tables.flows.tlv),
            Kind::Vxlan | Kind::Gre => Box::default(),
        };
        let header =
            Encapsulation::new(tunnel.kind, tunnel.udp_port, mac, neighbour.mac, &outer, &options);
        self.enter_tunnel(interface);
        if self.at.bridge.exporters.ipfix.is_some() {
            self.fork(|this| {
                this.write_tunnel(&outer);
                this.sample_departure(interface);
                Ok(())
            })?;
        }
        let (actions, result) = self.isolated(|this| {
            this.flow.assume_words(key::TUNNEL_WORDS.start..key::WORDS, &header.outer_key());
            this.mark_outer_packet(tunnel);
            if this.is_truncating {
                // Only a pass of its own knows how long the frame is by then, and so what to count.
                this.start_pass(Continuation::arriving(bridge.id, via, ResumeAt::Arrival));
                return Ok(());
            }
            this.cross_to(bridge, via, header.overhead() as u16)
        });
        self.emit(DpAction::Encapsulate(Box::new(header), actions));
        result
    }

    fn enter_tunnel(&mut self, interface: &Interface) {
        self.credit(&interface.sent);
        self.tap(interface, Direction::Out);
    }

    /// The state in which a held packet tries its output again, and does nothing else.
    fn retry(&mut self, port: OfPort) -> Continuation {
        let port = if port == self.flow.in_port() { OfPort::IN_PORT } else { port };
        let frame = Frame::outside_flows(self.at.table, vec![Action::output(port)]);
        Continuation {
            action_set: Vec::new(),
            mirrored: u32::MAX,
            ..self.continuation(ResumeAt::Nothing, vec![frame])
        }
    }

    /// The addresses that `setting` gives, IPv4 first.
    fn addresses(
        &mut self,
        setting: FromFlow<IpAddr>,
        [v4, v6]: AddressBits,
    ) -> impl Iterator<Item = IpAddr> + use<> {
        let given = match setting {
            FromFlow::Fixed(address) => [Some(address), None],
            FromFlow::Flow => [
                Some(Ipv4Addr::from(self.flow.read(v4) as u32).into()),
                Some(Ipv6Addr::from(self.flow.read(v6)).into()),
            ],
        };
        given.into_iter().flatten().filter(|address| !address.is_unspecified())
    }

    fn mark_outer_packet(&mut self, tunnel: &TunnelSpec) {
        tunnel.mark.into_iter().for_each(|mark| self.flow.write(key::PKT_MARK, mark.into()));
    }

    /// A key with the tunnel words that the outer headers are to have.
    fn outer_fields(&mut self, tunnel: &TunnelSpec, remote: IpAddr, local: Option<IpAddr>) -> Key {
        let mut outer = Key::ZERO;
        set_address(&mut outer, DESTINATION, remote);
        local.into_iter().for_each(|local| set_address(&mut outer, SOURCE, local));
        let id = match tunnel.out_key {
            None => 0,
            Some(FromFlow::Fixed(id)) => id.into(),
            Some(FromFlow::Flow) => self.flow.read(key::TUN_ID),
        };
        outer.set(key::TUN_ID, id);
        if tunnel.has_policy {
            outer.set(key::TUN_GBP, self.flow.read(key::TUN_GBP));
        }

        let is_ip = self.holds(Prerequisite::Ip);
        let mut inherit = |setting: FromFlow<u8>, inner, default| match setting {
            FromFlow::Fixed(value) => value.into(),
            FromFlow::Flow if is_ip => self.flow.read(inner),
            FromFlow::Flow => default,
        };
        outer.set(key::TUN_TTL, inherit(tunnel.ttl, key::IP_TTL, DEFAULT_TTL));
        outer.set(key::TUN_TOS, inherit(tunnel.tos, key::IP_TOS, 0));
        let ecn = inherit(FromFlow::Flow, key::IP_ECN, 0);
        outer.set(OUTER_ECN, if ecn == CONGESTED { ECN_CAPABLE } else { ecn });

        let oam = self.flow.read_masked(key::TUN_FLAGS, TunnelFlags::OAM.bits().into());
        let mut flags = TunnelFlags::from_bits_retain(oam as u16);
        let is_gre = tunnel.kind == Kind::Gre;
        flags.set(TunnelFlags::KEY, is_gre && tunnel.out_key.is_some());
        flags.set(TunnelFlags::CHECKSUM, tunnel.checksum.unwrap_or(remote.is_ipv6() && !is_gre));
        flags.set(TunnelFlags::DONT_FRAGMENT, tunnel.dont_fragment);
        outer.set(key::TUN_FLAGS, flags.bits().into());
        outer
    }

    fn write_tunnel(&mut self, fields: &Key) {
        for word in key::TUNNEL_WORDS.filter(|&word| word != key::TUN_OPTIONS.word()) {
            self.flow.write(Bits::new(word, 0, 64), fields.0[word].into());
        }
    }

    /// Learns from ARP and neighbour discovery that is meant for an address of ours.
    fn snoop_neighbour(&mut self, is_own: impl Fn(IpAddr) -> bool) {
        // The sender's address, ours, and the sender's MAC.
        let [sender, target, mac] = if self.holds(Prerequisite::Arp) {
            [key::IPV4_SRC, key::IPV4_DST, key::ARP_SHA]
        } else if self.holds(Prerequisite::NdAdvert) {
            [key::ND_TARGET, key::IPV6_DST, key::ARP_THA]
        } else if self.holds(Prerequisite::NdSolicit) {
            [key::IPV6_SRC, key::ND_TARGET, key::ARP_SHA]
        } else {
            return;
        };
        let mut read_address = |bits: Bits| match self.flow.read(bits) {
            v4 if bits.width() == 32 => IpAddr::from(Ipv4Addr::from(v4 as u32)),
            v6 => Ipv6Addr::from(v6).into(),
        };
        if !is_own(read_address(target)) {
            return;
        }
        let (address, bridge) = (read_address(sender), self.at.bridge.id);
        let mac = Mac::from_bits(self.flow.read(mac));
        if address.is_unspecified() || mac == Mac::default() || mac.is_multicast() {
            return;
        }
        self.depend_on(Part::Neighbour(bridge, address));
        match self.state.neighbours.get(bridge, address) {
            Some(known) if known.mac == mac => self.credit(&known.activity),
            _ => self.effects.push(Effect::Neighbour { bridge, address, mac }),
        }
    }
}
