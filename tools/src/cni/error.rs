//! Failures, in the form that the runtime reads.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// Codes below 100 are the specification's.
#[derive(Clone, Copy)]
pub enum Code {
    Version = 1,
    UnsupportedField = 2,
    UnknownContainer = 3,
    Environment = 4,
    Io = 5,
    Decode = 6,
    Config = 7,
    TryAgain = 11,
    Unavailable = 50,
    /// Unavailable, and the containers that exist are affected too.
    Outage = 51,
    Kernel = 100,
    Switch = 101,
    Ipam = 102,
    /// CHECK found a difference.
    Changed = 103,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self as u32, msg: message.into(), details: String::new() }
    }
}

/// Ours, or one that the IPAM plugin printed.
#[derive(Debug, Deserialize, Serialize)]
pub struct Error {
    code: u32,
    msg: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    details: String,
}

impl Error {
    pub fn with_code(self, code: Code) -> Self {
        Self { code: code as u32, ..self }
    }

    /// Adds a failure that came after this one.
    pub fn followed_by(mut self, later: Self) -> Self {
        let separator = if self.details.is_empty() { "" } else { "; " };
        self.details += &format!("{separator}then: {}", later.msg);
        self
    }
}

/// Runs through all of `steps`, and reports every failure under the code of the first.
pub fn all(steps: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    steps.into_iter().filter_map(Result::err).reduce(Error::followed_by).map_or(Ok(()), Err)
}

pub trait OrCode<T> {
    fn or_code(self, code: Code, context: impl Display) -> Result<T>;
}

impl<T, E: Display> OrCode<T> for std::result::Result<T, E> {
    fn or_code(self, code: Code, context: impl Display) -> Result<T> {
        self.map_err(|cause| code.because(format!("{context}: {cause}")))
    }
}
