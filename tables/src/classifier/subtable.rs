//! The rules that share a mask.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use vswitch_packet::key;

use super::sorted::{Gap, Row, Sorted};
use crate::pattern::{Flow, Mask};

/// A subtable's place in a search and in a dump: by best priority, and among equals by age.
pub type Rank = (Reverse<u16>, u64);

#[derive(Debug)]
pub(super) struct Subtable {
    pub mask: Mask,
    pub rules: Sorted,
    /// How many rules have each priority.
    pub priorities: BTreeMap<u16, usize>,
    pub best_priority: u16,
    pub age: u64,
}

impl Subtable {
    pub fn rank(&self) -> Rank {
        (Reverse(self.best_priority), self.age)
    }

    /// Where the rules with `values` begin, if there are any.
    pub fn probe(&self, values: &[u64], consulted: &mut Flow) -> Option<Gap> {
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
