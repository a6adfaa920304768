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
//! The prefix that all of a subtable's rules share is kept beside them, so most misses need no search.
//!
//! The proof is rounded up to a byte within addresses and ports, and to a word elsewhere, because
//! each distinct mask costs the cache a probe.

mod scan;
mod sorted;
mod subtable;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use vswitch_openflow::{Action, layout};

pub(crate) use self::scan::{Cursor, Scope};
pub(crate) use self::subtable::Rank;
use self::subtable::Subtable;
use crate::pattern::{Flow, Mask, Pattern, Values};
use crate::rule::{Rule, TablesVersion};

#[derive(Debug, Default)]
pub struct Classifier {
    subtables: Slab<Subtable>,
    by_mask: HashMap<Mask, usize>,
    by_rank: BTreeMap<Rank, usize>,
    next_age: u64,
    /// How many of the rules are clauses of conjunctive matches.
    clauses: usize,
}

impl Classifier {
    pub fn insert(&mut self, Pattern { mask, values }: Pattern, rule: Arc<Rule>) {
        let index = *self.by_mask.entry(mask).or_insert_with_key(|mask| {
            self.next_age += 1;
            let index =
                self.subtables.insert(Subtable::new(mask.clone(), rule.priority, self.next_age));
            self.by_rank.insert(self.subtables[index].rank(), index);
            index
        });
        self.clauses += usize::from(rule.is_conjunctive());
        let subtable = &mut self.subtables[index];
        *subtable.priorities.entry(rule.priority).or_default() += 1;
        subtable.rules.insert(&values, rule);
        self.settle(index);
    }

    pub fn remove(&mut self, pattern: &Pattern, rule: &Arc<Rule>) {
        let index = self.by_mask[&pattern.mask];
        self.clauses -= usize::from(rule.is_conjunctive());
        let Subtable { rules, priorities, .. } = &mut self.subtables[index];
        rules.remove(&pattern.values, rule);
        match priorities.get_mut(&rule.priority) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = priorities.remove(&rule.priority),
        }
        self.settle(index);
    }

    pub fn has_conjunctions(&self) -> bool {
        self.clauses > 0
    }

    /// The rule with exactly this match and priority.
    pub fn find(
        &self,
        pattern: &Pattern,
        priority: u16,
        version: TablesVersion,
    ) -> Option<&Arc<Rule>> {
        let rules = &self.subtables[*self.by_mask.get(&pattern.mask)?].rules;
        let chain = rules.chain(rules.seek(&pattern.values, priority), &pattern.values);
        chain.take_while(|rule| rule.priority == priority).find(|rule| rule.is_visible(version))
    }

    /// The rule that `flow` follows. Every flow that agrees with it on the bits that `consulted`
    /// then has follows the same rule.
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
        for subtable in self.by_rank.values().map(|&index| &self.subtables[index]) {
            let wins = move |priority| best.is_none_or(|best| priority > best.priority);
            if !wins(subtable.best_priority) {
                break;
            }
            if subtable.excludes(flow, consulted) {
                continue;
            }
            let masked = |&(word, mask): &(u8, u64)| flow.0[usize::from(word)] & mask;
            let values: Values = subtable.mask.iter().map(masked).collect();
            let Some(place) = subtable.probe(&values, consulted) else { continue };
            let chain = subtable.rules.chain(place, &values);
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

    /// Brings up to date what follows from a subtable's rules.
    fn settle(&mut self, changed: usize) {
        let subtable = &mut self.subtables[changed];
        subtable.update_stem();
        let best = subtable.priorities.last_key_value().map(|(&best, _)| best);
        if best == Some(subtable.best_priority) {
            return;
        }
        self.by_rank.remove(&subtable.rank());
        match best {
            Some(best) => {
                subtable.best_priority = best;
                self.by_rank.insert(subtable.rank(), changed);
            }
            None => _ = self.by_mask.remove(&self.subtables.remove(changed).mask),
        }
    }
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
