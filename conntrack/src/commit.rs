//! Adding a packet's connection to the table, under a reply tuple that no other has.

use vswitch_packet::Packet;

use crate::entry::{Entry, Role, Side};
use crate::helper::Parent;
use crate::nat::Choices;
use crate::packet_info::{Kind, PacketInfo};
use crate::table::{Locked, Source};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};
use crate::{CommitError, Conntrack, Request, tcp};

pub enum Commit<'a> {
    Done(Locked<'a>),
    /// Another thread has just taken one of the tuples.
    Raced,
    /// The packet has already had the destination NAT of an existing connection, so none is added.
    AlreadyTranslated,
}

/// What a connection's packets look like when they leave, and the side to report as translated.
type Choice = (Tuple, Option<Side>);

impl Conntrack {
    #[inline(never)]
    pub(crate) fn commit(
        &self,
        packet: &Packet,
        info: &PacketInfo,
        request: &Request,
        parent: Option<&Parent>,
        source: Source,
        now: Tick,
    ) -> Result<Commit<'_>, CommitError> {
        let original = &info.tuple;
        let inherited = parent.and_then(|parent| parent.translation);
        let nat = request.nat.as_ref().filter(|_| inherited.is_none());
        let choices = nat.and_then(|nat| Choices::new(original, nat, self.table.hash(original).0));
        let fixed = inherited.map_or((*original, None), |(tuple, side)| (tuple, Some(side)));
        let choose = |may_evict: &dyn Fn(&Locked) -> bool| {
            let is_free = |tuple: &Tuple| self.try_free(&tuple.reversed(), may_evict, now);
            match &choices {
                Some(choices) => choices.find(is_free).map(|tuple| (tuple, choices.side(&tuple))),
                None => is_free(&fixed.0).then_some(fixed),
            }
        };

        let mut choice = choose(&|_| false);
        if choice.is_none() {
            if choices.is_none() && inherited.is_none() && self.is_redirected(info, now) {
                return Ok(Commit::AlreadyTranslated);
            }
            // As a last resort, evict a closed connection, or one of a flood that has used up the
            // range of ports.
            choice = choose(&|holder| {
                holder.tcp.is_over() || choices.is_some() && self.is_flood(holder, source)
            });
        }
        let Some(choice) = choice else {
            // What is in the way may be this very connection, committed by another thread.
            let raced = self.table.find(original, now).is_some();
            return if raced { Ok(Commit::Raced) } else { Err(CommitError::NatExhausted) };
        };

        let entry = self.new_entry(packet, info, choice, parent, now);
        let Some(entry) = self.table.insert_for(entry, source, now)? else {
            return Ok(Commit::Raced);
        };
        if let Some(parent) = parent {
            self.table.expectations.withdraw(original, &parent.tuple);
        }
        Ok(Commit::Done(entry))
    }

    /// Whether `holder` looks like part of a flood, and so loses its port in a full NAT range to a
    /// connection from `source`.
    pub(crate) fn is_flood(&self, holder: &Locked, source: Source) -> bool {
        !holder.is_established() && self.table.owner_holds_far_more(holder, source)
    }

    /// Whether `tuple` is free, after removing its holder if `may_evict` allows that.
    fn try_free(&self, tuple: &Tuple, may_evict: &dyn Fn(&Locked) -> bool, now: Tick) -> bool {
        match self.table.find(tuple, now) {
            Some((holder, _)) if may_evict(&holder) => {
                self.table.remove(holder);
                true
            }
            holder => holder.is_none(),
        }
    }

    /// A packet that has been through `ct_clear` or another zone no longer says that it was
    /// translated. Its replies go to its own sender either way, so it can pass. After source NAT
    /// they would go to another host.
    fn is_redirected(&self, info: &PacketInfo, now: Tick) -> bool {
        self.table.find(&info.tuple.reversed(), now).is_some_and(|(holder, direction)| {
            let reopens = holder.tcp.is_over() && info.kind == Kind::Tcp(tcp::Kind::Syn);
            direction == Direction::Reply && holder.nat == Some(Side::Destination) && !reopens
        })
    }

    fn new_entry(
        &self,
        packet: &Packet,
        info: &PacketInfo,
        (translated, side): Choice,
        parent: Option<&Parent>,
        now: Tick,
    ) -> Entry {
        let timeouts = self.table.zones.timeouts(info.tuple.zone());
        let mut entry = Entry::new(info, packet.l4(), self.tcp_sequence_check(), timeouts, now);
        entry.tuples[Direction::Reply as usize] = translated.reversed();
        entry.nat = side;
        if let Some(&Parent { tuple, mark, label, .. }) = parent {
            (entry.mark, entry.label) = (mark, label);
            entry.set_role(Role::Related(Box::new(tuple)));
        }
        entry
    }
}
