//! Running link protocols: their frames, their timers, and what they allow.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use vswitch_dataplane::DpPort;
use vswitch_openflow::OfPort;
use vswitch_packet::key::{self, TunnelFlags};
use vswitch_packet::{Packet, Time};
use vswitch_pipeline::model::{Bridge, Interface, Port, PortChanges};
use vswitch_pipeline::translate::{Continuation, ResumeAt};
use vswitch_pipeline::{FrameFilter, PortGate};
use vswitch_protocols::spanning_tree::{self, State};
use vswitch_protocols::{Command, Effects, LinkProtocol, Protocol, Settings, Status, bfd, bond};

use super::Switch;

const SOURCE_MAC: std::ops::Range<usize> = 6..12;
/// Frames that cross patch ports are answered at once, and a handshake takes a few turns.
const MAX_CATCH_UP_ROUNDS: usize = 16;

/// For each session: its protocol, its owner, and its state.
pub type SavedLinks = Vec<(Protocol, String, Vec<u8>)>;

#[derive(Debug, Default, PartialEq)]
pub struct LinkStatuses {
    /// By interface.
    pub bfd: BTreeMap<String, bfd::Status>,
    /// By port.
    pub bonds: BTreeMap<String, bond::Status>,
    /// By bridge.
    pub trees: BTreeMap<String, spanning_tree::Status>,
}

#[derive(Default)]
pub(super) struct Links {
    /// By a number that no later session gets.
    sessions: BTreeMap<u64, Session>,
    sessions_made: u64,
    /// Whether they wait to be told where an earlier process left them.
    are_held: bool,
    /// Whether a job is on its way to apply their effects.
    is_job_coming: bool,
}

struct Session {
    kind: Protocol,
    /// The interface, port or bridge that it belongs to.
    owner: String,
    protocol: Box<dyn LinkProtocol>,
    effects: Effects,
    /// How many threads are blocking links for it.
    blockers: u32,
}

impl Session {
    fn can_send(&self) -> bool {
        !self.effects.frames.is_empty() && !self.effects.has_blocked && self.blockers == 0
    }

    fn asks_for_change(&self) -> bool {
        let Effects { has_news, has_blocked, stale_links, all_are_stale, frames: _ } =
            &self.effects;
        *has_news || *has_blocked || *all_are_stale || !stale_links.is_empty()
    }
}

impl Links {
    fn needs_job(&self) -> bool {
        !self.is_job_coming && self.sessions.values().any(Session::asks_for_change)
    }

    /// When there is next something to do.
    fn deadline(&self) -> Option<Time> {
        let all = || self.sessions.values();
        match self.are_held {
            true => None,
            false if self.needs_job() || all().any(Session::can_send) => Some(Time(0)),
            false => all().filter_map(|session| session.protocol.deadline()).min(),
        }
    }

    fn find(&mut self, kind: Protocol, owner: &str) -> Option<&mut Session> {
        self.sessions.values_mut().find(|it| it.kind == kind && it.owner == owner)
    }
}

/// What a protocol in this state allows on each of its links.
fn gates(owner: &str, status: Status) -> Vec<(String, PortGate)> {
    match status {
        Status::Bfd(bfd) => {
            let is_enabled = (!bfd.forwarding).then_some(false);
            vec![(owner.into(), PortGate { live: bfd.forwarding, is_enabled, ..PortGate::OPEN })]
        }
        Status::Bond(bond) => Vec::from_iter(bond.members.into_iter().map(|member| {
            let (live, is_enabled) =
                (member.may_enable || bond.lacp.is_none(), Some(member.is_enabled));
            (
                member.link,
                PortGate { live, is_enabled, is_aggregated: bond.is_negotiated, ..PortGate::OPEN },
            )
        })),
        Status::SpanningTree(tree) => Vec::from_iter(tree.ports.into_iter().map(|port| {
            let gate = match port.state {
                State::Discarding => PortGate::CLOSED,
                State::Learning => PortGate { may_receive: true, ..PortGate::CLOSED },
                State::Forwarding => PortGate::OPEN,
            };
            (port.spec.link, PortGate { is_enabled: None, ..gate })
        })),
    }
}

