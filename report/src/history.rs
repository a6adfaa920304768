//! Who changed what, and when.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The kept changes after a given one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// The oldest first.
    pub changes: Vec<Change>,
    /// How many of those asked for are no longer kept.
    pub forgotten: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Counts from 1, since the daemon started.
    pub number: u64,
    #[serde(flatten)]
    pub origin: Origin,
    pub subject: Subject,
    /// `None` for the database.
    pub bridge: Option<String>,
    pub verb: Verb,
    /// In the syntax of `ovs-ofctl` or `ovs-vsctl`.
    pub what: String,
    /// What it was before, or why it went.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub time: Timestamp,
    /// A process of this host, or a peer's address.
    pub client: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// With the TLV table.
    Flow,
    Group,
    Meter,
    Database,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Added,
    Modified,
    Deleted,
}
