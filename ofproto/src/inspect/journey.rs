//! `vswitchctl trace`: a real packet's whole way, with nothing counted, learned or sent.
//!
//! The real translator is watched through each pass. Its datapath actions are then carried out on
//! the packet, in the order that a poll thread would: rewrites by the same code, and `ct` by a
//! rehearsal on the live connections. Only meters are not asked, since their answer changes from
//! one moment to the next.

use vswitch_conntrack::{Rehearsal, Request as CtRequest};
use vswitch_dataplane::{Action, DpPort, DropReason, MAX_PASSES, Translation};
use vswitch_openflow::{Match, OfPort};
use vswitch_packet::{Key, Packet, Pool, Shape, key};
use vswitch_report::Place;
use vswitch_report::trace::{Change, Event, Fate, Pass, Request, Trace, Verdict};

use super::compose::compose;
use super::describe::{Namer, changes, describe, pipeline_flow};
use super::narrator::Narrator;
use crate::bridge::BridgeId;
use crate::neighbours::Neighbours;
use crate::packet_io::apply_fields;
use crate::state::State;
use crate::tlv::{Flow, TlvTable};
use crate::translate::{
    First, Frozen, Note, Scene, Upcall, assemble, translate, tunnel_destination,
};
use crate::{InterfaceKind, Switch, TraceError};

/// The most steps and verdicts in an answer, which is made while the tables are locked.
const MAX_TOLD: usize = 20_000;
const ETHERNET_HEADER_LEN: u32 = 14;

impl Switch {
    /// What would become of a packet now.
    pub fn follow(&self, request: &Request) -> Result<Trace, TraceError> {
        let (state, neighbours) = (&*self.state.read(), &*self.neighbours.read());
        let (bridge, mut namer) = (state.named(&request.bridge)?, Namer::new(state));
        let names = namer.names(bridge);
        let fields = Match::parse(&*request.flow, names).map_err(TraceError::Syntax)?;
        let limit = self.dataplane.vlan_limit();
        let mut packet = match &request.frame {
            Some(frame) => Pool::default().copy_in(frame),
            None => compose(&fields, request.length.unwrap_or(0), request.icmp_id, limit),
        };
        let is_runt = request.frame.is_some() && packet.extract(limit) == Shape::Runt;
        let mut start = Frozen::arriving(bridge.id, OfPort::ANY, First::Arrival);
        let (metadata, tlv) = (0..key::HEADER_WORDS.start, &bridge.flows.tlv);
        let in_port = apply_fields(&fields, metadata, tlv, &mut packet, &mut start.pipeline)?;
        let input = bridge.ports.interface(in_port).and_then(|own| match &own.spec.kind {
            InterfaceKind::Tunnel(tunnel) => Some(tunnel.port),
            _ => own.device(),
        });
        let flow = pipeline_flow(&assemble(&packet, &start.pipeline, tlv).0);

        let mut journey = Journey {
            switch: self,
            world: (state, neighbours),
            conntrack: Rehearsal::new(&self.dataplane.conntrack),
            original: packet.key,
            trace: Trace { packet: describe(&flow, names), ..Trace::default() },
            namer,
            bridge: None,
            told: 0,
        };
        let copy = Traveller { packet, meters: Vec::new(), passes: 0 };
        match (is_runt, state.holds_back(bridge)) {
            (true, _) => journey.end(0, &copy, dropped(DropReason::Malformed, None)),
            (_, true) => journey.end(0, &copy, dropped(DropReason::RestoreWait, None)),
            _ => journey.pass(input.unwrap_or(DpPort::NONE), Some(&start), copy, None),
        }
        Ok(journey.trace)
    }
}

struct Journey<'a> {
    switch: &'a Switch,
    world: (&'a State, &'a Neighbours),
    namer: Namer<'a>,
    conntrack: Rehearsal<'a>,
    original: Key,
    trace: Trace,
    /// The bridge that the steps have named last.
    bridge: Option<BridgeId>,
    told: usize,
}

/// One copy of the packet.
struct Traveller {
    packet: Box<Packet>,
    meters: Vec<u32>,
    passes: u32,
}

impl Clone for Traveller {
    fn clone(&self) -> Self {
        let packet = Pool::default().duplicate(&self.packet);
        Self { packet, meters: self.meters.clone(), passes: self.passes }
    }
}

