//! The running switch: its locks, its changes and its controller sessions.
//!
//! A [`Switch`] is told what its bridges should be with a `SwitchSpec`, is programmed through
//! [`Session`]s, and answers the data plane's misses. It owns no socket, thread or clock.

pub mod history;
pub mod inspect;
mod records;
pub mod saved;
mod session;
mod switch;
mod text;

pub use session::{Session, SessionError, SessionKind, SessionOptions};
pub use switch::{
    BridgeIdentity, BridgeStatus, Census, Feed, Host, InterfaceStatus, Journal, JournalUse,
    LinkStatuses, NamedExporter, QueueCounts, SavedLinks, Surroundings, Switch,
};
