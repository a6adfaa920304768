//! Taking up the state of an earlier process: after a stop, after a crash, or in a take-over.
//!
//! Times are readings of the switch's clock. Whoever restores them first moves the new clock on to
//! where the old one would be, so everything has aged as if the switch had kept running.

mod details;
mod gathered;
mod invalid;
mod pipeline;
mod replica;
mod state;
mod version_1;

use std::convert::Infallible;

pub use self::invalid::{InvalidState, RestoreError};
pub use self::replica::Replica;
pub use self::state::{SavedBridge, SavedState, restore};
use crate::Switch;
use crate::records::sections;

/// All that a restart would lose. The poll threads must have stopped.
pub fn save(switch: &Switch) -> Vec<u8> {
    let (mut feed, mut bytes) = (switch.feed(), Vec::new());
    let Ok(left_out) = feed.copy(|piece| {
        bytes.extend(piece);
        Ok::<_, Infallible>(())
    });
    if left_out > 0 {
        tracing::warn!("cannot save {left_out} flows, since OpenFlow cannot say their matches");
    }
    bytes.extend(feed.take());
    sections::append_with(sections::CONNECTIONS, &mut bytes, |out| {
        switch.dataplane().conntrack.save(switch.now(), out);
    });
    sections::append_with(sections::END, &mut bytes, |_| {});
    bytes
}
