//! Megaflows and flows, a line for each, as `ovs-appctl` lists them.

use std::collections::HashSet;

use vswitch_dataplane::{DpPort, Megaflow};
use vswitch_openflow::message::FlowFilter;
use vswitch_openflow::{Match, Names, TableId, action, layout};
use vswitch_pipeline::InterfaceKind;
use vswitch_pipeline::model::{Interface, State};
use vswitch_tables::rule::Rule;

use super::trace::TraceError;
use crate::Switch;
use crate::switch::Target;
use crate::text::datapath::Printer;
use crate::text::fields;

#[derive(Debug, Default)]
pub struct MegaflowQuery<'a> {
    /// Only those for the packets that come in by its ports.
    pub bridge: Option<&'a str>,
    /// Only those that have these fields, in `ovs-ofctl`'s syntax but with the datapath's ports.
    pub filter: &'a str,
    pub by_name: bool,
}

/// Each poll thread's cache entries, as lines of `dpctl/dump-flows`.
pub fn megaflows(switch: &Switch, query: &MegaflowQuery) -> Result<Vec<Vec<String>>, TraceError> {
    let inputs =
        query.bridge.map(|name| switch.read(|state| inputs_of(state, name))).transpose()?;
    let mut names = Names::default();
    switch
        .dataplane()
        .ports()
        .iter()
        .for_each(|it| names.add_port(vswitch_openflow::OfPort(it.number.0), &it.name));
    let filter = Match::parse(query.filter, &names).map_err(TraceError::Syntax)?;
    let is_wanted = |flow: &Megaflow| {
        inputs.as_ref().is_none_or(|it| it.contains(&flow.input)) && passes(flow, &filter)
    };
    let lines = |flows: Vec<_>| {
        flows.into_iter().filter(is_wanted).map(|it| line(switch, &it, query.by_name)).collect()
    };
    Ok(switch.dataplane().megaflows().into_iter().map(lines).collect())
}

fn inputs_of(state: &State, bridge: &str) -> Result<HashSet<DpPort>, TraceError> {
    let input = |interface: &Interface| match &interface.spec.kind {
        InterfaceKind::Tunnel(tunnel) => Some(tunnel.port),
        _ => interface.device(),
    };
    Ok(state.named(bridge)?.ports.interfaces().filter_map(input).collect())
}

fn passes(megaflow: &Megaflow, filter: &Match) -> bool {
    let mut flow = layout::Flow::ZERO;
    flow.0
        .iter_mut()
        .zip(megaflow.key.0.iter().zip(megaflow.mask.0))
        .for_each(|(word, (value, mask))| *word = value & mask);
    flow.set(layout::IN_PORT, megaflow.input.0.into());
    filter.terms().iter().all(|term| flow.0[usize::from(term.word)] & term.mask == term.value)
}

fn line(switch: &Switch, flow: &Megaflow, by_name: bool) -> String {
    // A first pass is number 0.
    let table = flow.table.map_or("0".into(), |table| format!("{:#x}", table + 1));
    let children = &Vec::from_iter(flow.children.iter().map(|child| child + 1));
    let printer = Printer { names: by_name.then(|| &**switch.dataplane()), children };
    format!(
        "recirc_id({table}),in_port({}),{}, packets:{}, bytes:{}, used:{:.3}s, actions:{}",
        printer.port(flow.input),
        fields::megaflow(&flow.key, &flow.mask),
        flow.tally.packets,
        flow.tally.bytes,
        (switch.now() - flow.used).as_secs_f64(),
        printer.actions(&flow.actions, &flow.key),
    )
}

/// The flows that a bridge's packets meet, as `bridge/dump-flows` prints them.
pub fn bridge_flows(switch: &Switch, bridge: &str) -> Result<String, TraceError> {
    let id = switch.read(|state| state.named(bridge).map(|it| it.id))?;
    switch.dataplane().sync();
    let (now, names) = (switch.now(), &Names::default());
    let line = |rule: &Rule| {
        let table = if rule.table == TableId(0) {
            String::new()
        } else {
            format!("table_id={}, ", rule.table.0)
        };
        let (counts, matches) = (rule.counters.counts(), rule.matches.unpack());
        format!(
            "{table}duration={}s, n_packets={}, n_bytes={}, {},actions={}\n",
            (now - rule.created).as_secs(),
            counts.packets,
            counts.bytes,
            matches.display_with_priority(rule.priority, names),
            action::display(&rule.actions, names),
        )
    };
    Ok(switch
        .select(id, Target::Live, &FlowFilter::default())?
        .iter()
        .map(|rule| line(rule))
        .collect())
}
