//! Sequence checks, after Guido van Rooij's "Real Stateful TCP Packet Filtering in IP Filter".
//!
//! A segment must start below the highest sequence number that its receiver has allowed, end no
//! more than a window behind what its sender has sent, and acknowledge only what may have been
//! sent. Every admitted segment raises these bounds, so after a gap the next acknowledgement
//! brings the tracker up to date.

use super::{Kind, Segment};
use crate::tuple::Direction;

/// How far an acknowledgement may lag, however small the window.
const MIN_ACK_LAG: u32 = 66_000;

/// What is known of the bytes that one end sends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// The sequence number after the last that was sent.
    pub end: u32,
    /// The highest sequence number that the other end has allowed.
    pub limit: u32,
    /// The largest window that this end has offered; 0 until its SYN is seen.
    pub max_window: u32,
}

impl Window {
    fn open(syn: &Segment) -> Self {
        Self { end: syn.end(), limit: syn.end(), max_window: syn.window().max(1) }
    }

    fn accepts_ack(&self, ack: u32, lag: u32) -> bool {
        let oldest = self.end.wrapping_sub(lag.max(MIN_ACK_LAG));
        !is_after(oldest, ack) && !is_after(ack, latest(self.end, self.limit))
    }
}

#[derive(Clone, Debug)]
pub struct Windows(pub [Window; 2]);

impl Windows {
    /// `None` in mid-stream: without the handshake the window scale is unknown, and a guess would
    /// hang the connection.
    pub fn open(first: &Segment) -> Option<Self> {
        (first.kind == Kind::Syn).then(|| Self([Window::open(first), Window::default()]))
    }

    /// Whether `segment` is in the window; if so, takes account of it.
    pub fn admit(&mut self, segment: &Segment, direction: Direction, scale: u8) -> bool {
        let (sender, receiver) = direction.split(&mut self.0);
        let ack = segment.ack();
        if ack.is_some_and(|ack| !receiver.accepts_ack(ack, sender.max_window)) {
            return false;
        }
        let mut window = segment.window();
        if matches!(segment.kind, Kind::Syn | Kind::SynAck) {
            *sender = Window::open(segment);
            sender.limit = sender.end.wrapping_add(receiver.max_window);
        } else if sender.max_window == 0 {
            // A reset in answer to the SYN: only its acknowledgement number can be checked.
            return ack.is_some();
        } else {
            let oldest = sender.end.wrapping_sub(receiver.max_window + 1);
            if is_after(segment.seq(), sender.limit) || is_after(oldest, segment.end()) {
                return false;
            }
            window <<= scale;
            sender.end = latest(sender.end, segment.end());
            sender.max_window = sender.max_window.max(window);
        }
        if let Some(ack) = ack {
            receiver.end = latest(receiver.end, ack);
            // A closed window still takes probes.
            receiver.limit = latest(receiver.limit, ack.wrapping_add(window.max(1)));
        }
        true
    }
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

fn latest(one: u32, other: u32) -> u32 {
    if is_after(one, other) { one } else { other }
}
