//! The `ct` action.
//!
//! A pipeline may run `ct` on a packet several times in one zone. The words that the last run left
//! in the key say so: such a packet finds its connection again, even if it now has its translated
//! tuple, and neither updates the state nor is translated a second time.

use vswitch_packet::key::{self, CT_WORDS, CtState};
use vswitch_packet::{Key, Packet, Time};

use crate::commit::Commit;
use crate::entry::{Entry, Role};
use crate::packed::PackedU128;
use crate::packet_info::{Kind, PacketInfo};
use crate::table::{CellId, Hash, Locked, Source};
use crate::tick::Tick;
use crate::translate::translate;
use crate::tuple::{Direction, Tuple};
use crate::verdict::Verdict;
use crate::{CommitError, Conntrack, Helper, Request, Zone};

const TRANSLATED: CtState = CtState::SRC_NAT.union(CtState::DST_NAT);

/// Carries a packet from [`Conntrack::prefetch_bucket`] to [`Conntrack::guess_connection`].
#[derive(Clone, Copy, Debug, Default)]
pub struct BucketHint(Hash);

/// Where a packet's connection probably is. A wrong or stale guess only costs time.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionHint(Option<CellId>);

/// A quick sign that two packets are of one connection, so that one [`ConnectionHint`] serves both.
#[inline]
pub fn probably_same_connection(one: &Packet, other: &Packet) -> bool {
    let [ipv4, ipv6] = [key::IPV4_DST.word(), key::IPV6_DST.word()];
    let same = |word: usize| one.key.0[word] == other.key.0[word];
    same(key::TP_DST.word()) && same(ipv4) && (ipv6..ipv6 + 4).all(same)
}

/// Clears what tracking left in the key, as `ct_clear` does.
#[inline]
pub fn untrack(packet: &mut Packet) {
    packet.key.0[CT_WORDS].fill(0);
}

/// The connection that a packet belongs to, and in which direction.
pub(crate) struct Match<'a> {
    pub entry: Locked<'a>,
    pub direction: Direction,
    /// The flags of a translation that the packet has had already.
    translated: CtState,
    /// Whether the packet has made the connection, or changed more than its expiry.
    has_changed: bool,
}

impl<'a> Match<'a> {
    fn new(entry: Locked<'a>, direction: Direction) -> Self {
        Self { entry, direction, translated: CtState::empty(), has_changed: false }
    }
}

enum Lookup<'a> {
    Found(Match<'a>),
    Unknown,
    Invalid,
}

impl Conntrack {
    /// Starts to fetch the bucket that [`Self::execute`] will read.
    #[inline]
    pub fn prefetch_bucket(&self, packet: &Packet, zone: Zone) -> BucketHint {
        let hash = self.table.hash(&Tuple::from_key(&packet.key, zone));
        self.table.prefetch_bucket(hash);
        BucketHint(hash)
    }

    /// Reads that bucket, and starts to fetch the connection, for [`Self::execute_from`].
    #[inline]
    pub fn guess_connection(&self, hint: BucketHint) -> ConnectionHint {
        ConnectionHint(self.table.prefetch_cell(hint.0))
    }

    /// Tracks a packet: fills the key's [`CT_WORDS`], and commits and translates as requested.
    pub fn execute(
        &self,
        packet: &mut Packet,
        request: &Request,
        now: Time,
    ) -> Result<(), CommitError> {
        self.execute_from(0, packet, request, ConnectionHint::default(), now)
    }

    /// As [`Self::execute`], but without a search if the guess is right, and a new connection
    /// counts against the share of `source`, the input port. Source 0 is the switch itself, which
    /// may fill the table.
    pub fn execute_from(
        &self,
        source: u32,
        packet: &mut Packet,
        request: &Request,
        guess: ConnectionHint,
        now: Time,
    ) -> Result<(), CommitError> {
        let now = Tick::from(now);
        let Some(info) = PacketInfo::of(packet, request.zone) else {
            report_invalid(packet, request.zone);
            return Ok(());
        };
        let matched = loop {
            match self.look_up(packet, &info, request, guess, now) {
                Lookup::Found(matched) => break matched,
                Lookup::Unknown if info.may_open() => {}
                Lookup::Unknown | Lookup::Invalid => {
                    report_invalid(packet, request.zone);
                    return Ok(());
                }
            }
            let parent = self.expecting_parent(&info.tuple, now);
            if !request.commit {
                let (key, state) = (&mut packet.key, CtState::TRACKED | CtState::NEW);
                match &parent {
                    Some(it) => report_related(key, state, &it.tuple, it.mark, it.label),
                    None => report(key, state, &info.tuple, 0, 0),
                }
                return Ok(());
            }
            let source = Source::new(source);
            match self.commit(packet, &info, request, parent.as_ref(), source, now)? {
                Commit::Done(entry) => {
                    break Match { has_changed: true, ..Match::new(entry, Direction::Original) };
                }
                Commit::Raced => {}
                Commit::AlreadyTranslated => {
                    report_uncommitted(&mut packet.key, &info.tuple, request);
                    return Ok(());
                }
            }
        };
        self.apply(matched, packet, &info, request, now)
    }

