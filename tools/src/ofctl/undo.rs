//! Taking back a load that failed halfway, where no bundle could carry it.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use vswitch_openflow::Version::{V10, V13, V14, V15};
use vswitch_openflow::message::{
    Change, Dialect, FlowCommand, FlowEncoding, FlowFilter, FlowMod, FlowStats, Group, GroupMod,
    Request,
};
use vswitch_openflow::{GroupId, Match, TableId};

use super::connection::Connection;
use super::dump::{flows_in, groups_in};
use super::switch::Switch;
use super::translate;

/// A bridge's flows, as the additions that would make them again, and its groups.
pub struct Snapshot {
    connection: Connection,
    flows: HashMap<(TableId, u16, Match), FlowMod>,
    groups: BTreeMap<GroupId, Group>,
}

impl Snapshot {
    pub fn take(switch: &Switch) -> Result<Self> {
        let mut connection = switch.connect_in(&[V15, V14, V13, V10])?;
        if connection.codec.version == V10 {
            connection.set_dialect(Dialect::FlowFormat(FlowEncoding::Nxm))?;
            connection.set_dialect(Dialect::FlowModTableId(true))?;
        }
        let flows = flows_in(connection.ask(&Request::Flows(FlowFilter::default()))?.1);
        let flows = flows.into_iter().map(addition);
        let key = |flow: &FlowMod| (flow.table(), flow.priority, flow.filter.matches.clone());
        let groups = groups_in(connection.ask(&Request::Groups(None))?.1);
        Ok(Self {
            connection,
            flows: flows.map(|flow| (key(&flow), flow)).collect(),
            groups: groups.into_iter().map(|group| (group.id, group)).collect(),
        })
    }

    /// Puts back what has gone or changed, and deletes what `applied` added.
    pub fn restore<'a>(
        self,
        switch: &Switch,
        applied: impl Iterator<Item = &'a Change>,
    ) -> Result<()> {
        let mut now = Self::take(switch)?;
        let (codec, mut messages) = (now.connection.codec, Vec::new());
        let changes = [self.lost_in(&now), now.added_since(&self, applied)].concat();
        for change in changes.into_iter().flat_map(|change| translate::fit(change, &codec)) {
            codec.encode_change(now.connection.next_xid(), &change, &mut messages)?;
        }
        match now.connection.pipeline(messages, &Request::Barrier)?.first() {
            Some((_, error)) => bail!("the switch said {error}"),
            None => Ok(()),
        }
    }

    fn lost_in(&self, later: &Self) -> Vec<Change> {
        let groups =
            self.groups.values().filter(|group| later.groups.get(&group.id) != Some(group));
        let flows = self.flows.iter().filter(|(key, flow)| later.flows.get(key) != Some(flow));
        let groups = groups.map(|group| Change::Group(GroupMod::AddOrModify(group.clone())));
        groups.chain(flows.map(|(_, flow)| Change::Flow(flow.clone()))).collect()
    }

    /// Deletions of what is new, sparing whatever somebody else has added meanwhile.
    fn added_since<'a>(
        &self,
        earlier: &Self,
        applied: impl Iterator<Item = &'a Change>,
    ) -> Vec<Change> {
        let (mut our_matches, mut our_groups) = (HashSet::new(), HashSet::new());
        for change in applied {
            match change {
                Change::Flow(flow) => our_matches.extend([&flow.filter.matches]),
                Change::Group(group) => our_groups.extend(group.group()),
                Change::Port(_) | Change::PacketOut(_) => {}
            }
        }
        let new_flows = self.flows.iter().filter(|(key, _)| !earlier.flows.contains_key(key));
        let flows = new_flows.filter(|((.., matches), _)| our_matches.contains(matches)).map(
            |(_, flow)| {
                let FlowMod { filter, priority, .. } = flow.clone();
                Change::Flow(FlowMod {
                    filter,
                    priority,
                    ..FlowMod::new(FlowCommand::DeleteStrict)
                })
            },
        );
        let groups = our_groups.into_iter().filter(|id| !earlier.groups.contains_key(id));
        flows.chain(groups.map(|id| Change::Group(GroupMod::Delete(Some(id))))).collect()
    }
}

fn addition(flow: FlowStats) -> FlowMod {
    let FlowStats { table, priority, idle_timeout, hard_timeout, importance, flags, .. } = flow;
    let matches = flow.matches.into_owned();
    FlowMod {
        command: FlowCommand::Add,
        filter: FlowFilter { table: Some(table), matches, ..FlowFilter::default() },
        priority,
        cookie: Some(flow.cookie),
        idle_timeout,
        hard_timeout,
        importance,
        flags,
        actions: flow.actions,
    }
}
