//! Command-line tools for vswitch.

mod addressing;
mod apply;
pub mod cli;
pub mod cni;
mod daemon;
mod diagnose;
mod migrate;
mod netlink;
mod ofctl;
mod output;
mod progress;
mod signals;
mod vsctl;
