//! Restoring what controllers program: the TLV table, meters, groups and flows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::Tally;
use vswitch_openflow::message::{
    Bucket, Change, FlowCommand, FlowFilter, FlowFlags, FlowMod, Group, GroupMod, GroupType, Meter,
    MeterMod, Request, Selection, TABLE_COUNT, TLV_FIELDS, TlvMapping, TlvMod,
};
use vswitch_openflow::{GroupId, Match, MeterId, OfPort, Result, TableId};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::Bridge;
use vswitch_tables::rule::Rule;
use vswitch_tables::tlv::TlvTable;

use super::details::tally;
use super::gathered;
use crate::Switch;
use crate::records::format;
use crate::records::wire::{self, Owner, invalid};
use crate::switch::{Past, PastFlow, Target};

/// By their numbers in OpenFlow.
const GROUP_TYPES: [GroupType; 4] =
    [GroupType::All, GroupType::Select, GroupType::Indirect, GroupType::FastFailover];
const MAX_OPTION_LEN: u8 = 124;

/// By their numbers in the sections.
pub type Rules = HashMap<u64, Arc<Rule>>;

/// A whole pipeline, or what has changed of one.
pub struct Pipeline {
    tlv_table: Option<Vec<TlvMapping>>,
    meters: Vec<(Meter, Past)>,
    groups: Vec<(Group, Past)>,
    flows: Vec<(u64, PastFlow)>,
    removed_meters: Vec<MeterId>,
    removed_groups: Vec<GroupId>,
    removed_flows: Vec<u64>,
}

impl Pipeline {
    pub fn decode(records: gathered::Pipeline) -> Result<Self> {
        let gathered::Pipeline { tlv_table, meters, groups, flows, removed_flows } = records;
        let flow = |(number, it)| decode_flow(it).map(|flow| (number, flow));
        Ok(Self {
            tlv_table: tlv_table.map(decode_tlv_table).transpose()?,
            removed_meters: meters
                .iter()
                .filter(|it| it.1.is_none())
                .map(|it| MeterId(*it.0))
                .collect(),
            removed_groups: groups
                .iter()
                .filter(|it| it.1.is_none())
                .map(|it| GroupId(*it.0))
                .collect(),
            meters: meters.into_values().flatten().map(decode_meter).collect::<Result<_>>()?,
            groups: groups.into_values().flatten().map(decode_group).collect::<Result<_>>()?,
            flows: flows.into_iter().map(flow).collect::<Result<_>>()?,
            removed_flows,
        })
    }

    pub fn assume_traffic(&mut self, now: Time) {
        for (_, flow) in &mut self.flows {
            flow.used = now;
            // A packet that teaches it again restarts its hard timeout.
            if flow.is_learned {
                flow.modified = now;
            }
        }
    }

    pub fn forget_traffic(&mut self) {
        let meters = self.meters.iter_mut().map(|(_, past)| past);
        for past in meters.chain(self.groups.iter_mut().map(|(_, past)| past)) {
            (past.whole, past.parts) = Default::default();
        }
        self.flows.iter_mut().for_each(|(_, flow)| flow.traffic = Tally::default());
    }

    /// Replaces the flows of a new bridge. After a failure that is as it was.
    pub fn restore(self, switch: &Switch, id: BridgeId) -> Result<Rules> {
        let mut rules = Rules::with_capacity(self.flows.len());
        let restored =
            self.transact(switch, id, &mut rules, Some(FlowMod::new(FlowCommand::Delete)));
        if restored.is_err() {
            let _ = switch.transact(id, Target::Live, |it| it.tlv_mod(&TlvMod::Clear));
        }
        restored.map(|()| rules)
    }

    /// Changes a bridge that has been restored.
    pub fn amend(self, switch: &Switch, id: BridgeId, rules: &mut Rules) -> Result<()> {
        // An option can leave the TLV table only once the flows that use it are gone for good.
        if self.tlv_table.is_some() {
            let numbers = self.removed_flows.iter().chain(self.flows.iter().map(|it| &it.0));
            switch.transact(id, Target::Live, |transaction| {
                let old = numbers.filter_map(|number| rules.get(number).cloned());
                old.for_each(|rule| transaction.remove_restored(rule));
                transaction.keep_learned_flows();
                Ok(())
            })?;
        }
        self.transact(switch, id, rules, None)
    }

