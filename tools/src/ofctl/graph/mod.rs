//! A bridge's pipeline as a graph: its tables and groups, and the jumps between them.

mod draw;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Serialize, Serializer};
use vswitch_openflow::message::{Counts, FlowStats, Group, GroupStats, Reply, Request};
use vswitch_openflow::text::Names;
use vswitch_openflow::{Action, GroupId, TableId, action};

use super::reply::groups_in;
use super::switch::{NEWEST_FIRST, Switch};
use super::table;
use crate::output::print_json;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// For Graphviz
    Dot,
    /// For Markdown pages
    Mermaid,
}

pub fn print(switch: &Switch, format: Format, out: &mut impl Write) -> Result<()> {
    let connection = &mut switch.connect_in(&NEWEST_FIRST)?;
    let flows = table::flows(connection)?;
    let groups = groups_in(connection.ask(&Request::Groups(None))?.1);
    let stats = |part| if let Reply::GroupStats(stats) = part { stats } else { Vec::new() };
    let stats = connection.ask(&Request::GroupStats(None))?.1.into_iter().flat_map(stats);
    let stats = stats.map(|stats| (stats.group, stats)).collect();

    let mut builder = Builder::default();
    flows.iter().for_each(|flow| builder.add_flow(flow));
    groups.iter().for_each(|group| builder.add_group(group, &stats));
    let graph = builder.finish(switch.names_unless_refused()?);
    match format {
        _ if switch.context.json => print_json(&graph, out),
        Format::Dot => Ok(draw::dot(&graph, out)?),
        Format::Mermaid => Ok(draw::mermaid(&graph, out)?),
    }
}

#[derive(Serialize)]
struct Graph {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Serialize)]
struct Node {
    id: Place,
    /// A table's name, or a group's type.
    name: Option<String>,
    #[serde(flatten)]
    load: Load,
}

#[derive(Serialize)]
struct Edge {
    from: Place,
    to: Place,
    by: Jump,
    #[serde(flatten)]
    load: Load,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Table(TableId),
    Group(GroupId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Jump {
    GotoTable,
    Resubmit,
    Ct,
    Group,
}

/// Some flows or buckets, and the traffic that they have met.
#[derive(Clone, Copy, Default, Serialize)]
struct Load {
    entries: usize,
    packets: u64,
    bytes: u64,
}

impl Load {
    fn add(&mut self, counts: Counts) {
        // All ones is how a switch says that it does not count.
        let known = |count| if count == u64::MAX { 0 } else { count };
        self.entries += 1;
        self.packets = self.packets.saturating_add(known(counts.packets));
        self.bytes = self.bytes.saturating_add(known(counts.bytes));
    }
}

#[derive(Default)]
struct Builder {
    nodes: BTreeMap<Place, Load>,
    edges: BTreeMap<(Place, Place, Jump), Load>,
    group_types: BTreeMap<GroupId, &'static str>,
}

impl Builder {
    fn add_flow(&mut self, flow: &FlowStats) {
        self.nodes.entry(Place::Table(flow.table)).or_default().add(flow.counts);
        self.add_jumps(Place::Table(flow.table), &flow.actions, flow.counts);
    }

    fn add_group(&mut self, group: &Group, stats: &BTreeMap<GroupId, GroupStats>) {
        let (place, stats) = (Place::Group(group.id), stats.get(&group.id));
        let mut load = Load::default();
        load.add(stats.map(|stats| stats.counts).unwrap_or_default());
        self.nodes.insert(place, Load { entries: group.buckets.len(), ..load });
        self.group_types.insert(group.id, group.kind.name());
        for (index, bucket) in group.buckets.iter().enumerate() {
            let counts = stats.and_then(|stats| stats.buckets.get(index));
            self.add_jumps(place, &bucket.actions, counts.copied().unwrap_or_default());
        }
    }

    fn add_jumps(&mut self, from: Place, actions: &[Action], counts: Counts) {
        let jumps: BTreeSet<_> = action::walk(actions).filter_map(|it| jump(from, it)).collect();
        for (to, by) in jumps {
            self.nodes.entry(to).or_default();
            self.edges.entry((from, to, by)).or_default().add(counts);
        }
    }

    fn finish(self, names: Option<&Names>) -> Graph {
        let name = |place| match place {
            Place::Table(table) => names?.table_name(table),
            Place::Group(group) => self.group_types.get(&group).copied(),
        };
        let node = |(&id, &load)| Node { id, name: name(id).map(String::from), load };
        let edge = |(&(from, to, by), &load)| Edge { from, to, by, load };
        Graph {
            nodes: self.nodes.iter().map(node).collect(),
            edges: self.edges.iter().map(edge).collect(),
        }
    }
}

/// Where an action at `from` leads.
fn jump(from: Place, action: &Action) -> Option<(Place, Jump)> {
    Some(match *action {
        Action::GotoTable(table) => (Place::Table(table), Jump::GotoTable),
        Action::Resubmit { table: Some(table), .. } => (Place::Table(table), Jump::Resubmit),
        // In a bucket, the current table is that of whichever flow used the group.
        Action::Resubmit { .. } if matches!(from, Place::Table(_)) => (from, Jump::Resubmit),
        Action::Ct(ref ct) => (Place::Table(ct.table?), Jump::Ct),
        Action::Group(group) => (Place::Group(group), Jump::Group),
        _ => return None,
    })
}

/// An identifier in every format.
impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Table(table) => write!(out, "table{}", table.0),
            Self::Group(group) => write!(out, "group{}", group.0),
        }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Jump {
    fn name(self) -> &'static str {
        ["goto_table", "resubmit", "ct", "group"][self as usize]
    }
}

impl Serialize for Jump {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
