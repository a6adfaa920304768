//! Finding the best rule for a flow, while looking at as few of its bits as possible.
//!
//! Whatever bits a lookup looks at end up in a cache entry's mask. One too few forwards packets
//! wrongly; one too many splits the entry in two. Rules with the same mask share a subtable, and
//! three things keep the number of bits down:
//!
//! - **Priority order.** Subtables are searched best first, until none can beat what was found.
//! - **Stages.** A subtable's words stand in the order in which they are worth looking at: pipeline
//!   state, which is free, then metadata, then the headers from the outside in.
//! - **Prefixes.** A subtable is sorted by those words. So a flow that is not in it shares its
//!   longest prefix with one of its two neighbours, and that prefix plus one more bit proves the
//!   miss against every rule. This one fact does the work of per-stage indexes and of tries.
//!
//! The proof is rounded up to a byte within addresses and ports, and to a word elsewhere, because
//! each distinct mask costs the cache a probe.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use smallvec::SmallVec;
use vswitch_openflow::{Action, Term, layout};
use vswitch_packet::key;

use crate::rule::{Rule, TablesVersion};
use crate::tlv::Flow;

type Mask = SmallVec<[(u8, u64); 8]>;
type Values = SmallVec<[u64; 3]>;

/// A match in the classifier's form.
#[derive(Debug, Default)]
pub(crate) struct Pattern {
    mask: Mask,
    values: Values,
}

impl FromIterator<Term> for Pattern {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        let mut terms: SmallVec<[Term; 8]> = terms.into_iter().collect();
        terms.sort_unstable_by_key(|term| (usize::from(term.word) < key::WORDS, term.word));
        Self {
            mask: terms.iter().map(|term| (term.word, term.mask)).collect(),
            values: terms.iter().map(|term| term.value).collect(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Classifier {
    /// By best priority, and among equals by age.
    subtables: Vec<Subtable>,
    next_age: u64,
}

#[derive(Debug)]
struct Subtable {
    mask: Mask,
    /// The rules with each value, best first.
    rules: BTreeMap<Values, SmallVec<[Arc<Rule>; 1]>>,
    /// How many rules have each priority.
    priorities: BTreeMap<u16, usize>,
    best_priority: u16,
    age: u64,
}

impl Classifier {
    pub fn insert(&mut self, pattern: Pattern, rule: Arc<Rule>) {
        let index = self.position(&pattern).unwrap_or_else(|| {
            self.next_age += 1;
            let (rules, priorities) = Default::default();
            let (mask, age) = (pattern.mask, self.next_age);
            self.subtables.push(Subtable { mask, rules, priorities, best_priority: 0, age });
            self.subtables.len() - 1
        });
        let subtable = &mut self.subtables[index];
        *subtable.priorities.entry(rule.priority).or_default() += 1;
        let chain = subtable.rules.entry(pattern.values).or_default();
        chain.insert(chain.partition_point(|other| other.priority > rule.priority), rule);
        self.reorder(index);
    }

    pub fn remove(&mut self, pattern: &Pattern, rule: &Arc<Rule>) {
        let index = self.position(pattern).expect("a rule's mask has a subtable");
        let Subtable { rules, priorities, .. } = &mut self.subtables[index];
        let chain = rules.get_mut(&pattern.values).expect("a rule is in its subtable");
        chain.retain(|other| !Arc::ptr_eq(other, rule));
        if chain.is_empty() {
            rules.remove(&pattern.values);
        }
        match priorities.get_mut(&rule.priority) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = priorities.remove(&rule.priority),
        }
        self.reorder(index);
    }

    /// The rule with exactly this match and priority.
    pub fn find(
        &self,
        pattern: &Pattern,
        priority: u16,
        version: TablesVersion,
    ) -> Option<&Arc<Rule>> {
        let chain = self.subtables[self.position(pattern)?].rules.get(&pattern.values)?;
        chain.iter().find(|rule| rule.priority == priority && rule.is_visible(version))
    }

    /// Appends the rules that match no more than `pattern` does, in the order of a dump.
    pub fn covered_by(
        &self,
        pattern: &Pattern,
        version: TablesVersion,
        found: &mut Vec<Arc<Rule>>,
    ) {
        for subtable in &self.subtables {
            let place = |&(word, mask): &(u8, u64)| {
                subtable.mask.iter().position(|&(own, bits)| own == word && bits & mask == mask)
            };
            let Some(places) = pattern.mask.iter().map(place).collect::<Option<Vec<_>>>() else {
                continue;
            };
            let agrees = |values: &Values| {
                let mut terms = places.iter().zip(&pattern.mask).zip(&pattern.values);
                terms.all(|((&place, &(_, mask)), &value)| values[place] & mask == value)
            };
            let range = match subtable.mask == pattern.mask {
                true => (Included(&pattern.values), Included(&pattern.values)),
                false => (Unbounded, Unbounded),
            };
            let chains = subtable.rules.range::<Values, _>(range).filter(|(key, _)| agrees(key));
            let rules = chains.flat_map(|(_, chain)| chain).filter(|rule| rule.is_visible(version));
            let start = found.len();
            found.extend(rules.cloned());
            found[start..].sort_unstable_by_key(|rule| rule.serial);
        }
    }

    /// The rules of one priority, in every version.
    pub fn with_priority(&self, priority: u16) -> impl Iterator<Item = &Arc<Rule>> {
        let subtables = self.subtables.iter().filter(move |s| s.priorities.contains_key(&priority));
        let rules = subtables.flat_map(|subtable| subtable.rules.values().flatten());
        rules.filter(move |rule| rule.priority == priority)
    }

    /// The rule that `flow` follows. Every flow that agrees with it on the bits that this adds to
    /// `consulted` follows the same rule.
    pub fn lookup(
        &self,
        flow: &Flow,
        version: TablesVersion,
        consulted: &mut Flow,
    ) -> Option<&Arc<Rule>> {
        let mut clauses = Vec::new();
        let plain = self.search(flow, version, consulted, |clause| clauses.push(clause));
        clauses.retain(|clause| plain.is_none_or(|plain| clause.priority > plain.priority));
        let conjunctive = completed_conjunctions(&mut clauses).into_iter().find_map(|id| {
            let mut flow = *flow;
            flow.set(layout::CONJ_ID, id.into());
            self.search(&flow, version, consulted, |_| {})
        });
        conjunctive.or(plain)
    }

    /// The best plain rule. Clauses that may be better go to `clause`.
    fn search<'a>(
        &'a self,
        flow: &Flow,
        version: TablesVersion,
        consulted: &mut Flow,
        mut clause: impl FnMut(&'a Rule),
    ) -> Option<&'a Arc<Rule>> {
        let mut best: Option<&Arc<Rule>> = None;
        for subtable in &self.subtables {
            let wins = move |priority| best.is_none_or(|best| priority > best.priority);
            if !wins(subtable.best_priority) {
                break;
            }
            let chain = subtable.probe(flow, consulted).iter();
            for rule in chain.take_while(|r| wins(r.priority)).filter(|r| r.is_visible(version)) {
                if !rule.is_conjunctive() {
                    best = Some(rule);
                    break;
                }
                clause(rule);
            }
        }
        best
    }

    fn position(&self, pattern: &Pattern) -> Option<usize> {
        self.subtables.iter().position(|subtable| subtable.mask == pattern.mask)
    }

    fn reorder(&mut self, changed: usize) {
        let subtable = &mut self.subtables[changed];
        match subtable.priorities.last_key_value() {
            None => drop(self.subtables.remove(changed)),
            Some((&best, _)) if best == subtable.best_priority => {}
            Some((&best, _)) => {
                subtable.best_priority = best;
                self.subtables.sort_by_key(|other| (Reverse(other.best_priority), other.age));
            }
        }
    }
}

impl Subtable {
    fn probe(&self, flow: &Flow, consulted: &mut Flow) -> &[Arc<Rule>] {
        let masked = |&(word, mask): &(u8, u64)| flow.0[usize::from(word)] & mask;
        let values: SmallVec<[u64; 16]> = self.mask.iter().map(masked).collect();
        let values = values.as_slice();

        let below = self.rules.range::<[u64], _>((Unbounded, Included(values))).next_back();
        if let Some((_, chain)) = below.filter(|(key, _)| key.as_slice() == values) {
            self.consult(self.mask.len(), consulted);
            return chain;
        }
        let above = self.rules.range::<[u64], _>((Excluded(values), Unbounded)).next();
        let first_difference = |(key, _): (&Values, _)| {
            let differences = key.iter().zip(values).map(|(theirs, ours)| theirs ^ ours);
            differences.map(u64::leading_zeros).enumerate().find(|&(_, bit)| bit < 64)
        };
        if let Some((place, bit)) =
            below.into_iter().chain(above).filter_map(first_difference).max()
        {
            self.consult(place, consulted);
            let (word, mask) = self.mask[place];
            let kept = if holds_prefixes(word.into()) { bit / 8 * 8 + 8 } else { 64 };
            consulted.0[usize::from(word)] |= mask & u64::MAX << (64 - kept);
        }
        &[]
    }

