//! Adding up the packets of each flow, until it is time to report them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use vswitch_packet::Time;

use crate::{Counts, Occasion};

/// The most flows that are kept, and the most that wait to be reported.
pub(crate) const MAX_FLOWS: usize = 1 << 16;
/// Poll threads wait while all flows are looked through, so that is not done on every occasion.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Totals {
    pub packets: u64,
    pub bytes: u64,
    /// Those from the IP header on, where they are known.
    pub ip_bytes: u64,
    pub tcp_flags: u16,
    pub first: Time,
    pub last: Time,
}

/// Why a flow is reported, numbered as in IPFIX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Idle = 1,
    Active = 2,
    Forced = 4,
    NoRoom = 5,
}

pub(crate) type Record<K> = (K, Totals, End);

pub(crate) struct Limits {
    pub flows: usize,
    pub idle: Option<Duration>,
    pub active: Option<Duration>,
}

pub(crate) struct FlowCache<K> {
    limits: Limits,
    flows: HashMap<K, Totals>,
    ended: Vec<Record<K>>,
    reviewed: Time,
}

impl<K: Eq + Hash> FlowCache<K> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, flows: HashMap::new(), ended: Vec::new(), reviewed: Time(0) }
    }

    pub fn len(&self) -> usize {
        self.flows.len()
    }

    pub fn add(&mut self, key: K, new: Totals, counts: &Counts) {
        if let Some(totals) = self.flows.get_mut(&key) {
            totals.packets += new.packets;
            totals.bytes += new.bytes;
            totals.ip_bytes += new.ip_bytes;
            totals.tcp_flags |= new.tcp_flags;
            totals.last = totals.last.max(new.last);
        } else if self.flows.len() < self.limits.flows.min(MAX_FLOWS) {
            self.flows.insert(key, new);
        } else if self.ended.len() < MAX_FLOWS {
            self.ended.push((key, new, End::NoRoom));
        } else {
            counts.lost.fetch_add(1, Relaxed);
        }
    }

    pub fn take_ended(
        &mut self,
        &Occasion { now, is_last, .. }: &Occasion,
        counts: &Counts,
    ) -> Vec<Record<K>> {
        let mut ended = std::mem::take(&mut self.ended);
        if is_last || now - self.reviewed >= REVIEW_INTERVAL {
            self.reviewed = now;
            let Limits { idle, active, .. } = self.limits;
            let end = |totals: &Totals| match () {
                () if idle.is_some_and(|idle| now - totals.last >= idle) => Some(End::Idle),
                () if active.is_some_and(|active| now - totals.first >= active) => {
                    Some(End::Active)
                }
                () => is_last.then_some(End::Forced),
            };
            let due = self.flows.extract_if(|_, totals| end(totals).is_some());
            ended.extend(due.filter_map(|(key, totals)| Some((key, totals, end(&totals)?))));
        }
        counts.records.fetch_add(ended.len() as u64, Relaxed);
        ended
    }
}
