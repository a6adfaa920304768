//! The protocols that a switch speaks on its links.
//!
//! Each is a state machine that owns no socket, thread, clock or lock. Its owner gives it frames and
//! the time, sends the frames that it returns, and acts on its [`Status`].

mod bfd;

use vswitch_packet::{Bits, Packet, Time};

pub use crate::bfd::{BfdSpec, BfdStatus};

/// One protocol on one interface. In the frames that it returns, a source address of all zeros
/// stands for the interface's own.
pub trait LinkProtocol: Send {
    /// `settings` are those of the same protocol.
    fn reconfigure(&mut self, settings: &Settings);

    /// The values that the key of each of its frames has, the most telling first.
    fn filter(&self) -> Vec<(Bits, u128)>;

    /// Takes a frame that passed the filter, and returns any answer.
    fn handle_frame(&mut self, frame: &Packet, now: Time) -> Option<Vec<u8>>;

    /// Returns a frame, if one is due.
    fn handle_timeout(&mut self, now: Time) -> Option<Vec<u8>>;

    /// When [`Self::handle_timeout`] is next due.
    fn deadline(&self) -> Option<Time>;

    fn status(&self) -> Status;

    /// All but its settings, for a process that takes over with the same clock.
    fn save(&self) -> Vec<u8>;

    /// Goes on from what [`Self::save`] gave. Returns false, and changes nothing, if it is anything else.
    #[must_use]
    fn restore(&mut self, saved: &[u8]) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settings {
    Bfd(BfdSpec),
}

impl Settings {
    /// The protocol's name, as an operator knows it.
    pub fn protocol(&self) -> &'static str {
        match self {
            Self::Bfd(_) => "BFD",
        }
    }

    pub fn start(&self) -> Box<dyn LinkProtocol> {
        match *self {
            Self::Bfd(spec) => Box::new(bfd::Bfd::new(spec)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Bfd(BfdStatus),
}
