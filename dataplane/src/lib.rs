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
mod engine;
mod meter;
mod ports;
mod promotion;
mod select;
mod shared;
pub mod shortcut;
mod stack;
mod threads;

pub use action::{Action, Chance, Edit};
pub use cache::{CacheStats, Dependency, Megaflow, SlowPath, Translation, Usage};
pub use dataplane::{Dataplane, Positions};
pub use drops::{DropReason, Drops};
pub use engine::{Engine, MAX_PASSES};
pub use meter::{Band, Meter, MeterUnit};
pub use ports::{
    BATCH, Batch, DpPort, Dummy, DummyShortcut, Offloads, Placement, Port, PortIo, RxQueue,
    SharedTally, Tally, TxQueue,
};
pub use promotion::ShortcutStats;
pub use select::{Selector, mix, symmetric_hash};
pub use shared::SharedState;
pub use stack::descend;
pub use threads::{Assignment, ThreadConfig, ThreadSpec, ThreadStats};
