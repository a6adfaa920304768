//! The lookups that a translation made, by which it can outlive a change to their tables.
//!
//! A rule that is added or removed cannot matter to a lookup if it has a lower priority than the rule
//! that was found, or if it differs from the flow in a bit that is the same for every packet of the
//! megaflow. Such bits are those of the megaflow's mask, and those that the pipeline had written by then.

use std::cell::Cell;

use vswitch_openflow::{TableId, layout};
use vswitch_packet::{Key, key};
use vswitch_tables::flow_tables::FlowTable;
use vswitch_tables::rule::{PackedMatch, Rule};

use super::flow::{PIPELINE_WORDS, TrackedFlow};
use crate::BridgeId;
use crate::model::State;

/// A translation with more steps holds only while its tables do not change at all.
const MAX_STEPS: usize = 256;
/// To look at more changes, in all its tables, would cost about as much as translating again.
const MAX_CHANGES: usize = 256;

#[derive(Default)]
pub struct Lookups(Vec<Step>);

enum Step {
    /// From here on, the `constant` bits of a word of the flow have `value`.
    Write { word: u8, constant: u64, value: u64 },
    Lookup {
        bridge: BridgeId,
        table: TableId,
        /// Rules below this cannot matter.
        priority: u16,
        /// Whether it looked up something other than the flow.
        is_indirect: bool,
        /// How many of the table's changes have been found not to matter, or came before.
        changes: Cell<u64>,
    },
}

impl Lookups {
    /// Returns whether there was room.
    pub(super) fn add(
        &mut self,
        flow: &mut TrackedFlow,
        (bridge, id, table): (BridgeId, TableId, &FlowTable),
        found: Option<&Rule>,
        is_indirect: bool,
    ) -> bool {
        if self.0.len() >= MAX_STEPS {
            return false;
        }
        if self.0.is_empty() {
            self.0.reserve(16);
        }
        let write = |(word, constant, value)| Step::Write { word: word as u8, constant, value };
        self.0.extend(flow.take_new_words().map(write));
        // A conjunction's clauses have a priority of their own.
        let found = found.filter(|_| !table.classifier.has_conjunctions());
        let (priority, changes) =
            (found.map_or(0, |rule| rule.priority), table.recent.count().into());
        self.0.push(Step::Lookup { bridge, table: id, priority, is_indirect, changes });
        true
    }

    pub fn heap_size(&self) -> usize {
        self.0.capacity() * size_of::<Step>()
    }

    /// Whether each lookup would find the same rule, for every packet that agrees with `key` on `mask`.
    pub fn still_hold(&self, state: &State, key: &Key, mask: &Key) -> bool {
        let mut flow = KnownFlow { values: layout::Flow::ZERO, known: layout::Flow::ZERO };
        flow.values.0[..key::WORDS].copy_from_slice(&key.0);
        flow.known.0[..key::WORDS].copy_from_slice(&mask.0);
        flow.known.0[PIPELINE_WORDS].fill(u64::MAX);
        let mut changes_seen = 0;
        self.0.iter().all(|step| match *step {
            Step::Write { word, constant, value } => {
                let word = usize::from(word);
                let [key, mask] = [key, mask].map(|it| it.0.get(word).copied().unwrap_or(0));
                (flow.values.0[word], flow.known.0[word]) =
                    (key & !constant | value, mask | constant);
                true
            }
            Step::Lookup { bridge, table, priority, is_indirect, ref changes } => {
                let table = state.bridges.get(&bridge).and_then(|it| it.tables.flows.get(table));
                let Some(recent) = table.map(|table| &table.recent) else { return false };
                let is_harmless = |(theirs, matches): &(u16, PackedMatch)| {
                    *theirs < priority || !is_indirect && flow.cannot_match(matches)
                };
                let unseen = recent.since(changes.replace(recent.count()));
                unseen.is_some_and(|mut unseen| {
                    changes_seen += unseen.len();
                    changes_seen <= MAX_CHANGES && unseen.all(is_harmless)
                })
            }
        })
    }
}

/// The bits that all packets of a megaflow share, at one point of their way.
struct KnownFlow {
    values: layout::Flow,
    known: layout::Flow,
}

impl KnownFlow {
    fn cannot_match(&self, matches: &PackedMatch) -> bool {
        let is_no_fragment = self.known.get(key::IP_FRAG) == key::IP_FRAG.ones()
            && self.values.get(key::IP_FRAG) == 0;
        matches.plain_terms().into_iter().flatten().any(|term| {
            let word = usize::from(term.word);
            let known = match self.known.0[word] {
                // A fragment is looked up with ports of zero, and a conjunction with its own id.
                _ if word == key::TP_DST.word() && !is_no_fragment => 0,
                known if word == layout::CONJ_ID.word() => {
                    known & !layout::CONJ_ID.place(u128::MAX)[0]
                }
                known => known,
            };
            (self.values.0[word] ^ term.value) & term.mask & known != 0
        })
    }
}
