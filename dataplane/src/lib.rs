//! Poll threads, the megaflow cache and datapath actions.

mod drops;
mod io;

pub use drops::{DropReason, Drops};
pub use io::{BATCH, Batch, Offloads, PortIo, RxQueue, Tally, TxQueue};
