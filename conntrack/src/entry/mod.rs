//! The state of one connection, and how packets update it.

mod role;
mod stream;
mod watch;

use vswitch_packet::key::{CtState, ip_proto};

pub use role::{Control, Role};
pub use stream::{Edit, MAX_EDITS, Stream};
pub use watch::{Standing, Watch, Watcher};

use crate::packed::PackedU128;
use crate::packet_info::{Kind, PacketInfo};
use crate::tcp::{self, Segment, Tcp, Windows};
use crate::tick::Tick;
use crate::timeouts::{Timeout, Timeouts};
use crate::tuple::{Direction, Tuple};
use crate::verdict::Verdict;

/// A UDP connection is a stream if it has had a reply, and has a packet after this many seconds. So
/// a DNS query and its answer are none.
const UDP_STREAM_AGE: u32 = 2;

/// The end of a connection that NAT was asked to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// By direction: what packets look like before they are translated.
    pub tuples: [Tuple; 2],
    pub label: PackedU128,
    pub mark: u32,
    pub expires: Tick,
    pub nat: Option<Side>,
    pub tcp: Tcp,
    pub replied: bool,
    /// For UDP, the ticks from its last packet until it counts as a stream.
    pub until_stream: u8,
    pub extra: Option<Box<Extra>>,
}

/// What few connections have, so that the others do not pay for it.
#[derive(Clone, Debug, Default)]
pub struct Extra {
    /// Only while sequence numbers are checked.
    pub windows: Option<Windows>,
    pub role: Option<Role>,
    pub watch: Watch,
}

impl Entry {
    /// The untranslated connection that a packet with the given transport bytes opens.
    #[inline]
    pub fn new(
        first: &PacketInfo,
        transport: &[u8],
        check_sequence: bool,
        timeouts: Timeouts,
        now: Tick,
    ) -> Self {
        let mut entry = Self {
            tuples: [first.tuple, first.tuple.reversed()],
            label: PackedU128::default(),
            mark: 0,
            expires: now,
            nat: None,
            tcp: Tcp::default(),
            replied: false,
            until_stream: Tick(0).plus_seconds(UDP_STREAM_AGE).0 as u8,
            extra: None,
        };
        if let Kind::Tcp(kind) = first.kind {
            let segment = Segment::new(kind, transport);
            entry.tcp = Tcp::open(&segment);
            if check_sequence && let Some(windows) = Windows::open(&segment) {
                entry.extra.get_or_insert_default().windows = Some(windows);
            }
        }
        entry.expires = now.plus_seconds(entry.timeout(timeouts));
        entry
    }

    pub fn original(&self) -> &Tuple {
        &self.tuples[Direction::Original as usize]
    }

    pub fn reply(&self) -> &Tuple {
        &self.tuples[Direction::Reply as usize]
    }

    #[inline(always)]
    pub fn role(&self) -> Option<&Role> {
        self.extra.as_ref()?.role.as_ref()
    }

    pub fn role_mut(&mut self) -> Option<&mut Role> {
        self.extra.as_mut()?.role.as_mut()
    }

    pub fn set_role(&mut self, role: Role) {
        self.extra.get_or_insert_default().role = Some(role);
    }

    /// The original tuple of the control connection, if this one is related to it.
    pub fn parent(&self) -> Option<&Tuple> {
        match self.role()? {
            Role::Related(parent) => Some(parent),
            Role::Control(_) => None,
        }
    }

    #[inline(always)]
    pub fn direction_of(&self, tuple: &Tuple) -> Option<Direction> {
        if self.original() == tuple {
            Some(Direction::Original)
        } else {
            (self.reply() == tuple).then_some(Direction::Reply)
        }
    }

    pub fn is_expired(&self, now: Tick) -> bool {
        self.expires <= now
    }

    /// Whether both ends have taken part, and for TCP finished the handshake.
    pub fn is_established(&self) -> bool {
        self.replied && !(self.original().protocol() == ip_proto::TCP && self.tcp.is_opening())
    }

