//! Errors that a peer is told about.

mod table;

use std::fmt;

pub use table::ErrorCode;

use crate::Version;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A code for the peer, and for the operator what was wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail} ({code})")]
pub struct Error {
    pub code: ErrorCode,
    pub detail: String,
}

/// The numbers of an error in one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireCode {
    /// Zero for a standard error.
    pub experimenter: u32,
    pub kind: u16,
    /// Zero for an experimenter's error after OpenFlow 1.1.
    pub code: u16,
}

impl ErrorCode {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error { code: self, detail: detail.into() }
    }

    /// The numbers in `version`; those of `NXBRC_UNENCODABLE_ERROR` if it has none for this error.
    pub fn to_wire(self, version: Version) -> WireCode {
        let numbers = self.numbers_in(version);
        numbers.unwrap_or_else(|| Self::NXBRC_UNENCODABLE_ERROR.to_wire(version))
    }

    pub fn from_wire(numbers: WireCode, version: Version) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.numbers_in(version) == Some(numbers))
    }

    fn numbers_in(self, version: Version) -> Option<WireCode> {
        self.history().iter().rfind(|(since, _)| *since <= version)?.1
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// Returns an [`Error`] with the named code and a formatted detail, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::ErrorCode::$code.because(format!($($detail)+)));
        }
    };
}
pub(crate) use ensure;
