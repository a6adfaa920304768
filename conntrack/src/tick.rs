//! Coarse time, which lets a connection fit in two cache lines.

use std::time::Duration;

use vswitch_packet::Time;

const PER_SECOND: u32 = 10;
const NANOS: u64 = 1_000_000_000 / PER_SECOND as u64;
/// Ticks stop at this value, after twelve years, which leaves room to add any timeout.
const LAST: u32 = u32::MAX - u32::MAX / 16;

/// Tenths of a second since the clock started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u32);

impl Tick {
    pub const NEVER: Self = Self(u32::MAX);

    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0 + seconds * PER_SECOND)
    }

    pub fn until(self, later: Self) -> Duration {
        Duration::from_nanos(u64::from(later.0.saturating_sub(self.0)) * NANOS)
    }
}

impl From<Time> for Tick {
    #[inline]
    fn from(time: Time) -> Self {
        Self((time.0 / NANOS).min(LAST.into()) as u32)
    }
}
