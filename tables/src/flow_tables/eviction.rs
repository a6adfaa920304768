//! The order in which a full table gives up its flows.
//!
//! The next to go is from the largest eviction group, the least important, and of those the first
//! to expire. Permanent flows never go. Traffic moves deadlines without telling the queue, so a
//! rule is filed under the deadline that it had then. One that has been prolonged is filed again
//! when it comes to the front; one that `fin_timeout` has shortened, when flows next expire.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;
use vswitch_openflow::Subfield;
use vswitch_packet::Time;

use crate::rule::{Rule, address};

/// The values that the rules of an eviction group share.
type Group = SmallVec<[u128; 1]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    importance: u16,
    deadline: Time,
    serial: u64,
    /// Tells a rule from its successor.
    address: usize,
}

#[derive(Debug)]
pub struct EvictionQueue {
    fields: Vec<Subfield>,
    /// None is empty.
    groups: BTreeMap<Group, BTreeMap<Rank, Arc<Rule>>>,
    by_size: BTreeSet<(Reverse<usize>, Group)>,
    /// The deadline under which each rule is filed, by its address.
    filed: HashMap<usize, Time>,
}

impl Rank {
    fn of(rule: &Arc<Rule>, deadline: Time) -> Self {
        Self { importance: rule.importance, deadline, serial: rule.serial, address: address(rule) }
    }
}

impl EvictionQueue {
    pub fn new<'a>(fields: &[Subfield], rules: impl Iterator<Item = &'a Arc<Rule>>) -> Self {
        let (groups, by_size, filed) = Default::default();
        let mut queue = Self { fields: fields.into(), groups, by_size, filed };
        rules.for_each(|rule| queue.insert(rule));
        queue
    }

    pub fn groups_by(&self, fields: &[Subfield]) -> bool {
        self.fields == fields
    }

    pub fn insert(&mut self, rule: &Arc<Rule>) {
        if let Some(deadline) = rule.deadline() {
            self.filed.insert(address(rule), deadline);
            self.edit_group(rule, |rules| rules.insert(Rank::of(rule, deadline), Arc::clone(rule)));
        }
    }

    pub fn remove(&mut self, rule: &Arc<Rule>) {
        if let Some(deadline) = self.filed.remove(&address(rule)) {
            self.edit_group(rule, |rules| rules.remove(&Rank::of(rule, deadline)));
        }
    }

    /// Moves a rule forward if its life has been shortened.
    pub fn review(&mut self, rule: &Arc<Rule>) {
        let filed = self.filed.get(&address(rule));
        if rule.deadline().is_some_and(|deadline| filed.is_none_or(|&filed| deadline < filed)) {
            self.refile(rule);
        }
    }

    /// The rule whose turn it is. It stays in the queue.
    pub fn front(&mut self) -> Option<Arc<Rule>> {
        loop {
            let (_, largest) = self.by_size.first()?;
            let (rank, rule) = self.groups[largest].first_key_value()?;
            let rule = Arc::clone(rule);
            if rule.deadline() <= Some(rank.deadline) {
                return Some(rule);
            }
            self.refile(&rule);
        }
    }

    fn refile(&mut self, rule: &Arc<Rule>) {
        self.remove(rule);
        self.insert(rule);
    }

    fn edit_group<T>(&mut self, of: &Rule, edit: impl FnOnce(&mut BTreeMap<Rank, Arc<Rule>>) -> T) {
        let value = |field: &Subfield| Some(of.matches.unpack().get(field.bits()?).0);
        let group: Group = self.fields.iter().filter_map(value).collect();
        let rules = self.groups.entry(group.clone()).or_default();
        self.by_size.remove(&(Reverse(rules.len()), group.clone()));
        edit(rules);
        match rules.len() {
            0 => _ = self.groups.remove(&group),
            size => _ = self.by_size.insert((Reverse(size), group)),
        }
    }
}
