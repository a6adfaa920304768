//! Sockets: listening, connecting, and moving bytes.

pub mod client;
pub mod endpoint;
pub mod listener;
pub mod stream;
pub mod succession;
