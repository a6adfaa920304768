//! Taking back a load that failed halfway, where no bundle could carry it.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use vswitch_openflow::Version::V10;
use vswitch_openflow::message::{Change, FlowMod, FormatRequest, Group, GroupMod, Request};
use vswitch_openflow::{GroupId, Match, TableId};

use super::connection::Connection;
use super::reply::groups_in;
use super::switch::{NEWEST_FIRST, Switch};
use super::{table, translate};

/// A bridge's flows, as the additions that would make them again, and its groups.
pub struct Snapshot {
    connection: Connection,
    flows: HashMap<(TableId, u16, Match), FlowMod>,
    groups: BTreeMap<GroupId, Group>,
}

impl Snapshot {
    pub fn take(switch: &Switch) -> Result<Self> {
        let mut connection = switch.connect_in(&NEWEST_FIRST)?;
        if connection.codec.version == V10 {
            connection.set_dialect(FormatRequest::FlowModTableId(true))?;
        }
        let flows = table::flows(&mut connection)?;
        let flows = flows.iter().map(table::addition);
        let groups = groups_in(connection.ask(&Request::Groups(None))?.1);
        Ok(Self {
            connection,
            flows: flows.map(|flow| (table::key(&flow), flow)).collect(),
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
        let codec = now.connection.codec;
        let changes = [self.lost_in(&now), now.added_since(&self, applied)].concat();
        let changes = changes.into_iter().flat_map(|change| translate::fit(change, &codec));
        now.connection.order(changes.map(Request::Change))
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
        let flows = new_flows.filter(|((.., matches), _)| our_matches.contains(matches));
        let flows = flows.map(|(_, flow)| Change::Flow(table::deletion(flow)));
        let groups = our_groups.into_iter().filter(|id| !earlier.groups.contains_key(id));
        flows.chain(groups.map(|id| Change::Group(GroupMod::Delete(Some(id))))).collect()
    }
}