impl Switch {
    /// Runs these protocols for the named owners, and no others. Call it after [`Self::configure`].
    pub fn configure_link_protocols(&self, wanted: &[(String, Settings)]) {
        let (now, mut links) = (self.now(), self.links.lock());
        let old = take(&mut links.sessions).into_iter();
        let mut old: BTreeMap<_, _> =
            old.map(|(number, it)| ((it.kind, it.owner.clone()), (number, it))).collect();
        for (owner, settings) in wanted {
            let kind = settings.protocol();
            let (number, session) = match old.remove(&(kind, owner.clone())) {
                Some((number, mut session)) => {
                    session.protocol.reconfigure(settings, now, &mut session.effects);
                    (number, session)
                }
                None => {
                    let mut effects = Effects::default();
                    let protocol = settings.start(owner, now, &mut effects);
                    links.sessions_made += 1;
                    let owner = owner.clone();
                    (links.sessions_made, Session { kind, owner, protocol, effects, blockers: 0 })
                }
            };
            links.sessions.insert(number, session);
        }
        drop(links);
        self.apply_link_effects();
    }

    /// While they are held, no timer of theirs runs.
    pub fn hold_link_protocols(&self, are_held: bool) {
        self.links.lock().are_held = are_held;
        self.links_changed.notify_one();
    }

    pub fn save_link_protocols(&self, is_wanted: fn(Protocol) -> bool) -> SavedLinks {
        let (now, links) = (self.now(), self.links.lock());
        let wanted = links.sessions.values().filter(|it| is_wanted(it.kind));
        wanted.map(|it| (it.kind, it.owner.clone(), it.protocol.save(now))).collect()
    }

    /// Returns the owners of the sessions that cannot go on. Those stay as they are.
    pub fn restore_link_protocols(&self, saved: SavedLinks) -> Vec<String> {
        let mut saved: BTreeMap<_, _> =
            saved.into_iter().map(|(kind, owner, state)| ((kind, owner), state)).collect();
        let (now, mut links, mut failed) = (self.now(), self.links.lock(), Vec::new());
        for Session { kind, owner, protocol, effects, .. } in links.sessions.values_mut() {
            let state = saved.remove(&(*kind, owner.clone()));
            if state.is_some_and(|state| !protocol.restore(&state, now, effects)) {
                failed.push(owner.clone());
            }
        }
        let has_changed = links.sessions.values().any(Session::asks_for_change);
        drop(links);
        if has_changed {
            self.apply_link_effects();
        }
        failed.into_iter().chain(saved.into_keys().map(|(_, owner)| owner)).collect()
    }

    /// Returns whether `owner` runs such a protocol.
    pub fn command_link_protocol(&self, kind: Protocol, owner: &str, command: Command) -> bool {
        let tell =
            |it: &mut Session| it.protocol.handle_command(command, self.now(), &mut it.effects);
        let exists = self.links.lock().find(kind, owner).map(tell).is_some();
        self.apply_link_effects();
        exists
    }

    pub fn runs_link_protocol(&self, kind: Protocol) -> bool {
        self.links.lock().sessions.values().any(|session| session.kind == kind)
    }

    pub fn link_protocol_status(&self) -> LinkStatuses {
        let mut all = LinkStatuses::default();
        for Session { owner, protocol, .. } in self.links.lock().sessions.values() {
            match protocol.status() {
                Status::Bfd(status) => drop(all.bfd.insert(owner.clone(), status)),
                Status::Bond(status) => drop(all.bonds.insert(owner.clone(), status)),
                Status::SpanningTree(status) => drop(all.trees.insert(owner.clone(), status)),
            }
        }
        all
    }

