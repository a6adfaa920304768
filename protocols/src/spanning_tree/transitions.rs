//! From the ports' roles to their states (IEEE 802.1D-2004, 17.29).
//!
//! A port stops at once, and starts only after a delay or a handshake. A root port agrees to its
//! neighbour's forwarding once every other port has stopped, or is known to lead away from the root.

use std::time::Duration;

use vswitch_packet::Time;

use super::port::{MIGRATE_TIME, Port};
use super::settings::{Role, State, Times, Version};

/// What is the same for every port in one round.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub now: Time,
    pub times: Times,
    pub version: Version,
}

impl Round {
    /// Winds up the timers that run only from when a port leaves its role.
    pub fn hold_timers(self, port: &mut Port) {
        let Self { now, times, .. } = self;
        match port.role {
            Role::Designated => {}
            Role::Root => port.timers.recent_root = now + times.forward_delay,
            Role::Disabled if self.version == Version::Rstp => {
                port.timers.forward_delay = now + times.max_age;
            }
            Role::Disabled | Role::Alternate => port.timers.forward_delay = now + self.delay(port),
            Role::Backup => {
                port.timers.forward_delay = now + self.delay(port);
                port.timers.recent_backup = now + times.hello * 2;
            }
        }
    }

    /// Makes every transition that is due.
    pub fn settle(self, ports: &mut [Port]) {
        let standing = |ports: &[Port]| {
            Vec::from_iter(ports.iter().map(|it| (it.state, it.handshake, it.is_edge)))
        };
        loop {
            let before = standing(ports);
            ports.iter_mut().for_each(|port| self.step(port));
            self.answer_proposals(ports);
            self.open_root_port(ports);
            if standing(ports) == before {
                return;
            }
        }
    }

    fn step(self, port: &mut Port) {
        self.hold_timers(port);
        match port.role {
            Role::Root => {}
            Role::Designated => self.step_designated(port),
            Role::Disabled | Role::Alternate | Role::Backup => {
                (port.state, port.timers.recent_root) = (State::Discarding, self.now);
                let own = &mut port.handshake;
                (own.synced, own.sync, own.re_root, own.disputed) = (true, false, false, false);
            }
        }
    }

    fn step_designated(self, port: &mut Port) {
        let (now, delay) = (self.now, self.delay(port));
        let Port { handshake: own, timers, state, .. } = port;
        if *state != State::Forwarding && !own.agreed && !own.proposing && !port.is_edge {
            (own.proposing, port.has_news, timers.edge) = (true, true, now + MIGRATE_TIME);
        }
        port.is_edge |=
            port.spec.may_become_edge && port.speaks_rapid && own.proposing && timers.edge <= now;

        if *state == State::Discarding || own.agreed || port.is_edge || own.sync && own.synced {
            (own.synced, own.sync, timers.recent_root) = (true, false, now);
        }
        own.re_root &= timers.recent_root > now;
        let must_stop = own.sync || own.re_root || own.disputed;
        if must_stop && !port.is_edge && *state != State::Discarding {
            (*state, timers.forward_delay) = (State::Discarding, now + delay);
        } else if own.disputed {
            timers.forward_delay = timers.forward_delay.max(now + delay);
        } else if !must_stop && (timers.forward_delay <= now || own.agreed || port.is_edge) {
            let was_waiting = *state == State::Learning;
            self.advance(port);
            // It has waited long enough for anyone who disagrees.
            port.handshake.agreed |= was_waiting && port.speaks_rapid;
            port.handshake.proposing &= !was_waiting;
        }
        port.handshake.disputed = false;
    }

    fn answer_proposals(self, ports: &mut [Port]) {
        let answers =
            |port: &Port| matches!(port.role, Role::Root | Role::Alternate | Role::Backup);
        let must_sync =
            ports.iter().any(|it| answers(it) && it.handshake.proposed && !it.handshake.agree);
        let all_are_synced = ports.iter().all(|it| it.role == Role::Root || it.handshake.synced);
        for port in ports {
            let (answers, own) = (answers(port), &mut port.handshake);
            own.sync |= must_sync && port.role == Role::Designated;
            if answers && if own.agree { own.proposed } else { all_are_synced } {
                (own.agree, own.sync, port.has_news) = (true, false, true);
            }
            own.proposed &= !answers;
        }
    }

    fn open_root_port(self, ports: &mut [Port]) {
        let is_waiting = |it: &Port| it.role == Role::Root && it.state != State::Forwarding;
        let Some(index) = ports.iter().position(is_waiting) else { return };
        let mut is_alone = true;
        for port in ports.iter_mut().filter(|it| it.role != Role::Root) {
            let was_root = port.timers.recent_root > self.now;
            port.handshake.re_root |= was_root;
            is_alone &= !was_root;
        }
        let port = &mut ports[index];
        let may_hurry =
            self.version == Version::Rstp && is_alone && port.timers.recent_backup <= self.now;
        if may_hurry || port.timers.forward_delay <= self.now {
            self.advance(port);
        }
    }

    fn advance(self, port: &mut Port) {
        match port.state {
            State::Discarding => {
                (port.state, port.timers.forward_delay) =
                    (State::Learning, self.now + self.delay(port));
            }
            State::Learning | State::Forwarding => port.state = State::Forwarding,
        }
    }

    /// How long a port stays in a state without a handshake.
    fn delay(self, port: &Port) -> Duration {
        if port.speaks_rapid { self.times.hello } else { self.times.forward_delay }
    }
}