    /// Finds the packet's connection and updates its state.
    #[inline(always)]
    fn look_up(
        &self,
        packet: &Packet,
        info: &PacketInfo,
        request: &Request,
        guess: ConnectionHint,
        now: Tick,
    ) -> Lookup<'_> {
        let Some((mut matched, is_repeat)) = self.find_match(&packet.key, info, guess.0, now)
        else {
            return Lookup::Unknown;
        };
        let forced = request.force && request.commit && info.kind != Kind::IcmpError;
        let verdict = if forced && matched.direction == Direction::Reply {
            Verdict::Reopens
        } else if is_repeat {
            Verdict::Valid
        } else {
            self.advance(&mut matched, packet, info, now)
        };
        match verdict {
            Verdict::Valid | Verdict::Ignored => Lookup::Found(matched),
            Verdict::Invalid => Lookup::Invalid,
            Verdict::Reopens => {
                self.table.remove(matched.entry);
                Lookup::Unknown
            }
        }
    }

    /// The packet's connection, and whether an earlier `ct` has had the packet already.
    #[inline(always)]
    pub(crate) fn find_match(
        &self,
        key: &Key,
        info: &PacketInfo,
        guess: Option<CellId>,
        now: Tick,
    ) -> Option<(Match<'_>, bool)> {
        let earlier = earlier_state(key, info.tuple.zone());
        if let Some(again) = earlier.and_then(|state| self.find_again(key, state, info, now)) {
            return Some((again, true));
        }
        let (entry, direction) = self.table.find_guessed(guess, &info.tuple, now)?;
        Some((Match::new(entry, direction), false))
    }

    #[inline(always)]
    fn advance(
        &self,
        matched: &mut Match,
        packet: &Packet,
        info: &PacketInfo,
        now: Tick,
    ) -> Verdict {
        let Match { entry, direction, has_changed, .. } = matched;
        let progress = |it: &Entry| (it.tcp.states, it.tcp.stray_syn, it.replied);
        let transport = if matches!(info.kind, Kind::Tcp(_)) { packet.l4() } else { &[] };
        let (expiry, before) = (entry.expires, progress(entry));
        let (check, timeouts) =
            (self.tcp_sequence_check(), self.table.zones.timeouts(info.tuple.zone()));
        let verdict = entry.advance(info.kind, transport, *direction, check, timeouts, now);
        *has_changed = progress(entry) != before;
        if entry.expires < expiry {
            self.table.note_expiry(entry);
        }
        verdict
    }

    /// The connection that `key` describes, unless the headers have been changed since.
    #[inline(never)]
    fn find_again(
        &self,
        key: &Key,
        state: CtState,
        info: &PacketInfo,
        now: Tick,
    ) -> Option<Match<'_>> {
        let translated = state & TRANSLATED;
        let (entry, direction) = if translated.is_empty() {
            self.table.find(&info.tuple, now)?
        } else {
            // A translated packet has the reversed tuple of the opposite direction.
            let (entry, other_way) = self.table.find(&info.tuple.reversed(), now)?;
            (entry, other_way.opposite())
        };
        let same_way = (direction == Direction::Reply) == state.contains(CtState::REPLY);
        let reported = entry.parent().unwrap_or(entry.original());
        let same = original_fields(reported).iter().all(|&(bits, value)| key.get(bits) == value);
        (same && same_way).then_some(Match { translated, ..Match::new(entry, direction) })
    }

    /// Marks the connection, describes it in the key, and translates the packet.
    #[inline(always)]
    pub(crate) fn apply(
        &self,
        matched: Match,
        packet: &mut Packet,
        info: &PacketInfo,
        request: &Request,
        now: Tick,
    ) -> Result<(), CommitError> {
        let Match { mut entry, direction, translated, has_changed } = matched;
        let is_amended = amend(&mut entry, request);
        if is_amended | has_changed {
            self.table.note_change(&entry);
            self.table.changes.record_change(&entry, is_amended);
        }
        entry.tell_watchers_of_change();
        let wanted = request.nat.is_some() && translated.is_empty();
        let translation = if wanted { entry.translation(direction) } else { None };
        let flags = translation.map_or(translated, |(_, flag)| flag);
        let state = entry.state(info.kind, direction) | flags;
        report(&mut packet.key, state, entry.original(), entry.mark, entry.label.get());
        if entry.role().is_some() {
            if let Some(parent) = entry.parent() {
                report_related(&mut packet.key, state, parent, entry.mark, entry.label);
            } else if wanted || entry.nat.is_none() || info.kind == Kind::Datagram {
                self.table.note_change(&entry);
                self.run_helper(&mut entry, packet, info, direction, now)?;
            }
        }
        drop(entry);
        if let Some((target, _)) = translation {
            translate(packet, info, &target);
        }
        Ok(())
    }
}

