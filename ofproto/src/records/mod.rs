//! The switch's state as bytes. A state file, the journal and a take-over all carry the same [`sections`].

pub mod encode;
pub mod format;
pub mod sections;
pub mod wire;
