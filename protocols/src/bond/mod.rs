//! Which members of a bond may carry traffic: by their carriers, the bond's delays, and LACP.

mod lacp;
mod pdu;
mod settings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vswitch_packet::{Bits, Packet, Time, key};

use self::lacp::Negotiation;
use self::pdu::Pdu;
pub use self::pdu::{End, Flags};
pub use self::settings::*;
use crate::{Command, Effects, LinkProtocol, Settings};

#[derive(Default)]
pub(crate) struct Bond {
    spec: Spec,
    /// In the order of the settings.
    members: Vec<Member>,
    is_negotiated: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Member {
    has_carrier: bool,
    may_enable: bool,
    is_enabled: bool,
    changes_at: Option<Time>,
    lacp: Negotiation,
}

impl Bond {
    fn position(&self, link: &str) -> Option<usize> {
        self.spec.members.iter().position(|member| member.link == link)
    }

    /// This end of a member's link, if LACP runs.
    fn actor(&self, index: usize) -> Option<End> {
        let (lacp, spec, own) =
            (self.spec.lacp?, &self.spec.members[index], &self.members[index].lacp);
        let mut flags = Flags::empty();
        flags.set(Flags::ACTIVITY, lacp.is_active);
        flags.set(Flags::TIMEOUT, lacp.is_fast);
        flags.set(Flags::AGGREGATION, self.members.len() > 1);
        flags.set(Flags::SYNCHRONIZED, own.is_attached);
        flags.set(Flags::COLLECTING | Flags::DISTRIBUTING, own.is_attached || !self.is_negotiated);
        flags.set(Flags::DEFAULTED, own.freshness == Freshness::Defaulted);
        flags.set(Flags::EXPIRED, own.freshness == Freshness::Expired);
        let LacpSpec { system_priority, system, key, .. } = lacp;
        let (port_priority, port) = (spec.priority, spec.port);
        Some(End { system_priority, system, key, port_priority, port, flags })
    }

    fn speaks_at(&self, index: usize) -> Option<Time> {
        let member = Some(&self.members[index]).filter(|member| member.has_carrier)?;
        member.lacp.speaks_at(self.actor(index)?)
    }

    /// Runs `change`, and then draws the consequences.
    fn update(&mut self, now: Time, effects: &mut Effects, change: impl FnOnce(&mut Self)) {
        let standing = |this: &Self| {
            let of = |it: &Member| {
                (it.may_enable, it.is_enabled, it.lacp.freshness, it.lacp.is_attached)
            };
            (this.is_negotiated, Vec::from_iter(this.members.iter().map(of)))
        };
        let before = standing(self);
        change(self);
        self.members.iter_mut().for_each(|member| member.lacp.age(now));
        self.attach();
        self.enable(now);
        effects.has_news |= standing(self) != before;
    }

    /// Aggregates the members that lead to the same partner as the best one.
    fn attach(&mut self) {
        let Some(lacp) = self.spec.lacp else { return self.is_negotiated = false };
        // A link back to this very bond has no partner either.
        let has_partner = |it: &Negotiation| {
            it.freshness != Freshness::Defaulted && it.partner.system != lacp.system
        };
        let rank = |&index: &usize| {
            let own = &self.members[index].lacp;
            let ends = [self.actor(index), Some(own.partner)].into_iter().flatten();
            // The system with the lower priority decides, but a link that works is not given up.
            let deciding =
                ends.map(|it| (it.system_priority, it.system, it.port_priority, it.port));
            let is_current = own.freshness == Freshness::Current;
            (!(own.is_attached && own.has_ready_partner()), !is_current, deciding.min())
        };
        let candidates = (0..self.members.len()).filter(|&it| has_partner(&self.members[it].lacp));
        let best =
            candidates.min_by_key(rank).map(|index| (index, self.members[index].lacp.partner));
        self.is_negotiated = best.is_some();
        for (index, Member { lacp: own, .. }) in self.members.iter_mut().enumerate() {
            own.is_attached = match best {
                Some((best_index, best)) => {
                    let is_individual = own.freshness == Freshness::Current
                        && !(own.partner.flags & best.flags).contains(Flags::AGGREGATION);
                    has_partner(own)
                        && (own.partner.system, own.partner.key) == (best.system, best.key)
                        && (index == best_index || !is_individual)
                }
                None => lacp.falls_back && own.freshness == Freshness::Defaulted,
            };
        }
    }

    fn enable(&mut self, now: Time) {
        let Spec { up_delay, down_delay, lacp, .. } = self.spec;
        for member in &mut self.members {
            let own = &member.lacp;
            let is_agreed = own.is_attached && (own.has_ready_partner() || !self.is_negotiated);
            let may_enable = member.has_carrier && (lacp.is_none() || is_agreed);
            if std::mem::replace(&mut member.may_enable, may_enable) != may_enable {
                let delay = if may_enable { up_delay } else { down_delay };
                member.changes_at = (may_enable != member.is_enabled).then(|| now + delay);
            }
            if member.changes_at.take_if(|at| *at <= now).is_some() {
                member.is_enabled = may_enable;
            }
        }
        // A bond that has nothing else does not wait.
        if !self.members.iter().any(|member| member.is_enabled) {
            let waiting = self.members.iter_mut().filter(|member| member.changes_at.is_some());
            if let Some(first) = waiting.min_by_key(|member| member.changes_at) {
                (first.is_enabled, first.changes_at) = (true, None);
            }
        }
    }