/// Gives the connection the mark, label and helper that a commit asks for. Returns whether that may
/// have changed it.
#[inline(always)]
pub(crate) fn amend(entry: &mut Entry, request: &Request) -> bool {
    if !request.commit {
        return false;
    }
    let before = (entry.mark, entry.label);
    entry.mark = request.mark.apply(entry.mark);
    entry.label = request.label.apply(entry.label.get()).into();
    request.helper.is_some_and(|helper| attach(entry, helper))
        || (entry.mark, entry.label) != before
}

#[cold]
fn attach(entry: &mut Entry, helper: Helper) -> bool {
    let role = entry.role().is_none().then(|| Role::control(helper, entry.original().protocol()));
    role.flatten().map(|role| entry.set_role(role)).is_some()
}

/// What an earlier `ct` in `zone` made of the packet, if it found it valid.
#[inline(always)]
fn earlier_state(key: &Key, zone: Zone) -> Option<CtState> {
    let state = CtState::from_bits_retain(key.get(key::CT_STATE) as u8);
    let valid = state & (CtState::TRACKED | CtState::INVALID) == CtState::TRACKED;
    (valid && key.get(key::CT_ZONE) == zone.0.into()).then_some(state)
}

/// The key's description of a connection's original direction.
#[inline(always)]
fn original_fields(tuple: &Tuple) -> [(vswitch_packet::Bits, u128); 5] {
    let [src_port, dst_port] = if tuple.is_icmp() {
        tuple.dst_port().to_be_bytes().map(u16::from)
    } else {
        [tuple.src_port(), tuple.dst_port()]
    };
    [
        (key::CT_PROTO, tuple.protocol().into()),
        (key::CT_IPV6_SRC, tuple.src.get()),
        (key::CT_IPV6_DST, tuple.dst.get()),
        (key::CT_TP_SRC, src_port.into()),
        (key::CT_TP_DST, dst_port.into()),
    ]
}

#[inline(always)]
fn report(key: &mut Key, state: CtState, original: &Tuple, mark: u32, label: u128) {
    key.0[CT_WORDS].fill(0);
    key.set(key::CT_STATE, state.bits().into());
    key.set(key::CT_ZONE, original.zone().0.into());
    key.set(key::CT_MARK, mark.into());
    key.set(key::CT_LABEL, label);
    for (bits, value) in original_fields(original) {
        key.set(bits, value);
    }
}

/// As in OVS, the key describes the control connection, so that one rule can admit both.
#[inline(never)]
fn report_related(key: &mut Key, state: CtState, parent: &Tuple, mark: u32, label: PackedU128) {
    report(key, state | CtState::RELATED, parent, mark, label.get());
}

/// Fills in the key as a commit would have, though no connection was added.
#[cold]
fn report_uncommitted(key: &mut Key, tuple: &Tuple, request: &Request) {
    let (mark, label) = (request.mark.apply(0), request.label.apply(0));
    report(key, CtState::TRACKED | CtState::NEW, tuple, mark, label);
}

#[cold]
fn report_invalid(packet: &mut Packet, zone: Zone) {
    untrack(packet);
    packet.key.set(key::CT_STATE, (CtState::TRACKED | CtState::INVALID).bits().into());
    packet.key.set(key::CT_ZONE, zone.0.into());
}
