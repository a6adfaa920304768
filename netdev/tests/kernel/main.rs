//! Ports and the host watcher against a real kernel, each test in network namespaces of its own.

mod frames;
mod host;
mod internal;
mod lifecycle;
mod sandbox;
mod shortcut;
mod streams;
mod transfer;
mod wiring;
