//! The state of a TCP connection, as seen from the middle.
//!
//! Each end has a state, as in OVS's dumps; which segments are valid, and the timeouts, follow
//! Linux. A tracker cannot know what reached the ends, so a segment that one of them might take
//! is let through, but changes no state until the other end answers it.

mod segment;
mod window;

pub use segment::{Kind, Segment};
pub use window::{Window, Windows};

use crate::timeouts::Timeout;
use crate::tuple::Direction;
use crate::verdict::Verdict;
use TcpState::{Closed, Closing, Established, FinWait2, SynSent, TimeWait};

/// Marks a connection that was reset before any reply. No other segments lead to this pair.
const REFUSED: [TcpState; 2] = [TimeWait, Closed];

/// How far one end has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TcpState {
    /// It has sent nothing.
    #[default]
    Closed,
    SynSent,
    /// Its SYN is acknowledged, or it was first seen in mid-stream.
    Established,
    /// It has sent a FIN.
    Closing,
    /// Its FIN is acknowledged.
    FinWait2,
    /// The connection was reset.
    TimeWait,
}

impl TcpState {
    /// By their numbers in saved state.
    pub(crate) const ALL: [Self; 6] = [Closed, SynSent, Established, Closing, FinWait2, TimeWait];
}

/// One end of a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpPeer {
    pub state: TcpState,
    /// Unless either end's SYN went without the option.
    pub window_scale: Option<u8>,
}

/// A window scale option in one byte: the shift plus one, or 0 if there is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scale(pub u8);

impl Scale {
    fn offered_by(syn: &Segment) -> Self {
        Self(syn.window_scale().map_or(0, |shift| shift + 1))
    }

    fn get(self) -> Option<u8> {
        self.0.checked_sub(1)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tcp {
    pub states: [TcpState; 2],
    pub scales: [Scale; 2],
    /// Who sent a SYN into the open connection. If it is answered, we missed the close.
    pub stray_syn: Option<Direction>,
}

impl Tcp {
    pub fn open(first: &Segment) -> Self {
        let mut tcp = Self::default();
        if first.kind == Kind::Syn {
            (tcp.states[0], tcp.scales[0]) = (SynSent, Scale::offered_by(first));
        } else {
            tcp.states[0] = Established;
        }
        tcp
    }

    pub fn peer(&self, direction: Direction) -> TcpPeer {
        let scale = |direction: Direction| self.scales[direction as usize].get();
        let window_scale = scale(direction.opposite()).and(scale(direction));
        TcpPeer { state: self.states[direction as usize], window_scale }
    }

    /// Whether its handshake has yet to finish.
    pub fn is_opening(&self) -> bool {
        self.states.iter().any(|&state| state < Established)
    }

    /// Whether it was reset, or closed by both ends.
    pub fn is_over(&self) -> bool {
        self.states.iter().all(|&state| state >= FinWait2) || self.was_refused()
    }

    /// Takes account of a reset that came before any other answer. Linux forgets the connection at
    /// once; we keep it, but only for that packet's later passes through `ct`.
    pub fn refuse(&mut self) {
        self.states = REFUSED;
    }

    fn was_refused(&self) -> bool {
        self.states == REFUSED
    }

    #[inline(always)]
    pub fn advance(
        &mut self,
        segment: &Segment,
        direction: Direction,
        windows: &mut Option<Windows>,
    ) -> Verdict {
        if segment.kind == Kind::Ack && self.states == [Established; 2] && windows.is_none() {
            return Verdict::Valid;
        }
        self.advance_any_state(segment, direction, windows)
    }

    fn advance_any_state(
        &mut self,
        segment: &Segment,
        direction: Direction,
        windows: &mut Option<Windows>,
    ) -> Verdict {
        let (sender, receiver) = (self.peer(direction), self.peer(direction.opposite()));
        let is_reply = direction == Direction::Reply;
        match (segment.kind, sender.state, receiver.state) {
            _ if self.was_refused() => return Verdict::Reopens,
            // The server may open the next connection after a close, but not after a reset.
            (Kind::Syn, _, TimeWait) if is_reply => return Verdict::Invalid,
            (Kind::Syn, ..) if self.is_over() => return Verdict::Reopens,
            (Kind::Syn, Closed | SynSent, Closed | SynSent) => {}
            (Kind::Syn, ..) if is_reply => return Verdict::Invalid,
            (Kind::Syn, ..) => {
                self.stray_syn = Some(direction);
                return Verdict::Ignored;
            }
            (Kind::SynAck, ..) if self.stray_syn == Some(direction.opposite()) => {
                // The SYN's numbers were not kept, so the connection goes on unchecked.
                (*self, *windows) = (Self { states: [SynSent; 2], ..Self::default() }, None);
            }
            (Kind::SynAck, _, SynSent) | (Kind::SynAck, SynSent, Established) => {}
            (Kind::SynAck, ..) if is_reply => return Verdict::Ignored,
            (Kind::SynAck, ..) => return Verdict::Invalid,
            // The answer to a SYN from an end that still has an older connection.
            (Kind::Ack, Closed | SynSent, SynSent) if is_reply => return Verdict::Ignored,
            (Kind::Ack | Kind::Fin, Closed | SynSent, Closed | SynSent) => return Verdict::Invalid,
            (Kind::Ack | Kind::Fin | Kind::Reset, ..) => {}
        }
        let scale = sender.window_scale.unwrap_or(0);
        if windows.as_mut().is_some_and(|windows| !windows.admit(segment, direction, scale)) {
            return Verdict::Invalid;
        }
        self.step(segment, direction);
        Verdict::Valid
    }

    fn step(&mut self, segment: &Segment, direction: Direction) {
        let (sender, receiver) = direction.split(&mut self.states);
        let reached = match segment.kind {
            Kind::Syn | Kind::SynAck => {
                self.scales[direction as usize] = Scale::offered_by(segment);
                SynSent
            }
            Kind::Ack if *receiver == Established && *sender == SynSent => SynSent,
            Kind::Ack => Established,
            Kind::Fin => Closing,
            Kind::Reset => TimeWait,
        };
        let is_repeated_fin = segment.kind == Kind::Fin && *sender >= Closing;
        *sender = reached.max(*sender);
        *receiver = match (segment.kind, *receiver) {
            (Kind::Reset, _) => TimeWait,
            (Kind::Syn, state) => state,
            (_, SynSent) => Established,
            (_, Closing) if !is_repeated_fin => FinWait2,
            (_, state) => state,
        };
    }

    #[inline(always)]
    pub fn timeout(&self) -> Timeout {
        let [one, other] = self.states;
        match (one.min(other), one.max(other)) {
            (Established, Established) => Timeout::Established,
            (_, TimeWait) => Timeout::Close,
            (FinWait2, _) => Timeout::TimeWait,
            (Closing, _) => Timeout::LastAck,
            (_, FinWait2) => Timeout::CloseWait,
            (_, Closing) => Timeout::FinWait,
            (Closed, Established) => Timeout::Unacknowledged,
            (SynSent, Established) => Timeout::SynReceived,
            _ => Timeout::SynSent,
        }
    }
}
