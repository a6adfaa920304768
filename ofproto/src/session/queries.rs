//! Answering requests that only read.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use vswitch_dataplane::Tally;
use vswitch_openflow::message::{
    Aggregate, Description, Features, FlowFilter, Reply, ReplyTo, Request, SwitchConfig, TableStats,
};
use vswitch_openflow::{Error, ErrorCode, MeterId, OfPort, TableId, Version};
use vswitch_packet::Time;
use vswitch_pipeline::model::{Bridge, Interface, State};
use vswitch_tables::counters::counts;
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::meters::Meters;
use vswitch_tables::rule::Rule;
use vswitch_tables::{Tables, meters};

use super::Session;
use super::services::ipfix_stats;
use crate::switch::Target;

/// How many flows are encoded at a time. Each may take 64 KiB, and the peer may never read them.
pub(super) const DUMP_SLICE: usize = 256;

/// A reply that is written as the peer reads it, outside the tables' lock.
pub(super) struct FlowDump {
    to: ReplyTo,
    asked: Time,
    rules: std::vec::IntoIter<Arc<Rule>>,
}

impl Session {
    pub(super) fn start_dump(&mut self, to: ReplyTo, filter: FlowFilter) -> Result<(), Error> {
        let rules = self.select(filter)?.into_iter();
        self.dump = Some(FlowDump { to, asked: self.switch.now(), rules });
        Ok(())
    }

    /// Returns whether there was a dump to go on with.
    pub(super) fn continue_dump(&mut self) -> bool {
        let Some(mut dump) = self.dump.take() else { return false };
        let slice: Vec<_> = dump.rules.by_ref().take(DUMP_SLICE).collect();
        let (flows, more) = (slice.iter().map(|rule| rule.stats(dump.asked)), dump.rules.len() > 0);
        self.codec().encode_flows(dump.to, flows, more, &mut self.output);
        self.dump = more.then_some(dump);
        true
    }

    pub(super) fn answer(&self, query: Request) -> Result<Reply, Error> {
        use Request::{GroupStats, MeterStats, PortStats};
        if let Request::Aggregate(filter) = query {
            return self.aggregate(filter);
        }
        if matches!(query, Request::TableStats | PortStats(_) | GroupStats(_) | MeterStats(_)) {
            self.switch.dataplane().sync();
        }
        match query {
            Request::Groups(id) => Ok(Reply::Groups(
                named(&self.tables(|it| it.groups.clone())?, id)
                    .map(|it| it.group.clone())
                    .collect(),
            )),
            GroupStats(id) => {
                let groups = self.tables(|it| it.groups.clone())?;
                let stats = named(&groups, id).map(|own| {
                    Ok(own.stats(
                        self.tables(|it| it.flows.uses(Tag::Group(own.group.id)))?,
                        self.switch.now(),
                    ))
                });
                stats.collect::<Result<_, _>>().map(Reply::GroupStats)
            }
            Request::Meters(id) => {
                Ok(Reply::Meters(named(&self.meters(id)?, id).map(|it| it.meter.clone()).collect()))
            }
            MeterStats(id) => {
                let meters = self.meters(id)?;
                let stats = named(&meters, id).map(|own| {
                    Ok(own.stats(
                        self.tables(|it| it.flows.uses(Tag::Meter(own.meter.id)))?,
                        self.switch.now(),
                    ))
                });
                stats.collect::<Result<_, _>>().map(Reply::MeterStats)
            }
            Request::Queues { port, queue } => self.queues(port, queue),
            _ => self.switch.read(|state| self.answer_from(state, query)),
        }
    }

    fn tables<T>(&self, read: impl FnOnce(&Tables) -> T) -> Result<T, Error> {
        self.switch.read(|state| Ok(read(state.bridge(self.bridge)?.programmed())))
    }

    /// Fails if they lack the `wanted` one.
    fn meters(&self, wanted: Option<MeterId>) -> Result<Meters, Error> {
        let meters = self.tables(|tables| tables.meters.clone())?;
        match wanted.filter(|id| !meters.contains_key(id)) {
            Some(id) => {
                Err(ErrorCode::OFPMMFC_UNKNOWN_METER.because(format!("there is no meter {}", id.0)))
            }
            None => Ok(meters),
        }
    }

