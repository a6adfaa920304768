//! Counts of events under the names that OVS's monitors look for, and their history for an hour.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use vswitch_dataplane::DropReason;
use vswitch_ofproto::Switch;

const SAMPLES_IN_AN_HOUR: usize = 720;

#[derive(Default)]
pub struct Coverage {
    counters: BTreeMap<String, Counter>,
    average_megaflows: usize,
    most_megaflows: usize,
}

#[derive(Default)]
struct Counter {
    /// The sum over the ports, bridges or threads. It falls when one of them goes.
    reading: u64,
    total: u64,
    /// That total at each sample, the latest first.
    history: VecDeque<u64>,
}

impl Coverage {
    /// How often [`Self::sample`] must be called.
    pub const INTERVAL: Duration = Duration::from_secs(5);

    pub fn sample(&mut self, switch: &Switch) {
        let megaflows = self.read(switch);
        self.average_megaflows = (self.average_megaflows + megaflows) / 2;
        for Counter { total, history, .. } in self.counters.values_mut() {
            history.truncate(SAMPLES_IN_AN_HOUR);
            history.push_front(*total);
        }
    }

    pub fn totals(&mut self, switch: &Switch) -> impl Iterator<Item = (&str, u64)> {
        switch.dataplane().sync();
        self.read(switch);
        self.counters.iter().map(|(name, counter)| (name.as_str(), counter.total))
    }

    /// Events a second, in the `span` before the latest sample.
    pub fn rate(&self, name: &str, span: Duration) -> f64 {
        let samples = (span.as_secs() / Self::INTERVAL.as_secs()) as usize;
        let at =
            |age| self.counters.get(name).and_then(|it| it.history.get(age)).copied().unwrap_or(0);
        (at(0) - at(samples)) as f64 / span.as_secs_f64()
    }

    /// A moving average of their number, and the most that were seen.
    pub fn megaflows(&self) -> (usize, usize) {
        (self.average_megaflows, self.most_megaflows)
    }

    /// Returns the number of megaflows.
    fn read(&mut self, switch: &Switch) -> usize {
        let (threads, ports) = (switch.dataplane().thread_stats(), switch.dataplane().ports());
        let tables = switch.mac_tables(None).unwrap_or_default();
        let mut readings = BTreeMap::<String, u64>::new();
        let mut add = |name: &str, count| *readings.entry(name.into()).or_default() += count;
        for thread in &threads {
            add("netdev_received", thread.packets);
            add("megaflow_hit", thread.cache.hits);
            add("xlate_actions", thread.cache.misses);
            add("shortcut_forwarded", thread.shortcut.carried.packets);
        }
        for turnover in tables.iter().map(|(table, _)| table.turnover()) {
            add("mac_learning_learned", turnover.learned);
            add("mac_learning_expired", turnover.expired);
            add("mac_learning_evicted", turnover.evicted);
            add("mac_learning_moved", turnover.moved);
        }
        for &reason in DropReason::ALL {
            add(&drop_counter(reason), ports.iter().map(|port| port.drops.get(reason)).sum());
        }
        for (name, reading) in readings {
            let counter = self.counters.entry(name).or_default();
            counter.total +=
                reading.saturating_sub(std::mem::replace(&mut counter.reading, reading));
        }
        let megaflows = threads.iter().map(|thread| thread.cache.entries).sum();
        self.most_megaflows = self.most_megaflows.max(megaflows);
        megaflows
    }
}

fn drop_counter(reason: DropReason) -> String {
    let in_ovs = match reason {
        DropReason::TableMiss | DropReason::NoOutput => "drop_action_of_pipeline",
        DropReason::Meter => "datapath_drop_meter",
        DropReason::Malformed => "datapath_drop_rx_invalid_packet",
        DropReason::BadTunnelHeader => "datapath_drop_tunnel_pop_error",
        DropReason::TooManyPasses => "datapath_drop_recirc_error",
        DropReason::TunnelEcn => "drop_action_congestion",
        DropReason::PacketType => "drop_action_unsupported_packet_type",
        DropReason::ConntrackFull => "conntrack_full",
        other => return format!("drop_{}", other.name()),
    };
    in_ovs.into()
}
