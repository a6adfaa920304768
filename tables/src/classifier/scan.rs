//! Going through many rules, a few at a time.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Classifier;
use super::sorted::Row;
use super::subtable::{Rank, Subtable};
use crate::pattern::{Pattern, Values};
use crate::rule::Rule;

/// The rules that a scan is after.
pub enum Scope {
    /// Those that match no more than the pattern does.
    CoveredBy(Pattern),
    /// Those that share a packet with the pattern, and may have this priority.
    Overlapping(Pattern, u16),
}

/// Where a scan goes on. It names values, not places, so the classifier may change meanwhile.
#[derive(Default)]
pub struct Cursor {
    subtable: usize,
    /// The values and priority of the next rule, if the subtable has been begun.
    next: Option<(Values, u16)>,
}

/// The bits that a rule must have in the word at a place of its values.
struct Test {
    place: usize,
    mask: u64,
    value: u64,
}

impl Classifier {
    /// Calls `visit` for the rules in `scope`, of every version. Each rule or subtable that it looks
    /// at takes one from `budget`. Returns whether it has reached the end.
    pub(crate) fn scan(
        &self,
        scope: &Scope,
        cursor: &mut Cursor,
        budget: &mut usize,
        mut visit: impl FnMut(Rank, &Arc<Rule>),
    ) -> bool {
        while cursor.subtable < self.subtables.capacity() {
            if let Some(subtable) = self.subtables.get(cursor.subtable)
                && let Some(tests) = scope.tests_for(subtable)
            {
                let visit = |rule: &Arc<Rule>| visit(subtable.rank(), rule);
                cursor.next = scan_subtable(subtable, &tests, cursor.next.take(), budget, visit);
                if cursor.next.is_some() {
                    return false;
                }
            }
            *cursor = Cursor { subtable: cursor.subtable + 1, next: None };
            *budget = budget.saturating_sub(1);
            if *budget == 0 {
                return false;
            }
        }
        true
    }
}

impl Scope {
    /// In order of place. `None` if no rule of the subtable can be in scope.
    fn tests_for(&self, subtable: &Subtable) -> Option<SmallVec<[Test; 8]>> {
        let (Self::CoveredBy(pattern) | Self::Overlapping(pattern, _)) = self;
        let tests = pattern.mask.iter().zip(&pattern.values).map(|(&(word, wanted), &value)| {
            let place = subtable.mask.iter().position(|&(own, _)| own == word)?;
            let mask = wanted & subtable.mask[place].1;
            Some((Test { place, mask, value: value & mask }, mask == wanted))
        });
        match self {
            Self::CoveredBy(_) => {
                tests.map(|it| it.and_then(|(test, is_whole)| is_whole.then_some(test))).collect()
            }
            Self::Overlapping(_, priority) => subtable
                .priorities
                .contains_key(priority)
                .then(|| tests.flatten().map(|(test, _)| test).collect()),
        }
    }
}

/// Returns where to go on, if the budget ran out.
fn scan_subtable(
    subtable: &Subtable,
    tests: &[Test],
    from: Option<(Values, u16)>,
    budget: &mut usize,
    mut visit: impl FnMut(&Arc<Rule>),
) -> Option<(Values, u16)> {
    // The rules are sorted, so those that agree on whole leading words stand together.
    let fixes_word = |&(index, test): &(usize, &Test)| {
        test.place == index && test.mask == subtable.mask[index].1
    };
    let prefix: Values =
        tests.iter().enumerate().take_while(fixes_word).map(|(_, test)| test.value).collect();
    let (start, priority) = from.unwrap_or_else(|| (prefix.clone(), u16::MAX));
    let rows = subtable.rules.after(subtable.rules.seek(&start, priority));
    let mut previous: Option<Row> = None;
    for (values, rule) in rows.take_while(|(values, _)| values.starts_with(&prefix)) {
        // A cursor cannot point between two versions of one flow.
        let is_new_flow = |(old, before): Row| old != values || before.priority != rule.priority;
        if *budget == 0 && previous.is_none_or(is_new_flow) {
            return Some((values.into(), rule.priority));
        }
        *budget = budget.saturating_sub(1);
        if tests.iter().all(|test| values[test.place] & test.mask == test.value) {
            visit(rule);
        }
        previous = Some((values, rule));
    }
    None
}
