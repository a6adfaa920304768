//! Showing an operator what the switch does with packets, in the words of OVS's tools.

mod datapath;
mod fields;
mod rehearsal;
mod trace;

pub use self::trace::{TraceError, TraceRequest};