    /// Returns when [`Self::run_link_protocols`] has something to do.
    pub fn await_link_protocols(&self) {
        let mut links = self.links.lock();
        loop {
            match links.deadline().map(|deadline| deadline - self.now()) {
                Some(pause) if pause.is_zero() => return,
                Some(pause) => _ = self.links_changed.wait_for(&mut links, pause),
                None => self.links_changed.wait(&mut links),
            }
        }
    }

    /// Sends what is due. It waits for no change to the switch: that is made in the background.
    pub fn run_link_protocols(&self) {
        let _in_order = self.links_sending.lock();
        let (now, mut frames, mut links) = (self.now(), Vec::new(), self.links.lock());
        if links.are_held {
            return;
        }
        for session in links.sessions.values_mut() {
            if session.protocol.deadline().is_some_and(|deadline| deadline <= now) {
                session.protocol.handle_timeout(now, &mut session.effects);
            }
            if session.can_send() {
                let is_oam = session.protocol.is_oam();
                frames.extend(
                    session.effects.frames.drain(..).map(|(link, frame)| (link, frame, is_oam)),
                );
            }
        }
        let needs_job = links.needs_job();
        links.is_job_coming |= needs_job;
        drop(links);
        frames
            .into_iter()
            .for_each(|(interface, frame, is_oam)| self.send_control(&interface, frame, is_oam));
        if needs_job {
            self.spawn(Self::apply_link_effects);
        }
    }

    /// Does at once all that is due. For a clock that has been moved.
    pub fn catch_up_link_protocols(&self) {
        for _ in 0..MAX_CATCH_UP_ROUNDS {
            self.run_link_protocols();
            self.apply_link_effects();
            if self.links.lock().deadline().is_none_or(|deadline| deadline > self.now()) {
                return;
            }
        }
    }

    pub(super) fn receive_control(&self, session: u64, interface: &str, frame: &Packet, now: Time) {
        let mut links = self.links.lock();
        let Some(session) = links.sessions.get_mut(&session) else { return };
        let before = session.protocol.deadline();
        let answer = session.protocol.handle_frame(interface, frame, now, &mut session.effects);
        let is_sooner = |deadline| before.is_none_or(|before| deadline < before);
        if session.protocol.deadline().is_some_and(is_sooner) || session.asks_for_change() {
            self.links_changed.notify_one();
        }
        let is_oam = session.protocol.is_oam();
        drop(links);
        answer.into_iter().for_each(|answer| self.send_control(interface, answer, is_oam));
    }

    /// Gives the protocols that watch traffic their interfaces' counters, as of the data plane's last sync.
    pub(super) fn show_traffic_to_link_protocols(&self, now: Time) {
        let links = self.links.lock();
        let watching = links.sessions.iter().filter(|(_, it)| it.protocol.watches_traffic());
        let watching = Vec::from_iter(watching.map(|(&number, it)| (number, it.owner.clone())));
        drop(links);
        for (number, owner) in watching {
            let received = self
                .state
                .read()
                .interface_named(&owner)
                .and_then(|(_, own)| self.port_stats(own).rx.packets);
            if let Some((session, packets)) =
                self.links.lock().sessions.get_mut(&number).zip(received)
            {
                session.protocol.note_received(packets, now, &mut session.effects);
                self.links_changed.notify_one();
            }
        }
    }

    fn send_control(&self, interface: &str, mut frame: Vec<u8>, is_oam: bool) {
        let state = self.state.read();
        let Some((bridge, own)) = state.interface_named(interface) else { return };
        if frame[SOURCE_MAC] == [0; 6] {
            frame[SOURCE_MAC].copy_from_slice(&own.spec.mac.0);
        }
        let start = Continuation::arriving(bridge.id, OfPort::ANY, ResumeAt::Link(own.spec.number));
        drop(state);
        let mut packet = self.extracted(&frame);
        packet.key.set(key::TUN_FLAGS, if is_oam { TunnelFlags::OAM.bits().into() } else { 0 });
        self.forward(DpPort::NONE, &start, packet);
    }

