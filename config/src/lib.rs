//! The switch's schema and desired state.

mod rundir;

pub use rundir::RunDir;
