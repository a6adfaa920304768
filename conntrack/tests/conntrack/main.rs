//! Packets in, verdicts and packets out. Every expected packet is built afresh, with full
//! checksums, so comparing bytes also checks each incremental update.

mod dry_run;
mod fragments;
mod frames;
mod helpers;
mod icmp;
mod isolation;
mod management;
mod model;
mod nat;
mod saved;
mod states;
mod subscription;
mod tcp;
mod threads;
mod tracker;
