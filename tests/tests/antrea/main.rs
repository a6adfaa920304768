//! Antrea's own programs, unpatched, on `vswitchd`; and the container that puts it in a cluster.
//!
//! Antrea is in no package registry, so the tests that need it are ignored unless asked for. They
//! take it from the folder that `ANTREA_BIN` names: see `docs/guides/antrea.md`.

mod cluster;
mod connectivity;
mod container;
mod egress;
mod features;
mod policies;
mod real_node;
mod release;
mod restarts;
mod services;
mod slow;
mod suites;
mod tracing;
