//! Running link protocols on interfaces: their frames, their timers, and what they allow.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use vswitch_openflow::{Action, OfPort};
use vswitch_packet::{Packet, Time};
use vswitch_pipeline::model::{Bridge, FrameFilter, Interface, PortGate};
use vswitch_pipeline::translate::Continuation;
use vswitch_protocols::{LinkProtocol, Settings, Status};

use super::Switch;

const SOURCE_MAC: std::ops::Range<usize> = 6..12;

/// By the name of the interface, and then of the protocol.
pub(super) type Sessions = BTreeMap<String, BTreeMap<&'static str, Session>>;

/// For each session, the names of its interface and of its protocol, and its state.
pub type SavedLinks = Vec<(String, String, Vec<u8>)>;

pub(super) struct Session {
    protocol: Box<dyn LinkProtocol>,
    /// As the switch last saw it.
    status: Status,
}

impl Session {
    fn has_new_status(&self) -> bool {
        self.protocol.status() != self.status
    }
}

/// What a protocol in this state allows on its interface.
fn gate(status: Status) -> PortGate {
    match status {
        Status::Bfd(bfd) => PortGate { live: bfd.forwarding, ..PortGate::OPEN },
    }
}

impl Switch {
    /// Runs these protocols on the named interfaces, and no others. Call it after [`Self::configure`].
    pub fn configure_link_protocols(&self, wanted: &[(String, Settings)]) {
        let mut sessions = self.link_sessions.lock();
        let mut old = std::mem::take(&mut *sessions);
        for (interface, settings) in wanted {
            let running = old.get_mut(interface).and_then(|own| own.remove(settings.protocol()));
            let mut protocol = running.map_or_else(|| settings.start(), |it| it.protocol);
            protocol.reconfigure(settings);
            let session = Session { status: protocol.status(), protocol };
            sessions.entry(interface.clone()).or_default().insert(settings.protocol(), session);
        }
        drop(sessions);
        self.link_sessions_changed.notify_one();
        self.publish_gates();
    }

    /// While they are held, no timer of theirs runs.
    pub fn hold_link_protocols(&self, is_held: bool) {
        let _sessions = self.link_sessions.lock();
        self.links_are_held.store(is_held, Relaxed);
        self.link_sessions_changed.notify_one();
    }

    pub fn save_link_protocols(&self) -> SavedLinks {
        let all = self.link_sessions.lock();
        let of_interfaces = all.iter().flat_map(|(interface, own)| {
            own.iter().map(|(&name, it)| (interface.clone(), name.to_owned(), it.protocol.save()))
        });
        of_interfaces.collect()
    }

    /// Fails with the name of an interface whose session cannot go on.
    pub fn restore_link_protocols(&self, saved: SavedLinks) -> Result<(), String> {
        let (mut sessions, mut has_changed) = (self.link_sessions.lock(), false);
        for (interface, name, state) in saved {
            let own = sessions.get_mut(&interface).and_then(|own| own.get_mut(name.as_str()));
            let Some(session) = own else { return Err(interface) };
            session.protocol.restore(&state).then_some(()).ok_or(interface)?;
            has_changed |= session.has_new_status();
            session.status = session.protocol.status();
        }
        drop(sessions);
        if has_changed {
            self.publish_gates();
        }
        Ok(())
    }

    /// Returns when [`Self::run_link_protocols`] has something to do.
    pub fn await_link_protocols(&self) {
        let mut sessions = self.link_sessions.lock();
        loop {
            let is_running = !self.links_are_held.load(Relaxed);
            let all = || sessions.values().flat_map(BTreeMap::values).filter(|_| is_running);
            let deadline = all().filter_map(|it| it.protocol.deadline()).min();
            let pause = deadline.map(|deadline| deadline - self.now());
            if pause.is_some_and(|it| it.is_zero()) || all().any(Session::has_new_status) {
                return;
            }
            match pause {
                Some(pause) => _ = self.link_sessions_changed.wait_for(&mut sessions, pause),
                None => self.link_sessions_changed.wait(&mut sessions),
            }
        }
    }

