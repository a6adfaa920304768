//! One port of a spanning tree: what it hears and what it says (IEEE 802.1D-2004, 17.23 to 17.27).

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::Time;

use super::bpdu::{Bpdu, Flags, Message};
use super::settings::{BridgeSpec, History, PortSpec, Role, State, Times, Vector, Version};

/// How long a port keeps to one version, and how long it listens for a bridge.
pub(super) const MIGRATE_TIME: Duration = Duration::from_secs(3);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Port {
    pub spec: PortSpec,
    pub role: Role,
    pub state: State,
    pub history: History,
    /// The best offer on its link, and whose that is.
    pub vector: Vector,
    pub times: Times,
    pub origin: Origin,
    pub is_edge: bool,
    pub speaks_rapid: bool,
    pub has_news: bool,
    pub handshake: Handshake,
    pub change: TopologyChange,
    pub timers: Timers,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    Nobody,
    Own,
    Heard { until: Time },
}

/// How two bridges agree that a link can forward at once. The names are the standard's.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Handshake {
    /// This port asks to forward, and the neighbour has said yes.
    pub proposing: bool,
    pub agreed: bool,
    /// The neighbour asks, and this port has said yes.
    pub proposed: bool,
    pub agree: bool,
    /// It must stop forwarding unless it is `synced`: known to make no loop with the current root.
    pub sync: bool,
    pub synced: bool,
    /// A new root port waits for it to stop, if it has been the root port recently.
    pub re_root: bool,
    /// The neighbour forwards as if it did not hear this port.
    pub disputed: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct TopologyChange {
    /// Whether the port is part of the tree, and so passes changes on.
    pub is_active: bool,
    pub announced_until: Time,
    pub must_acknowledge: bool,
    pub is_heard: bool,
}

/// When each ends.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Timers {
    pub forward_delay: Time,
    pub recent_root: Time,
    pub recent_backup: Time,
    pub edge: Time,
    migration: Time,
    pub hello: Time,
    /// Each frame that is sent moves this on by a second.
    hold: Time,
}

impl Port {
    /// A port whose link has just come, or gone.
    pub fn new(spec: PortSpec, history: History, bridge: &BridgeSpec, now: Time) -> Self {
        let (role, state, vector, times, handshake, change) = Default::default();
        Self {
            role,
            state,
            history,
            vector,
            times,
            origin: Origin::Nobody,
            is_edge: spec.is_edge,
            speaks_rapid: bridge.version == Version::Rstp,
            has_news: false,
            handshake,
            change,
            timers: Timers { migration: now + MIGRATE_TIME, ..Timers::default() },
            spec,
        }
    }

    pub fn speak(&mut self, is_rapid: bool, now: Time) {
        (self.speaks_rapid, self.timers.migration) = (is_rapid, now + MIGRATE_TIME);
    }

    pub fn hear(&mut self, bpdu: Bpdu, bridge: &BridgeSpec, now: Time) {
        (self.is_edge, self.timers.edge) = (false, now + MIGRATE_TIME);
        if bpdu.is_rapid() != self.speaks_rapid && self.timers.migration <= now {
            self.speak(bpdu.is_rapid(), now);
        }
        match bpdu {
            Bpdu::Notification if self.role == Role::Designated => {
                self.change.is_heard = true;
                (self.change.must_acknowledge, self.has_news) = (true, true);
            }
            Bpdu::Notification => {}
            Bpdu::Message(message) if message.flags.contains(Flags::DESIGNATED) => {
                self.hear_offer(&message, bridge, now);
            }
            Bpdu::Message(message) => self.hear_answer(&message),
        }
    }

    fn hear_offer(&mut self, message: &Message, bridge: &BridgeSpec, now: Time) {
        let (Message { flags, vector, times, .. }, own) = (*message, &mut self.handshake);
        let sender = |it: Vector| (it.bridge.address(), it.port & 0x0fff);
        let was_heard = matches!(self.origin, Origin::Heard { .. });
        let is_revision = was_heard && sender(vector) == sender(self.vector);
        if vector >= self.vector && !is_revision {
            if flags.contains(Flags::LEARNING) {
                (own.disputed, own.agreed) = (true, false);
            }
            // The sender need not wait for the next hello to learn better.
            self.has_news |= self.role == Role::Designated;
            return;
        }
        if (vector, times) != (self.vector, self.times) || !was_heard {
            own.agree &= was_heard && vector <= self.vector;
            (own.agreed, own.proposing) = (false, false);
        }
        own.proposed |= flags.contains(Flags::PROPOSAL);
        let lifetime = match bridge.version {
            _ if times.age + SECOND > times.max_age => Duration::ZERO,
            Version::Stp => times.max_age - times.age,
            Version::Rstp | Version::RstpAsStp => times.hello * 3,
        };
        (self.vector, self.times) = (vector, times);
        self.origin = Origin::Heard { until: now + lifetime };
        self.hear_change(flags, now);
    }

