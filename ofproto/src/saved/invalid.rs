//! Why saved state is not used.

use vswitch_pipeline::model::NoSuchBridge;

use crate::records::sections::VERSION;

/// Why bytes are no saved state that this release can use.
#[derive(Debug, thiserror::Error)]
pub enum InvalidState {
    #[error("it is in format version {0}, which is newer than this release's {VERSION}")]
    Newer(u16),
    #[error("it has a section {0}, which only a newer release knows")]
    NewerSection(u16),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub fn damaged(fault: impl ToString) -> InvalidState {
    InvalidState::Damaged(fault.to_string())
}

/// Why a bridge cannot take up its saved state.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    NoSuchBridge(#[from] NoSuchBridge),
    #[error("its controllers or its fail mode have changed")]
    OtherMode,
    #[error("port {number} was {was:?} and is now {is:?}")]
    OtherPort { number: u16, was: String, is: String },
    #[error(transparent)]
    Refused(#[from] vswitch_openflow::Error),
    #[error(transparent)]
    Invalid(#[from] InvalidState),
}
