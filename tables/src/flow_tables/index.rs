//! The index that finds rules by what they use.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use vswitch_openflow::{Action, Field, GroupId, MeterId, TableId, action};

use crate::rule::Rule;

/// Something by which rules must be found without reading them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    Cookie(TableId, u64),
    /// Is in this table and has a timeout, or may get one.
    HasTimeout(TableId),
    Group(GroupId),
    Meter(MeterId),
    TunnelOption(u8),
    /// Has a `learn(delete_learned)` for this table and cookie.
    LearnsInto(TableId, u64),
}

impl Tag {
    /// The tags that a rule calls for. They may repeat.
    pub fn all_of(rule: &Rule) -> impl Iterator<Item = Self> {
        let (actions, has_timeout) = (&rule.actions, Self::HasTimeout(rule.table));
        let own = [Self::Cookie(rule.table, rule.cookie)].into_iter();
        let own = own.chain(rule.deadlines().next().map(|_| has_timeout));
        let by_action = action::walk(actions).filter_map(move |action| match action {
            Action::Group(id) => Some(Self::Group(*id)),
            Action::Meter(id) => Some(Self::Meter(*id)),
            Action::FinTimeout { .. } => Some(has_timeout),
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
    #[expect(clippy::box_collection, reason = "it keeps the other variant small")]
    Many(Box<BTreeSet<ByAddress>>),
}

impl Index {
    pub fn insert(&mut self, rule: &Arc<Rule>) {
        for tag in Tag::all_of(rule) {
            let new = || ByAddress(Arc::clone(rule));
            let holders = self.0.entry(tag).or_insert_with(|| Holders::One(Arc::clone(rule)));
            match holders {
                Holders::One(only) if Arc::ptr_eq(only, rule) => {}
                Holders::One(other) => {
                    *holders =
                        Holders::Many(Box::new([ByAddress(Arc::clone(other)), new()].into()));
                }
                Holders::Many(rules) => _ = rules.insert(new()),
            }
        }
    }

    pub fn remove(&mut self, rule: &Arc<Rule>) {
        for tag in Tag::all_of(rule) {
            let Entry::Occupied(mut holders) = self.0.entry(tag) else { continue };
            let was_last = match holders.get_mut() {
                Holders::One(only) => Arc::ptr_eq(only, rule),
                Holders::Many(rules) => {
                    rules.remove(&ByAddress(Arc::clone(rule))) && rules.is_empty()
                }
            };
            if was_last {
                holders.remove();
            }
        }
    }

    /// In every version, and in no particular order.
    pub fn holders(&self, tag: Tag) -> impl Iterator<Item = &Arc<Rule>> {
        let (one, many) = match self.0.get(&tag) {
            None => (None, None),
            Some(Holders::One(rule)) => (Some(rule), None),
            Some(Holders::Many(rules)) => (None, Some(rules.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten().map(|held| &held.0))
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
