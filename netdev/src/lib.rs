//! Linux ports and the host's network configuration.
//!
//! [`Ports`] opens devices for the data plane, and [`host`] watches and changes the host. Both act
//! on the network namespace of the calling thread, and need a tokio runtime with I/O and timers.

mod afpacket;
mod afxdp;
mod claim;
mod error;
mod ethtool;
pub mod host;
mod internal;
mod isolation;
mod ports;
mod sys;
pub mod tunnel;

pub use error::Error;
pub use ports::{Attachment, PortKind, Ports};
