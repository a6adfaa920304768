//! Letting a connection's packets pass elsewhere, while they would change nothing but its expiry.

use std::sync::Weak;

use vswitch_packet::{Packet, Time};

use crate::entry::{Role, Standing, Watcher};
use crate::packet_info::PacketInfo;
use crate::tick::Tick;
use crate::track::amend;
use crate::tuple::Direction;
use crate::verdict::Verdict;
use crate::{Conntrack, Request};

/// Packets that pass elsewhere are reported late, and a connection must outlast that.
const MIN_SECONDS: u32 = 3;

/// One direction of a connection, and how the connection stood when its packets needed no tracking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bypass {
    standing: Standing,
    direction: Direction,
}

impl Conntrack {
    /// As [`Self::execute`], but only for a packet that leaves its connection as it is, and whose
    /// like need not be looked into. The connection is not kept alive by it.
    pub fn rehearse(&self, packet: &mut Packet, request: &Request, now: Time) -> Option<Bypass> {
        let (now, info) = (Tick::from(now), PacketInfo::of(packet, request.zone)?);
        let (matched, is_repeat) = self.find_match(&packet.key, &info, None, now)?;
        let (mut trial, direction) = (matched.entry.clone(), matched.direction);
        let checks_sequence = trial.extra.as_ref().is_some_and(|extra| extra.windows.is_some());
        let timeouts = self.table.zones.timeouts(request.zone);
        let is_valid = is_repeat
            || trial.advance(info.kind, packet.l4(), direction, false, timeouts, now)
                == Verdict::Valid;
        amend(&mut trial, request);

        let standing = matched.entry.standing();
        let has_helper = matches!(trial.role(), Some(Role::Control(_)));
        let is_replaced = request.force && request.commit && direction == Direction::Reply;
        let is_brief = trial.expires < now.plus_seconds(MIN_SECONDS);
        if !is_valid
            || is_brief
            || trial.standing() != standing
            || checks_sequence
            || has_helper
            || is_replaced
        {
            return None;
        }
        self.apply(matched, packet, &info, request, now).ok()?;
        Some(Bypass { standing, direction })
    }

    /// Has `watcher` told when the connection changes. Returns false if it has already.
    #[must_use]
    pub fn watch(&self, bypass: &Bypass, watcher: Weak<dyn Watcher>, now: Time) -> bool {
        let found = self.table.find(&bypass.standing.tuples[0], now.into());
        let unchanged = found.filter(|(entry, _)| entry.standing() == bypass.standing);
        unchanged.map(|(mut entry, _)| entry.add_watcher(watcher)).is_some()
    }

    /// Call when a watcher of the connection has been dropped.
    pub fn unwatch(&self, bypass: &Bypass, now: Time) {
        if let Some((mut entry, _)) = self.table.find(&bypass.standing.tuples[0], now.into()) {
            entry.forget_gone_watchers();
        }
    }

    /// Takes account of a packet that passed at the time `when`.
    pub fn keep_alive(&self, bypass: &Bypass, when: Time) {
        if let Some((mut entry, _)) = self.table.find(&bypass.standing.tuples[0], when.into())
            && entry.standing() == bypass.standing
        {
            let timeouts = self.table.zones.timeouts(entry.original().zone());
            entry.keep_alive(bypass.direction, timeouts, when.into());
        }
    }
}