    /// Sends what is due. It waits for no change to the switch: what a new status allows is applied
    /// in the background.
    pub fn run_link_protocols(&self) {
        let (now, mut frames, mut has_changed) = (self.now(), Vec::new(), false);
        let is_running = |_: &_| !self.links_are_held.load(Relaxed);
        for (interface, sessions) in self.link_sessions.lock().iter_mut().filter(is_running) {
            for Session { protocol, status } in sessions.values_mut() {
                frames.extend(protocol.handle_timeout(now).map(|frame| (interface.clone(), frame)));
                has_changed |= std::mem::replace(status, protocol.status()) != *status;
            }
        }
        frames.into_iter().for_each(|(interface, frame)| self.send_control(&interface, frame));
        if has_changed {
            self.spawn(|switch| {
                switch.publish_gates();
                switch.host.link_status_changed();
            });
        }
    }

    /// The status of each interface's protocols, by the interface's name.
    pub fn link_protocol_status(&self) -> BTreeMap<String, Vec<Status>> {
        let all = self.link_sessions.lock();
        all.iter()
            .map(|(name, own)| {
                (name.clone(), own.values().map(|it| it.protocol.status()).collect())
            })
            .collect()
    }

    pub(super) fn receive_control(
        &self,
        protocol: &str,
        interface: &str,
        frame: &Packet,
        now: Time,
    ) {
        let mut sessions = self.link_sessions.lock();
        let session = sessions.get_mut(interface).and_then(|own| own.get_mut(protocol));
        let Some(session) = session else { return };
        let before = session.protocol.deadline();
        let answer = session.protocol.handle_frame(frame, now);
        let is_sooner = |deadline| before.is_none_or(|before| deadline < before);
        if session.protocol.deadline().is_some_and(is_sooner) || session.has_new_status() {
            self.link_sessions_changed.notify_one();
        }
        drop(sessions);
        answer.into_iter().for_each(|answer| self.send_control(interface, answer));
    }

    fn send_control(&self, interface: &str, mut frame: Vec<u8>) {
        let state = self.state.read();
        let Some((bridge, own)) = state.interface_named(interface) else { return };
        if frame[SOURCE_MAC] == [0; 6] {
            frame[SOURCE_MAC].copy_from_slice(&own.spec.mac.0);
        }
        let start =
            Continuation::performing(bridge.id, OfPort::ANY, vec![Action::output(own.spec.number)]);
        drop(state);
        self.originate(&start, &frame);
    }

    /// Gives each interface the filters and the gate of its protocols, where they have changed.
    pub fn publish_gates(&self) {
        let control = self.lock(&self.control);
        let mut wanted = HashMap::new();
        for (interface, sessions) in self.link_sessions.lock().iter() {
            let filters = sessions
                .iter()
                .map(|(&protocol, it)| FrameFilter { protocol, fields: it.protocol.filter() });
            let gate =
                sessions.values().fold(PortGate::OPEN, |all, it| all & gate(it.protocol.status()));
            wanted.insert(interface.clone(), (gate, Vec::from_iter(filters)));
        }
        let none = (PortGate::OPEN, Vec::new());
        let wanted_of = |own: &Interface| wanted.get(&own.spec.name).unwrap_or(&none);
        let is_outdated = |own: &Interface| {
            let (gate, filters) = wanted_of(own);
            own.gate != *gate || own.control_filters != *filters
        };
        let state = self.state.read();
        let outdated = state.bridges.values().filter(|it| it.ports.interfaces().any(is_outdated));
        let outdated: Vec<_> = outdated.map(|bridge| bridge.id).collect();
        drop(state);
        let update = |bridge: &Bridge| {
            bridge.ports.changed(|own| (own.gate, own.control_filters) = wanted_of(own).clone())
        };
        let changes: Vec<_> =
            outdated.into_iter().filter_map(|id| self.change_ports(id, update, |_| {})).collect();
        drop(control);
        changes.iter().for_each(|changes| self.follow_ports(changes));
    }
}
