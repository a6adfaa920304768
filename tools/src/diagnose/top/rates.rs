//! What happened between two samples. It is also what `top --json` prints.

use std::collections::HashMap;

use serde::Serialize;
use vswitch_report::{self as report, Location, Measurement, Traffic, Usage};

#[derive(Debug, Default, Serialize)]
pub struct Rates {
    pub seconds: f64,
    pub connections: Usage,
    pub threads: Vec<Thread>,
    /// `None` while it is off.
    pub shortcut: Option<Shortcut>,
    /// By bridge and name.
    pub ports: Vec<Port>,
    /// By port and reason.
    pub drops: Vec<Drops>,
    /// Busiest first.
    pub flows: Vec<Flow>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Rate {
    pub packets_per_second: f64,
    pub bits_per_second: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Thread {
    pub cpu: Option<usize>,
    pub queues: u64,
    /// The share of its time that went on packets, from 0 to 1.
    pub busy: f64,
    pub packets_per_second: f64,
    pub cache_hits_per_second: f64,
    pub cache_misses_per_second: f64,
    pub cache_entries: u64,
    pub cache_masks: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shortcut {
    pub flows: Usage,
    #[serde(flatten)]
    pub rate: Rate,
}

#[derive(Debug, Default, Serialize)]
pub struct Port {
    pub bridge: String,
    pub name: String,
    pub up: bool,
    pub received: Rate,
    pub sent: Rate,
}

#[derive(Debug, Serialize)]
pub struct Drops {
    pub port: String,
    pub reason: String,
    pub packets_per_second: f64,
    pub total: u64,
}

#[derive(Debug, Serialize)]
pub struct Flow {
    #[serde(flatten)]
    pub place: Location,
    #[serde(flatten)]
    pub rate: Rate,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Interval(f64);

impl Interval {
    /// A counter that has gone back has started again, as that of a port that was added anew.
    fn rate(self, then: u64, now: u64) -> f64 {
        now.checked_sub(then).unwrap_or(now) as f64 / self.0
    }

    fn traffic(self, then: Traffic, now: Traffic) -> Rate {
        Rate {
            packets_per_second: self.rate(then.packets, now.packets),
            bits_per_second: 8.0 * self.rate(then.bytes, now.bytes),
        }
    }

    fn thread(self, then: &report::Thread, now: &report::Thread) -> Thread {
        Thread {
            cpu: now.cpu,
            queues: now.queues,
            busy: ((now.busy_seconds - then.busy_seconds) / self.0).clamp(0.0, 1.0),
            packets_per_second: self.rate(then.packets, now.packets),
            cache_hits_per_second: self.rate(then.cache_hits, now.cache_hits),
            cache_misses_per_second: self.rate(then.cache_misses, now.cache_misses),
            cache_entries: now.cache_entries,
            cache_masks: now.cache_masks,
        }
    }

    fn ports(self, then: &[report::Bridge], now: &[report::Bridge]) -> Vec<Port> {
        let ports = then.iter().flat_map(|bridge| &bridge.ports);
        let then: HashMap<_, _> = ports.map(|it| (&it.name, (it.received, it.sent))).collect();
        let ports = now.iter().flat_map(|bridge| bridge.ports.iter().map(move |it| (bridge, it)));
        let port = |(bridge, now): (&report::Bridge, &report::Port)| {
            let (received, sent) = then.get(&now.name).copied().unwrap_or_default();
            Port {
                bridge: bridge.name.clone(),
                name: now.name.clone(),
                up: now.up,
                received: self.traffic(received, now.received),
                sent: self.traffic(sent, now.sent),
            }
        };
        ports.map(port).collect()
    }

    fn drops(self, then: &[report::DropCount], now: &[report::DropCount]) -> Vec<Drops> {
        let then: HashMap<_, _> =
            then.iter().map(|it| ((&it.port, &it.reason), it.packets)).collect();
        let drops = |report::DropCount { port, reason, packets }: &_| Drops {
            packets_per_second: self.rate(*then.get(&(port, reason)).unwrap_or(&0), *packets),
            port: port.clone(),
            reason: reason.clone(),
            total: *packets,
        };
        now.iter().map(drops).collect()
    }
}

impl Rates {
    pub fn between(earlier: &Measurement, later: &Measurement) -> Self {
        let (then, now) = (&earlier.overview, &later.overview);
        let (interval, fresh) = (Interval(later.seconds - earlier.seconds), Default::default());
        let threads = then.threads.iter().chain(std::iter::repeat(&fresh)).zip(&now.threads);
        let flows = later.busiest_flows.iter().map(|flow| Flow {
            place: flow.place.clone(),
            rate: interval.traffic(Traffic::default(), flow.traffic),
        });
        Self {
            seconds: interval.0,
            connections: now.connections,
            threads: threads.map(|(then, now)| interval.thread(then, now)).collect(),
            shortcut: now.shortcut.map(|now| Shortcut {
                flows: now.flows,
                rate: interval.traffic(then.shortcut.unwrap_or_default().carried, now.carried),
            }),
            ports: interval.ports(&then.bridges, &now.bridges),
            drops: interval.drops(&then.drops, &now.drops),
            flows: flows.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(seconds: f64, ports: &[(&str, u64)]) -> Measurement {
        let port = |&(name, packets): &(&str, u64)| report::Port {
            name: name.into(),
            received: Traffic { packets, bytes: 100 * packets },
            ..Default::default()
        };
        let mut sample = Measurement { seconds, ..Measurement::default() };
        let ports = ports.iter().map(port).collect();
        sample.overview.bridges.push(report::Bridge { ports, ..Default::default() });
        sample
    }

    #[test]
    fn ports_that_are_new_or_added_anew_count_from_zero() {
        let earlier = sample(1.0, &[("gone", 5), ("old", 10), ("renewed", 90)]);
        let later = sample(3.0, &[("new", 2), ("old", 30), ("renewed", 6)]);
        let ports = Rates::between(&earlier, &later).ports;
        let rates: Vec<_> = ports.iter().map(|it| it.received.packets_per_second).collect();
        assert_eq!(rates, [1.0, 10.0, 3.0]);
        assert_eq!(ports[1].received.bits_per_second, 8000.0);
    }
}
