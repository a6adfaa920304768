//! Linux ports and the host's network configuration.
//!
//! [`Ports`] opens devices for the data plane, and [`host`] watches and changes the host. Both act
//! on the network namespace of the calling thread, and need a tokio runtime with I/O and timers.

mod attachment;
mod bpf;
mod device;
mod error;
pub mod host;
mod internal;
mod io;
mod ports;
mod sys;

pub use attachment::{Attachment, ShortcutUse};
pub use error::Error;
pub use ports::{PortKind, Ports};
