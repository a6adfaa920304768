//! Output to ports, real and reserved.

use vswitch_dataplane::{Action as DpAction, DpPort, DropReason};
use vswitch_openflow::message::PortConfig;
use vswitch_openflow::{OfPort, Subfield, TableId};
use vswitch_packet::{Mac, key};
use vswitch_report::Direction;

use super::table::Jump;
use super::{Context, Step, Translator, Upcall};
use crate::InterfaceKind;
use crate::model::{Bridge, Interface, Part};

const SPANNING_TREE: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 0]);

impl<'a> Translator<'a, '_> {
    pub(super) fn output(&mut self, port: OfPort) -> Step {
        match port {
            OfPort::IN_PORT => self.output_to(self.flow.in_port()),
            OfPort::TABLE => self.resubmit(TableId(0), Jump::default()),
            OfPort::NORMAL => self.normal(),
            OfPort::FLOOD => self.flood(PortConfig::NO_FLOOD),
            OfPort::ALL => self.flood(PortConfig::empty()),
            OfPort::CONTROLLER => self.output_to_controller(),
            OfPort::ANY => Ok(()),
            _ if port == self.flow.in_port() => self.drop_because(DropReason::SamePort),
            _ => self.output_to(port),
        }
    }

    pub(super) fn output_by_field(&mut self, src: Subfield) -> Step {
        match u16::try_from(self.read_subfield(src).to_u128()) {
            Ok(number) => self.output(OfPort::from_u16(number)),
            Err(_) => self.drop_because(DropReason::PortBlocked),
        }
    }

    /// Runs `body`, whose outputs send at most `max_len` bytes.
    pub(super) fn truncating(
        &mut self,
        max_len: Option<u32>,
        body: impl FnOnce(&mut Self) -> Step,
    ) -> Step {
        let (start, was_truncating) = (self.actions.len(), self.is_truncating);
        self.is_truncating |= max_len.is_some();
        let result = body(self);
        self.is_truncating = was_truncating;
        if let Some(max_len) = max_len {
            truncate(&mut self.actions[start..], max_len, &self.record.upcalls);
        }
        result
    }

    /// Whether the packet is allowed in by its port.
    pub(super) fn may_receive(&mut self) -> bool {
        let (bridge, in_port) = (self.at.bridge, self.flow.in_port());
        if self.port_of(in_port).is_some_and(|port| bridge.is_mirror_output(port)) {
            return false;
        }
        let interface = self.interface(in_port);
        if interface.is_some_and(|interface| !interface.gate.may_receive) {
            return false;
        }
        let config = interface.map_or(PortConfig::empty(), |interface| interface.config);
        if !config.intersects(PortConfig::NO_RECV | PortConfig::NO_RECV_STP) {
            return true;
        }
        let is_stp = self.flow.read(key::ETH_DST) == SPANNING_TREE.to_bits()
            && self.flow.read(key::ETH_TYPE) == key::eth_type::NONE.into();
        !config.contains(if is_stp { PortConfig::NO_RECV_STP } else { PortConfig::NO_RECV })
    }

    /// Output to an interface, even the one that the packet came from.
    pub(super) fn output_to(&mut self, number: OfPort) -> Step {
        self.step()?;
        let in_port = self.flow.in_port();
        let mut is_protected =
            |number| self.port_of(number).is_some_and(|port| port.spec.protected);
        let is_barred = is_protected(number) && is_protected(in_port);
        match self.interface(number).filter(|_| !is_barred) {
            Some(interface) if interface.gate.may_forward => self.send_by(interface),
            interface => self.drop_because(interface.map_or(DropReason::PortBlocked, blockage)),
        }
    }

    /// Output for a link protocol, which speaks whatever it has decided for other frames.
    pub(super) fn output_on_link(&mut self, number: OfPort) -> Step {
        match self.interface(number) {
            Some(interface) => self.send_by(interface),
            None => self.drop_because(DropReason::PortBlocked),
        }
    }

    fn send_by(&mut self, interface: &Interface) -> Step {
        if interface.config.contains(PortConfig::NO_FWD) {
            return self.drop_because(DropReason::PortBlocked);
        }
        if self.lacks_ethernet() {
            return self.drop_because(DropReason::PacketType);
        }
        self.export_departure(interface);
        self.with_qos(interface, |this| this.hand_to(interface))?;
        self.mirror_departure(interface.spec.number)
    }

    fn hand_to(&mut self, interface: &Interface) -> Step {
        match &interface.spec.kind {
            &InterfaceKind::Device(port) => self.transmit(interface, port),
            &InterfaceKind::Internal(port) => match self.intercept_underlay(interface) {
                Some(decapsulation) => self.deliver(decapsulation),
                None => self.transmit(interface, port),
            },
            InterfaceKind::Patch { peer } => self.output_to_patch(interface, peer)?,
            InterfaceKind::Tunnel(tunnel) => self.output_to_tunnel(interface, tunnel)?,
        }
        Ok(())
    }

    fn transmit(&mut self, interface: &Interface, port: DpPort) {
        self.tap(interface, Direction::Out);
        self.sample_departure(interface);
        // A link carries frames a moment before we hear of it, so the data plane has the last word.
        let may_skip = self.is_flooding && !interface.has_link();
        self.deliver(if may_skip { DpAction::OutputIfUp(port) } else { DpAction::Output(port) });
    }

    /// Has the packet come in by `port` of `bridge`, with none of this bridge's pipeline state.
    pub(super) fn cross_to(&mut self, bridge: &'a Bridge, port: OfPort, overhead: u16) -> Step {
        let (stack, action_set) =
            (std::mem::take(&mut self.stack), std::mem::take(&mut self.action_set));
        let mirrored = std::mem::take(&mut self.mirrored);
        self.flow.enter(port);
        self.depend_on(Part::Bridge(bridge.id));
        let overhead = self.at.overhead.saturating_add(overhead);
        let context = Context { bridge, overhead, cookie: None, rule: None, ..self.at };
        let enter = |this: &mut Self| if this.divert_control() { Ok(()) } else { this.receive() };
        let result = self.nested(context, true, enter);
        (self.stack, self.action_set, self.mirrored) = (stack, action_set, mirrored);
        result
    }

    fn flood(&mut self, unless: PortConfig) -> Step {
        let in_port = self.flow.in_port();
        let others = self.all_ports().interfaces().filter(|other| other.spec.number != in_port);
        let mut targets = others.filter(|other| !other.config.intersects(unless));
        self.flooding(|this| targets.try_for_each(|other| this.output_to(other.spec.number)))
    }

    /// Runs `body`, whose outputs are meant for whoever is there.
    pub(super) fn flooding(&mut self, body: impl FnOnce(&mut Self) -> Step) -> Step {
        let was_flooding = std::mem::replace(&mut self.is_flooding, true);
        let result = body(self);
        self.is_flooding = was_flooding;
        result
    }

    fn output_to_patch(&mut self, own: &Interface, peer: &str) -> Step {
        let points_back = |(_, peer): &(_, &Interface)| matches!(&peer.spec.kind, InterfaceKind::Patch { peer } if *peer == own.spec.name);
        let Some((bridge, peer)) = self.interface_named(peer).filter(points_back) else {
            return self.drop_because(DropReason::PortBlocked);
        };
        self.credit(&own.sent);
        self.credit(&peer.received);
        self.tap(own, Direction::Out);
        self.tap(peer, Direction::In);
        self.fork(|this| {
            this.untrack();
            this.clear_tunnel();
            this.commit();
            this.cross_to(bridge, peer.spec.number, 0)
        })
    }
}

/// Why a packet cannot pass an interface.
pub(super) fn blockage(interface: &Interface) -> DropReason {
    if interface.gate.may_forward { DropReason::PortBlocked } else { DropReason::SpanningTree }
}

fn truncate(actions: &mut [DpAction], max_len: u32, upcalls: &[Upcall]) {
    for action in actions {
        match action {
            DpAction::Output(_) | DpAction::OutputIfUp(_) | DpAction::Encapsulate(..) => {}
            DpAction::Upcall(index) if matches!(upcalls[*index as usize], Upcall::Capture(..)) => {}
            DpAction::Clone(actions) => {
                truncate(actions, max_len, upcalls);
                continue;
            }
            DpAction::Truncate(..)
            | DpAction::Edit(_)
            | DpAction::Conntrack(_)
            | DpAction::Meter(_)
            | DpAction::Police(_)
            | DpAction::Sample(..)
            | DpAction::Recirculate(_)
            | DpAction::Upcall(_)
            | DpAction::Decapsulate(..)
            | DpAction::Drop(_) => continue,
        }
        *action = DpAction::Truncate(max_len, vec![action.clone()]);
    }
}