    /// Gives each interface the filters and the gate of its protocols, and forgets what they call stale.
    fn apply_link_effects(&self) {
        let control = self.lock(&self.control);
        let (mut wanted, mut stale) = (HashMap::new(), HashSet::new());
        let (mut blocking, mut has_news, mut links) = (Vec::new(), false, self.links.lock());
        links.is_job_coming = false;
        for (&number, session) in &mut links.sessions {
            let Session { kind, owner, protocol, effects, blockers } = session;
            let filter = protocol.filter().map(|fields| FrameFilter {
                session: number,
                name: kind.frame_name(),
                fields,
            });
            for (link, gate) in gates(owner, protocol.status()) {
                let own = wanted.entry(link).or_insert((PortGate::OPEN, Vec::new()));
                own.0 = own.0 & gate;
                own.1.extend(filter.clone());
            }
            has_news |= take(&mut effects.has_news);
            stale.extend(take(&mut effects.stale_links).into_iter().map(Stale::Link));
            stale.extend(take(&mut effects.all_are_stale).then(|| Stale::Bridge(owner.clone())));
            if take(&mut effects.has_blocked) {
                *blockers += 1;
                blocking.push(number);
            }
        }
        drop(links);
        let changes = self.set_gates(&wanted);
        drop(control);
        changes.iter().for_each(|changes| self.follow_ports(changes));
        self.forget_stale(&stale);
        if !blocking.is_empty() {
            self.settle();
            let mut links = self.links.lock();
            let sessions =
                links.sessions.iter_mut().filter(|(number, _)| blocking.contains(number));
            sessions.for_each(|(_, session)| session.blockers -= 1);
        }
        self.links_changed.notify_one();
        if has_news {
            self.host.link_status_changed();
        }
    }

    /// The caller must hold `control`.
    fn set_gates(
        &self,
        wanted: &HashMap<String, (PortGate, Vec<FrameFilter>)>,
    ) -> Vec<PortChanges> {
        let wanted_of = |own: &Interface| {
            let unclaimed = || (own.spec.first_gate, Vec::new());
            wanted.get(&own.spec.name).cloned().unwrap_or_else(unclaimed)
        };
        let is_outdated = |own: &Interface| {
            let (gate, filters) = wanted_of(own);
            own.gate != gate || own.control_filters != filters
        };
        let state = self.state.read();
        let outdated = state.bridges.values().filter(|it| it.ports.interfaces().any(is_outdated));
        let outdated: Vec<_> = outdated.map(|bridge| bridge.id).collect();
        drop(state);
        let update = |bridge: &Bridge| {
            bridge.ports.changed(|own| (own.gate, own.control_filters) = wanted_of(own))
        };
        outdated.into_iter().filter_map(|id| self.change_ports(id, update, |_| {})).collect()
    }

    fn forget_stale(&self, stale: &HashSet<Stale>) {
        let mut by_bridge = BTreeMap::<_, HashSet<_>>::new();
        let state = self.state.read();
        for place in stale {
            match place {
                Stale::Link(name) => {
                    let Some(&(bridge, port)) = state.directory.by_name.get(name) else { continue };
                    by_bridge.entry(bridge).or_default().insert(port);
                }
                Stale::Bridge(name) => {
                    let Ok(bridge) = state.named(name) else { continue };
                    by_bridge
                        .entry(bridge.id)
                        .or_default()
                        .extend(bridge.ports.ports().map(Port::id));
                }
            }
        }
        drop(state);
        for (bridge, ports) in by_bridge {
            self.edit_stations(Some(bridge), |macs| {
                macs.forget(|_, at| !at.is_static && ports.contains(&at.port))
            });
            self.edit_multicast(bridge, |table| table.forget(|port, _| ports.contains(&port)));
        }
    }
}

/// Where learned addresses no longer hold.
#[derive(PartialEq, Eq, Hash)]
enum Stale {
    Link(String),
    Bridge(String),
}
