//! Token buckets that drop or remark what exceeds them.

use parking_lot::Mutex;
use vswitch_packet::{Packet, Time, key};

use crate::Tally;

const ETHERNET_HEADER_LEN: usize = 14;
/// Tokens are billionths of a unit, so a nanosecond adds `rate` of them.
const TOKENS_PER_UNIT: i128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeterUnit {
    Packets,
    Kilobits,
    /// Those behind the Ethernet header.
    PayloadKilobits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    /// Units a second.
    pub rate: u32,
    /// Units that may pass at once.
    pub burst: u32,
}

#[derive(Debug)]
pub struct Meter {
    /// The name that its owner knows it by.
    pub id: u32,
    unit: MeterUnit,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    refilled: Time,
    seen: Tally,
    buckets: Vec<Bucket>,
}

#[derive(Debug)]
struct Bucket {
    band: Band,
    /// By how much it raises a drop precedence. `None` drops.
    remark: Option<u8>,
    tokens: i128,
    dropped: Tally,
}

impl Band {
    fn capacity(self) -> i128 {
        i128::from(self.burst) * TOKENS_PER_UNIT
    }
}

impl Meter {
    pub fn new(id: u32, unit: MeterUnit, bands: impl IntoIterator<Item = Band>, now: Time) -> Self {
        let full = |band: Band| Bucket {
            band,
            remark: None,
            tokens: band.capacity(),
            dropped: Tally::default(),
        };
        let buckets = bands.into_iter().map(full).collect();
        Self { id, unit, state: State { refilled: now, seen: Tally::default(), buckets }.into() }
    }

    /// Has each band that is given a number of levels remark packets by that much, and not drop them.
    pub fn remarking(mut self, levels: impl IntoIterator<Item = Option<u8>>) -> Self {
        self.state
            .get_mut()
            .buckets
            .iter_mut()
            .zip(levels)
            .for_each(|(bucket, levels)| bucket.remark = levels);
        self
    }

    /// What the meter has seen, and what each band has dropped or remarked.
    pub fn statistics(&self) -> (Tally, Vec<Tally>) {
        let state = self.state.lock();
        (state.seen, state.buckets.iter().map(|bucket| bucket.dropped).collect())
    }

    /// Adds the [`Self::statistics`] of an earlier run.
    pub fn credit(&self, seen: Tally, dropped: impl IntoIterator<Item = Tally>) {
        let state = &mut *self.state.lock();
        state.seen += seen;
        state.buckets.iter_mut().zip(dropped).for_each(|(bucket, tally)| bucket.dropped += tally);
    }

    pub fn admit(&self, packet: &Packet, now: Time) -> bool {
        self.exceeded(packet, now).is_none()
    }

    /// The same, with the bands that remark.
    pub fn admit_or_remark(&self, packet: &mut Packet, now: Time) -> bool {
        match self.exceeded(packet, now) {
            None => true,
            Some(remark) => remark.map(|levels| raise_drop_precedence(packet, levels)).is_some(),
        }
    }

    /// What the fastest band that the packet exceeds does.
    ///
    /// A frame that stands for many is let in whole if its first segment would be, and leaves a
    /// debt: otherwise a burst size below 64 KiB would never admit it.
    fn exceeded(&self, packet: &Packet, now: Time) -> Option<Option<u8>> {
        let (len, segment_len) = (packet.bytes().len(), packet.wire_len().max(1));
        let (needed, cost) = match self.unit {
            MeterUnit::Packets => (1000, 1000 * frames(packet, segment_len)),
            MeterUnit::Kilobits => (8 * segment_len, 8 * len),
            MeterUnit::PayloadKilobits => {
                [segment_len, len].map(|len| 8 * len.saturating_sub(ETHERNET_HEADER_LEN)).into()
            }
        };
        let tokens = |thousandths: usize| thousandths as i128 * (TOKENS_PER_UNIT / 1000);

        let state = &mut *self.state.lock();
        let elapsed = (now - state.refilled).as_nanos() as i128;
        state.refilled = state.refilled.max(now);
        state.seen.count(packet);
        let mut exceeded: Option<&mut Bucket> = None;
        for bucket in &mut state.buckets {
            let refill = elapsed * i128::from(bucket.band.rate);
            bucket.tokens = (bucket.tokens + refill).min(bucket.band.capacity());
            if bucket.tokens >= tokens(needed) {
                bucket.tokens -= tokens(cost);
            } else if exceeded.as_ref().is_none_or(|other| other.band.rate < bucket.band.rate) {
                exceeded = Some(bucket);
            }
        }
        let bucket = exceeded?;
        bucket.dropped.count(packet);
        Some(bucket.remark)
    }
}

/// Only the code points of assured forwarding have one (RFC 2597).
fn raise_drop_precedence(packet: &mut Packet, levels: u8) {
    const HIGHEST: u8 = 3;
    let dscp = packet.key.get(key::IP_DSCP) as u8;
    if let (class @ 1..=4, precedence @ 1.., 0) = (dscp >> 3, dscp >> 1 & HIGHEST, dscp & 1) {
        packet.set(
            key::IP_DSCP,
            (class << 3 | precedence.saturating_add(levels).min(HIGHEST) << 1).into(),
        );
    }
}

/// How many frames, of which the longest has `wire_len` bytes, `packet` stands for.
#[inline]
fn frames(packet: &Packet, wire_len: usize) -> usize {
    let Some(rest) = packet.frame_len().checked_sub(wire_len + 1) else { return 1 };
    // Every segment repeats the headers, which the large frame has only once.
    let size = usize::from(packet.offload.segment_size);
    2 + rest / if size == 0 { wire_len } else { size }
}

#[cfg(test)]
mod tests {
    use vswitch_packet::{Pool, VlanLimit};

    use super::*;

    #[test]
    fn a_large_frame_costs_a_packet_for_each_of_its_segments() {
        // Ethernet, IPv4 and UDP headers, and 1,000 bytes.
        let mut frame = [0; 1042];
        frame[12..24].copy_from_slice(&[8, 0, 0x45, 0, 4, 4, 0, 0, 0, 0, 64, 17]);
        let mut packet = Pool::default().copy_in(&frame);
        packet.extract(VlanLimit::One);
        for (segment_size, segments) in [(0, 1), (1000, 1), (999, 2), (500, 2), (10, 100)] {
            packet.offload.segment_size = segment_size;
            let meter = Meter::new(1, MeterUnit::Packets, [Band { rate: 1, burst: 200 }], Time(0));
            let admitted = (0..300).filter(|_| meter.admit(&packet, Time(0))).count();
            assert_eq!(admitted, 200 / segments, "segments of {segment_size}");
        }
    }
}
