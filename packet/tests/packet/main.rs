//! The crate against etherparse, against plain code, and against frames that Open vSwitch made.

mod checksum;
mod extract;
mod frames;
mod large;
mod pieces;
mod rewrite;
mod tunnel;
