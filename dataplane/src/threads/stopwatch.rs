//! Time that a poll thread counts and another thread reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Default)]
pub(crate) struct Stopwatch(Arc<AtomicU64>);

impl Stopwatch {
    #[inline]
    pub fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// The time since the last call.
    pub fn lap(&self) -> Duration {
        Duration::from_nanos(self.0.swap(0, Relaxed))
    }
}
