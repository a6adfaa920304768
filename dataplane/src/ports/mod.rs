//! Ports: their queues, their counters, and the way out through them.

mod dummy;
mod egress;
mod io;
mod placement;
mod port;
mod snapshot;

pub use self::dummy::{Dummy, DummyShortcut};
pub(crate) use self::egress::{Egress, lower, must_be_cut, vlan_bytes};
pub use self::io::{BATCH, Batch, Offloads, PortIo, RxQueue, Tally, TxQueue};
pub use self::placement::Placement;
pub(crate) use self::port::Transmitter;
pub use self::port::{DpPort, Port, SharedTally};
pub(crate) use self::snapshot::Snapshot;
