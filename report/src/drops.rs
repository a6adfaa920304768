//! Dropped packets, and the flows that dropped them.

use serde::{Deserialize, Serialize};

use crate::Location;

/// What one port has lost for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drops {
    pub port: String,
    pub reason: String,
    pub meaning: String,
    pub packets: u64,
    /// Most packets first. Empty for drops outside the pipeline, as for a full ring.
    pub culprits: Vec<DropSource>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropSource {
    #[serde(flatten)]
    pub place: Location,
    /// Whether the flow has been changed or deleted since.
    pub outdated: bool,
    pub packets: u64,
    pub idle_seconds: u64,
    /// The fields of one of the packets as it was dropped, in the syntax of a flow.
    pub example: String,
}
