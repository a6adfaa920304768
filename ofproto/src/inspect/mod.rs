//! Showing an operator what the switch does with packets.

mod blame;
mod capture;
mod compose;
mod datapath;
mod describe;
mod fields;
mod journey;
mod narrator;
mod overview;
mod rehearsal;
mod trace;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::blame::{Cause, Site, Suspect};
pub(crate) use self::capture::Tap;
pub use self::capture::{Capture, CaptureError, Captured};
pub use self::overview::Sampler;
pub use self::trace::{TraceError, TraceRequest};

/// What the switch keeps for those who watch it.
#[derive(Default)]
pub(crate) struct Watch {
    pub taps: Vec<Arc<Tap>>,
    ledger: Mutex<blame::Ledger>,
}
