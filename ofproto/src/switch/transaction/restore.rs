//! Adding meters, groups and flows that have a past.

use std::time::Duration;

use vswitch_dataplane::Tally;
use vswitch_openflow::message::{
    Counts, FlowCommand, FlowFilter, FlowMod, FlowStats, Group, Meter, MeterMod,
};
use vswitch_openflow::{Error, ErrorCode};
use vswitch_packet::Time;
use vswitch_tables::groups::GroupEntry;
use vswitch_tables::rule::Rule;

use super::{Transaction, check};

/// The past of a meter or a group.
pub(crate) struct History {
    pub created: Time,
    pub whole: Tally,
    /// Of each band or bucket.
    pub parts: Vec<Tally>,
}

impl Transaction<'_> {
    pub fn restore_meters(&mut self, meters: Vec<(Meter, History)>) -> Result<(), Error> {
        for (meter, History { created, whole, parts }) in meters {
            let id = meter.id;
            self.meter_mod(MeterMod::Add(meter.clone()))?;
            self.put_meter(meter, created)?;
            self.meters[&id].buckets.credit(whole, parts);
        }
        Ok(())
    }

    /// Unlike a flow, a bucket does not keep its tunnel options in the TLV table, so it is taken
    /// even if they have gone.
    pub fn restore_groups(&mut self, groups: Vec<(Group, History)>) -> Result<(), Error> {
        for (mut group, History { created, whole, parts }) in groups {
            for bucket in &mut group.buckets {
                check::implemented(&bucket.actions)?;
                let _ = self.read(|_, tables| tables.flows.tlv.fit_actions(&mut bucket.actions));
            }
            let (id, entry) = (group.id, GroupEntry::new(group, created)?);
            entry.counters.credit(whole, created);
            entry.bucket_counters.iter().zip(parts).for_each(|(it, part)| it.credit(part, created));
            if self.groups.contains_key(&id) {
                return Err(ErrorCode::OFPGMFC_GROUP_EXISTS.because("a group is listed twice"));
            }
            self.stage_group(entry);
        }
        Ok(())
    }

    /// Replaces all flows with those that were dumped at `dumped`. They stood together then, so
    /// they are not checked against each other or against their tables' limits.
    pub fn restore_flows(&mut self, flows: Vec<FlowStats>, dumped: Time) -> Result<(), Error> {
        self.flow_mod(FlowMod::new(FlowCommand::Delete))?;
        flows.into_iter().try_for_each(|flow| self.restore_flow(flow, dumped))
    }

    fn restore_flow(&mut self, saved: FlowStats, dumped: Time) -> Result<(), Error> {
        let (table, matches) = (Some(saved.table), saved.matches.into_owned());
        let mut flow = FlowMod {
            command: FlowCommand::Add,
            filter: FlowFilter { table, matches, ..FlowFilter::default() },
            priority: saved.priority,
            cookie: Some(saved.cookie),
            idle_timeout: saved.idle_timeout,
            hard_timeout: saved.hard_timeout,
            importance: saved.importance,
            flags: saved.flags,
            actions: saved.actions,
        };
        self.check_actions(&mut flow.actions)?;
        let serial = self.read(|_, tables| {
            tables.flows.tlv.fit(&mut flow.filter.matches)?;
            match tables.flows.find_same(&flow, self.version) {
                Some(_) => Err(ErrorCode::OFPFMFC_OVERLAP.because("a flow is listed twice")),
                None => Ok(tables.flows.next_serial),
            }
        })?;
        let ago = |age: Duration| Time(dumped.0.saturating_sub(age.as_nanos() as u64));
        let seconds_ago = |age: Option<u32>| ago(Duration::from_secs(age.unwrap_or(0).into()));
        let rule = Rule::new(&flow, serial, self.version, ago(saved.duration));
        let Counts { packets, bytes } = saved.counts;
        rule.counters.credit(Tally { packets, bytes }, seconds_ago(saved.idle_age));
        rule.modified.advance(seconds_ago(saved.hard_age));
        self.add(rule);
        Ok(())
    }
}
