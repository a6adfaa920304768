//! Tests that play the part of Antrea's agent, and need no Antrea.
//!
//! The agent is 2.x, which speaks OpenFlow 1.5, except in `legacy`. The tests that load a whole
//! Antrea pipeline are ignored, because those files are not part of this project. To run them, set
//! `VSWITCH_ANTREA_PIPELINE` to the folder that has `pipeline` and `modern`, each as `.flows` and
//! `.groups`, and run `scripts/test --test agent -- --ignored`.

#[macro_use]
mod mock;

mod changes;
mod database;
mod decoders;
mod encoders;
mod features;
mod handshake;
mod legacy;
mod messages;
mod pipelines;
mod restarts;
mod rows;
mod services;
