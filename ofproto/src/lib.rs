//! Bridges: flow tables, translation and controller sessions.
//!
//! A [`Switch`] is told what its bridges should be with a [`SwitchSpec`], is programmed through
//! [`Session`]s, and answers the data plane's misses. It owns no socket, thread or clock.

mod bfd;
mod bridge;
mod classifier;
mod counters;
mod expiry;
mod flow_tables;
mod groups;
pub mod inspect;
mod listeners;
mod mac_table;
mod meters;
mod neighbours;
mod packet_io;
mod ports;
mod reconfigure;
mod routing;
mod rule;
mod saved;
mod session;
mod slow_path;
mod spec;
mod state;
mod status;
mod switch;
mod tlv;
mod transaction;
mod translate;

pub use bfd::{BfdSpec, BfdStatus};
pub use inspect::{TraceError, TraceRequest};
pub use mac_table::Station;
pub use routing::{Address, Route, Routing};
pub use saved::{
    BridgeCircumstances, Circumstances, InvalidState, RestoreError, SavedBridge, SavedState,
};
pub use session::{Session, SessionError, SessionKind, SessionOptions};
pub use spec::*;
pub use status::{BridgeStatus, InterfaceStatus};
pub use switch::{NoSuchBridge, Switch};
