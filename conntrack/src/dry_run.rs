//! Finding out what `ct` actions would do, without changing any connection.
//!
//! The real tracker runs, on a private table. Before each action, that table is given a copy of
//! every live connection that the packet could meet. What the action commits or changes stays
//! there, for the packet's later actions to see.

use std::collections::HashSet;

use vswitch_packet::{Packet, Pool, Time};

use crate::entry::Entry;
use crate::packet_info::PacketInfo;
use crate::table::Source;
use crate::tick::Tick;
use crate::tuple::Tuple;
use crate::{CommitError, Connection, Conntrack, Nat, Request};

/// Tracks packets as a [`Conntrack`] would, and leaves it unchanged.
pub struct DryRun<'a> {
    live: &'a Conntrack,
    scratch: Conntrack,
    /// The original tuples of the copies, which must not come back if an action removes them.
    copied: HashSet<Tuple>,
}

impl<'a> DryRun<'a> {
    pub fn new(live: &'a Conntrack) -> Self {
        let scratch =
            Conntrack { table: live.table.empty_with_same_hasher(), ..Conntrack::default() };
        scratch.set_tcp_sequence_check(live.tcp_sequence_check());
        Self { live, scratch, copied: HashSet::new() }
    }

    /// As [`Conntrack::execute_from`]. Returns the packet's connection as it would be afterwards.
    pub fn execute(
        &mut self,
        source: u32,
        packet: &mut Packet,
        request: &Request,
        now: Time,
    ) -> Result<Option<Connection>, CommitError> {
        let (Some(PacketInfo { tuple, .. }), tick) =
            (PacketInfo::of(packet, request.zone), now.into())
        else {
            return self.scratch.execute(packet, request, now).map(|()| None);
        };
        self.copy_matching(&tuple, tick);
        let source = Source::new(source);
        let may_open = request.commit && self.scratch.table.find(&tuple, tick).is_none();
        if may_open && self.copy_nat_conflicts(source, packet, &tuple, request, now)? {
            self.live.table.check_room(request.zone, source, tick)?;
        }
        self.scratch.execute(packet, request, now)?;
        Ok(self.connection(&tuple, tick))
    }

    /// A packet that has been translated has the reversed tuple of the opposite direction.
    fn connection(&self, tuple: &Tuple, now: Tick) -> Option<Connection> {
        let find = |tuple| self.scratch.table.find(&tuple, now);
        let (entry, _) = find(*tuple).or_else(|| find(tuple.reversed()))?;
        Some(Connection::new(&entry, now))
    }

    fn copy_matching(&mut self, tuple: &Tuple, now: Tick) {
        let expected = self.live.table.expectations.find(tuple, now);
        if let Some(expected) = expected {
            let key = tuple.with_ports(0, tuple.dst_port());
            self.scratch.table.expectations.add(std::iter::once(key), expected, now);
        }
        for tuple in [*tuple, tuple.reversed()].into_iter().chain(expected.map(|it| it.parent)) {
            if let Some(entry) = self.take_copy(&tuple, now) {
                // A connection that an earlier action committed may be in its way, and then stays.
                drop(self.scratch.table.insert(entry, now));
            }
        }
    }

    /// Copies the live connections that NAT would collide with: commits, undoes that, and copies
    /// the holder of the chosen tuple, until there is none. Each round copies another connection,
    /// so the loop ends. Returns whether the packet opens a connection that needs a free cell.
    fn copy_nat_conflicts(
        &mut self,
        source: Source,
        packet: &Packet,
        tuple: &Tuple,
        request: &Request,
        now: Time,
    ) -> Result<bool, CommitError> {
        let (tick, mut pool) = (now.into(), Pool::default());
        loop {
            match self.scratch.execute(&mut pool.duplicate(packet), request, now) {
                Err(CommitError::NatExhausted) if self.chooses_from_range(tuple, request, tick) => {
                    self.remove_floods(source, tick);
                    return Ok(false);
                }
                result => result?,
            }
            let Some((trial, _)) = self.scratch.table.find(tuple, tick) else { return Ok(false) };
            let reply = *trial.reply();
            self.scratch.table.remove(trial);
            self.copy_matching(tuple, tick);
            let Some(conflict) = self.take_copy(&reply, tick) else {
                return Ok(true);
            };
            drop(self.scratch.table.insert(conflict, tick));
        }
    }

    fn chooses_from_range(&self, tuple: &Tuple, request: &Request, now: Tick) -> bool {
        matches!(request.nat, Some(Nat::Source(_) | Nat::Destination(_)))
            && self.scratch.expecting_parent(tuple, now).is_none_or(|it| it.translation.is_none())
    }

    /// Copies have no owner, so only the live table can tell which ones `source` could evict.
    fn remove_floods(&self, source: Source, now: Tick) {
        self.scratch.table.retain(None, |copy| {
            let live = self.live.table.find(copy.original(), now);
            !live.is_some_and(|(holder, _)| self.live.is_flood(&holder, source))
        });
    }

    /// The live connection that has `tuple`, unless it has been copied before.
    fn take_copy(&mut self, tuple: &Tuple, now: Tick) -> Option<Entry> {
        let (entry, _) = self.live.table.find(tuple, now)?;
        self.copied.insert(*entry.original()).then(|| entry.clone())
    }
}
