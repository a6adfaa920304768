//! Linux ports and the host's network configuration.
//!
//! [`Ports`] opens devices for the data plane, and [`host`] watches and changes the host. Both act
//! on the network namespace of the calling thread, and need a tokio runtime with I/O and timers.

mod attachment;
mod bpf;
mod device;
mod error;
mod handles;
pub mod host;
mod internal;
mod io;
mod ports;
pub mod process;
mod sys;

pub use attachment::{Attachment, ShortcutUse};
pub use error::Error;
pub use handles::{Held, IO_VERSION, Inherited};
pub use io::vhost::{VhostConnection, VhostSocket, VhostStatus, VhostUser};
pub use ports::{Inheritance, PortKind, Ports};
