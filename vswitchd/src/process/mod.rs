//! What the daemon needs as a process: its log, its pid files and its service manager.

pub mod descriptors;
pub mod detach;
pub mod logging;
pub mod run_files;
pub mod service_manager;
pub mod signals;
