//! Meters as controllers see them.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use vswitch_dataplane as dp;
use vswitch_openflow::message::{Meter, MeterFeatures, MeterFlags, MeterStats};
use vswitch_openflow::{Error, ErrorCode, MeterId};
use vswitch_packet::Time;

use crate::counters::counts;

pub const FEATURES: MeterFeatures =
    MeterFeatures { max_meters: 1 << 18, max_bands: 8, can_remark: true, flags: MeterFlags::all() };

/// Copies are cheap, as those of [`Groups`](crate::groups::Groups) are.
pub type Meters = RedBlackTreeMapSync<MeterId, MeterEntry>;

#[derive(Debug)]
pub struct MeterEntry {
    pub meter: Meter,
    pub created: Time,
    pub buckets: Arc<dp::Meter>,
}

impl MeterEntry {
    pub fn new(meter: Meter, created: Time, now: Time) -> Result<Self, Error> {
        if meter.bands.len() > FEATURES.max_bands.into() {
            let detail = format!("a meter has at most {} bands", FEATURES.max_bands);
            return Err(ErrorCode::OFPMMFC_OUT_OF_BANDS.because(detail));
        }
        let unit = match meter.flags.contains(MeterFlags::PKTPS) {
            true => dp::MeterUnit::Packets,
            false => dp::MeterUnit::Kilobits,
        };
        let bands = meter.bands.iter().map(|band| {
            let stated = meter.flags.contains(MeterFlags::BURST) && band.burst != 0;
            dp::Band { rate: band.rate, burst: if stated { band.burst } else { band.rate } }
        });
        let buckets = Arc::new(
            dp::Meter::new(meter.id.0, unit, bands, now)
                .remarking(meter.bands.iter().map(|it| it.remark)),
        );
        Ok(Self { meter, created, buckets })
    }

    pub fn remarks(&self) -> bool {
        self.meter.bands.iter().any(|band| band.remark.is_some())
    }

    pub fn stats(&self, flows: usize, now: Time) -> MeterStats {
        let (input, bands) = self.buckets.statistics();
        MeterStats {
            meter: self.meter.id,
            flows: flows as u32,
            input: counts(input),
            duration: now - self.created,
            bands: bands.into_iter().map(counts).collect(),
        }
    }
}
