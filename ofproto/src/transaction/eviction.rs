//! Making room in a full table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use vswitch_openflow::message::RemovalReason;
use vswitch_openflow::{Error, ErrorCode, TableId};

use super::Transaction;
use crate::bridge::Bridge;
use crate::flow_tables::Tag;
use crate::rule::{Rule, TablesVersion};

impl Transaction<'_> {
    /// Evicts what it may from the tables whose limit has been lowered below their size.
    pub(super) fn evict_excess(&mut self) {
        let limited: Vec<_> = self.read(|bridge| bridge.spec.tables.keys().copied().collect());
        for id in limited {
            let excess = self.read(|bridge| {
                let active = bridge.flows.get(id).map_or(0, |table| table.active);
                active.saturating_sub(bridge.flow_limit(id))
            });
            self.evict_up_to(id, excess as usize);
        }
    }

    pub(super) fn evict(&mut self, table: TableId) -> Result<(), Error> {
        if self.evict_up_to(table, 1) == 1 {
            return Ok(());
        }
        let limit = self.read(|bridge| bridge.flow_limit(table));
        Err(ErrorCode::OFPFMFC_TABLE_FULL
            .because(format!("table {} has its {limit} flows", table.0)))
    }

    /// Returns how many flows it evicted.
    fn evict_up_to(&mut self, table: TableId, count: usize) -> usize {
        let victims = self.read(|bridge| victims(bridge, table, count, self.version));
        let evicted = victims.len();
        self.delete(victims, RemovalReason::Eviction);
        evicted
    }
}

/// Each time from the largest eviction group, the least important flow, and of those the first to
/// expire. Permanent flows are never evicted.
fn victims(
    bridge: &Bridge,
    table: TableId,
    count: usize,
    version: TablesVersion,
) -> Vec<Arc<Rule>> {
    if count == 0 || !bridge.evicts(table) {
        return Vec::new();
    }
    let fields = bridge.spec.tables.get(&table).map_or(&[][..], |spec| &spec.eviction_groups);
    let mut groups: BTreeMap<Vec<u128>, Vec<_>> = BTreeMap::new();
    for rule in bridge.flows.tagged(Tag::Mortal, version).filter(|rule| rule.table == table) {
        if let Some(deadline) = rule.deadlines().map(|(deadline, _)| deadline).min() {
            let values =
                fields.iter().filter_map(|field| Some(rule.matches.unpack().get(field.bits()?).0));
            let rank = (rule.importance, deadline, rule.serial);
            groups.entry(values.collect()).or_default().push((rank, rule));
        }
    }
    // A flow's turn comes when its group has shrunk to the size that is noted beside it.
    let mut turns = Vec::new();
    for mut group in groups.into_values() {
        group.sort_unstable_by_key(|&(rank, _)| rank);
        turns.extend((1..=group.len()).rev().zip(group).take(count));
    }
    turns.sort_by_key(|&(size, _)| Reverse(size));
    turns.into_iter().take(count).map(|(_, (_, rule))| Arc::clone(rule)).collect()
}
