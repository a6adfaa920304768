//! What the switch has to say of its configuration.

use serde::{Deserialize, Serialize};

/// A line for `vswitchctl show`, about one row of the database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub table: String,
    /// The row's name or target. It is empty for the switch as a whole.
    pub name: String,
    /// [`Self::WARNING`], or the feature whose state the text sums up.
    pub topic: String,
    pub text: String,
}

impl Remark {
    /// The topic of a setting that is invalid, contradicts another, or asks for what the switch lacks.
    pub const WARNING: &str = "warning";

    pub fn new(table: &str, name: &str, topic: &str, text: String) -> Self {
        Self { table: table.into(), name: name.into(), topic: topic.into(), text }
    }

    pub fn is_warning(&self) -> bool {
        self.topic == Self::WARNING
    }
}
