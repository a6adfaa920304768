//! One tuple-space table: a hash table for each mask in use.

use hashbrown::HashTable;
use vswitch_packet::Key;
use vswitch_packet::key::WORDS;

use super::EntryId;

/// Every mask costs each miss a probe, so traffic must not be able to add them without end.
pub(super) const MAX_MASKS: usize = 64;

/// A non-zero word of a mask, with the value that goes with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    word: usize,
    mask: u64,
    value: u64,
}

/// A key under a mask.
#[derive(Debug)]
pub(super) struct Pattern(Box<[Term]>);

impl Pattern {
    pub fn new(key: &Key, mask: &Key) -> Self {
        let term = |word| Term { word, mask: mask.0[word], value: key.0[word] & mask.0[word] };
        Self((0..WORDS).filter(|&word| mask.0[word] != 0).map(term).collect())
    }

    #[inline]
    pub fn matches(&self, key: &Key) -> bool {
        // Nearly always a match, so there is nothing to gain from stopping early.
        self.0.iter().fold(0, |wrong, term| wrong | (key.0[term.word] & term.mask ^ term.value))
            == 0
    }

    /// The key and the mask.
    pub fn expand(&self) -> (Key, Key) {
        let (mut key, mut mask) = (Key::ZERO, Key::ZERO);
        for term in &self.0 {
            (key.0[term.word], mask.0[term.word]) = (term.value, term.mask);
        }
        (key, mask)
    }
}

struct Subtable {
    /// The mask, with a random salt in place of each value.
    terms: Pattern,
    multiplier: u64,
    /// Each entry with its hash.
    entries: HashTable<(u64, EntryId)>,
    hits: u16,
}

impl Subtable {
    fn new(mask: &Key) -> Self {
        use std::hash::{BuildHasher, RandomState};
        let random = RandomState::new();
        let mut terms = Pattern::new(&Key::ZERO, mask);
        terms.0.iter_mut().for_each(|term| term.value = random.hash_one(term.word));
        Self { terms, multiplier: random.hash_one(WORDS) | 1, entries: HashTable::new(), hits: 0 }
    }

    /// A sum of independent products, which the processor works on side by side.
    #[inline]
    fn hash(&self, key: &Key) -> u64 {
        self.terms.0.iter().fold(0, |hash: u64, term| {
            let salted = key.0[term.word] & term.mask ^ term.value;
            let product = u128::from(salted) * u128::from(self.multiplier);
            hash.wrapping_add(product as u64 ^ (product >> 64) as u64)
        })
    }

    fn mask(&self) -> Key {
        self.terms.expand().1
    }
}

#[derive(Default)]
pub(super) struct TupleSpace {
    /// The most used first, roughly.
    subtables: Vec<Subtable>,
    last_found: Option<EntryId>,
}

impl TupleSpace {
    #[inline]
    pub fn last_found(&self) -> Option<EntryId> {
        self.last_found
    }

    pub fn find(&mut self, key: &Key, matches: impl Fn(EntryId) -> bool) -> Option<EntryId> {
        let (index, id) = self.subtables.iter().enumerate().find_map(|(index, subtable)| {
            let hash = subtable.hash(key);
            let found = subtable.entries.find(hash, |&(other, id)| other == hash && matches(id));
            found.map(|&(_, id)| (index, id))
        })?;
        self.promote(index);
        self.last_found = Some(id);
        Some(id)
    }

    fn promote(&mut self, index: usize) {
        if self.subtables[index].hits == u16::MAX {
            self.subtables.iter_mut().for_each(|subtable| subtable.hits /= 2);
        }
        self.subtables[index].hits += 1;
        if index > 0 && self.subtables[index].hits > self.subtables[index - 1].hits {
            self.subtables.swap(index, index - 1);
        }
    }

    /// Files `id` under `wanted`, or at the limit under a mask with more bits. Returns that mask.
    pub fn insert(&mut self, key: &Key, wanted: &Key, id: EntryId) -> Key {
        let full = self.subtables.len() >= MAX_MASKS;
        let serves = |mask: Key| match full {
            false => mask == *wanted,
            true => mask.0.iter().zip(wanted.0).all(|(has, needs)| has & needs == needs),
        };
        let index = self.subtables.iter().position(|s| serves(s.mask())).unwrap_or_else(|| {
            let exact = vswitch_packet::Words([u64::MAX; WORDS]);
            self.subtables.push(Subtable::new(if full { &exact } else { wanted }));
            self.subtables.len() - 1
        });
        let subtable = &mut self.subtables[index];
        let hash = subtable.hash(key);
        subtable.entries.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        subtable.mask()
    }

    pub fn remove(&mut self, pattern: &Pattern, id: EntryId) {
        let (key, mask) = pattern.expand();
        let index = self.subtables.iter().position(|subtable| subtable.mask() == mask);
        let index = index.expect("an entry's mask has a subtable");
        let subtable = &mut self.subtables[index];
        let hash = subtable.hash(&key);
        let entry = subtable.entries.find_entry(hash, |&(_, other)| other == id);
        entry.expect("an entry is in its subtable").remove();
        if subtable.entries.is_empty() {
            self.subtables.remove(index);
        }
        self.last_found = None;
    }

    pub fn ids(&self) -> impl Iterator<Item = EntryId> {
        self.subtables.iter().flat_map(|subtable| &subtable.entries).map(|&(_, id)| id)
    }

    pub fn masks(&self) -> usize {
        self.subtables.len()
    }
}
