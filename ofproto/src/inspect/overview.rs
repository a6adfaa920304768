//! The switch's counters in one answer, and the flows that are busiest between two.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use vswitch_dataplane::{Tally, ThreadStats};
use vswitch_openflow::OfPort;
use vswitch_openflow::message::{self, FlowFilter};
use vswitch_packet::Time;
use vswitch_pipeline::model::{Bridge, FlowLocation, Interface};
use vswitch_pipeline::{BridgeId, Controllers};
use vswitch_report::{
    self as report, BusyFlow, DropCount, Measurement, Overview, TableCounts, Thread, Traffic, Usage,
};
use vswitch_tables::flow_tables::FlowTable;
use vswitch_tables::rule::Rule;

use crate::Switch;
use crate::switch::Target;
use crate::text::describe::{Namer, table};

const BUSIEST_FLOWS: usize = 100;

/// The counters, with every packet that has been forwarded so far.
pub fn overview(switch: &Switch) -> Overview {
    let (dataplane, now) = (switch.dataplane(), switch.now());
    dataplane.sync();
    let mut bridges: Vec<_> =
        switch.read(|state| state.bridges.values().map(|it| summarise(switch, it)).collect());
    bridges.sort_by(|a, b| a.name.cmp(&b.name));

    let mut drops = Vec::new();
    for port in dataplane.ports() {
        drops.extend(port.drops.iter().map(|(reason, packets)| DropCount {
            port: port.name.clone(),
            reason: reason.name().into(),
            packets,
        }));
    }
    drops.sort_by(|a, b| (&a.port, &a.reason).cmp(&(&b.port, &b.reason)));
    // A user's port may have the name of one that the switch has made.
    drops.dedup_by(|twin, kept| {
        let is_twin = (&twin.port, &twin.reason) == (&kept.port, &kept.reason);
        kept.packets += if is_twin { twin.packets } else { 0 };
        is_twin
    });

    let conntrack = &dataplane.conntrack;
    let zones = conntrack.zone_limits(now).into_iter();
    let zones = zones.map(|it| (it.zone.0, usage(it.count as usize, it.limit as usize)));
    let threads = dataplane.thread_stats();
    Overview {
        bridges,
        drops,
        threads: threads.iter().map(thread).collect(),
        shortcut: sum_shortcut(switch, &threads),
        connections: usage(conntrack.len(now), conntrack.max_connections()),
        zones: zones.collect(),
    }
}

/// What the shortcut has carried, with every packet so far.
pub fn shortcut(switch: &Switch) -> Option<report::Shortcut> {
    switch.dataplane().sync();
    sum_shortcut(switch, &switch.dataplane().thread_stats())
}

fn sum_shortcut(switch: &Switch, threads: &[ThreadStats]) -> Option<report::Shortcut> {
    let sum = |count: fn(&ThreadStats) -> u64| threads.iter().map(count).sum();
    let limit = switch.dataplane().shortcut()?.capacity() as u64;
    Some(report::Shortcut {
        flows: Usage { count: sum(|it| it.shortcut.flows as u64), limit },
        carried: Traffic {
            packets: sum(|it| it.shortcut.carried.packets),
            bytes: sum(|it| it.shortcut.carried.bytes),
        },
        other_packets: sum(|it| it.packets),
        overtakings: sum(|it| it.shortcut.overtakings),
    })
}

