//! Saving and restoring what controllers program: the TLV table, meters, groups and flows.

use std::borrow::Cow;

use vswitch_dataplane::Tally;
use vswitch_openflow::message::{
    Bucket, Change, Counts, FlowFlags, FlowStats, Group, GroupMod, GroupType, Meter, MeterMod,
    Request, Selection, TABLE_COUNT, TLV_FIELDS, TlvMapping, TlvMod,
};
use vswitch_openflow::{GroupId, Match, OfPort, Result, TableId};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::Bridge;
use vswitch_tables::groups::GroupEntry;
use vswitch_tables::meters::MeterEntry;
use vswitch_tables::tlv::TlvTable;

use super::wire::{self, Owner, invalid};
use super::{format, tally, traffic};
use crate::Switch;
use crate::switch::{History, Target};

/// By their numbers in OpenFlow.
const GROUP_TYPES: [GroupType; 4] =
    [GroupType::All, GroupType::Select, GroupType::Indirect, GroupType::FastFailover];
const MAX_OPTION_LEN: u8 = 124;

pub struct Pipeline {
    tlv: TlvTable,
    meters: Vec<(Meter, History)>,
    groups: Vec<(Group, History)>,
    /// As they were dumped at `clock`.
    flows: Vec<FlowStats<'static>>,
    clock: Time,
}

/// A flow whose match OpenFlow cannot say is left out, and logged.
pub fn record(bridge: &Bridge, now: Time) -> format::Pipeline {
    let (name, tlv) = (&bridge.spec.name, &bridge.tables.flows.tlv);
    let mapping = |it: TlvMapping| (it.class, it.kind, it.len, it.index as u8);
    let mut rules = bridge.tables.rules();
    rules.sort_unstable_by_key(|rule| rule.serial);
    let mut faults = Vec::new();
    let flows = rules.iter().filter_map(|rule| {
        let flow = rule.stats(now);
        record_flow(&flow, tlv, now).map_err(|error| faults.push((flow.table.0, error))).ok()
    });
    let flows = flows.collect();
    if let Some((table, error)) = faults.first() {
        let count = faults.len();
        tracing::warn!("bridge {name:?}: cannot save {count} flows; one in table {table}: {error}");
    }
    format::Pipeline {
        tlv_table: tlv.mappings().into_iter().map(mapping).collect(),
        meters: bridge.tables.meters.values().map(record_meter).collect(),
        groups: bridge.tables.groups.values().map(|entry| record_group(entry, tlv)).collect(),
        flows,
    }
}

impl Pipeline {
    pub fn decode(record: format::Pipeline, clock: Time) -> Result<Self> {
        let mappings = record.tlv_table.into_iter().map(decode_mapping).collect::<Result<_>>()?;
        Ok(Self {
            tlv: TlvTable::default().changed(&TlvMod::Add(mappings), |_| false)?,
            meters: record.meters.into_iter().map(decode_meter).collect::<Result<_>>()?,
            groups: record.groups.into_iter().map(decode_group).collect::<Result<_>>()?,
            flows: record
                .flows
                .into_iter()
                .map(|it| decode_flow(it, clock))
                .collect::<Result<_>>()?,
            clock,
        })
    }
}

/// Returns the number of flows. After a failure the bridge is as a new one.
pub fn restore(switch: &Switch, id: BridgeId, pipeline: Pipeline) -> Result<usize> {
    let Pipeline { tlv, meters, groups, flows, clock } = pipeline;
    let count = flows.len();
    let restored = switch.transact(id, Target::Live, |transaction| {
        transaction.edit(|tables| tables.flows.tlv = tlv);
        transaction.restore_meters(meters)?;
        transaction.restore_groups(groups)?;
        transaction.restore_flows(flows, clock)
    });
    if restored.is_err() {
        switch.edit(id, |bridge| bridge.tables.flows.tlv = TlvTable::default());
    }
    restored.map(|()| count)
}

fn decode_mapping((class, kind, len, index): (u16, u8, u8, u8)) -> Result<TlvMapping> {
    let index = index.into();
    match len.is_multiple_of(4) && len <= MAX_OPTION_LEN && index < TLV_FIELDS {
        true => Ok(TlvMapping { class, kind, len, index }),
        false => Err(invalid(format!("there is no tun_metadata{index} of {len} bytes"))),
    }
}

fn record_meter(entry: &MeterEntry) -> format::Meter {
    let (input, dropped) = entry.buckets.statistics();
    format::Meter {
        meter_mod: wire::encode_request(&Request::MeterMod(MeterMod::Add(entry.meter.clone()))),
        created: entry.created.0,
        input: traffic(input),
        dropped_by_band: dropped.into_iter().map(traffic).collect(),
    }
}

