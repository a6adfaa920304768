//! Errors as RFC 7047 reports them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Why an operation or a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {details}")]
pub struct Error {
    /// The string that programs act on, such as `constraint violation`; the same as ovsdb-server's.
    #[serde(rename = "error")]
    pub kind: String,
    #[serde(default)]
    pub details: String,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    const TIMED_OUT: &str = "timed out";

    pub(crate) fn new(kind: &str, details: impl Display) -> Self {
        Self { kind: kind.to_owned(), details: details.to_string() }
    }

    pub(crate) fn syntax(details: impl Display) -> Self {
        Self::new("syntax error", details)
    }

    /// A syntax error that quotes the start of what was found.
    pub(crate) fn expected(what: impl Display, found: &Value) -> Self {
        Self::syntax(format_args!("expected {what}, found {:.200}", found.to_string()))
    }

    pub(crate) fn constraint(details: impl Display) -> Self {
        Self::new("constraint violation", details)
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(Self::TIMED_OUT, "\"wait\" timed out")
    }

    /// Whether a `wait` failed, as when what a transaction verified has changed since it was read.
    pub fn is_timeout(&self) -> bool {
        self.kind == Self::TIMED_OUT
    }

    /// Says where the error arose.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self { details: format!("{place}: {}", self.details), ..self }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::syntax(error)
    }
}

impl From<Error> for Value {
    fn from(error: Error) -> Self {
        json!(error)
    }
}
