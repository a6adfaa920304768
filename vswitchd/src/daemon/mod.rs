//! The daemon's life: starting or taking over, the main loop, and stopping.

mod running;
mod start;

pub use self::start::{release_devices, serve};