fn decode_meter(record: format::Meter) -> Result<(Meter, History)> {
    let Request::MeterMod(MeterMod::Add(meter)) = wire::decode_request(&record.meter_mod)? else {
        return Err(invalid("a meter's message adds no meter"));
    };
    let parts = record.dropped_by_band.into_iter().map(tally).collect();
    Ok((meter, History { created: Time(record.created), whole: tally(record.input), parts }))
}

fn record_group(entry: &GroupEntry, tlv: &TlvTable) -> format::Group {
    let Group { id, kind, ref selection, ref buckets } = entry.group;
    let selection = (*selection != Selection::Default).then(|| {
        let empty = Group { id, kind, selection: selection.clone(), buckets: Vec::new() };
        wire::encode_request(&Request::Change(Change::Group(GroupMod::Add(empty))))
    });
    let buckets =
        buckets.iter().zip(&entry.bucket_counters).map(|(bucket, counters)| format::Bucket {
            id: bucket.id,
            weight: bucket.weight,
            watch_port: bucket.watch_port.map(OfPort::to_u16),
            watch_group: bucket.watch_group.map(|group| group.0),
            actions: wire::encode_actions(&bucket.actions, Owner::Bucket, tlv),
            traffic: traffic(counters.tally()),
        });
    format::Group {
        id: id.0,
        kind: kind as u8,
        selection,
        created: entry.created.0,
        traffic: traffic(entry.counters.tally()),
        buckets: buckets.collect(),
    }
}

fn decode_group(record: format::Group) -> Result<(Group, History)> {
    let kind = GROUP_TYPES.get(usize::from(record.kind));
    let kind = *kind.ok_or_else(|| invalid(format!("there is no group type {}", record.kind)))?;
    let selection = match record.selection.as_deref().map(wire::decode_request).transpose()? {
        None => Selection::Default,
        Some(Request::Change(Change::Group(GroupMod::Add(empty)))) => empty.selection,
        Some(_) => return Err(invalid("a group's message adds no group")),
    };
    let parts: Vec<Tally> = record.buckets.iter().map(|bucket| tally(bucket.traffic)).collect();
    let buckets = record.buckets.iter().map(|bucket| {
        Ok(Bucket {
            id: bucket.id,
            weight: bucket.weight,
            watch_port: bucket.watch_port.map(OfPort::from_u16),
            watch_group: bucket.watch_group.map(GroupId),
            actions: wire::decode_actions(&bucket.actions, Owner::Bucket)?,
        })
    });
    let buckets = buckets.collect::<Result<_>>()?;
    let group = Group { id: GroupId(record.id), kind, selection, buckets };
    group.check()?;
    Ok((group, History { created: Time(record.created), whole: tally(record.traffic), parts }))
}

fn record_flow(flow: &FlowStats, tlv: &TlvTable, now: Time) -> Result<format::Flow> {
    Ok(format::Flow {
        table: flow.table.0,
        priority: flow.priority,
        matches: wire::encode_match(&flow.matches, tlv)?,
        instructions: wire::encode_actions(&flow.actions, Owner::Flow(&flow.matches), tlv),
        cookie: flow.cookie,
        idle_timeout: flow.idle_timeout,
        hard_timeout: flow.hard_timeout,
        importance: flow.importance,
        flags: flow.flags.bits(),
        created: now.0 - flow.duration.as_nanos() as u64,
        idle_age: flow.idle_age.unwrap_or(0),
        hard_age: flow.hard_age.unwrap_or(0),
        traffic: (flow.counts.packets, flow.counts.bytes),
    })
}

fn decode_flow(record: format::Flow, clock: Time) -> Result<FlowStats<'static>> {
    if record.table >= TABLE_COUNT {
        return Err(invalid(format!("there is no table {}", record.table)));
    }
    let (matches, (packets, bytes)) = (Match::decode_nxm(&record.matches)?, record.traffic);
    Ok(FlowStats {
        table: TableId(record.table),
        priority: record.priority,
        actions: wire::decode_actions(&record.instructions, Owner::Flow(&matches))?,
        matches: Cow::Owned(matches),
        cookie: record.cookie,
        idle_timeout: record.idle_timeout,
        hard_timeout: record.hard_timeout,
        importance: record.importance,
        flags: FlowFlags::from_bits_truncate(record.flags),
        duration: clock - Time(record.created),
        idle_age: Some(record.idle_age),
        hard_age: Some(record.hard_age),
        counts: Counts { packets, bytes },
    })
}
