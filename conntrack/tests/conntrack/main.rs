//! Packets in, verdicts and packets out. Every expected packet is built afresh, with full
//! checksums, so comparing bytes also checks each incremental update.

mod fragments;
mod frames;
mod icmp;
mod management;
mod model;
mod nat;
mod states;
mod tcp;
mod threads;
mod tracker;
