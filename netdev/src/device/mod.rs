//! What a switch holds of a device, however it moves the frames.

mod claim;
pub(crate) mod isolation;
mod owner;
pub(crate) mod relay;
pub(crate) mod tunnel;

use std::sync::{Arc, Weak};

use vswitch_dataplane::PortIo;

pub(crate) use self::claim::Claim;
pub(crate) use self::owner::Owner;
use crate::bpf::Gate;
use crate::host::Link;

/// What a kind of I/O makes of a device.
pub(crate) struct Opened {
    pub io: PortIo,
    pub method: String,
    /// Why that is not the best method, and what it costs.
    pub shortcoming: Option<String>,
    /// `None` if no change of the device can outdate the I/O.
    pub health: Option<Weak<dyn Health>>,
    /// If the frames can take the shortcut, once this is opened.
    pub gate: Option<Arc<Gate>>,
}

/// The state of open I/O, as the control side may ask for it.
pub(crate) trait Health: Send + Sync {
    /// Whether the I/O still works, with the device as it is now.
    fn suits(&self, link: &Link) -> bool;

    /// No event tells of a change in the queues, so this asks the driver, and may block.
    fn has_every_queue(&self, link: &Link) -> bool;

    /// How many of the frames that the driver reports as dropped are counted by the I/O too.
    fn counted_drops(&self) -> u64;
}
