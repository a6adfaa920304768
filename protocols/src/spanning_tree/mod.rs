//! Spanning tree: of the links between bridges, just enough forward to join them all.
//!
//! One machine speaks both versions. It is RSTP's (IEEE 802.1D-2004, clause 17), which without its
//! handshake behaves as STP does. Every link is taken to join two bridges at most.

mod bpdu;
mod port;
mod settings;
mod transitions;

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Bits, Packet, Time};

use self::bpdu::Bpdu;
use self::port::{Origin, Port};
pub use self::settings::*;
use self::transitions::Round;
use crate::{Command, Effects, LinkProtocol, Settings};

#[derive(Serialize, Deserialize)]
pub(crate) struct Tree {
    bridge: BridgeSpec,
    ports: Vec<Port>,
    root: Vector,
    root_times: Times,
    topology_changes: u64,
    /// When it was last brought up to date.
    now: Time,
}

impl Tree {
    pub(crate) fn new(bridge: BridgeSpec) -> Self {
        let (ports, root, topology_changes, now) = Default::default();
        Self { bridge, ports, root, root_times: bridge.times, topology_changes, now }
    }

    /// Runs `event`, which may neither add nor remove a port, and draws the consequences.
    fn update(&mut self, now: Time, effects: &mut Effects, event: impl FnOnce(&mut Self)) {
        self.now = self.now.max(now);
        let round = self.round();
        self.ports.iter_mut().for_each(|port| round.hold_timers(port));
        let standing = |port: &Port| (port.state, port.role, port.vector);
        let (root, before) = (self.root, Vec::from_iter(self.ports.iter().map(standing)));
        event(self);
        self.select_roles();
        self.round().settle(&mut self.ports);

        effects.has_news |= root != self.root;
        for (port, before) in self.ports.iter_mut().zip(before) {
            effects.has_news |= standing(port) != before;
            if port.state != before.0 {
                port.history.changed = now;
                effects.has_blocked |= before.0 == State::Forwarding;
            }
        }
        self.spread_changes(effects);
    }

    fn round(&self) -> Round {
        Round { now: self.now, times: self.root_times, version: self.bridge.version }
    }

    fn select_roles(&mut self) {
        let BridgeSpec { id, times, version, .. } = self.bridge;
        for port in &mut self.ports {
            if matches!(port.origin, Origin::Heard { until } if until <= self.now) {
                port.origin = Origin::Nobody;
            }
        }
        let is_ours = |vector: Vector| vector.bridge.address() == id.address();
        let way = |(index, port): (usize, &Port)| {
            let cost = port.vector.cost.saturating_add(port.spec.cost);
            let is_usable = matches!(port.origin, Origin::Heard { .. }) && !is_ours(port.vector);
            is_usable.then_some((Vector { cost, ..port.vector }, port.spec.id, index))
        };
        let best = self.ports.iter().enumerate().filter_map(way).min().filter(|it| it.0.root < id);
        self.root = best.map_or(Vector { root: id, cost: 0, bridge: id, port: 0 }, |it| it.0);
        self.root_times = best.map_or(times, |(.., index)| {
            let heard = self.ports[index].times;
            let hello = if version == Version::Stp { heard.hello } else { times.hello };
            Times { age: Duration::from_secs(heard.age.as_secs() + 1), hello, ..heard }
        });

        for (index, port) in self.ports.iter_mut().enumerate() {
            let own = Vector { bridge: id, port: port.spec.id, ..self.root };
            port.role = match port.origin {
                _ if !port.spec.has_carrier => Role::Disabled,
                _ if best.is_some_and(|it| it.2 == index) => Role::Root,
                Origin::Heard { .. } if port.vector <= own && is_ours(port.vector) => Role::Backup,
                Origin::Heard { .. } if port.vector <= own => Role::Alternate,
                Origin::Heard { .. } | Origin::Own | Origin::Nobody => {
                    port.offer(own, self.root_times);
                    Role::Designated
                }
            };
        }
    }

    /// Where the tree has changed, addresses may now be the other way (17.31).
    fn spread_changes(&mut self, effects: &mut Effects) {
        let (is_stp, mut sources) = (self.bridge.version == Version::Stp, Vec::new());
        for (index, port) in self.ports.iter_mut().enumerate() {
            let is_in_tree = matches!(port.role, Role::Root | Role::Designated) && !port.is_edge;
            let change = &mut port.change;
            let was_active = change.is_active;
            change.is_active = is_in_tree && (was_active || port.state == State::Forwarding);
            // In STP, the root's word counts on a port that is still on its way to forwarding.
            let listens = change.is_active || is_stp && port.role == Role::Root;
            let is_heard = std::mem::take(&mut change.is_heard) && listens;
            let has_left = was_active && !change.is_active;
            if has_left {
                change.announced_until = self.now;
                effects.stale_links.insert(port.spec.link.clone());
            }
            if change.is_active && (!was_active || change.must_acknowledge) {
                port.announce_change(&self.root_times, self.now);
            }
            let has_joined = port.change.is_active && !was_active;
            sources.extend((has_joined || is_heard || has_left && is_stp).then_some(index));
        }
        if !sources.is_empty() {
            self.announce_change(&sources, effects);
        }
    }

    /// `sources` are the ports that the change has come from.
    fn announce_change(&mut self, sources: &[usize], effects: &mut Effects) {
        let mut is_new = false;
        for (index, port) in self.ports.iter_mut().enumerate() {
            if port.change.is_active && sources != [index] {
                is_new |= port.announce_change(&self.root_times, self.now);
                effects.stale_links.insert(port.spec.link.clone());
            }
        }
        self.topology_changes += u64::from(is_new);
        effects.all_are_stale |= self.bridge.version == Version::Stp;
    }

