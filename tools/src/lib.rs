//! Command-line tools for vswitch.

pub mod cli;
pub mod cni;
mod daemon;
mod diagnose;
mod ofctl;
mod output;
mod progress;
pub mod vsctl;
