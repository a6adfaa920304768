//! Asking for a port's frames.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaptureRequest {
    pub port: String,
    /// `None` means both.
    pub direction: Option<Direction>,
    /// The number of frames after which the capture ends.
    pub count: Option<u64>,
    /// The most bytes to keep of a frame.
    pub snap_len: u32,
}

/// As the switch sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    In,
    Out,
}