    fn transact(
        self,
        switch: &Switch,
        id: BridgeId,
        rules: &mut Rules,
        first: Option<FlowMod>,
    ) -> Result<()> {
        switch.transact(id, Target::Live, |transaction| {
            self.tlv_table.iter().try_for_each(|it| transaction.restore_tlv_table(it))?;
            first.into_iter().try_for_each(|flow| transaction.flow_mod(flow))?;
            let replaced = self.flows.iter().filter_map(|(number, _)| rules.get(number).cloned());
            replaced.for_each(|rule| transaction.remove_restored(rule));
            let removed = self.removed_flows.iter().filter(|number| {
                self.flows.binary_search_by_key(*number, |&(number, _)| number).is_err()
            });
            removed
                .filter_map(|it| rules.remove(it))
                .for_each(|it| transaction.remove_restored(it));

            for id in self.removed_meters {
                transaction.meter_mod(MeterMod::Delete(Some(id)))?;
            }
            for id in self.removed_groups {
                transaction.group_mod(GroupMod::Delete(Some(id)))?;
            }
            for (meter, past) in self.meters {
                transaction.restore_meter(meter, past)?;
            }
            for (group, past) in self.groups {
                transaction.restore_group(group, past)?;
            }
            for (number, flow) in self.flows {
                let serial = rules.get(&number).map(|old| old.serial);
                rules.insert(number, transaction.restore_flow(flow, serial)?);
            }
            transaction.keep_learned_flows();
            Ok(())
        })
    }
}

/// Adds the counters and ages in `records` to what was restored without them.
pub fn credit(switch: &Switch, id: BridgeId, records: gathered::Pipeline, rules: &Rules) {
    for (number, gathered::Flow { at, record, .. }) in records.flows {
        let flow = record.flow;
        if let Some(rule) = rules.get(&number) {
            rule.counters.credit(tally(flow.traffic), before(Time(at), flow.idle_age));
            rule.modified.advance(modified(&flow, Time(at)));
        }
    }
    let of_bridge = |bridge: &Bridge| (bridge.tables.meters.clone(), bridge.tables.groups.clone());
    let Ok((meters, groups)) = switch.read(|state| state.bridge(id).map(of_bridge)) else { return };
    for (id, record) in records.meters {
        if let Some((meter, record)) = meters.get(&MeterId(id)).zip(record) {
            meter
                .buckets
                .credit(tally(record.input), record.dropped_by_band.into_iter().map(tally));
        }
    }
    for (id, record) in records.groups {
        if let Some((group, record)) = groups.get(&GroupId(id)).zip(record) {
            group.counters.credit(tally(record.traffic), group.created);
            let buckets = group.bucket_counters.iter().zip(record.buckets);
            buckets.for_each(|(it, bucket)| it.credit(tally(bucket.traffic), group.created));
        }
    }
}

/// An age has only whole seconds, which would make a flow younger with each restart.
fn modified(flow: &format::Flow, at: Time) -> Time {
    let created = Time(flow.created).min(at);
    if (at - created).as_secs() == u64::from(flow.hard_age) {
        created
    } else {
        before(at, flow.hard_age)
    }
}

fn before(at: Time, seconds: u32) -> Time {
    Time(at.0.saturating_sub(Duration::from_secs(seconds.into()).as_nanos() as u64))
}

fn decode_tlv_table(records: Vec<format::TlvMapping>) -> Result<Vec<TlvMapping>> {
    let mappings = records.into_iter().map(decode_mapping).collect::<Result<_>>()?;
    Ok(TlvTable::default().changed(&TlvMod::Add(mappings), |_| false)?.mappings())
}

fn decode_mapping((class, kind, len, index): format::TlvMapping) -> Result<TlvMapping> {
    let index = index.into();
    match len.is_multiple_of(4) && len <= MAX_OPTION_LEN && index < TLV_FIELDS {
        true => Ok(TlvMapping { class, kind, len, index }),
        false => Err(invalid(format!("there is no tun_metadata{index} of {len} bytes"))),
    }
}

fn decode_meter(record: format::Meter) -> Result<(Meter, Past)> {
    let Request::MeterMod(MeterMod::Add(meter)) = wire::decode_request(&record.meter_mod)? else {
        return Err(invalid("a meter's message adds no meter"));
    };
    let parts = record.dropped_by_band.into_iter().map(tally).collect();
    Ok((meter, Past { created: Time(record.created), whole: tally(record.input), parts }))
}

fn decode_group(record: format::Group) -> Result<(Group, Past)> {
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
    Ok((group, Past { created: Time(record.created), whole: tally(record.traffic), parts }))
}

fn decode_flow(gathered::Flow { at, record, author }: gathered::Flow) -> Result<PastFlow> {
    let (format::NumberedFlow { is_learned, flow: record, .. }, at) = (record, Time(at));
    if record.table >= TABLE_COUNT {
        return Err(invalid(format!("there is no table {}", record.table)));
    }
    let (table, matches) = (Some(TableId(record.table)), Match::decode_nxm(&record.matches)?);
    let flow = FlowMod {
        command: FlowCommand::Add,
        actions: wire::decode_actions(&record.instructions, Owner::Flow(&matches))?,
        filter: FlowFilter { table, matches, ..FlowFilter::default() },
        priority: record.priority,
        cookie: Some(record.cookie),
        keeps_cookies: false,
        idle_timeout: record.idle_timeout,
        hard_timeout: record.hard_timeout,
        importance: record.importance,
        flags: FlowFlags::from_bits_truncate(record.flags),
    };
    Ok(PastFlow {
        flow,
        is_learned,
        author,
        created: Time(record.created).min(at),
        modified: modified(&record, at),
        used: before(at, record.idle_age),
        traffic: tally(record.traffic),
    })
}
