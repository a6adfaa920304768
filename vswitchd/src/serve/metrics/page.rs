//! The switch's counters in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use vswitch_export::Counts;
use vswitch_ofproto::{LinkStatuses, QueueCounts, Switch, inspect};
use vswitch_protocols::{bond, spanning_tree};
use vswitch_report::{Bridge, Overview, Port, Remark, Shortcut, TableCounts, Thread, Usage};

use crate::VERSION;

type Labels = Vec<(&'static str, String)>;

/// A metric's name, its help, and how to read it. Those that end in `_total` are counters.
type Definition<T> = (&'static str, &'static str, fn(&T) -> f64);

const BUILD: &[Definition<()>] = &[("build_info", "Always 1; its label is the version.", |()| 1.0)];

const BRIDGES: &[Definition<Bridge>] = &[
    ("bridge_controllers_lost", "Whether the bridge has given up on its controllers.", |it| {
        it.controllers_lost.into()
    }),
    ("bridge_macs", "Learned and static MAC addresses.", |it| it.addresses.count as f64),
    ("bridge_macs_limit", "The size of the MAC table.", |it| it.addresses.limit as f64),
    ("bridge_multicast_groups", "Groups that snooping knows.", |it| {
        it.multicast_groups.count as f64
    }),
    ("bridge_multicast_groups_limit", "The size of snooping's table.", |it| {
        it.multicast_groups.limit as f64
    }),
    ("bridge_groups", "OpenFlow groups.", |it| it.groups as f64),
    ("bridge_meters", "OpenFlow meters.", |it| it.meters as f64),
];

const PORTS: &[Definition<Port>] = &[
    ("port_up", "Whether the port has a link and, with BFD, a peer.", |it| it.up.into()),
    ("port_receive_packets_total", "Packets received.", |it| it.received.packets as f64),
    ("port_receive_bytes_total", "Bytes received.", |it| it.received.bytes as f64),
    ("port_transmit_packets_total", "Packets sent.", |it| it.sent.packets as f64),
    ("port_transmit_bytes_total", "Bytes sent.", |it| it.sent.bytes as f64),
];

const TABLES: &[Definition<TableCounts>] = &[
    ("table_flows", "Flows in the table.", |it| it.flows as f64),
    ("table_matches_total", "Lookups that found a flow.", |it| it.matched as f64),
    ("table_misses_total", "Lookups that found no flow.", |it| it.missed as f64),
];

const DROPS: &[Definition<u64>] =
    &[("dropped_packets_total", "Packets dropped, by port and reason.", |&it| it as f64)];

const THREADS: &[Definition<Thread>] = &[
    ("thread_packets_total", "Packets that the poll thread received.", |it| it.packets as f64),
    ("thread_busy_seconds_total", "Time spent on packets, not idle polling.", |it| it.busy_seconds),
    ("thread_queues", "Receive queues that the thread polls.", |it| it.queues as f64),
    ("cache_hits_total", "Passes that the cache answered.", |it| it.cache_hits as f64),
    ("cache_misses_total", "Passes that had to be translated.", |it| it.cache_misses as f64),
    ("cache_entries", "Entries in the thread's cache.", |it| it.cache_entries as f64),
    ("cache_masks", "Masks in the thread's cache.", |it| it.cache_masks as f64),
];

const SHORTCUT: &[Definition<Shortcut>] = &[
    ("shortcut_flows", "Flows that the kernel forwards by itself.", |it| it.flows.count as f64),
    ("shortcut_flows_limit", "The size of the shortcut's table.", |it| it.flows.limit as f64),
    ("shortcut_packets_total", "Packets that took the shortcut.", |it| it.carried.packets as f64),
    ("shortcut_bytes_total", "Bytes that took the shortcut.", |it| it.carried.bytes as f64),
    ("shortcut_overtakings_total", "Times that a TCP flow passed its own segments.", |it| {
        it.overtakings as f64
    }),
];

const CONNECTIONS: &[Definition<Usage>] = &[
    ("connections", "Tracked connections.", |it| it.count as f64),
    ("connections_limit", "The most connections that can be tracked.", |it| it.limit as f64),
];

const ZONES: &[Definition<Usage>] = &[
    ("zone_connections", "Connections in a zone that has its own limit.", |it| it.count as f64),
    ("zone_connections_limit", "The zone's limit; 0 is none.", |it| it.limit as f64),
];

const WARNINGS: &[Definition<usize>] =
    &[("config_warnings", "Settings that are invalid or not supported.", |&it| it as f64)];

const ROW_WARNINGS: &[Definition<usize>] =
    &[("config_row_warnings", "The same, for each row that has any.", |&it| it as f64)];

const BONDS: &[Definition<bond::Status>] =
    &[("bond_lacp_negotiated", "Whether LACP has chosen members.", |it| it.is_negotiated.into())];

const MEMBERS: &[Definition<bond::MemberStatus>] =
    &[("bond_member_enabled", "Whether the bond uses the member.", |it| it.is_enabled.into())];

const LACP: &[Definition<bond::LacpCounters>] = &[
    ("lacp_sent_total", "LACP frames sent.", |it| it.sent as f64),
    ("lacp_received_total", "LACP frames received.", |it| it.received as f64),
    ("lacp_expiries_total", "Times that the partner fell silent.", |it| it.expiries as f64),
];

const TREES: &[Definition<spanning_tree::Status>] = &[
    ("spanning_tree_root_cost", "The path cost to the root, which has 0.", |it| {
        it.root.cost.into()
    }),
    ("spanning_tree_changes_total", "Topology changes.", |it| it.topology_changes as f64),
];

const TREE_PORTS: &[Definition<spanning_tree::PortStatus>] =
    &[("spanning_tree_port_forwarding", "Whether the tree lets the port forward.", |it| {
        (it.state == spanning_tree::State::Forwarding).into()
    })];

const QUEUES: &[Definition<QueueCounts>] = &[
    ("queue_transmit_packets_total", "Packets that the queue has sent.", |it| {
        it.sent.packets as f64
    }),
    ("queue_transmit_bytes_total", "Bytes that the queue has sent.", |it| it.sent.bytes as f64),
    ("queue_dropped_packets_total", "Packets that it had no room for.", |it| it.dropped as f64),
];

const EXPORTERS: &[Definition<Counts>] = &[
    ("export_records_total", "Samples and flow records exported.", |it| {
        it.records.load(Relaxed) as f64
    }),
    ("export_lost_records_total", "Those that found no room.", |it| it.lost.load(Relaxed) as f64),
    ("export_datagrams_total", "Datagrams sent to collectors.", |it| {
        it.datagrams.load(Relaxed) as f64
    }),
    ("export_send_failures_total", "Those that could not be sent.", |it| {
        it.send_failures.load(Relaxed) as f64
    }),
];

pub fn render(switch: &Switch, warnings: &[Remark]) -> String {
    let Overview { bridges, drops, threads, shortcut, connections, zones } =
        &inspect::overview(switch);
    let within =
        |bridge: &Bridge, label, value| vec![("bridge", bridge.name.clone()), (label, value)];
    let ports = bridges.iter().flat_map(|bridge| {
        bridge.ports.iter().map(move |port| (within(bridge, "port", port.name.clone()), port))
    });
    let tables = bridges.iter().flat_map(|bridge| {
        bridge.tables.iter().map(move |it| (within(bridge, "table", it.table.id.to_string()), it))
    });
    let drops = drops
        .iter()
        .map(|it| (vec![("port", it.port.clone()), ("reason", it.reason.clone())], &it.packets));
    let threads = threads.iter().enumerate();

    let mut page = Page::default();
    page.add(BUILD, [(vec![("version", VERSION.to_owned())], &())]);
    page.add(BRIDGES, bridges.iter().map(|it| (vec![("bridge", it.name.clone())], it)));
    page.add(PORTS, ports);
    page.add(TABLES, tables);
    page.add(DROPS, drops);
    page.add(THREADS, threads.map(|(index, it)| (vec![("thread", index.to_string())], it)));
    page.add(SHORTCUT, shortcut.iter().map(|it| (Labels::new(), it)));
    page.add(CONNECTIONS, [(Labels::new(), connections)]);
    page.add(ZONES, zones.iter().map(|(zone, it)| (vec![("zone", zone.to_string())], it)));
    page.add_links(&switch.link_protocol_status());
    page.add_services(switch);
    page.add_warnings(warnings);
    TextEncoder::new().encode_to_string(&page.0).expect("each family has a name and a metric")
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn add_links(&mut self, LinkStatuses { bonds, trees, .. }: &LinkStatuses) {
        let members = bonds.iter().flat_map(|(name, bond)| {
            bond.members
                .iter()
                .map(|it| (vec![("bond", name.clone()), ("port", it.link.clone())], it))
        });
        let ports = trees.iter().flat_map(|(name, tree)| {
            tree.ports
                .iter()
                .map(|it| (vec![("bridge", name.clone()), ("port", it.spec.link.clone())], it))
        });
        self.add(BONDS, bonds.iter().map(|(name, it)| (vec![("bond", name.clone())], it)));
        self.add(MEMBERS, members.clone());
        self.add(
            LACP,
            members.filter_map(|(labels, it)| Some((labels, &it.lacp.as_ref()?.counters))),
        );
        self.add(TREES, trees.iter().map(|(name, it)| (vec![("bridge", name.clone())], it)));
        self.add(TREE_PORTS, ports);
    }

    fn add_services(&mut self, switch: &Switch) {
        let (queues, exporters) = (switch.all_queue_counts(), switch.exporters());
        let queues = queues
            .iter()
            .map(|(port, it)| (vec![("port", port.clone()), ("queue", it.queue.to_string())], it));
        let exporters = exporters.iter().map(|it| {
            (
                vec![("bridge", it.bridge.clone()), ("exporter", it.name.clone())],
                it.exporter.counts(),
            )
        });
        self.add(QUEUES, queues);
        self.add(EXPORTERS, exporters);
    }

    fn add_warnings(&mut self, warnings: &[Remark]) {
        let mut by_row = BTreeMap::new();
        for Remark { table, name, .. } in warnings {
            *by_row.entry(vec![("table", table.clone()), ("name", name.clone())]).or_default() += 1;
        }
        self.add(WARNINGS, [(Labels::new(), &warnings.len())]);
        self.add(ROW_WARNINGS, by_row.iter().map(|(labels, count)| (labels.clone(), count)));
    }

    fn add<'a, T>(
        &mut self,
        definitions: &'a [Definition<T>],
        subjects: impl IntoIterator<Item = (Labels, &'a T)>,
    ) {
        let subjects: Vec<_> = subjects.into_iter().collect();
        for &(name, help, read) in definitions.iter().filter(|_| !subjects.is_empty()) {
            let kind =
                if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
            let mut family = MetricFamily::default();
            family.set_name(format!("vswitch_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
                .set_metric(subjects.iter().map(|(labels, it)| metric(labels, read(it))).collect());
            self.0.push(family);
        }
    }
}

/// The encoder reads whichever value the family's type calls for.
fn metric(labels: &Labels, value: f64) -> Metric {
    let pair = |(name, value): &(&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value(value.clone());
        pair
    };
    let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    let mut metric = Metric::from_label(labels.iter().map(pair).collect());
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names<T>(definitions: &[Definition<T>]) -> Vec<&str> {
        definitions.iter().map(|&(name, ..)| name).collect()
    }

    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../../../docs/reference/metrics.md");
        let switch = [names(BUILD), names(BRIDGES), names(PORTS), names(TABLES), names(DROPS)];
        let rest = [names(THREADS), names(SHORTCUT), names(CONNECTIONS), names(ZONES)];
        let links = [names(BONDS), names(MEMBERS), names(LACP), names(TREES), names(TREE_PORTS)];
        let config = [names(QUEUES), names(EXPORTERS), names(WARNINGS), names(ROW_WARNINGS)];
        for name in [switch.concat(), rest.concat(), links.concat(), config.concat()].concat() {
            assert!(manual.contains(&format!("`vswitch_{name}`")), "{name}");
        }
    }
}
