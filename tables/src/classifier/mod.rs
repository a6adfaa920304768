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

mod sorted;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use vswitch_openflow::{Action, layout};
use vswitch_packet::key;

use self::sorted::{Gap, Row, Sorted};
use crate::pattern::{Flow, Mask, Pattern};
use crate::rule::{Rule, TablesVersion};

#[derive(Debug, Default)]
pub struct Classifier {
    /// By best priority, and among equals by age.
    subtables: Vec<Subtable>,
    next_age: u64,
}

#[derive(Debug)]
struct Subtable {
    mask: Mask,
    rules: Sorted,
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
        subtable.rules.insert(&pattern.values, rule);
        self.reorder(index);
    }

    pub fn remove(&mut self, pattern: &Pattern, rule: &Arc<Rule>) {
        let index = self.position(pattern).expect("a rule's mask has a subtable");
        let Subtable { rules, priorities, .. } = &mut self.subtables[index];
        rules.remove(&pattern.values, rule);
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
        let rules = &self.subtables[self.position(pattern)?].rules;
        let chain = rules.chain(rules.seek(&pattern.values, priority), &pattern.values);
        chain.take_while(|rule| rule.priority == priority).find(|rule| rule.is_visible(version))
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
            let agrees = |(values, _): &Row| {
                let mut terms = places.iter().zip(&pattern.mask).zip(&pattern.values);
                terms.all(|((&place, &(_, mask)), &value)| values[place] & mask == value)
            };
            let visible = |rule: &Arc<Rule>| rule.is_visible(version).then(|| Arc::clone(rule));
            let (rules, start) = (&subtable.rules, found.len());
            if subtable.mask == pattern.mask {
                let chain = rules.chain(rules.seek(&pattern.values, u16::MAX), &pattern.values);
                found.extend(chain.filter_map(visible));
            } else {
                let rows = rules.after(Gap::default()).filter(agrees);
                found.extend(rows.filter_map(|(_, rule)| visible(rule)));
            }
            found[start..].sort_unstable_by_key(|rule| rule.serial);
        }
    }

    /// The rules of one priority, in every version.
    pub fn with_priority(&self, priority: u16) -> impl Iterator<Item = &Arc<Rule>> {
        let subtables = self.subtables.iter().filter(move |s| s.priorities.contains_key(&priority));
        let rules = subtables.flat_map(|subtable| subtable.rules.after(Gap::default()));
        rules.map(|(_, rule)| rule).filter(move |rule| rule.priority == priority)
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
        let mut scratch = Flow::ZERO.0;
        for subtable in &self.subtables {
            let wins = move |priority| best.is_none_or(|best| priority > best.priority);
            if !wins(subtable.best_priority) {
                break;
            }
            let masked = |&(word, mask): &(u8, u64)| flow.0[usize::from(word)] & mask;
            let values = &mut scratch[..subtable.mask.len()];
            values.iter_mut().zip(&subtable.mask).for_each(|(value, term)| *value = masked(term));
            let Some(place) = subtable.probe(values, consulted) else { continue };
            let chain = subtable.rules.chain(place, values);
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
    /// Where the rules with `values` begin, if there are any.
    fn probe(&self, values: &[u64], consulted: &mut Flow) -> Option<Gap> {
        let gap = self.rules.seek(values, u16::MAX);
        let first_difference = |(theirs, _): Row| {
            let differences = theirs.iter().zip(values).map(|(theirs, ours)| theirs ^ ours);
            differences.map(u64::leading_zeros).enumerate().find(|&(_, bit)| bit < 64)
        };
        let above = self.rules.after(gap).next().map(first_difference);
        if above == Some(None) {
            self.consult(self.mask.len(), consulted);
            return Some(gap);
        }
        let below = self.rules.before(gap).and_then(first_difference);
        if let Some((place, bit)) = below.max(above.flatten()) {
            self.consult(place, consulted);
            let (word, mask) = self.mask[place];
            let kept = if holds_prefixes(word.into()) { bit / 8 * 8 + 8 } else { 64 };
            consulted.0[usize::from(word)] |= mask & u64::MAX << (64 - kept);
        }
        None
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