    /// Updates the state for a packet. An invalid one changes nothing.
    #[inline(always)]
    pub fn advance(
        &mut self,
        kind: Kind,
        transport: &[u8],
        direction: Direction,
        check_sequence: bool,
        timeouts: Timeouts,
        now: Tick,
    ) -> Verdict {
        let verdict = match kind {
            Kind::IcmpError => return Verdict::Ignored,
            Kind::Datagram | Kind::IcmpReply => Verdict::Valid,
            Kind::Tcp(kind) => {
                let segment = Segment::new(kind, transport);
                match &mut self.extra {
                    None => self.tcp.advance(&segment, direction, &mut None),
                    Some(extra) => extra.advance(&mut self.tcp, segment, direction, check_sequence),
                }
            }
        };
        if self.original().protocol() == ip_proto::UDP {
            self.advance_udp(direction, timeouts, now);
            return verdict;
        }
        if !self.replied && (kind, verdict) == (Kind::Tcp(tcp::Kind::Reset), Verdict::Valid) {
            self.tcp.refuse();
        }
        if matches!(verdict, Verdict::Valid | Verdict::Ignored) {
            self.replied |= direction == Direction::Reply;
        }
        if verdict == Verdict::Valid {
            self.expires = now.plus_seconds(self.timeout(timeouts));
        }
        verdict
    }

    /// Takes account of a packet that changed no state, and that may be older than the last one seen.
    pub fn keep_alive(&mut self, direction: Direction, timeouts: Timeouts, when: Tick) {
        let expires = self.expires;
        match self.original().protocol() {
            ip_proto::UDP => self.advance_udp(direction, timeouts, when),
            _ => self.expires = when.plus_seconds(self.timeout(timeouts)),
        }
        self.expires = self.expires.max(expires);
    }

    #[inline(always)]
    fn advance_udp(&mut self, direction: Direction, timeouts: Timeouts, now: Tick) {
        if self.until_stream > 0 {
            let silence =
                now.plus_seconds(timeouts.seconds(Timeout::Udp)).0.saturating_sub(self.expires.0);
            self.until_stream = u32::from(self.until_stream).saturating_sub(silence) as u8;
        }
        let is_stream = self.replied && self.until_stream == 0;
        let timeout = if is_stream { Timeout::UdpStream } else { Timeout::Udp };
        self.expires = now.plus_seconds(timeouts.seconds(timeout));
        self.replied |= direction == Direction::Reply;
    }

    /// The state of a valid packet, before any translation.
    #[inline(always)]
    pub fn state(&self, kind: Kind, direction: Direction) -> CtState {
        let relation = match (kind, direction) {
            (Kind::IcmpError, _) => CtState::RELATED,
            (_, Direction::Original) if !self.replied => CtState::NEW,
            _ => CtState::ESTABLISHED,
        };
        let reply = if direction == Direction::Reply { CtState::REPLY } else { CtState::empty() };
        CtState::TRACKED | relation | reply
    }

    /// What a packet looks like once translated, and the flag that says so.
    #[inline(always)]
    pub fn translation(&self, direction: Direction) -> Option<(Tuple, CtState)> {
        let flag = match (self.nat?, direction) {
            (Side::Source, Direction::Original) | (Side::Destination, Direction::Reply) => {
                CtState::SRC_NAT
            }
            _ => CtState::DST_NAT,
        };
        Some((self.tuples[direction.opposite() as usize].reversed(), flag))
    }

    /// The seconds that it could have left, if it has just had a packet.
    pub fn longest_timeout(&self, timeouts: Timeouts) -> u32 {
        let may_be_stream = self.original().protocol() == ip_proto::UDP && self.replied;
        let as_stream = if may_be_stream { timeouts.seconds(Timeout::UdpStream) } else { 0 };
        self.timeout(timeouts).max(as_stream)
    }

    /// Seconds of silence after which the connection is forgotten. Those that no policy has are Linux's.
    #[inline(always)]
    fn timeout(&self, timeouts: Timeouts) -> u32 {
        match self.original().protocol() {
            ip_proto::TCP => timeouts.seconds(self.tcp.timeout()),
            ip_proto::UDP => timeouts.seconds(Timeout::Udp),
            ip_proto::SCTP if self.replied => 210,
            ip_proto::SCTP => 30,
            _ if self.original().is_icmp() => timeouts.seconds(Timeout::Icmp),
            _ => 600,
        }
    }
}

impl Extra {
    #[inline(never)]
    fn advance(
        &mut self,
        tcp: &mut Tcp,
        mut segment: Segment,
        direction: Direction,
        check_sequence: bool,
    ) -> Verdict {
        if !check_sequence {
            // They would be stale by the time that checks are turned on again.
            self.windows = None;
        }
        if let Some(Role::Control(control)) = &self.role {
            segment = segment.with_ack(|ack| control.acknowledged(ack, direction));
        }
        tcp.advance(&segment, direction, &mut self.windows)
    }
}
