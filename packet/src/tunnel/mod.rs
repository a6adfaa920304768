//! Geneve (RFC 8926) and VXLAN (RFC 7348).

mod datagram;
mod header;
mod large;
mod outer;

pub use datagram::unpack;
pub use header::{BadHeader, Kind, options, push_option};
pub use outer::Encapsulation;
