//! What poll threads credit.

use std::sync::atomic::{AtomicU64, Ordering};

use vswitch_dataplane::{SharedTally, Tally};
use vswitch_openflow::message::Counts;
use vswitch_packet::Time;

/// The traffic of a flow, group, bucket or learned address, and when it last had any.
#[derive(Debug, Default)]
pub struct Counters {
    tally: SharedTally,
    pub used: Stamp,
}

impl Counters {
    pub fn new(now: Time) -> Self {
        Self { tally: SharedTally::default(), used: Stamp::new(now) }
    }

    pub fn credit(&self, tally: Tally, at: Time) {
        self.tally.add(tally);
        self.used.advance(at);
    }

    pub fn tally(&self) -> Tally {
        self.tally.get()
    }

    pub fn counts(&self) -> Counts {
        counts(self.tally())
    }
}

pub fn counts(Tally { packets, bytes }: Tally) -> Counts {
    Counts { packets, bytes }
}

/// A time that only moves forward, in whatever order threads report.
#[derive(Debug, Default)]
pub struct Stamp(AtomicU64);

impl Stamp {
    pub fn new(time: Time) -> Self {
        Self(time.0.into())
    }

    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Relaxed))
    }

    pub fn advance(&self, to: Time) {
        self.0.fetch_max(to.0, Ordering::Relaxed);
    }
}
