//! `ofproto/trace`: the real translator, watched, through every pass. Nothing is counted or learned.

use std::collections::VecDeque;
use std::fmt::Write;

use vswitch_dataplane::{DpPort, MAX_PASSES};
use vswitch_openflow::{Error, Match, Names, OfPort, ParseError, TableId, layout};
use vswitch_packet::key::{self, CtState};
use vswitch_packet::{Bits, Packet, Pool, VlanLimit};
use vswitch_pipeline::model::{Bridge, NoSuchBridge, State};
use vswitch_pipeline::translate::{
    Continuation, Note, ResumeAt, Scene, Translation, assemble, translate,
};

use super::describe::{Namer, describe, pipeline_flow};
use super::fields::{ct_flags, parse_ct_flags};
use super::steps::Depths;
use super::{datapath, simulate};
use crate::Switch;
use crate::switch::apply_fields;

#[derive(Debug, Default)]
pub struct TraceRequest<'a> {
    pub bridge: &'a str,
    /// In `ovs-ofctl`'s syntax. With a `packet`, only what is not in its headers counts.
    pub flow: &'a str,
    pub packet: Option<&'a [u8]>,
    /// What each `ct` with a table is to answer, such as `trk,est`; after these, `trk,new`.
    pub ct_next: Vec<&'a str>,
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
    switch.read(|state| trace_in(state, switch.dataplane().vlan_limit(), request))
}

fn trace_in(
    state: &State,
    vlan_limit: VlanLimit,
    request: &TraceRequest,
) -> Result<String, TraceError> {
    let bridge = state.named(request.bridge)?;
    let fields =
        Match::parse(request.flow, Namer::new(state).names(bridge)).map_err(TraceError::Syntax)?;
    let verdicts = request.ct_next.iter().map(|&text| {
        parse_ct_flags(text)
            .map(|state| state | CtState::TRACKED)
            .ok_or(TraceError::CtState(text.into()))
    });
    let mut verdicts = verdicts.collect::<Result<VecDeque<_>, _>>()?;

    let mut packet = Pool::default().copy_in(request.packet.unwrap_or_default());
    packet.extract(vlan_limit);
    let mut start = Continuation::arriving(bridge.id, OfPort::ANY, ResumeAt::Arrival);
    let words = if request.packet.is_some() { 0..key::HEADER_WORDS.start } else { 0..key::WORDS };
    apply_fields(&fields, words, &bridge.tables.flows.tlv, &mut packet, &mut start.pipeline)?;

    let mut report = Report::default();
    let (mut passes, mut numbered) = (VecDeque::from([(0, start, packet)]), 0);
    while let Some((number, continuation, packet)) = passes.pop_front() {
        report.begin(number, state.bridge(continuation.bridge)?, &continuation, &packet);
        let mut observer = |scene: Scene, note: Note| report.note(scene, note);
        let outcome =
            translate(state, DpPort::NONE, Some(&continuation), &packet, Some(&mut observer));
        let Translation { actions, children, mask, .. } = outcome.translation;
        let numbers: Vec<_> = (1..=children.len()).map(|child| numbered + child).collect();
        numbered += children.len();
        report.end(number, &mask.0, &datapath::actions(&actions, &packet.key, &numbers));

        let mut verdict = || verdicts.pop_front().unwrap_or(CtState::TRACKED | CtState::NEW);
        let mut next_pass = |child: usize, packet| {
            if numbers[child] <= MAX_PASSES as usize {
                passes.push_back((numbers[child], children[child].clone(), packet));
            }
        };
        simulate::follow(&actions, &packet, &mut verdict, &mut next_pass);
    }
    Ok(report.text)
}

#[derive(Default)]
struct Report {
    text: String,
    /// The flow as the pass began, and as it ended.
    first: layout::Flow,
    last: layout::Flow,
    depths: Depths,
}

impl Report {
    fn begin(
        &mut self,
        number: usize,
        bridge: &Bridge,
        continuation: &Continuation,
        packet: &Packet,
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
        self.line(0, format_args!("Flow: {}", describe(&self.first, &Names::default())));
    }

    fn note(&mut self, scene: Scene, note: Note) {
        let (indent, numbers) = (4 * self.depths.of(scene.nesting, &note), Names::default());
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
                    format!("{}, ", rule.matches.display(&numbers))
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
            Note::Action(action) => {
                self.line(indent + 4, format_args!("{}", action.display(&numbers)));
            }
            Note::Remark(remark) => self.line(indent + 5, format_args!("-> {remark}")),
            Note::End => self.last = pipeline_flow(&scene.flow.0),
            Note::Done | Note::Tunnel(_) => {}
        }
    }

    fn end(&mut self, number: usize, mask: &[u64], actions: &str) {
        let last = if self.last == self.first {
            "unchanged".into()
        } else {
            describe(&self.last, &Names::default())
        };
        let mut megaflow = Match::default();
        for (word, &mask) in mask.iter().enumerate() {
            megaflow.set(Bits::new(word, 0, 64), self.first.0[word].into(), mask.into());
        }
        megaflow.set(key::BRANCH, 0, 0);
        megaflow.set(layout::IN_PORT, self.first.get(layout::IN_PORT), u128::MAX);
        let megaflow = megaflow.display(&Names::default()).to_string();
        let number = if number == 0 { "0".into() } else { format!("{number:#x}") };
        self.line(
            0,
            format_args!("\nFinal flow: {last}\nMegaflow: recirc_id={number},eth,{megaflow}"),
        );
        self.line(0, format_args!("Datapath actions: {actions}"));
    }

    fn line(&mut self, indent: usize, text: std::fmt::Arguments) {
        writeln!(self.text, "{:indent$}{text}", "").expect("a string has room");
    }
}
