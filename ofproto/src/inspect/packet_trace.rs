//! `vswitchctl trace`: a real packet's whole way, with nothing counted, learned or sent.
//!
//! The real translator is watched through each pass. Its datapath actions are then carried out on
//! the packet, in the order that a poll thread would: rewrites by the same code, and `ct` by a
//! dry run on the live connections. Only meters and policers are not asked, since their answer changes from
//! one moment to the next.

use vswitch_conntrack::{DryRun, Request as CtRequest};
use vswitch_dataplane::{Action, DpPort, DropReason, Edit, MAX_PASSES, descend};
use vswitch_openflow::{Match, OfPort};
use vswitch_packet::{Key, Packet, ParseStatus, Pool, key};
use vswitch_pipeline::model::State;
use vswitch_pipeline::translate::{
    Continuation, Note, ResumeAt, Scene, Translation, Upcall, assemble, translate,
    tunnel_destination,
};
use vswitch_pipeline::{BridgeId, InterfaceKind};
use vswitch_report::Location;
use vswitch_report::trace::{Change, Event, Outcome, Pass, Request, Trace, Verdict};
use vswitch_tables::pattern::Flow;
use vswitch_tables::tlv::TlvTable;

use super::TraceError;
use super::compose::compose;
use super::steps::StepRecorder;
use crate::Switch;
use crate::switch::apply_fields;
use crate::text::describe::{Namer, changes, describe, pipeline_flow};

/// The most steps and verdicts in an answer, which is made while the tables are locked.
const MAX_STEPS: usize = 20_000;
const ETHERNET_HEADER_LEN: u32 = 14;

/// What would become of a packet now.
pub fn trace_packet(switch: &Switch, request: &Request) -> Result<Trace, TraceError> {
    switch.read(|state| trace_in(switch, state, request))
}

fn trace_in(switch: &Switch, state: &State, request: &Request) -> Result<Trace, TraceError> {
    let (bridge, mut namer) = (state.named(&request.bridge)?, Namer::new(state, switch.now()));
    let names = namer.names(bridge);
    let fields = Match::parse(&*request.flow, names).map_err(TraceError::Syntax)?;
    let limit = switch.dataplane().vlan_limit();
    let mut packet = match &request.frame {
        Some(frame) => Pool::default().copy_in(frame),
        None => compose(&fields, request.length.unwrap_or(0), request.icmp_id, limit),
    };
    let is_runt = request.frame.is_some() && packet.extract(limit) == ParseStatus::Runt;
    let mut start = Continuation::arriving(bridge.id, OfPort::ANY, ResumeAt::Arrival);
    let (metadata, tlv) = (0..key::HEADER_WORDS.start, &bridge.tables.flows.tlv);
    let in_port = apply_fields(&fields, metadata, tlv, &mut packet, &mut start.pipeline)?;
    let input = bridge.ports.interface(in_port).and_then(|own| match &own.spec.kind {
        InterfaceKind::Tunnel(tunnel) => Some(tunnel.port),
        _ => own.device(),
    });
    let flow = pipeline_flow(&assemble(&packet, &start.pipeline, tlv).0);

    let mut tracer = PacketTrace {
        switch,
        state,
        conntrack: DryRun::new(&switch.dataplane().conntrack),
        original: packet.key,
        trace: Trace { packet: describe(&flow, names), ..Trace::default() },
        namer,
        bridge: None,
        steps_used: 0,
    };
    let copy = PacketCopy { packet, meters: Vec::new(), passes: 0 };
    match (is_runt, state.holds_back(bridge)) {
        (true, _) => tracer.end(0, &copy, dropped(DropReason::Malformed, None)),
        (_, true) => tracer.end(0, &copy, dropped(DropReason::RestoreWait, None)),
        _ => tracer.pass(input.unwrap_or(DpPort::NONE), Some(&start), copy, None),
    }
    Ok(tracer.trace)
}

struct PacketTrace<'a> {
    switch: &'a Switch,
    state: &'a State,
    namer: Namer<'a>,
    conntrack: DryRun<'a>,
    original: Key,
    trace: Trace,
    /// The bridge that the steps have named last.
    bridge: Option<BridgeId>,
    steps_used: usize,
}

/// One copy of the packet.
struct PacketCopy {
    packet: Box<Packet>,
    meters: Vec<u32>,
    passes: u32,
}

impl Clone for PacketCopy {
    fn clone(&self) -> Self {
        let packet = Pool::default().duplicate(&self.packet);
        Self { packet, meters: self.meters.clone(), passes: self.passes }
    }
}