    fn answer_from(&self, state: &State, query: Request) -> Result<Reply, Error> {
        let bridge = state.bridge(self.bridge)?;
        let descs = |port| interfaces(bridge, port).map(Interface::desc).collect();
        Ok(match query {
            Request::Features => {
                Reply::Features(Features::new(bridge.spec.datapath_id, descs(None)))
            }
            Request::Description => Reply::Description(description(bridge)),
            Request::Config => Reply::Config(self.config(bridge)),
            Request::Async => {
                Reply::Async(self.mailbox.subscription().expect("made at the hello").config)
            }
            Request::TlvTable => Reply::TlvTable(bridge.programmed().flows.tlv.mappings()),
            Request::TableStats => Reply::TableStats(table_stats(bridge)),
            Request::TableDescs => {
                let tables = bridge.programmed().flows.iter();
                Reply::TableDescs(tables.map(|(id, own)| bridge.table_desc(id, own)).collect())
            }
            Request::PortDescs(port) => Reply::PortDescs(descs(port)),
            Request::PortStats(port) => Reply::PortStats(
                interfaces(bridge, port).map(|own| self.switch.port_stats(own)).collect(),
            ),
            Request::IpfixStats { of_bridge } => ipfix_stats(bridge, of_bridge)?,
            Request::GroupFeatures => Reply::GroupFeatures,
            Request::MeterFeatures => Reply::MeterFeatures(meters::FEATURES),
            _ => unreachable!("every other request is handled before"),
        })
    }

    /// The rules that `filter` selects, with every packet so far counted.
    fn select(&self, filter: FlowFilter) -> Result<Vec<Arc<Rule>>, Error> {
        if filter.table == Some(TableId::HIDDEN) {
            return Ok(Vec::new());
        }
        self.switch.dataplane().sync();
        self.switch.select(self.bridge, Target::Programmed, &filter)
    }

    fn aggregate(&self, filter: FlowFilter) -> Result<Reply, Error> {
        let (rules, mut total) = (self.select(filter)?, Tally::default());
        rules.iter().for_each(|rule| total += rule.counters.tally());
        Ok(Reply::Aggregate(Aggregate { counts: counts(total), flows: rules.len() as u32 }))
    }

    fn config(&self, bridge: &Bridge) -> SwitchConfig {
        let old_style = self.mailbox.subscription().filter(|own| own.version < Version::V13);
        SwitchConfig {
            fragments: bridge.fragments,
            invalid_ttl_to_controller: old_style.map(|own| own.config.invalid_ttl_to_controller()),
            miss_send_len: self.miss_send_len,
        }
    }
}

/// The entry with `id`, or with `None` all of them.
fn named<K: Ord, V>(
    entries: &RedBlackTreeMapSync<K, V>,
    id: Option<K>,
) -> impl Iterator<Item = &V> {
    let all = id.is_none().then(|| entries.values());
    all.into_iter().flatten().chain(id.and_then(|id| entries.get(&id)))
}

fn interfaces(bridge: &Bridge, only: Option<OfPort>) -> impl Iterator<Item = &Interface> {
    bridge.ports.interfaces().filter(move |own| only.is_none_or(|port| port == own.spec.number))
}

fn description(bridge: &Bridge) -> Description {
    Description {
        manufacturer: "vswitch".into(),
        hardware: "vswitch".into(),
        software: env!("CARGO_PKG_VERSION").into(),
        serial_number: "None".into(),
        datapath: bridge.spec.description.as_deref().unwrap_or("None").into(),
    }
}

fn table_stats(bridge: &Bridge) -> Vec<TableStats> {
    let stats = bridge.programmed().flows.iter().map(|(id, table)| {
        let (matches, misses) = (table.matched.tally().packets, table.missed.tally().packets);
        let features = bridge.table_features(id, table);
        TableStats {
            features,
            miss: table.miss,
            active: table.active,
            lookups: matches + misses,
            matches,
        }
    });
    stats.collect()
}
