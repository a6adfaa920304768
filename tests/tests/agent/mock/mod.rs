//! The mock agent.
//!
//! It frames messages and reads replies without the switch's codecs, so that a mistake made in both
//! directions cannot hide. It borrows them only to turn the text of flows and groups into bytes.

#[macro_use]
pub mod wire;

pub mod channel;
pub mod cluster;
pub mod decode;
pub mod node;
pub mod rpc;
