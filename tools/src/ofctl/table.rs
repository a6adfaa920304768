//! A switch's flows, as the changes that would add or delete them.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use vswitch_openflow::Version::{self, V10};
use vswitch_openflow::message::{
    FlowCommand, FlowEncoding, FlowFilter, FlowMod, FlowStats, FormatRequest, Request,
};
use vswitch_openflow::{Match, TableId};

use super::connection::Connection;
use super::reply::flows_in;
use super::switch::{NEWEST_FIRST, Switch};
use super::translate;

/// Every flow, in the connection's version.
pub fn flows(connection: &mut Connection) -> Result<Vec<FlowStats<'static>>> {
    if connection.codec.version == V10 {
        connection.set_dialect(FormatRequest::FlowFormat(FlowEncoding::Nxm))?;
    }
    Ok(flows_in(connection.ask(&Request::Flows(FlowFilter::default()))?.1))
}

/// Every flow, as faithfully as the switch can tell it, and the versions that may be spoken.
/// Only the newest version can tell all actions, and only the oldest all matches on a VLAN tag.
pub fn exact_flows(switch: &Switch) -> Result<(Vec<FlowMod>, Vec<Version>)> {
    let greeting = switch.greet()?;
    let versions = switch.versions(greeting.offered, &NEWEST_FIRST)?;
    let mut all: Vec<_> = flows(&mut greeting.agree(versions[0])?)?.iter().map(addition).collect();
    let needs_both = all.iter().any(|flow| translate::matches_vlan(&flow.filter.matches));
    if needs_both && versions[1..].contains(&V10) {
        let mut exact = HashMap::<_, VecDeque<_>>::new();
        for flow in flows(&mut switch.greet()?.agree(V10)?)? {
            let key =
                (flow.table, flow.priority, translate::through_oxm(&flow.matches).into_owned());
            exact.entry(key).or_default().push_back(flow.matches.into_owned());
        }
        for flow in &mut all {
            let key = (flow.table(), flow.priority, flow.filter.matches.clone());
            if let Some(matches) = exact.get_mut(&key).and_then(VecDeque::pop_front) {
                flow.filter.matches = matches;
            }
        }
    }
    Ok((all, versions))
}

pub fn addition(flow: &FlowStats) -> FlowMod {
    let FlowStats { table, priority, idle_timeout, hard_timeout, importance, flags, .. } = *flow;
    let matches = flow.matches.clone().into_owned();
    FlowMod {
        command: FlowCommand::Add,
        filter: FlowFilter { table: Some(table), matches, ..FlowFilter::default() },
        priority,
        cookie: Some(flow.cookie),
        keeps_cookies: false,
        idle_timeout,
        hard_timeout,
        importance,
        flags,
        actions: flow.actions.clone(),
    }
}

/// What tells a flow from the others of its bridge.
pub fn key(flow: &FlowMod) -> (TableId, u16, Match) {
    (flow.table(), flow.priority, flow.filter.matches.clone())
}

/// What deletes the flow that `addition` makes, and no other.
pub fn deletion(addition: &FlowMod) -> FlowMod {
    let (filter, priority) = (addition.filter.clone(), addition.priority);
    FlowMod { filter, priority, ..FlowMod::new(FlowCommand::DeleteStrict) }
}
