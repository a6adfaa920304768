//! `ofproto/trace`: the real translator, watched, through every pass. Nothing is counted or learned.

use std::collections::VecDeque;
use std::fmt::Write;

use vswitch_dataplane::{DpPort, MAX_PASSES, Translation};
use vswitch_openflow::{Error, Field, Match, Names, OfPort, ParseError, TableId, layout};
use vswitch_packet::key::{self, CtState, eth_type};
use vswitch_packet::{Bits, Packet, Pool};

use super::fields::{ct_flags, parse_ct_flags};
use super::{datapath, rehearsal};
use crate::bridge::Bridge;
use crate::packet_io::apply_fields;
use crate::translate::{First, Frozen, Note, assemble, translate};
use crate::{NoSuchBridge, Switch};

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

impl Switch {
    pub fn trace(&self, request: &TraceRequest) -> Result<String, TraceError> {
        let state = self.state.read();
        let neighbours = self.neighbours.read();
        let bridge = state.named(request.bridge)?;
        let fields = Match::parse(request.flow, &names(bridge)).map_err(TraceError::Syntax)?;
        let verdicts = request.ct_next.iter().map(|&text| {
            parse_ct_flags(text)
                .map(|state| state | CtState::TRACKED)
                .ok_or(TraceError::CtState(text.into()))
        });
        let mut verdicts = verdicts.collect::<Result<VecDeque<_>, _>>()?;

        let mut packet = Pool::default().copy_in(request.packet.unwrap_or_default());
        packet.extract(self.dataplane.vlan_limit());
        let mut start = Frozen::arriving(bridge.id, OfPort::ANY, First::Arrival);
        let words =
            if request.packet.is_some() { 0..key::HEADER_WORDS.start } else { 0..key::WORDS };
        apply_fields(&fields, words, &bridge.flows.tlv, &mut packet, &mut start.pipeline)?;

        let mut report = Report::default();
        let (mut passes, mut numbered) = (VecDeque::from([(0, start, packet)]), 0);
        while let Some((number, frozen, packet)) =
            passes.pop_front().filter(|pass| pass.0 <= MAX_PASSES as usize)
        {
            report.begin(number, state.bridge(frozen.bridge)?, &frozen, &packet);
            let mut observer = |nesting, note: Note| report.note(nesting, note);
            let outcome = translate(
                (&state, &neighbours),
                DpPort::NONE,
                Some(&frozen),
                &packet,
                Some(&mut observer),
            );
            let Translation { actions, children, mask, .. } = outcome.translation;
            let numbers: Vec<_> = (1..=children.len()).map(|child| numbered + child).collect();
            numbered += children.len();
            report.end(number, &mask.0, &datapath::actions(&actions, &packet.key, &numbers));

            let mut verdict = || verdicts.pop_front().unwrap_or(CtState::TRACKED | CtState::NEW);
            let mut next_pass = |child: usize, packet| {
                passes.push_back((numbers[child], children[child].clone(), packet))
            };
            rehearsal::rehearse(&actions, &packet, &mut verdict, &mut next_pass);
        }
        Ok(report.text)
    }
}

fn names(bridge: &Bridge) -> Names {
    let mut names = Names::default();
    bridge.ports.interfaces().for_each(|own| names.add_port(own.spec.number, &own.spec.name));
    for (id, table) in bridge.flows.iter() {
        let name = bridge.table_features(id, table).name;
        if !name.is_empty() {
            names.add_table(id, &name);
        }
    }
    names
}

#[derive(Default)]
struct Report {
    text: String,
    /// The flow as the pass began, and as it ended.
    first: layout::Flow,
    last: layout::Flow,
    /// How far each level of nesting is indented.
    indents: Vec<usize>,
}

impl Report {
    fn begin(&mut self, number: usize, bridge: &Bridge, frozen: &Frozen, packet: &Packet) {
        if number != 0 {
            let rule = "=".repeat(79);
            let cause = match frozen.first {
                First::Table(_) => {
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
        self.first = pipeline_flow(&assemble(packet, &frozen.pipeline, &bridge.flows.tlv).0);
        self.line(0, format_args!("Flow: {}", describe(&self.first)));
    }

    fn note(&mut self, nesting: u32, note: Note) {
        let (nesting, numbers) = (nesting as usize, Names::default());
        let outer =
            self.indents.get(..nesting).unwrap_or(&self.indents).last().copied().unwrap_or(0);
        match note {
            Note::Bridge(bridge) => {
                let title = format!("bridge({:?})", bridge.spec.name);
                self.line(0, format_args!("\n{title}\n{}", "-".repeat(title.len())));
                self.indents = vec![0; nesting + 1];
            }
            Note::Lookup(TableId(table), rule, is_last) => {
                // A jump that ends its list goes on at the same level, as a pipeline reads.
                let indent = if is_last || nesting == 0 { outer } else { outer + 4 };
                self.indents.resize(nesting, outer);
                self.indents.push(indent);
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
                self.indents.resize(nesting + 1, outer + 4);
                self.line(self.indents[nesting] + 4, format_args!("{}", action.display(&numbers)));
            }
            Note::Remark(remark) => {
                let indent = self.indents.get(nesting).copied().unwrap_or(outer);
                self.line(indent + 5, format_args!("-> {remark}"));
            }
            Note::End(flow) => self.last = pipeline_flow(&flow.0),
        }
    }

    fn end(&mut self, number: usize, mask: &[u64], actions: &str) {
        let last = if self.last == self.first { "unchanged".into() } else { describe(&self.last) };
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

fn pipeline_flow(words: &[u64]) -> layout::Flow {
    vswitch_packet::Words(std::array::from_fn(|word| words[word]))
}

/// Every header field that the packet has, and the rest where they are set.
fn describe(flow: &layout::Flow) -> String {
    let mut fields = Match::default();
    for field in Field::all() {
        let Some(bits) = field.bits() else { continue };
        let shown = match field {
            Field::InPortOxm | Field::VlanTci => true,
            Field::InPort | Field::DlVlan | Field::DlVlanPcp | Field::VlanVid | Field::VlanPcp => {
                false
            }
            Field::Xreg(_) | Field::Xxreg(_) => false,
            // These share their bits with the IPv4 ones.
            Field::CtIpv6Src | Field::CtIpv6Dst
                if flow.get(key::ETH_TYPE) != eth_type::IPV6.into() =>
            {
                false
            }
            Field::ActsetOutput => flow.get(bits) != OfPort::UNSET.0.into(),
            _ if key::HEADER_WORDS.contains(&bits.word()) => {
                field.prerequisite().holds(&mut |bits| flow.get(bits))
            }
            _ => flow.get(bits) != 0,
        };
        if shown {
            fields.set(bits, flow.get(bits), u128::MAX);
        }
    }
    fields.display(&Names::default()).to_string()
}