    fn consult(&self, words: usize, consulted: &mut Flow) {
        for &(word, mask) in &self.mask[..words] {
            consulted.0[usize::from(word)] |= mask;
        }
    }
}

/// Whether the word holds addresses or ports, whose values are many and cluster by prefix.
fn holds_prefixes(word: usize) -> bool {
    (key::IPV4_DST.word()..=key::TP_DST.word()).contains(&word)
        || (key::CT_IPV6_DST.word()..=key::CT_TP_DST.word()).contains(&word)
}

/// The conjunctions that have all their clauses among `rules` at one priority, best first.
fn completed_conjunctions(rules: &mut [&Rule]) -> Vec<u32> {
    rules.sort_unstable_by_key(|rule| (Reverse(rule.priority), rule.actions.len()));
    let mut completed = Vec::new();
    for peers in rules.chunk_by(|a, b| a.priority == b.priority).filter(|peers| peers.len() > 1) {
        let mut seen: BTreeMap<(u32, u8), u64> = BTreeMap::new();
        for (index, rule) in peers.iter().enumerate() {
            // A conjunction needs two rules, so the longest list, which may be shared by
            // thousands, can only add to those that the others have begun.
            let may_begin = index + 1 < peers.len();
            for action in rule.actions.iter() {
                if let &Action::Conjunction { id, clause, clauses } = action
                    && (may_begin || seen.contains_key(&(id, clauses)))
                {
                    *seen.entry((id, clauses)).or_default() |= 1 << (clause % 64);
                }
            }
        }
        let whole = seen.into_iter().filter(|&((_, n), found)| found.count_ones() == u32::from(n));
        completed.extend(whole.map(|((id, _), _)| id));
    }
    completed
}

#[cfg(test)]
mod tests;
