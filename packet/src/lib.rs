//! Packets, their keys, and the ways to parse and rewrite them.

mod bits;
pub mod checksum;
mod extract;
pub mod key;
mod layout;
mod mac;
mod offload;
mod packet;
mod pool;
mod prefetch;
mod rewrite;
mod tags;
mod time;

pub use bits::{Bits, Words};
pub use extract::{Shape, VlanLimit};
pub use key::Key;
pub use mac::Mac;
pub use offload::{Checksum, Offload};
pub use packet::{Packet, TooLong, options_digest};
pub use pool::Pool;
pub use prefetch::prefetch;
pub use time::{Clock, Time};
