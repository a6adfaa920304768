//! What controllers program: rules, the classifier, groups, meters and the TLV table.
//!
//! These are data structures. Whoever owns them decides who may change them, and when.

pub mod classifier;
pub mod counters;
pub mod flow_tables;
pub mod groups;
pub mod meters;
pub mod pattern;
pub mod rule;
mod tables;
pub mod tlv;

pub use tables::{Tables, TablesId};
