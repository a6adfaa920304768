//! The rules of one mask, in order of their values and among equals best first.
//!
//! It is a B-tree of two levels, whose leaves hold the values side by side. One search finds a
//! value or both of its neighbours, and a rule costs its own words and a pointer.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::rule::Rule;

const MAX_LEAF: usize = 128;

pub(super) type Row<'a> = (&'a [u64], &'a Arc<Rule>);

#[derive(Debug, Default)]
pub(super) struct Sorted {
    /// None is empty.
    leaves: Vec<Leaf>,
}

#[derive(Debug)]
struct Leaf {
    /// The words in each rule's values.
    width: usize,
    values: Vec<u64>,
    rules: Vec<Arc<Rule>>,
}

/// A gap between rows. Only the one at the very end comes after the last row of its leaf.
#[derive(Clone, Copy, Default)]
pub(super) struct Gap {
    leaf: usize,
    row: usize,
}

impl Sorted {
    /// The place before the first rule that has `values` and at most `priority`, or would follow
    /// such a rule.
    pub fn seek(&self, values: &[u64], priority: u16) -> Gap {
        let precedes = |(theirs, rule): Row| match theirs.cmp(values) {
            Ordering::Equal => rule.priority > priority,
            order => order.is_lt(),
        };
        let Some((_, others)) = self.leaves.split_last() else { return Gap::default() };
        let leaf = others.partition_point(|leaf| precedes(leaf.last()));
        let (mut row, mut end) = (0, self.leaves[leaf].rules.len());
        while row < end {
            let middle = row.midpoint(end);
            match precedes(self.leaves[leaf].row(middle)) {
                true => row = middle + 1,
                false => end = middle,
            }
        }
        Gap { leaf, row }
    }

    /// The first row and the last.
    pub fn ends(&self) -> Option<(Row<'_>, Row<'_>)> {
        Some((self.leaves.first()?.row(0), self.leaves.last()?.last()))
    }

    pub fn before(&self, Gap { leaf, row }: Gap) -> Option<Row<'_>> {
        match row.checked_sub(1) {
            Some(row) => Some(self.leaves[leaf].row(row)),
            None => self.leaves[..leaf].last().map(Leaf::last),
        }
    }

    pub fn after(&self, mut place: Gap) -> impl Iterator<Item = Row<'_>> {
        std::iter::from_fn(move || {
            let row = self.get(place)?;
            place = self.step(place);
            Some(row)
        })
    }

    /// The rules from `place` on that have `values`.
    pub fn chain(&self, place: Gap, values: &[u64]) -> impl Iterator<Item = &Arc<Rule>> {
        // `==` would call `memcmp`, which is slow for the few words, or none, that a mask has.
        self.after(place).map_while(move |(theirs, rule)| theirs.iter().eq(values).then_some(rule))
    }

    pub fn insert(&mut self, values: &[u64], rule: Arc<Rule>) {
        let Gap { leaf: index, row } = self.seek(values, rule.priority);
        let width = values.len();
        if self.leaves.is_empty() {
            self.leaves.push(Leaf { width, values: Vec::new(), rules: Vec::new() });
        }
        let leaf = &mut self.leaves[index];
        leaf.values.splice(row * width..row * width, values.iter().copied());
        leaf.rules.insert(row, rule);
        if leaf.rules.len() == MAX_LEAF {
            let values = leaf.values.split_off(MAX_LEAF / 2 * width);
            let upper = Leaf { width, values, rules: leaf.rules.split_off(MAX_LEAF / 2) };
            leaf.shrink();
            self.leaves.insert(index + 1, upper);
        }
    }

    pub fn remove(&mut self, values: &[u64], rule: &Arc<Rule>) {
        let mut place = self.seek(values, rule.priority);
        while !Arc::ptr_eq(self.get(place).expect("a rule is in its subtable").1, rule) {
            place = self.step(place);
        }
        let leaf = &mut self.leaves[place.leaf];
        leaf.values.drain(place.row * leaf.width..(place.row + 1) * leaf.width);
        leaf.rules.remove(place.row);
        if leaf.rules.is_empty() {
            self.leaves.remove(place.leaf);
        } else if leaf.rules.len() < leaf.rules.capacity() / 4 {
            leaf.shrink();
        }
    }

    fn get(&self, Gap { leaf, row }: Gap) -> Option<Row<'_>> {
        self.leaves.get(leaf).filter(|leaf| row < leaf.rules.len()).map(|leaf| leaf.row(row))
    }

    fn step(&self, Gap { leaf, row }: Gap) -> Gap {
        match row + 1 < self.leaves[leaf].rules.len() {
            true => Gap { leaf, row: row + 1 },
            false => Gap { leaf: leaf + 1, row: 0 },
        }
    }
}

impl Leaf {
    fn row(&self, row: usize) -> Row<'_> {
        (&self.values[row * self.width..][..self.width], &self.rules[row])
    }

    fn last(&self) -> Row<'_> {
        self.row(self.rules.len() - 1)
    }

    fn shrink(&mut self) {
        self.values.shrink_to_fit();
        self.rules.shrink_to_fit();
    }
}