/// A pass whose actions are being carried out.
struct Leg<'a> {
    number: usize,
    input: DpPort,
    translation: &'a Translation<Switch>,
    /// The step of each `ct`, and the port of each output to the host's tunnel sockets.
    trackings: Vec<(&'a Action, usize)>,
    tunnels: Vec<(&'a Action, String)>,
}

impl Journey<'_> {
    fn pass(
        &mut self,
        input: DpPort,
        frozen: Option<&Frozen>,
        mut copy: Traveller,
        after: Option<(usize, String)>,
    ) {
        if let Some((last, _)) = after.as_ref().filter(|_| copy.passes == MAX_PASSES) {
            return self.end(*last, &copy, dropped(DropReason::TooManyPasses, None));
        }
        copy.passes += 1;
        let (mut narrator, room) = (Narrator::after(self.bridge), MAX_TOLD - self.told);
        let observer = &mut |scene: Scene, note: Note| {
            if narrator.steps.len() < room {
                narrator.hear(scene, note, &mut self.namer);
            }
        };
        let outcome = translate(self.world, input, frozen, &copy.packet, Some(observer));
        let (translation, number) = (&outcome.translation, self.trace.passes.len() + 1);
        self.bridge = narrator.bridge();
        let Narrator { steps, trackings, tunnels, .. } = narrator;
        self.tell(steps.len().max(1));
        self.trace.passes.push(Pass { number, after, steps });

        let mut all = Vec::new();
        flatten(&translation.actions, &mut all);
        let is_tunnel = |port| self.world.0.directory.udp_ports.values().any(|it| it.1 == port);
        let outputs = all.iter().filter(|it| matches!(it, Action::Output(to) if is_tunnel(*to)));
        let tunnels = outputs.copied().zip(tunnels).collect();
        let cts = all.into_iter().filter(|action| matches!(action, Action::Conntrack(_)));
        let leg =
            Leg { number, input, translation, trackings: cts.zip(trackings).collect(), tunnels };
        self.run(&leg, &translation.actions, copy);
    }

    fn run(&mut self, leg: &Leg, actions: &[Action], mut copy: Traveller) {
        for action in actions {
            if let Err(fate) = self.perform(leg, action, &mut copy) {
                return self.end(leg.number, &copy, *fate);
            }
        }
    }

    /// Fails if the packet goes no further.
    fn perform(
        &mut self,
        leg: &Leg,
        action: &Action,
        copy: &mut Traveller,
    ) -> Result<(), Box<Fate>> {
        let too_long = |_| dropped(DropReason::NoHeadroom, None);
        let packet = &mut copy.packet;
        match action {
            &Action::Drop(reason) => return Err(self.blamed(leg, action, reason).into()),
            _ if self.trace.truncated => {}
            &Action::Set { word, value, mask } => packet.rewrite(word.into(), value, mask),
            Action::SetTunnelOptions(options) => packet.set_tunnel_options(options),
            &Action::PushVlan { tpid, tci } => packet.push_vlan(tpid, tci).map_err(too_long)?,
            Action::PopVlan => packet.pop_vlan(),
            &Action::PushMpls { eth_type, lse } => {
                packet.push_mpls(eth_type, lse).map_err(too_long)?;
            }
            &Action::PopMpls { eth_type } => packet.pop_mpls(eth_type),
            Action::Untrack => vswitch_conntrack::untrack(packet),
            Action::Conntrack(request) => self.track(leg, action, request, packet)?,
            Action::Meter(meter) => copy.meters.push(meter.id),
            Action::Select(selector) => {
                packet.key.set(key::BRANCH, selector.choose(&packet.key).into());
            }
            &Action::CheckLength(limit) => {
                packet.key.set(key::BRANCH, Action::is_longer(packet, limit).into());
            }
            _ => self.send(leg, action, copy.clone()),
        }
        Ok(())
    }

    /// The actions that take a copy somewhere.
    fn send(&mut self, leg: &Leg, action: &Action, mut copy: Traveller) {
        let fate = match action {
            Action::Clone(actions) => return self.run(leg, actions, copy),
            Action::Truncate(len, actions) => {
                copy.packet.truncate(*len as usize);
                return self.run(leg, actions, copy);
            }
            &Action::Recirculate(child) => {
                let frozen = &leg.translation.children[child as usize];
                let after = Some((leg.number, cause(&frozen.first)));
                return self.pass(leg.input, Some(frozen), copy, after);
            }
            Action::Encapsulate(header, actions) => match copy.packet.encapsulate(header) {
                Ok(()) => return self.run(leg, actions, copy),
                Err(_) => dropped(DropReason::NoHeadroom, None),
            },
            &Action::Decapsulate(kind, port) => match copy.packet.decapsulate(kind) {
                Ok(()) => {
                    return self.pass(port, None, copy, Some((leg.number, "decapsulation".into())));
                }
                Err(_) => dropped(DropReason::BadTunnelHeader, None),
            },
            &(Action::Output(port) | Action::OutputIfUp(port)) => {
                self.output(leg, action, port, &copy.packet)
            }
            &Action::Upcall(index) => match &leg.translation.record.upcalls[index as usize] {
                Upcall::PacketIn(_) => Fate::Controller,
                Upcall::Hold(plan) => {
                    Fate::Kept { why: format!("until {} answers", plan.next_hop) }
                }
                Upcall::Bfd(port) => Fate::Kept { why: format!("for the BFD session of {port}") },
                Upcall::Capture(..) => unreachable!("a watched translation has no taps"),
            },
            _ => unreachable!("`perform` carries out the actions that keep the packet"),
        };
        self.end(leg.number, &copy, fate);
    }

    fn output(&self, leg: &Leg, action: &Action, port: DpPort, packet: &Packet) -> Fate {
        let (state, _) = self.world;
        let mtu = self.switch.dataplane.port(port).map_or(0, |port| port.mtu());
        let longest = u16::try_from(mtu.saturating_add(ETHERNET_HEADER_LEN));
        if longest.is_ok_and(|longest| Action::is_longer(packet, longest)) {
            return dropped(DropReason::OverMtu, None);
        }
        if let Some((port, remote)) =
            find(&leg.tunnels, action).zip(tunnel_destination(&packet.key))
        {
            return Fate::Tunnel {
                port: port.clone(),
                remote,
                key: packet.key.get(key::TUN_ID) as u64,
            };
        }
        match state.directory.by_device.get(&port).and_then(|&place| state.at(place)) {
            Some((_, own)) => Fate::Output { port: own.spec.name.clone(), up: own.is_live() },
            None => dropped(DropReason::TxFailed, None),
        }
    }

    fn track(
        &mut self,
        leg: &Leg,
        action: &Action,
        request: &CtRequest,
        packet: &mut Packet,
    ) -> Result<(), Box<Fate>> {
        if packet.key.get(key::IP_FRAG) != 0 {
            return Err(Fate::Kept { why: "until ct has all of its fragments".into() }.into());
        }
        let before = packet.key;
        let tracked = self.conntrack.execute(leg.input.0, packet, request, self.switch.now());
        let tracked = tracked.map_err(|refusal| self.blamed(leg, action, refusal.into()))?;
        let steps = &mut self.trace.passes[leg.number - 1].steps;
        if let Some(Event::Action { changes, connection, .. }) =
            find(&leg.trackings, action).map(|&step| &mut steps[step].event)
        {
            // The connection's line says what these fields would repeat.
            let first_tuple = key::CT_IPV6_DST.word()..key::CT_WORDS.end;
            let mut after = packet.key;
            after.0[first_tuple.clone()].copy_from_slice(&before.0[first_tuple]);
            after.set(key::CT_PROTO, before.get(key::CT_PROTO));
            *changes = key_changes(&before, &after);
            *connection = tracked.map(|connection| connection.to_string());
        }
        Ok(())
    }

    fn blamed(&mut self, leg: &Leg, action: &Action, reason: DropReason) -> Fate {
        dropped(reason, leg.translation.record.place_of(action, &mut self.namer))
    }

    fn end(&mut self, pass: usize, copy: &Traveller, fate: Fate) {
        let mut key = copy.packet.key;
        let unseen = key::CT_WORDS.start..key::TUNNEL_WORDS.end;
        key.0[unseen.clone()].copy_from_slice(&self.original.0[unseen]);
        let changes = key_changes(&self.original, &key);
        self.trace.verdicts.push(Verdict { pass, fate, changes, meters: copy.meters.clone() });
        self.tell(1);
    }

    fn tell(&mut self, amount: usize) {
        self.told = MAX_TOLD.min(self.told + amount);
        self.trace.truncated = self.told == MAX_TOLD;
    }
}

