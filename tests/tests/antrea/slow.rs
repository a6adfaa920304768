//! Waiting for what can outlast the harness's timeout on a busy machine.

use std::thread;
use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_secs(300);

/// Returns the first success of `attempt`, or fails with its last complaint.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(start.elapsed() < LIMIT, "after {LIMIT:?}: {complaint}"),
        }
        thread::sleep(Duration::from_secs(1));
    }
}
