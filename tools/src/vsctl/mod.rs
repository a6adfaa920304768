//! The commands that work on the database, as ovs-vsctl's do.

mod bridges;
mod chain;
mod columns;
mod command;
mod commit;
mod condition;
mod edits;
mod listing;
mod query;
mod records;
mod settings;
mod show;
mod values;

pub use chain::run;
pub use command::Command;
pub use commit::{Waiting, commit};
pub use show::{show, show_json};
