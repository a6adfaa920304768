//! The server alone, and beside Open vSwitch's own server and tools.

mod differential;
mod file;
mod harness;
mod limits;
mod server;
