//! The last changes to a table, by which a cached translation can tell that none concerns it.

use std::collections::VecDeque;

use crate::rule::{PackedMatch, Rule};

/// To look at more would cost about as much as to translate the packet again.
const CAPACITY: usize = 256;

#[derive(Debug, Default)]
pub struct RecentChanges {
    count: u64,
    /// The priority and match of each rule that was added or removed, the newest last.
    rules: VecDeque<(u16, PackedMatch)>,
}

impl RecentChanges {
    /// How many changes there have ever been.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The changes since there had been `count`, if they are all known.
    pub fn since(&self, count: u64) -> Option<impl ExactSizeIterator<Item = &(u16, PackedMatch)>> {
        let first = self.rules.len().checked_sub(self.count.checked_sub(count)? as usize)?;
        Some(self.rules.range(first..))
    }

    pub fn note(&mut self, rule: &Rule) {
        if self.rules.len() == CAPACITY {
            self.rules.pop_front();
        }
        self.rules.push_back((rule.priority, rule.matches.clone()));
        self.count += 1;
    }

    /// Notes a change that is too large to list.
    pub fn note_unknown(&mut self) {
        self.rules.clear();
        self.count += 1;
    }
}