    /// Tells each member what the settings say of its carrier.
    fn follow_carriers(&mut self, now: Time) {
        let is_active = self.spec.lacp.is_some_and(|lacp| lacp.is_active);
        for (member, spec) in self.members.iter_mut().zip(&self.spec.members) {
            if std::mem::replace(&mut member.has_carrier, spec.has_carrier) != spec.has_carrier {
                member.lacp.counters.carrier_changes += 1;
                if is_active || member.lacp.freshness == Freshness::Current {
                    member.lacp.expire(now);
                }
            }
        }
    }

    fn by_link(&self) -> BTreeMap<String, Member> {
        self.spec.members.iter().map(|it| it.link.clone()).zip(self.members.clone()).collect()
    }
}

impl LinkProtocol for Bond {
    fn reconfigure(&mut self, settings: &Settings, now: Time, effects: &mut Effects) {
        let Settings::Bond(spec) = settings else { return };
        self.update(now, effects, |this| {
            let (mut old, restarts) =
                (this.by_link(), spec.lacp.is_some() != this.spec.lacp.is_some());
            let carry_over = |own: &MemberSpec| {
                let is_up = own.has_carrier && spec.lacp.is_none();
                let new = || Member { may_enable: is_up, is_enabled: is_up, ..Member::default() };
                let mut member = old.remove(&own.link).unwrap_or_else(new);
                if restarts {
                    (member.lacp, member.has_carrier) = Default::default();
                }
                member
            };
            this.members = spec.members.iter().map(carry_over).collect();
            this.spec = spec.clone();
            this.follow_carriers(now);
        });
    }

    fn filter(&self) -> Option<Vec<(Bits, u128)>> {
        self.spec.lacp.map(|_| vec![(key::ETH_TYPE, pdu::SLOW_PROTOCOLS.into())])
    }

    fn handle_frame(
        &mut self,
        link: &str,
        frame: &Packet,
        now: Time,
        effects: &mut Effects,
    ) -> Option<Vec<u8>> {
        let index = self.position(link)?;
        let (own, counters) = (self.actor(index)?, &mut self.members[index].lacp.counters);
        counters.received += 1;
        match Pdu::parse(frame.bytes()) {
            None => counters.bad += 1,
            Some(Pdu::Marker(answer)) => {
                counters.markers += 1;
                return Some(answer);
            }
            Some(Pdu::Lacp { actor, partner }) => {
                self.update(now, effects, |it| {
                    it.members[index].lacp.hear(actor, partner, own, now)
                });
            }
        }
        None
    }

    fn handle_timeout(&mut self, now: Time, effects: &mut Effects) {
        self.update(now, effects, |_| {});
        for index in 0..self.members.len() {
            let is_due = self.speaks_at(index).is_some_and(|at| at <= now);
            let Some(actor) = self.actor(index).filter(|_| is_due) else { continue };
            let (link, own) = (&self.spec.members[index].link, &mut self.members[index].lacp);
            effects.frames.push((link.clone(), pdu::lacp_frame(actor, own.partner)));
            own.note_sent(actor, now);
        }
    }

    fn handle_command(&mut self, command: Command, now: Time, effects: &mut Effects) {
        let Command::SetEnabled(link, is_enabled) = command else { return };
        let Some(index) = self.position(link) else { return };
        self.update(now, effects, |this| {
            let member = &mut this.members[index];
            (member.is_enabled, member.changes_at) = (is_enabled, None);
        });
    }

    fn deadline(&self) -> Option<Time> {
        let timers = |(index, member): (usize, &Member)| {
            [member.changes_at, member.lacp.ages_at(), self.speaks_at(index)]
        };
        self.members.iter().enumerate().flat_map(timers).flatten().min()
    }

    fn status(&self) -> crate::Status {
        let describe = |(index, member): (usize, &Member)| {
            let &Member { may_enable, is_enabled, changes_at, ref lacp, .. } = member;
            let Negotiation { freshness, partner, is_attached, counters, .. } = *lacp;
            let lacp = self.actor(index);
            let lacp =
                lacp.map(|actor| LacpStatus { freshness, is_attached, actor, partner, counters });
            let link = self.spec.members[index].link.clone();
            MemberStatus { link, may_enable, is_enabled, changes_at, lacp }
        };
        let members = self.members.iter().enumerate().map(describe).collect();
        crate::Status::Bond(Status {
            lacp: self.spec.lacp,
            is_negotiated: self.is_negotiated,
            members,
        })
    }

    fn save(&self, _: Time) -> Vec<u8> {
        crate::save(&self.by_link())
    }

    fn restore(&mut self, saved: &[u8], now: Time, effects: &mut Effects) -> bool {
        let Ok(mut saved) = postcard::from_bytes::<BTreeMap<String, Member>>(saved) else {
            return false;
        };
        self.update(now, effects, |this| {
            for (member, spec) in this.members.iter_mut().zip(&this.spec.members) {
                saved.remove(&spec.link).into_iter().for_each(|saved| *member = saved);
            }
            this.follow_carriers(now);
        });
        true
    }
}
