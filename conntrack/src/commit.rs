//! Adding a packet's connection to the table, under a reply tuple that no other has.

use vswitch_packet::Packet;

use crate::entry::{Entry, Role, Side};
use crate::helper::Heritage;
use crate::nat::Choices;
use crate::sighting::{Kind, Sighting};
use crate::table::{Locked, Source};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};
use crate::{Conntrack, Refusal, Request, tcp};

pub enum Commit<'a> {
    Done(Locked<'a>),
    /// Another thread has just taken one of the tuples.
    Raced,
    /// The sender has a connection that destination NAT turns into this very packet.
    Needless,
}

/// What a connection's packets look like when they leave, and the side to report as translated.
type Choice = (Tuple, Option<Side>);

impl Conntrack {
    #[inline(never)]
    pub(crate) fn commit(
        &self,
        packet: &Packet,
        seen: &Sighting,
        request: &Request,
        heritage: Option<&Heritage>,
        source: Source,
        now: Tick,
    ) -> Result<Commit<'_>, Refusal> {
        let original = &seen.tuple;
        let inherited = heritage.and_then(|heritage| heritage.translation);
        let nat = request.nat.as_ref().filter(|_| inherited.is_none());
        let choices = nat.and_then(|nat| Choices::new(original, nat, self.table.hash(original).0));
        let fixed = inherited.map_or((*original, None), |(tuple, side)| (tuple, Some(side)));
        let choose = |gives_way: &dyn Fn(&Locked) -> bool| {
            let is_free = |tuple: &Tuple| self.vacate(&tuple.reversed(), gives_way, now);
            match &choices {
                Some(choices) => choices.find(is_free).map(|tuple| (tuple, choices.side(&tuple))),
                None => is_free(&fixed.0).then_some(fixed),
            }
        };

        let mut choice = choose(&|_| false);
        if choice.is_none() {
            if choices.is_none() && inherited.is_none() && self.is_redirected(seen, now) {
                return Ok(Commit::Needless);
            }
            // As a last resort. The second rule keeps a flood from using up a range of ports.
            choice = choose(&|holder| {
                holder.tcp.is_over() || choices.is_some() && self.is_flood(holder, source)
            });
        }
        let Some(choice) = choice else {
            // What is in the way may be this very connection, committed by another thread.
            let raced = self.table.find(original, now).is_some();
            return if raced { Ok(Commit::Raced) } else { Err(Refusal::NatExhausted) };
        };

        let entry = self.open(packet, seen, choice, heritage, now);
        let Some(entry) = self.table.insert_for(entry, source, now)? else {
            return Ok(Commit::Raced);
        };
        if let Some(heritage) = heritage {
            self.table.expectations.withdraw(original, &heritage.parent);
        }
        Ok(Commit::Done(entry))
    }

    /// Whether `holder` must give its place in a full range to a connection from `source`.
    pub(crate) fn is_flood(&self, holder: &Locked, source: Source) -> bool {
        !holder.is_established() && self.table.is_greedier(holder, source)
    }

    /// Whether `tuple` is free, once a holder that gives way is removed.
    fn vacate(&self, tuple: &Tuple, gives_way: &dyn Fn(&Locked) -> bool, now: Tick) -> bool {
        match self.table.find(tuple, now) {
            Some((holder, _)) if gives_way(&holder) => {
                self.table.remove(holder);
                true
            }
            holder => holder.is_none(),
        }
    }

    /// A packet that has been through `ct_clear` or another zone no longer says that it was
    /// translated. Its replies go to its own sender either way, so it can pass. After source NAT
    /// they would go to another host.
    fn is_redirected(&self, seen: &Sighting, now: Tick) -> bool {
        self.table.find(&seen.tuple.reversed(), now).is_some_and(|(holder, direction)| {
            let reopens = holder.tcp.is_over() && seen.kind == Kind::Tcp(tcp::Kind::Syn);
            direction == Direction::Reply && holder.nat == Some(Side::Destination) && !reopens
        })
    }

    fn open(
        &self,
        packet: &Packet,
        seen: &Sighting,
        (translated, side): Choice,
        heritage: Option<&Heritage>,
        now: Tick,
    ) -> Entry {
        let mut entry = Entry::new(seen, packet.l4(), self.tcp_sequence_check(), now);
        entry.tuples[Direction::Reply as usize] = translated.reversed();
        entry.nat = side;
        if let Some(&Heritage { parent, mark, label, .. }) = heritage {
            (entry.mark, entry.label) = (mark, label);
            entry.assign(Role::Related(Box::new(parent)));
        }
        entry
    }
}
