//! LACP on one link (IEEE 802.1AX, 6.4), with collecting and distributing coupled.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vswitch_packet::Time;

use super::pdu::{End, Flags};
use super::settings::{Freshness, LacpCounters};

const FAST: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_secs(30);
/// So many frames may be missed, and so many may be sent in a second.
const FEW: u32 = 3;

/// The flags of ours that a partner must have right.
const ECHOED: Flags =
    Flags::ACTIVITY.union(Flags::TIMEOUT).union(Flags::AGGREGATION).union(Flags::SYNCHRONIZED);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Negotiation {
    pub freshness: Freshness,
    pub partner: End,
    pub is_attached: bool,
    pub counters: LacpCounters,
    /// When the partner's word becomes a step older.
    ages_at: Time,
    /// What was last said of this end, and whether the partner has shown that it lacks that.
    announced: End,
    is_misunderstood: bool,
    /// The latest last.
    sent_at: [Option<Time>; FEW as usize],
}

impl Negotiation {
    /// `actor` is this end, and `echo` what the partner believes of it.
    pub fn hear(&mut self, partner: End, echo: End, actor: End, now: Time) {
        let essence = |end: End| End { flags: end.flags & ECHOED, ..end };
        self.is_misunderstood = essence(echo) != essence(actor);
        self.partner = partner;
        // It may be in step with whatever was on this link before.
        let identity = |end: End| End { flags: Flags::empty(), ..end };
        if identity(echo) != identity(actor) && partner.flags.contains(Flags::AGGREGATION) {
            self.partner.flags -= Flags::SYNCHRONIZED;
        }
        self.freshness = Freshness::Current;
        self.ages_at = now + period(actor.flags) * FEW;
    }

    /// Gives the partner a last chance to speak.
    pub fn expire(&mut self, now: Time) {
        self.freshness = Freshness::Expired;
        self.partner.flags = (self.partner.flags | Flags::TIMEOUT) - Flags::SYNCHRONIZED;
        self.ages_at = now + FAST * FEW;
    }

    pub fn age(&mut self, now: Time) {
        if self.freshness == Freshness::Current && self.ages_at <= now {
            self.counters.expiries += 1;
            self.expire(self.ages_at);
        }
        if self.freshness == Freshness::Expired && self.ages_at <= now {
            self.counters.defaults += 1;
            (self.freshness, self.partner) = (Freshness::Defaulted, End::default());
        }
    }

    pub fn ages_at(&self) -> Option<Time> {
        (self.freshness != Freshness::Defaulted).then_some(self.ages_at)
    }

    pub fn has_ready_partner(&self) -> bool {
        self.partner.flags.contains(Flags::SYNCHRONIZED)
    }

    /// When the next frame is due. Two passive ends never speak.
    pub fn speaks_at(&self, actor: End) -> Option<Time> {
        let ([earliest, .., latest], partner) = (self.sent_at, self.partner.flags);
        let at = match self.is_misunderstood || self.announced != actor {
            true => earliest.map(|it| it + FAST),
            false => latest.map(|it| it + period(partner)),
        };
        (actor.flags | partner).contains(Flags::ACTIVITY).then(|| at.unwrap_or_default())
    }

    pub fn note_sent(&mut self, actor: End, now: Time) {
        (self.announced, self.is_misunderstood, self.sent_at[0]) = (actor, false, Some(now));
        self.sent_at.rotate_left(1);
        self.counters.sent += 1;
    }
}

/// How often an end with these flags wants to hear from the other.
fn period(flags: Flags) -> Duration {
    if flags.contains(Flags::TIMEOUT) { FAST } else { SLOW }
}
