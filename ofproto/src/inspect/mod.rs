//! Showing an operator what the switch does with packets, in the words of OVS's tools.

mod datapath;
mod fields;
mod rehearsal;
mod trace;

pub use self::trace::{TraceError, TraceRequest};

/// What the switch keeps for those who watch it.
#[derive(Default)]
pub(crate) struct Watch;
