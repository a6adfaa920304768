//! Packets, their keys, and the ways to parse and rewrite them.

mod bits;
pub mod checksum;
mod coalesce;
mod extensions;
mod extract;
mod fragment;
mod hash;
pub mod key;
mod layout;
mod mac;
pub mod neighbour;
mod offload;
pub mod oversize;
mod packet;
mod pool;
mod prefetch;
mod reframe;
mod rewrite;
mod segment;
mod tags;
mod time;
pub mod tunnel;
mod tuple_filter;
pub mod undescribed;

pub use bits::{Bits, Words};
pub use coalesce::coalesce;
pub use extract::ParseStatus;
pub use key::Key;
pub use mac::Mac;
pub use packet::{Checksum, Offload, Packet, TooLong, VlanLimit, options_digest};
pub use pool::Pool;
pub use prefetch::{prefetch, prefetch_to_write};
pub use reframe::Reframing;
pub use segment::{CannotSegment, Segment};
pub use time::{Clock, Time};
pub use tuple_filter::TupleFilter;
