//! Geneve (RFC 8926), VXLAN (RFC 7348) and GRE.

mod datagram;
mod gre;
mod header;
mod large;
mod outer;
mod train;

pub use datagram::unpack;
pub use gre::finish_checksum as finish_gre_checksum;
pub use header::{BadHeader, Kind, options, push_option};
pub use outer::Encapsulation;
