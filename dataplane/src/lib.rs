//! Poll threads, the megaflow cache and datapath actions.
//!
//! ```text
//! receive batch -> extract key -> megaflow lookup -> actions -> transmit batch
//!                                    |      ^          |
//!                               miss v      |          v ct, select, decap
//!                                 translate +------ next pass
//! ```
//!
//! The data plane knows nothing of OpenFlow, which is behind [`SlowPath`], or of Linux, which is
//! behind [`RxQueue`] and [`TxQueue`].

mod action;
mod cache;
mod dataplane;
mod drops;
mod dummy;
mod egress;
mod engine;
mod epoch;
mod io;
mod meter;
mod poll;
mod port;
mod select;
mod slow_path;
mod threads;
mod turns;

pub use action::Action;
pub use cache::{CacheStats, Megaflow};
pub use dataplane::Dataplane;
pub use drops::{DropReason, Drops};
pub use dummy::{Dummy, Pcap};
pub use engine::{Engine, MAX_PASSES};
pub use epoch::Dependency;
pub use io::{BATCH, Batch, Offloads, PortIo, RxQueue, Tally, TxQueue};
pub use meter::{Band, Meter, MeterUnit};
pub use port::{DpPort, Port, SharedTally};
pub use select::{Selector, mix, symmetric_hash};
pub use slow_path::{SlowPath, Translation, Usage};
pub use threads::{ThreadConfig, ThreadStats};
