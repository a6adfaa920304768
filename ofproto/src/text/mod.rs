//! Flows, packets and datapath actions as text.

pub mod datapath;
pub mod describe;
pub mod fields;