    /// Takes on `spec`. A port goes on as it was, unless its link has come or gone.
    fn respecify(&mut self, spec: &Spec, now: Time, effects: &mut Effects) {
        let restarts = self.bridge.version != spec.bridge.version;
        let old = self.ports.drain(..).map(|port| (port.spec.link.clone(), port));
        let mut old: HashMap<_, _> = old.collect();
        let mut has_lost_link = false;
        for own in &spec.ports {
            let new = |history| Port::new(own.clone(), history, &spec.bridge, now);
            self.ports.push(match old.remove(&own.link) {
                None => new(History { added: now, changed: now, ..History::default() }),
                Some(port) if restarts || port.spec.has_carrier != own.has_carrier => {
                    has_lost_link |= port.change.is_active;
                    effects.stale_links.insert(own.link.clone());
                    new(History { changed: now, ..port.history })
                }
                Some(mut port) => {
                    if own.checks_protocol && !port.spec.checks_protocol {
                        port.speak(spec.bridge.version == Version::Rstp, now);
                    }
                    if own.is_edge != port.spec.is_edge {
                        port.is_edge = own.is_edge;
                    }
                    Port { spec: own.clone(), ..port }
                }
            });
        }
        has_lost_link |= old.values().any(|port| port.change.is_active);
        self.bridge = spec.bridge;
        self.update(now, effects, |_| {});
        if has_lost_link && self.bridge.version == Version::Stp {
            self.announce_change(&[], effects);
        }
    }
}

impl LinkProtocol for Tree {
    fn reconfigure(&mut self, settings: &Settings, now: Time, effects: &mut Effects) {
        let Settings::SpanningTree(spec) = settings else { return };
        self.respecify(spec, now, effects);
    }

    fn filter(&self) -> Option<Vec<(Bits, u128)>> {
        let destination = (key::ETH_DST, bpdu::DESTINATION.to_bits());
        Some(vec![(key::ETH_TYPE, eth_type::NONE.into()), destination])
    }

    fn handle_frame(
        &mut self,
        link: &str,
        frame: &Packet,
        now: Time,
        effects: &mut Effects,
    ) -> Option<Vec<u8>> {
        let index = self.ports.iter().position(|it| it.spec.link == link && it.spec.has_carrier)?;
        let (bridge, history) = (self.bridge, &mut self.ports[index].history);
        match Bpdu::parse(frame.bytes()) {
            None => history.bad += 1,
            // Its sender falls back to STP when it hears this bridge.
            Some(bpdu) if bpdu.is_rapid() && bridge.version != Version::Rstp => {}
            Some(bpdu) => {
                history.received += 1;
                self.update(now, effects, |this| this.ports[index].hear(bpdu, &bridge, now));
            }
        }
        None
    }

    fn handle_timeout(&mut self, now: Time, effects: &mut Effects) {
        self.update(now, effects, |_| {});
        for port in &mut self.ports {
            let own = Vector { bridge: self.bridge.id, port: port.spec.id, ..self.root };
            let bpdu = port.say(own, self.root_times, &self.bridge, self.now);
            effects.frames.extend(bpdu.map(|bpdu| (port.spec.link.clone(), bpdu.to_frame())));
        }
    }

    fn handle_command(&mut self, command: Command, now: Time, effects: &mut Effects) {
        if let Command::AnnounceTopologyChange = command {
            self.update(now, effects, |_| {});
            self.announce_change(&[], effects);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let of_port = |port: &Port| {
            let timers = port.timers;
            let ageing = if let Origin::Heard { until } = port.origin { until } else { self.now };
            let waits =
                [timers.forward_delay, timers.recent_root, timers.recent_backup, timers.edge];
            let sending = port.has_news.then(|| port.may_send_at(&self.bridge));
            let running = waits.into_iter().chain([ageing]).filter(|&at| at > self.now);
            running.chain(sending).chain([timers.hello]).min()
        };
        self.ports.iter().filter(|port| port.spec.has_carrier).filter_map(of_port).min()
    }

    fn status(&self) -> crate::Status {
        let describe = |port: &Port| {
            let &Port { role, state, vector: designated, history, .. } = port;
            PortStatus { spec: port.spec.clone(), role, state, designated, history }
        };
        let &Self { bridge, root, root_times, topology_changes, .. } = self;
        let ports = self.ports.iter().map(describe).collect();
        crate::Status::SpanningTree(Status { bridge, root, root_times, topology_changes, ports })
    }

    fn save(&self, now: Time) -> Vec<u8> {
        crate::save(&(now, self))
    }

    /// Neighbours give a bridge up after three hellos, of which one may have passed before it was saved.
    fn restore(&mut self, saved: &[u8], now: Time, effects: &mut Effects) -> bool {
        let Ok((at, mut saved)) = postcard::from_bytes::<(Time, Self)>(saved) else { return false };
        let ports = self.ports.iter().map(|port| port.spec.clone()).collect();
        let is_sound = |times: &Times| {
            let longest = times.age.max(times.max_age).max(times.hello).max(times.forward_delay);
            longest.as_secs() <= 256 && !times.hello.is_zero()
        };
        let heard = saved.ports.iter().filter(|it| matches!(it.origin, Origin::Heard { .. }));
        if !heard.map(|it| &it.times).chain([&saved.root_times]).all(is_sound)
            || now - at > saved.root_times.hello * 3 / 2
        {
            return false;
        }
        saved.now = now;
        saved.respecify(&Spec { bridge: self.bridge, ports }, now, effects);
        let standing =
            |tree: &Self| Vec::from_iter(tree.ports.iter().map(|it| (it.role, it.state)));
        effects.has_news |= standing(self) != standing(&saved);
        *self = saved;
        true
    }
}
