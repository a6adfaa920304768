//! What each fuzz target does with an input, and the inputs that it starts from.
//!
//! A target's `run` panics if the input shows a fault. Nothing here needs libFuzzer, so the
//! ordinary tests replay the seeds, and the inputs in `findings/` that once showed a fault.

pub mod conntrack;
pub mod flow_text;
pub mod links;
pub mod openflow;
pub mod ovsdb_file;
pub mod ovsdb_requests;
pub mod packet;
pub mod saved_state;
pub mod traces;
pub mod tunnel;
pub mod vhost_user;

mod database;
mod frames;
mod input;
mod scenarios;
mod testbed;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*]
    };
}

pub const TARGETS: &[Target] = targets![
    packet,
    conntrack,
    tunnel,
    links,
    openflow,
    flow_text,
    traces,
    ovsdb_requests,
    ovsdb_file,
    saved_state,
    vhost_user
];
