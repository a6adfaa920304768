//! Passing a running switch to a new process, without the loss of a packet.
//!
//! The successor does all that is slow, and all that can fail, while the old daemon forwards: it opens
//! the same rings, and copies the state. Then the old one stops reading, and sends the last changes and its
//! place in each ring. Until it has said [`Go`](protocol::Go), it can always go on as if nothing had been.

mod giving;
mod protocol;
mod taking;

pub use self::giving::{Giver, refuse};
pub use self::protocol::socket_path;
pub use self::taking::{Bequest, Step, Taker};
