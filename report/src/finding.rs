//! What is wrong with a host.

use serde::{Deserialize, Serialize};

/// Findings sort worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    /// Such as `interface eth1`.
    pub subject: String,
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Traffic is lost, or a bridge is out of its controllers' hands.
    Error,
    /// Something is slow, ignored, or may soon fail.
    Warning,
    /// Worth knowing, but often meant.
    Note,
}

impl Finding {
    pub fn new(
        severity: Severity,
        subject: impl Into<String>,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { severity, subject: subject.into(), problem: problem.into(), remedy: remedy.into() }
    }
}