/// A pass whose actions are being carried out.
struct RunningPass<'a> {
    number: usize,
    input: DpPort,
    translation: &'a Translation,
    /// The step of each `ct`, and the port of each output to the host's tunnel sockets.
    ct_steps: Vec<(&'a Action, usize)>,
    tunnels: Vec<(&'a Action, String)>,
}

impl PacketTrace<'_> {
    fn pass(
        &mut self,
        input: DpPort,
        continuation: Option<&Continuation>,
        mut copy: PacketCopy,
        after: Option<(usize, String)>,
    ) {
        if let Some((last, _)) = after.as_ref().filter(|_| copy.passes == MAX_PASSES) {
            return self.end(*last, &copy, dropped(DropReason::TooManyPasses, None));
        }
        copy.passes += 1;
        let (mut recorder, room) = (StepRecorder::after(self.bridge), MAX_STEPS - self.steps_used);
        let observer = &mut |scene: Scene, note: Note| {
            if recorder.steps.len() < room {
                recorder.record(scene, note, &mut self.namer);
            }
        };
        let outcome = translate(self.state, input, continuation, &copy.packet, Some(observer));
        let (translation, number) = (&outcome.translation, self.trace.passes.len() + 1);
        self.bridge = recorder.bridge();
        let StepRecorder { steps, ct_steps, tunnels, .. } = recorder;
        self.use_steps(steps.len().max(1));
        self.trace.passes.push(Pass { number, after, steps });

        let mut all = Vec::new();
        flatten(&translation.actions, &mut all);
        let is_tunnel = |port| self.state.directory.underlay_ports.values().any(|it| it.1 == port);
        let outputs = all.iter().filter(|it| matches!(it, Action::Output(to) if is_tunnel(*to)));
        let tunnels = outputs.copied().zip(tunnels).collect();
        let cts = all.into_iter().filter(|action| matches!(action, Action::Conntrack(_)));
        let pass = RunningPass {
            number,
            input,
            translation,
            ct_steps: cts.zip(ct_steps).collect(),
            tunnels,
        };
        self.run(&pass, &translation.actions, copy);
    }

    fn run(&mut self, pass: &RunningPass, actions: &[Action], mut copy: PacketCopy) {
        for action in actions {
            if let Err(fate) = descend(|| self.perform(pass, action, &mut copy)) {
                return self.end(pass.number, &copy, *fate);
            }
        }
    }

    /// Fails if the packet goes no further.
    fn perform(
        &mut self,
        pass: &RunningPass,
        action: &Action,
        copy: &mut PacketCopy,
    ) -> Result<(), Box<Outcome>> {
        let too_long = || dropped(DropReason::NoHeadroom, None);
        match action {
            &Action::Drop(reason) => return Err(self.dropped_by(pass, action, reason).into()),
            _ if self.trace.truncated => {}
            Action::Edit(edit) => edit.edit_packet(&mut copy.packet).map_err(|_| too_long())?,
            Action::Conntrack(request) => self.track(pass, action, request, &mut copy.packet)?,
            Action::Meter(meter) => copy.meters.push(meter.id),
            Action::Police(_) | Action::Sample(..) => {}
            Action::Clone(actions) => self.run(pass, actions, copy.clone()),
            Action::Truncate(len, actions) => {
                let mut copy = copy.clone();
                copy.packet.truncate(*len as usize);
                self.run(pass, actions, copy);
            }
            &Action::Recirculate(child) => {
                let continuation = &pass.translation.children[child as usize];
                let after = Some((pass.number, cause(&continuation.resume_at)));
                self.pass(pass.input, Some(continuation), copy.clone(), after);
            }
            Action::Encapsulate(header, actions) => {
                let mut copy = copy.clone();
                match copy.packet.encapsulate(header) {
                    Ok(()) => self.run(pass, actions, copy),
                    Err(_) => self.end(pass.number, &copy, too_long()),
                }
            }
            &Action::Decapsulate(kind, port) => {
                let mut copy = copy.clone();
                match copy.packet.decapsulate(kind) {
                    Ok(()) => {
                        self.pass(port, None, copy, Some((pass.number, "decapsulation".into())))
                    }
                    Err(_) => {
                        self.end(pass.number, &copy, dropped(DropReason::BadTunnelHeader, None))
                    }
                }
            }
            &(Action::Output(port) | Action::OutputIfUp(port)) => {
                self.end(pass.number, copy, self.output(pass, action, port, &copy.packet));
            }
            &Action::Upcall(index) => {
                let outcome = outcome_of(&pass.translation.record.upcalls[index as usize]);
                outcome.into_iter().for_each(|outcome| self.end(pass.number, copy, outcome));
            }
        }
        Ok(())
    }

    fn output(
        &self,
        pass: &RunningPass,
        action: &Action,
        port: DpPort,
        packet: &Packet,
    ) -> Outcome {
        let state = self.state;
        let mtu = self.switch.dataplane().port(port).map_or(0, |port| port.mtu());
        let longest = u16::try_from(mtu.saturating_add(ETHERNET_HEADER_LEN));
        if longest.is_ok_and(|longest| Edit::is_longer(packet, longest)) {
            return dropped(DropReason::OverMtu, None);
        }
        if let Some((port, remote)) =
            find(&pass.tunnels, action).zip(tunnel_destination(&packet.key))
        {
            return Outcome::Tunnel {
                port: port.clone(),
                remote,
                key: packet.key.get(key::TUN_ID) as u64,
            };
        }
        match state.directory.by_device.get(&port).and_then(|&place| state.at(place)) {
            Some((_, own)) => Outcome::Output { port: own.spec.name.clone(), up: own.is_live() },
            None => dropped(DropReason::TxFailed, None),
        }
    }

    fn track(
        &mut self,
        pass: &RunningPass,
        action: &Action,
        request: &CtRequest,
        packet: &mut Packet,
    ) -> Result<(), Box<Outcome>> {
        if packet.key.get(key::IP_FRAG) != 0 {
            return Err(Outcome::Kept { why: "until ct has all of its fragments".into() }.into());
        }
        let before = packet.key;
        let tracked = self.conntrack.execute(pass.input.0, packet, request, self.switch.now());
        let tracked = tracked.map_err(|refusal| self.dropped_by(pass, action, refusal.into()))?;
        let steps = &mut self.trace.passes[pass.number - 1].steps;
        if let Some(Event::Action { changes, connection, .. }) =
            find(&pass.ct_steps, action).map(|&step| &mut steps[step].event)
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

    fn dropped_by(&mut self, pass: &RunningPass, action: &Action, reason: DropReason) -> Outcome {
        let site = pass.translation.record.drop_site_of(action, &pass.translation.actions);
        dropped(reason, site.and_then(|site| self.namer.place(&site.location)))
    }

    fn end(&mut self, pass: usize, copy: &PacketCopy, fate: Outcome) {
        let mut key = copy.packet.key;
        let unseen = key::CT_WORDS.start..key::TUNNEL_WORDS.end;
        key.0[unseen.clone()].copy_from_slice(&self.original.0[unseen]);
        let changes = key_changes(&self.original, &key);
        self.trace.verdicts.push(Verdict { pass, fate, changes, meters: copy.meters.clone() });
        self.use_steps(1);
    }

    fn use_steps(&mut self, amount: usize) {
        self.steps_used = MAX_STEPS.min(self.steps_used + amount);
        self.trace.truncated = self.steps_used == MAX_STEPS;
    }
}

fn dropped(reason: DropReason, place: Option<Location>) -> Outcome {
    Outcome::Drop { reason: reason.name().into(), meaning: reason.meaning().into(), place }
}

/// `None` if the switch only takes note of the packet.
fn outcome_of(upcall: &Upcall) -> Option<Outcome> {
    let kept = |why| Some(Outcome::Kept { why });
    match upcall {
        Upcall::PacketIn(_) => Some(Outcome::Controller),
        Upcall::Hold(plan) => kept(format!("until {} answers", plan.next_hop)),
        Upcall::Control(_, port) => kept(format!("for a link protocol of {port}")),
        Upcall::Snoop { .. } | Upcall::Announcement(..) => None,
        Upcall::Capture(..) => unreachable!("a watched translation has no taps"),
    }
}

/// Why a pass had to stop, if the next begins with `first`.
fn cause(first: &ResumeAt) -> String {
    match first {
        ResumeAt::Table(_) => "ct".into(),
        ResumeAt::Bucket(group) => format!("select group {}", group.id().0),
        ResumeAt::Length(_) => "check_pkt_larger".into(),
        ResumeAt::Admission => "ingress policing".into(),
        ResumeAt::BondMember(_) => "the choice of a bond's member".into(),
        ResumeAt::Nothing | ResumeAt::PacketOut | ResumeAt::Arrival | ResumeAt::Link(_) => {
            "pop_mpls".into()
        }
    }
}

/// Lists actions in the order in which translation made them.
fn flatten<'a>(actions: &'a [Action], all: &mut Vec<&'a Action>) {
    for action in actions {
        all.push(action);
        flatten(action.nested(), all);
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
