//! Packets, their keys, and the ways to parse and rewrite them.

mod bits;
pub mod key;
mod mac;
mod packet;
mod pool;
mod time;

pub use bits::{Bits, Words};
pub use key::Key;
pub use mac::Mac;
pub use packet::{Checksum, Offload, Packet};
pub use pool::Pool;
pub use time::{Clock, Time};