fn dropped(reason: DropReason, place: Option<Place>) -> Fate {
    Fate::Drop { reason: reason.name().into(), meaning: reason.meaning().into(), place }
}

/// Why a pass had to stop, if the next begins with `first`.
fn cause(first: &First) -> String {
    match first {
        First::Table(_) => "ct".into(),
        First::Bucket(group) => format!("select group {}", group.id().0),
        First::Length(_) => "check_pkt_larger".into(),
        First::Nothing | First::PacketOut | First::Arrival => "pop_mpls".into(),
    }
}

/// Lists actions in the order in which translation made them.
fn flatten<'a>(actions: &'a [Action], all: &mut Vec<&'a Action>) {
    for action in actions {
        match action {
            Action::Clone(inner) | Action::Truncate(_, inner) | Action::Encapsulate(_, inner) => {
                flatten(inner, all);
            }
            _ => all.push(action),
        }
    }
}

fn find<'a, T>(pairs: &'a [(&Action, T)], action: &Action) -> Option<&'a T> {
    pairs.iter().find(|(own, _)| std::ptr::eq(*own, action)).map(|(_, value)| value)
}

fn key_changes(before: &Key, after: &Key) -> Vec<Change> {
    let [before, after] = [before, after].map(|key| {
        let mut flow = Flow::ZERO;
        flow.0[..key::WORDS].copy_from_slice(&key.0);
        flow
    });
    changes(&before, &after, &TlvTable::default())
}