fn summarise(switch: &Switch, bridge: &Bridge) -> report::Bridge {
    let port = |interface: &Interface| {
        let stats = switch.port_stats(interface);
        let [received, sent] = [stats.rx, stats.tx].map(|way: message::Traffic| Traffic {
            packets: way.packets.unwrap_or(0),
            bytes: way.bytes.unwrap_or(0),
        });
        let (name, up) = (interface.spec.name.clone(), interface.is_live());
        report::Port { name, up, received, sent }
    };
    let mut ports: Vec<_> = bridge.ports.interfaces().map(port).collect();
    ports.sort_by(|a, b| a.name.cmp(&b.name));
    let counts = |(id, own): (_, &FlowTable)| {
        let flows = u64::from(own.active);
        let [matched, missed] = [&own.matched, &own.missed].map(|it| it.tally().packets);
        (flows + matched + missed > 0).then(|| TableCounts {
            table: table(bridge, id),
            flows,
            limit: (!bridge.evicts(id, own)).then(|| bridge.flow_limit(id).into()),
            matched,
            missed,
        })
    };
    report::Bridge {
        name: bridge.spec.name.clone(),
        controllers_lost: bridge.spec.controllers == Controllers::Lost,
        addresses: usage(bridge.macs.count(), bridge.spec.mac_limit),
        multicast_groups: usage(
            bridge.multicast.count(),
            bridge.spec.snooping.map_or(0, |it| it.limit),
        ),
        groups: bridge.tables.groups.size() as u64,
        meters: bridge.tables.meters.size() as u64,
        ports,
        tables: bridge.tables.flows.iter().filter_map(counts).collect(),
    }
}

fn usage(count: usize, limit: usize) -> Usage {
    Usage { count: count as u64, limit: limit as u64 }
}

fn thread(stats: &ThreadStats) -> Thread {
    Thread {
        cpu: stats.cpu,
        queues: stats.queues as u64,
        packets: stats.packets,
        busy_seconds: stats.busy.as_secs_f64(),
        cache_hits: stats.cache.hits,
        cache_misses: stats.cache.misses,
        cache_entries: stats.cache.entries as u64,
        cache_masks: stats.cache.masks as u64,
    }
}

/// Remembers the flows' counters, so that only the busiest need be put into words and sent.
#[derive(Default)]
pub struct Sampler {
    /// By bridge and serial number, for the flows that have had packets.
    counted: HashMap<(BridgeId, u64), Tally>,
}

impl Sampler {
    /// Measures flows since the previous call, or in the first since they were added.
    pub fn sample(&mut self, switch: &Switch) -> Measurement {
        let overview = overview(switch);
        let seconds = (switch.dataplane().clock.real() - Time(0)).as_secs_f64();
        let mut busy = self.measure(switch);
        busy.sort_unstable_by_key(|(bridge, rule, it)| (Reverse(it.packets), *bridge, rule.serial));
        busy.truncate(BUSIEST_FLOWS);
        let busiest_flows = switch.read(|state| {
            let mut namer = Namer::new(state, switch.now());
            let describe = |(bridge, rule, traffic): (_, Arc<Rule>, _)| {
                let (table, in_port) = (Some(rule.table), OfPort::ANY);
                let place =
                    namer.place(&FlowLocation { bridge, in_port, table, rule: Some(rule) })?;
                Some(BusyFlow { place, traffic })
            };
            busy.into_iter().filter_map(describe).collect()
        });
        Measurement { seconds, overview, busiest_flows }
    }

    fn measure(&mut self, switch: &Switch) -> Vec<(BridgeId, Arc<Rule>, Traffic)> {
        let (earlier, mut busy) = (std::mem::take(&mut self.counted), Vec::new());
        let bridges: Vec<_> = switch.read(|state| state.bridges.keys().copied().collect());
        for bridge in bridges {
            for rule in
                switch.select(bridge, Target::Live, &FlowFilter::default()).unwrap_or_default()
            {
                let (id, now) = ((bridge, rule.serial), rule.counters.tally());
                // Counters that have gone back were reset.
                let then = earlier.get(&id).filter(|then| then.packets <= now.packets);
                let then = then.copied().unwrap_or_default();
                self.counted.extend((now.packets > 0).then_some((id, now)));
                if now.packets > then.packets {
                    let bytes = now.bytes.saturating_sub(then.bytes);
                    busy.push((
                        bridge,
                        rule,
                        Traffic { packets: now.packets - then.packets, bytes },
                    ));
                }
            }
        }
        busy
    }
}