    /// From a root or an alternate port.
    fn hear_answer(&mut self, &Message { flags, vector, .. }: &Message) {
        if vector >= self.vector && flags.intersects(Flags::DESIGNATED) {
            // One that names another root answers an earlier proposal.
            let agrees = flags.contains(Flags::AGREEMENT) && vector.root == self.vector.root;
            self.handshake.agreed = agrees;
            self.handshake.proposing &= !agrees;
            self.change.is_heard |= flags.contains(Flags::TOPOLOGY_CHANGE);
        }
    }

    fn hear_change(&mut self, flags: Flags, now: Time) {
        self.change.is_heard |= flags.contains(Flags::TOPOLOGY_CHANGE);
        if flags.contains(Flags::ACKNOWLEDGEMENT) {
            self.change.announced_until = now;
        }
    }

    /// Makes this the designated port of its link.
    pub fn offer(&mut self, vector: Vector, times: Times) {
        let was_own = self.origin == Origin::Own;
        if !was_own || (vector, times) != (self.vector, self.times) {
            let own = &mut self.handshake;
            (own.proposing, own.proposed, own.agree) = (false, false, false);
            own.agreed &= was_own && vector <= self.vector;
            own.synced &= own.agreed;
            (self.vector, self.times, self.origin) = (vector, times, Origin::Own);
            self.has_news = true;
        }
    }

    /// Tells the neighbour, for a while, that the topology has changed. Returns whether that is new.
    pub fn announce_change(&mut self, times: &Times, now: Time) -> bool {
        let is_new = self.change.announced_until <= now;
        if is_new {
            let time = match self.speaks_rapid {
                true => times.hello + SECOND,
                false => times.max_age + times.forward_delay,
            };
            (self.change.announced_until, self.has_news) = (now + time, true);
        }
        is_new
    }

    /// The earliest time at which it may send.
    pub fn may_send_at(&self, bridge: &BridgeSpec) -> Time {
        let allowance = SECOND * u32::from(bridge.hold_count.saturating_sub(1));
        Time(0) + (self.timers.hold - Time(0)).saturating_sub(allowance)
    }

    /// The frame that is due, if any. `vector` and `times` are what this bridge has to offer.
    pub fn say(
        &mut self,
        vector: Vector,
        times: Times,
        bridge: &BridgeSpec,
        now: Time,
    ) -> Option<Bpdu> {
        let is_changing = self.change.announced_until > now;
        if self.timers.hello <= now {
            self.timers.hello = now + times.hello;
            self.has_news |=
                self.role == Role::Designated || self.role == Role::Root && is_changing;
        }
        if !self.has_news || self.may_send_at(bridge) > now {
            return None;
        }
        self.has_news = false;
        let mut flags = match (self.speaks_rapid, self.role) {
            (_, Role::Disabled) => return None,
            (true, _) => Some(self.rapid_flags()),
            (false, Role::Designated) if self.change.must_acknowledge => {
                Some(Flags::ACKNOWLEDGEMENT)
            }
            (false, Role::Designated) => Some(Flags::empty()),
            (false, Role::Root) if is_changing => None,
            (false, _) => return None,
        };
        flags.iter_mut().for_each(|flags| flags.set(Flags::TOPOLOGY_CHANGE, is_changing));
        self.change.must_acknowledge = false;
        (self.timers.hello, self.timers.hold) =
            (now + times.hello, self.timers.hold.max(now) + SECOND);
        self.history.sent += 1;
        let message = |flags| Message { is_rapid: self.speaks_rapid, flags, vector, times };
        Some(flags.map(message).map_or(Bpdu::Notification, Bpdu::Message))
    }

    fn rapid_flags(&self) -> Flags {
        let mut flags = match self.role {
            Role::Root => Flags::ROOT,
            Role::Designated => Flags::DESIGNATED,
            Role::Alternate | Role::Backup | Role::Disabled => Flags::ALTERNATE,
        };
        flags.set(Flags::PROPOSAL, self.handshake.proposing);
        flags.set(Flags::AGREEMENT, self.handshake.agree);
        flags.set(Flags::LEARNING, self.state != State::Discarding);
        flags.set(Flags::FORWARDING, self.state == State::Forwarding);
        flags
    }
}
