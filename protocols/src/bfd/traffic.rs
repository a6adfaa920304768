//! What the other packets on a link say about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::Time;

/// No shorter a time is judged, since the link's counter is read only now and then.
pub(super) const SHORTEST_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Traffic {
    /// The link's count of all packets that have come in.
    received: Option<u64>,
    /// When that last grew.
    pub last_seen: Option<Time>,
    pub is_idle: bool,
    period: Option<Period>,
}

/// One in which it is decided whether the link is idle.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Period {
    start: Time,
    received_before: u64,
    control_packets: u64,
}

impl Traffic {
    pub fn note_control_packet(&mut self) {
        self.period.iter_mut().for_each(|period| period.control_packets += 1);
    }

    /// Forgets whether the link is idle.
    pub fn start_again(&mut self) {
        (self.is_idle, self.period) = (false, None);
    }

    /// With a `period`, it also finds out once in each whether the link is idle.
    pub fn note_count(&mut self, received: u64, period: Option<Duration>, now: Time) {
        if self.received.replace(received).is_some_and(|before| received > before) {
            self.last_seen = Some(now);
        }
        let Some(length) = period else { return self.start_again() };
        let fresh = Period { start: now, received_before: received, control_packets: 0 };
        let running = self.period.get_or_insert(fresh);
        if now - running.start >= length.max(SHORTEST_PERIOD) {
            // The counter lags behind the control packets, so twice as many are still taken for those.
            self.is_idle = received.saturating_sub(running.received_before)
                <= 2 * running.control_packets.max(1);
            *running = fresh;
        }
    }
}
