//! Time that tests can stop and move.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Nanoseconds since a [`Clock`] started.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Saturates, because threads read the clock at slightly different moments.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The switch's monotonic clock.
#[derive(Debug)]
pub struct Clock {
    start: Instant,
    /// The real time at which the clock was stopped, or `u64::MAX`.
    stopped_at: AtomicU64,
    warped: AtomicU64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { start: Instant::now(), stopped_at: u64::MAX.into(), warped: 0.into() }
    }
}

impl Clock {
    pub fn now(&self) -> Time {
        self.switch_time(self.real())
    }

    /// Real time, which is never stopped or warped: for pacing threads, not for ageing state.
    pub fn real(&self) -> Time {
        Time(0) + self.start.elapsed()
    }

    /// What [`Self::now`] says at the given reading of [`Self::real`].
    pub fn switch_time(&self, real: Time) -> Time {
        let running = real.0.min(self.stopped_at.load(Ordering::Relaxed));
        Time(running.saturating_add(self.warped.load(Ordering::Relaxed)))
    }

    /// From now on only [`Self::warp`] moves the clock.
    pub fn stop(&self) {
        self.stopped_at.fetch_min(self.real().0, Ordering::Relaxed);
    }

    pub fn warp(&self, by: Duration) {
        let later = |warped: u64| Some((Time(warped) + by).0);
        let _ = self.warped.fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }
}
