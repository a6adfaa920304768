//! The rules that share a mask.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;
use vswitch_openflow::Term;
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
    /// The leading bits that all the rules have in common, cut where a proof may end.
    stem: SmallVec<[Term; 4]>,
}

impl Subtable {
    pub fn new(mask: Mask, best_priority: u16, age: u64) -> Self {
        let (rules, priorities, stem) = Default::default();
        Self { mask, rules, priorities, best_priority, age, stem }
    }

    pub fn rank(&self) -> Rank {
        (Reverse(self.best_priority), self.age)
    }

    /// To be called when `rules` has changed. What its first and last rule share, all share.
    pub fn update_stem(&mut self) {
        self.stem.clear();
        let Some(((first, _), (last, _))) = self.rules.ends() else { return };
        for ((&(word, mask), first), last) in self.mask.iter().zip(first).zip(last) {
            let shared = (first ^ last).leading_zeros();
            let step = proof_step(word);
            let mask = mask & leading_bits(shared / step * step);
            self.stem.push(Term { word, mask, value: first & mask });
            if shared < u64::BITS {
                break;
            }
        }
    }

    /// Whether the stem rules `flow` out. Most misses end here, without a search.
    #[inline]
    pub fn excludes(&self, flow: &Flow, consulted: &mut Flow) -> bool {
        let difference = |term: &Term| flow.0[usize::from(term.word)] & term.mask ^ term.value;
        // A bit that was consulted for another subtable proves it at no cost.
        if self.stem.iter().any(|term| difference(term) & consulted.0[usize::from(term.word)] != 0)
        {
            return true;
        }
        self.stem.iter().any(|term| {
            let (difference, word) = (difference(term), term.word);
            consulted.0[usize::from(word)] |= match difference {
                0 => term.mask,
                _ => term.mask & proof(word, difference.leading_zeros()),
            };
            difference != 0
        })
    }

    /// Where the rules with `values` begin, if there are any. The stem must not exclude them.
    pub fn probe(&self, values: &[u64], consulted: &mut Flow) -> Option<Gap> {
        // Then all the rules have the same values, and the stem has matched them.
        if self.stem.last().map(|it| (it.word, it.mask)) == self.mask.last().copied() {
            return Some(Gap::default());
        }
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
            consulted.0[usize::from(word)] |= mask & proof(word, bit);
        }
        None
    }

    fn consult(&self, words: usize, consulted: &mut Flow) {
        for &(word, mask) in &self.mask[..words] {
            consulted.0[usize::from(word)] |= mask;
        }
    }
}

/// The bits of a word that are consulted to prove that two values first differ at `bit`.
fn proof(word: u8, bit: u32) -> u64 {
    let step = proof_step(word);
    leading_bits((bit | (step - 1)) + 1)
}

/// Proofs end at multiples of this many bits.
fn proof_step(word: u8) -> u32 {
    if holds_prefixes(word.into()) { u8::BITS } else { u64::BITS }
}

fn leading_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shr(count)
}

/// Whether the word holds addresses or ports, whose values are many and cluster by prefix.
fn holds_prefixes(word: usize) -> bool {
    (key::IPV4_DST.word()..=key::TP_DST.word()).contains(&word)
        || (key::CT_IPV6_DST.word()..=key::CT_TP_DST.word()).contains(&word)
}
