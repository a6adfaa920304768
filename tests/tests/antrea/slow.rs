//! Waiting for what can outlast the harness's timeout on a busy machine.

use std::thread;
use std::time::{Duration, Instant};

const LIMIT: Duration = Duration::from_secs(300);

/// Returns the first success of `attempt`, or fails with its last complaint.
#[track_caller]
pub fn eventually<T>(attempt: impl FnMut() -> Result<T, String>) -> T {
    within(LIMIT, attempt)
}

/// The same, for what happens in an emulated guest.
#[track_caller]
pub fn patiently<T>(attempt: impl FnMut() -> Result<T, String>) -> T {
    within(3 * LIMIT, attempt)
}

#[track_caller]
fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(start.elapsed() < limit, "after {limit:?}: {complaint}"),
        }
        thread::sleep(Duration::from_secs(1));
    }
}
