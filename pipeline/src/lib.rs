//! Bridges as data, and the translation of packets through them.
//!
//! [`model`] is what the bridges are at one moment, and [`translate`] reads it to decide what
//! becomes of a packet. Neither changes a bridge: that is up to whoever owns the [`model::State`].

pub mod model;
mod port_gate;
mod spec;
pub mod translate;

pub use port_gate::{FrameFilter, PortGate};
pub use spec::*;
