//! Which flow dropped a packet.
//!
//! A translation notes a [`DropSite`] for each of its actions that can drop. The first packet that
//! one does drop makes an entry in the [`DropLog`], or finds that of an earlier translation. Later
//! drops only add to its counter, so a flood takes no lock, and a forwarded packet costs nothing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use vswitch_conntrack::Zone;
use vswitch_dataplane::{Action, DpPort, DropReason, Port};
use vswitch_openflow::{OfPort, TableId};
use vswitch_packet::{Key, Time};
use vswitch_tables::counters::Stamp;
use vswitch_tables::rule::Rule;

use crate::BridgeId;

const MAX_ENTRIES: usize = 4096;

/// Where in a pipeline something happened, as exactly as translation knows.
#[derive(Clone)]
pub struct FlowLocation {
    pub bridge: BridgeId,
    pub in_port: OfPort,
    pub table: Option<TableId>,
    pub rule: Option<Arc<Rule>>,
}

/// Tells apart the actions of a translation that can drop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The flows sent the packet nowhere.
    Flows,
    Meter(u32),
    Commit(Zone),
    Upcall(u32),
}

impl Cause {
    pub fn of(action: &Action) -> Option<Self> {
        match action {
            Action::Drop(_) => Some(Self::Flows),
            Action::Meter(meter) => Some(Self::Meter(meter.id)),
            Action::Conntrack(request) => request.commit.then_some(Self::Commit(request.zone)),
            // What these drop, no flow has asked for.
            Action::Output(_)
            | Action::OutputIfUp(_)
            | Action::Truncate(..)
            | Action::Edit(_)
            | Action::Police(_)
            | Action::Sample(..)
            | Action::Recirculate(_)
            | Action::Clone(_)
            | Action::Upcall(_)
            | Action::Encapsulate(..)
            | Action::Decapsulate(..) => None,
        }
    }
}

/// An action of one translation that can drop packets.
pub struct DropSite {
    pub cause: Cause,
    pub input: DpPort,
    pub location: FlowLocation,
    counter: OnceLock<Arc<DropCounter>>,
}

impl DropSite {
    pub fn new(cause: Cause, input: DpPort, location: FlowLocation) -> Self {
        Self { cause, input, location, counter: OnceLock::new() }
    }

    /// Counts a drop. `find_counter` is called for the first, and for any with another reason.
    pub fn count(
        &self,
        reason: DropReason,
        now: Time,
        find_counter: impl Fn() -> Arc<DropCounter>,
    ) {
        let usual = self.counter.get_or_init(&find_counter);
        let other = (usual.reason != reason).then(find_counter);
        let counter = other.as_ref().unwrap_or(usual);
        counter.packets.fetch_add(1, Relaxed);
        counter.last.advance(now);
    }
}

pub struct DropCounter {
    pub reason: DropReason,
    pub packets: AtomicU64,
    pub last: Stamp,
}

/// Ports and rules are known by their addresses, which the entry keeps from being used again.
#[derive(PartialEq, Eq, Hash)]
struct DropKey {
    port: usize,
    reason: DropReason,
    bridge: BridgeId,
    table: Option<TableId>,
    rule: Option<usize>,
}

#[derive(Clone)]
pub struct DropEntry {
    pub counter: Arc<DropCounter>,
    pub port: Weak<Port>,
    pub location: FlowLocation,
    /// One of the packets.
    pub example: Key,
}

#[derive(Default)]
pub struct DropLog(Mutex<HashMap<DropKey, DropEntry>>);

impl DropLog {
    /// The counter for what `port` drops at `location` for `reason`.
    pub fn counter(
        &self,
        port: Weak<Port>,
        location: &FlowLocation,
        reason: DropReason,
        example: &Key,
    ) -> Arc<DropCounter> {
        let mut entries = self.0.lock();
        // Nothing shows the entries of a port that has gone, so they go before the log grows.
        if entries.len() >= entries.capacity().min(MAX_ENTRIES) {
            entries.retain(|_, entry| entry.port.strong_count() > 0);
        }
        if entries.len() >= MAX_ENTRIES {
            let mut all: Vec<_> = entries.drain().collect();
            all.sort_by_cached_key(|(_, entry)| Reverse(entry.counter.last.get()));
            entries.extend(all.into_iter().take(MAX_ENTRIES / 2));
        }
        let rule = location.rule.as_ref().map(|rule| Arc::as_ptr(rule).addr());
        let FlowLocation { bridge, table, .. } = *location;
        let key = DropKey { port: port.as_ptr().addr(), reason, bridge, table, rule };
        let entry = entries.entry(key).or_insert_with(|| {
            let counter =
                Arc::new(DropCounter { reason, packets: 0.into(), last: Stamp::default() });
            DropEntry { counter, port, location: location.clone(), example: *example }
        });
        (entry.location.in_port, entry.example) = (location.in_port, *example);
        Arc::clone(&entry.counter)
    }

    pub fn entries(&self) -> Vec<DropEntry> {
        self.0.lock().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use vswitch_dataplane::Dataplane;

    use super::*;

    fn counter(log: &DropLog, port: &Arc<Port>, bridge: usize) -> Arc<DropCounter> {
        let (bridge, in_port) = (BridgeId(bridge as u32), OfPort(1));
        let location = FlowLocation { bridge, in_port, table: None, rule: None };
        log.counter(Arc::downgrade(port), &location, DropReason::NoOutput, &Key::ZERO)
    }

    #[test]
    fn ports_that_come_and_go_leave_no_entries() {
        let (log, dataplane) = (DropLog::default(), Dataplane::new(Arc::default()));
        for _ in 0..100 {
            let port = dataplane.add_port("guest");
            counter(&log, &port, 0);
            dataplane.remove_port(&port);
        }
        assert!(log.entries().len() < 10, "{}", log.entries().len());
    }

    #[test]
    fn a_full_log_keeps_the_entries_that_dropped_last() {
        let (log, dataplane) = (DropLog::default(), Dataplane::new(Arc::default()));
        let port = dataplane.add_port("p1");
        let drop_at = |bridge: usize, at: usize| {
            let counter = counter(&log, &port, bridge);
            counter.last.advance(Time(at as u64));
            counter
        };
        let busy = drop_at(0, 0);
        for step in 1..3 * MAX_ENTRIES {
            drop_at(step, step);
            assert!(Arc::ptr_eq(&drop_at(0, step), &busy));
        }
        assert!(log.entries().len() <= MAX_ENTRIES);
    }
}
