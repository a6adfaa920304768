//! The index that finds rules by what they use.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use vswitch_openflow::{Action, Field, GroupId, MeterId, TableId, action};

use crate::rule::Rule;

/// Something by which rules must be found without reading them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    Cookie(TableId, u64),
    Group(GroupId),
    Meter(MeterId),
    TunnelOption(u8),
    /// Has a `learn(delete_learned)` for this table and cookie.
    LearnsInto(TableId, u64),
}

impl Tag {
    /// The tags that a rule calls for. They may repeat.
    pub fn all_of(rule: &Rule) -> impl Iterator<Item = Self> {
        let (actions, own) = (&rule.actions, [Self::Cookie(rule.table, rule.cookie)].into_iter());
        let by_action = action::walk(actions).filter_map(|action| match action {
            Action::Group(id) => Some(Self::Group(*id)),
            Action::Meter(id) => Some(Self::Meter(*id)),
            Action::Learn(learn) if learn.delete_learned => {
                Some(Self::LearnsInto(learn.table, learn.cookie))
            }
            _ => None,
        });
        let named = action::subfields(actions).filter_map(|subfield| match subfield.field {
            Field::TunMetadata(index) => Some(index),
            _ => None,
        });
        let matched = rule.matches.tunnel_options().iter().map(|option| option.index);
        own.chain(by_action).chain(named.chain(matched).map(Self::TunnelOption))
    }
}

#[derive(Debug, Default)]
pub struct Index(BTreeMap<Tag, Holders>);

/// Some controllers give each flow its own cookie, and others give all the same.
#[derive(Debug)]
enum Holders {
    One(Arc<Rule>),
    Many(Box<Many>),
}

#[derive(Debug)]
struct Many {
    rules: BTreeSet<ByAddress>,
    /// See [`Index::uses`].
    uses: usize,
}

/// Where a scan goes on: at a tag, and perhaps after one of its rules.
pub struct Cursor(Tag, Option<ByAddress>);

impl Cursor {
    pub fn at(tag: Tag) -> Self {
        Self(tag, None)
    }
}

impl Index {
    /// The rule must be current.
    pub fn insert(&mut self, rule: &Arc<Rule>) {
        for tag in Tag::all_of(rule) {
            let holders = self.0.entry(tag).or_insert_with(|| Holders::One(Arc::clone(rule)));
            let uses = match holders {
                Holders::One(only) if Arc::ptr_eq(only, rule) => continue,
                _ => holders.uses(tag),
            };
            if let Holders::One(other) = holders {
                let many = Many { rules: [ByAddress(Arc::clone(other))].into(), uses };
                *holders = Holders::Many(Box::new(many));
            }
            if let Holders::Many(many) = holders {
                many.rules.insert(ByAddress(Arc::clone(rule)));
                many.uses += 1;
            }
        }
    }

    /// Notes that a rule has become current again (1), or has stopped being so (-1).
    pub fn count(&mut self, rule: &Rule, change: isize) {
        for tag in Tag::all_of(rule) {
            if let Some(Holders::Many(many)) = self.0.get_mut(&tag) {
                many.uses = many.uses.strict_add_signed(change);
            }
        }
    }

    /// The rule must not be current.
    pub fn remove(&mut self, rule: &Arc<Rule>) {
        for tag in Tag::all_of(rule) {
            let Entry::Occupied(mut holders) = self.0.entry(tag) else { continue };
            let was_last = match holders.get_mut() {
                Holders::One(only) => Arc::ptr_eq(only, rule),
                Holders::Many(many) => {
                    many.rules.remove(&ByAddress(Arc::clone(rule))) && many.rules.is_empty()
                }
            };
            if was_last {
                holders.remove();
            }
        }
    }

    /// How often the current rules call for `tag`.
    pub fn uses(&self, tag: Tag) -> usize {
        self.0.get(&tag).map_or(0, |holders| holders.uses(tag))
    }

    /// Calls `visit` for the rules, of every version, that have a `wanted` tag up to `last`. Each rule
    /// or tag takes one from `budget`. Returns whether it has reached the end.
    pub fn scan(
        &self,
        cursor: &mut Cursor,
        last: Tag,
        wanted: impl Fn(Tag) -> bool,
        budget: &mut usize,
        mut visit: impl FnMut(&Arc<Rule>),
    ) -> bool {
        for (&tag, holders) in self.0.range(cursor.0..=last) {
            let after = cursor.1.take().filter(|_| tag == cursor.0);
            if *budget == 0 {
                *cursor = Cursor(tag, after);
                return false;
            }
            *budget -= 1;
            match holders {
                _ if !wanted(tag) => {}
                Holders::One(rule) => visit(rule),
                Holders::Many(many) => {
                    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
                    for ByAddress(rule) in many.rules.range((start, Bound::Unbounded)) {
                        visit(rule);
                        *budget = budget.saturating_sub(1);
                        if *budget == 0 {
                            *cursor = Cursor(tag, Some(ByAddress(Arc::clone(rule))));
                            return false;
                        }
                    }
                }
            }
        }
        true
    }
}

impl Holders {
    fn uses(&self, tag: Tag) -> usize {
        match self {
            Self::One(rule) if rule.is_current() => {
                Tag::all_of(rule).filter(|&it| it == tag).count()
            }
            Self::One(_) => 0,
            Self::Many(many) => many.uses,
        }
    }
}

/// The address tells a rule from its successor.
#[derive(Debug)]
struct ByAddress(Arc<Rule>);

impl Ord for ByAddress {
    fn cmp(&self, other: &Self) -> Ordering {
        Arc::as_ptr(&self.0).cmp(&Arc::as_ptr(&other.0))
    }
}

impl PartialOrd for ByAddress {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByAddress {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByAddress {}
