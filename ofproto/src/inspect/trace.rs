//! `ofproto/trace`: the real translator, watched, through every pass. Nothing is counted or forwarded.
//!
//! As in OVS, a trace that has a packet also learns from it, tracks it, and sends it to controllers.

use std::collections::VecDeque;
use std::fmt::Write;

use vswitch_dataplane::{DpPort, Engine, MAX_PASSES};
use vswitch_openflow::text::Span;
use vswitch_openflow::{Error, Match, Names, OfPort, ParseError, TableId, Version, action, layout};
use vswitch_packet::key::{self, CtState};
use vswitch_packet::{Bits, Key, Packet, Pool};
use vswitch_pipeline::model::{Bridge, NoSuchBridge, PortRef, State};
use vswitch_pipeline::translate::{
    Continuation, Credit, Note, Outcome, ResumeAt, Scene, Translation, assemble, receiver,
    translate,
};

use super::compose::Payload;
use super::datapath_flow::{DatapathFlow, key_of};
use super::simulate;
use super::steps::Depths;
use crate::Switch;
use crate::switch::apply_fields;
use crate::text::datapath::Printer;
use crate::text::describe::{Namer, describe, pipeline_flow};
use crate::text::fields::{ct_flags, parse_ct_flags};

#[derive(Debug, Default)]
pub struct TraceRequest<'a> {
    /// With `None`, the flow is in the datapath's syntax, and its port says which bridge it meets.
    pub bridge: Option<&'a str>,
    /// In `ovs-ofctl`'s syntax, or in the datapath's.
    pub flow: &'a str,
    pub packet: TracedPacket<'a>,
    /// What each `ct` with a table is to answer, such as `trk,est`; after these, `trk,new`.
    pub ct_next: Vec<&'a str>,
    /// What is done in the place of the flow tables, as by a packet-out.
    pub actions: Option<&'a str>,
    pub by_name: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum TracedPacket<'a> {
    #[default]
    None,
    /// One that is made up to have the flow's fields.
    Generated(Payload<'a>),
    /// Of the flow, only what is not in its headers counts.
    Given(&'a [u8]),
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Bridge(#[from] NoSuchBridge),
    #[error("bad flow at column {}: {}", .0.offset + 1, .0.message)]
    Syntax(ParseError),
    #[error("bad flow: {0}")]
    Flow(#[from] Error),
    #[error("{0:?} is not a list of ct_state flags")]
    CtState(String),
}

pub fn trace(switch: &Switch, request: &TraceRequest) -> Result<String, TraceError> {
    let (text, passes) = switch.read(|state| trace_in(switch, state, request))?;
    for (outcome, packet) in passes {
        let mut translation = switch.accept(outcome, switch.now());
        translation.actions = simulate::without_outputs(translation.actions);
        translation
            .record
            .credits
            .retain(|it| matches!(it, Credit::Relearn(_) | Credit::FinTimeout { .. }));
        Engine::new(switch.dataplane(), switch, 0).inject(DpPort::NONE, translation, packet);
    }
    switch.finish_learning();
    Ok(text)
}

/// Those that have a real packet, and have yet to have their effects.
type Passes = Vec<(Outcome, Box<Packet>)>;

fn trace_in(
    switch: &Switch,
    state: &State,
    request: &TraceRequest,
) -> Result<(String, Passes), TraceError> {
    let parse_verdict = |&text: &&str| {
        parse_ct_flags(text).map(|it| it | CtState::TRACKED).ok_or(TraceError::CtState(text.into()))
    };
    let mut verdicts =
        request.ct_next.iter().map(parse_verdict).collect::<Result<VecDeque<_>, _>>()?;
    let (mut report, mut namer) = (Report::default(), Namer::new(state, switch.now()));
    let (bridge, fields, mut flow) = read_flow(switch, state, request, &mut namer)?;
    if flow.is_later_pass {
        report.line(0, format_args!("This is a later pass, so the packet is traced from its arrival, with the fields that the flow has.\n"));
        verdicts.extend(
            Some(CtState::from_bits_retain(flow.key.get(key::CT_STATE) as u8))
                .filter(|it| !it.is_empty()),
        );
        flow.key.0[..key::CT_WORDS.end].fill(0);
    }
    let (start, packet) = beginning(switch, bridge, request, &fields, &flow, namer.names(bridge))?;

    let (mut passes, mut numbered, mut done) =
        (VecDeque::from([(0, start, packet)]), 0, Passes::new());
    let no_names = Names::default();
    while let Some((number, continuation, packet)) = passes.pop_front() {
        let bridge = state.bridge(continuation.bridge)?;
        let names = if request.by_name { namer.names(bridge).clone() } else { no_names.clone() };
        report.begin(number, bridge, &continuation, &packet, &names);
        let mut observer = |scene: Scene, note: Note| {
            let names = if request.by_name { namer.names(scene.bridge) } else { &no_names };
            report.note(scene, note, names);
        };
        let outcome =
            translate(state, DpPort::NONE, Some(&continuation), &packet, Some(&mut observer));
        let Translation { actions, children, mask, .. } = &outcome.translation;
        let numbers: Vec<_> = (1..=children.len()).map(|child| numbered + child).collect();
        numbered += children.len();
        let printer =
            Printer { names: request.by_name.then(|| &**switch.dataplane()), children: &numbers };
        report.end(number, mask, &printer.actions(actions, &packet.key), &names);
        if let Some(limit) = outcome.limit {
            report.line(0, format_args!("Translation failed ({}), packet is dropped.", limit.name));
        }

        let mut verdict = || verdicts.pop_front().unwrap_or(CtState::TRACKED | CtState::NEW);
        let mut next_pass = |child: usize, packet| {
            if numbers[child] <= MAX_PASSES as usize {
                passes.push_back((numbers[child], children[child].clone(), packet));
            }
        };
        simulate::follow(actions, &packet, &mut verdict, &mut next_pass);
        done.extend((packet.frame_len() > 0).then_some((outcome, packet)));
    }
    Ok((report.text, done))
}

/// The bridge, the fields that OpenFlow names, and the packet's key.
fn read_flow<'a, 'r>(
    switch: &Switch,
    state: &'a State,
    request: &TraceRequest<'r>,
    namer: &mut Namer,
) -> Result<(&'a Bridge, Match, DatapathFlow<'r>), TraceError> {
    let named = request.bridge.map(|name| state.named(name)).transpose()?;
    if let Some(bridge) = named.filter(|_| !DatapathFlow::is_syntax_of(request.flow)) {
        let fields = Match::parse(request.flow, namer.names(bridge)).map_err(TraceError::Syntax)?;
        let flow = DatapathFlow { key: key_of(&fields), ..DatapathFlow::default() };
        return Ok((bridge, fields, flow));
    }
    let flow = DatapathFlow::parse(request.flow).map_err(TraceError::Syntax)?;
    let input = flow.input.unwrap_or(Span::from(""));
    let unknown = || TraceError::Syntax(input.error("in_port() must name a port of the datapath"));
    let (bridge, port) = input_port(switch, state, &input, &flow.key).ok_or_else(unknown)?;
    let mut fields = Match::default();
    fields.set(layout::IN_PORT, port.0.into(), u128::MAX);
    Ok((state.bridge(bridge)?, fields, flow))
}

fn input_port(switch: &Switch, state: &State, name: &str, key: &Key) -> Option<PortRef> {
    let ports = switch.dataplane().ports();
    let port = ports.iter().find(|it| it.name == name || name.parse() == Ok(it.number.0));
    port.and_then(|port| receiver(state, port.number, key))
        .or_else(|| state.directory.by_name.get(name).copied())
}

fn beginning(
    switch: &Switch,
    bridge: &Bridge,
    request: &TraceRequest,
    fields: &Match,
    flow: &DatapathFlow,
    names: &Names,
) -> Result<(Continuation, Box<Packet>), TraceError> {
    let mut packet = match request.packet {
        TracedPacket::None => Pool::default().take(0),
        TracedPacket::Generated(payload) => flow.compose(payload),
        TracedPacket::Given(frame) => Pool::default().copy_in(frame),
    };
    packet.extract(switch.dataplane().vlan_limit());
    let words = if packet.frame_len() > 0 { key::HEADER_WORDS.start } else { key::WORDS };
    packet.key.0[..words]
        .copy_from_slice(&flow.key_within(switch.dataplane().vlan_limit()).0[..words]);
    let mut start = match request.actions {
        None => Continuation::arriving(bridge.id, OfPort::ANY, ResumeAt::Arrival),
        Some(text) => {
            let mut actions = action::parse(text, names).map_err(TraceError::Syntax)?;
            action::check_list(&actions)?;
            action::fit_tunnel_options(&mut actions, &|index| {
                bridge.tables.flows.tlv.field(index).map(|it| it.size())
            })?;
            action::check(&mut actions, fields, TableId::ALL, Version::V10)?;
            Continuation::performing(bridge.id, OfPort::ANY, actions)
        }
    };
    apply_fields(fields, 0..0, &bridge.tables.flows.tlv, &mut packet, &mut start.pipeline)?;
    Ok((start, packet))
}

#[derive(Default)]
struct Report {
    text: String,
    /// The flow as the pass began, and as it ended.
    first: layout::Flow,
    last: layout::Flow,
    depths: Depths,
    /// The link protocol that has taken the frame.
    taken_by: Option<&'static str>,
}

impl Report {
    fn begin(
        &mut self,
        number: usize,
        bridge: &Bridge,
        continuation: &Continuation,
        packet: &Packet,
        names: &Names,
    ) {
        if number != 0 {
            let rule = "=".repeat(79);
            let cause = match continuation.resume_at {
                ResumeAt::Table(_) => {
                    let state =
                        ct_flags(CtState::from_bits_retain(packet.key.get(key::CT_STATE) as u8));
                    format!(
                        " - resume conntrack with ct_state={state} (use --ct-next to customize)"
                    )
                }
                _ => String::new(),
            };
            self.line(0, format_args!("\n{rule}\nrecirc({number:#x}){cause}\n{rule}\n"));
        }
        self.first =
            pipeline_flow(&assemble(packet, &continuation.pipeline, &bridge.tables.flows.tlv).0);
        self.line(0, format_args!("Flow: {}", describe(&self.first, names)));
    }

    fn note(&mut self, scene: Scene, note: Note, names: &Names) {
        let indent = 4 * self.depths.of(scene.nesting, &note);
        match note {
            Note::Bridge => {
                let title = format!("bridge({:?})", scene.bridge.spec.name);
                self.line(0, format_args!("\n{title}\n{}", "-".repeat(title.len())));
            }
            Note::Lookup(TableId(table), rule, _) => {
                let Some(rule) = rule else {
                    self.line(indent, format_args!("{table:2}. No match."));
                    return self.line(indent + 4, format_args!("drop"));
                };
                let matches = if rule.matches.is_empty() {
                    String::new()
                } else {
                    format!("{}, ", rule.matches.display(names))
                };
                let cookie = if rule.cookie == 0 {
                    String::new()
                } else {
                    format!(", cookie {:#x}", rule.cookie)
                };
                self.line(
                    indent,
                    format_args!("{table:2}. {matches}priority {}{cookie}", rule.priority),
                );
                if rule.actions.is_empty() {
                    self.line(indent + 4, format_args!("drop"));
                }
            }
            Note::Fragment(TableId(table)) => {
                let cause = "Packets are IP fragments and the fragment handling mode is";
                self.line(indent, format_args!("{table:2}. {cause} \"drop\"."));
            }
            Note::Diverted(protocol) => self.taken_by = Some(protocol),
            Note::Action(action) => {
                self.line(indent + 4, format_args!("{}", action.display(names)));
            }
            Note::Remark(remark) => self.line(indent + 5, format_args!("-> {remark}")),
            Note::End => self.last = pipeline_flow(&scene.flow.0),
            Note::Done | Note::Tunnel(_) => {}
        }
    }

    fn end(&mut self, number: usize, mask: &Key, actions: &str, names: &Names) {
        let last =
            if self.last == self.first { "unchanged".into() } else { describe(&self.last, names) };
        let mut megaflow = Match::default();
        for (word, &mask) in mask.0.iter().enumerate() {
            megaflow.set(Bits::new(word, 0, 64), self.first.0[word].into(), mask.into());
        }
        megaflow.set(key::BRANCH, 0, 0);
        megaflow.set(layout::IN_PORT, self.first.get(layout::IN_PORT), u128::MAX);
        let megaflow = megaflow.display(names).to_string();
        let number = if number == 0 { "0".into() } else { format!("{number:#x}") };
        self.line(
            0,
            format_args!("\nFinal flow: {last}\nMegaflow: recirc_id={number},eth,{megaflow}"),
        );
        self.line(0, format_args!("Datapath actions: {actions}"));
        if let Some(protocol) = self.taken_by.take() {
            self.line(
                0,
                format_args!("This flow is handled by the userspace slow path because it:"),
            );
            self.line(2, format_args!("- Consists of {protocol} packets."));
        }
    }

    fn line(&mut self, indent: usize, text: std::fmt::Arguments) {
        writeln!(self.text, "{:indent$}{text}", "").expect("a string has room");
    }
}
