//! Making room in a full table.

use std::collections::HashMap;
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
            let is_over = |bridge: &Bridge| {
                bridge.flows.get(id).is_some_and(|table| table.active > bridge.flow_limit(id))
            };
            while self.read(is_over) && self.evict(id).is_ok() {}
        }
    }

    pub(super) fn evict(&mut self, table: TableId) -> Result<(), Error> {
        let victim = self.read(|bridge| {
            victim(bridge, table, self.version).ok_or_else(|| {
                let detail =
                    format!("table {} has its {} flows", table.0, bridge.flow_limit(table));
                ErrorCode::OFPFMFC_TABLE_FULL.because(detail)
            })
        })?;
        self.remove(victim, Some(RemovalReason::Eviction));
        Ok(())
    }
}

/// From the largest eviction group, the least important flow, and of those the first to expire.
/// Permanent flows are never evicted.
fn victim(bridge: &Bridge, table: TableId, version: TablesVersion) -> Option<Arc<Rule>> {
    if !bridge.evicts(table) {
        return None;
    }
    let fields = bridge.spec.tables.get(&table).map_or(&[][..], |spec| &spec.eviction_groups);
    let mut groups: HashMap<Vec<u128>, Vec<_>> = HashMap::new();
    for rule in bridge.flows.tagged(Tag::Mortal, version).filter(|rule| rule.table == table) {
        if let Some(deadline) = rule.deadlines().map(|(deadline, _)| deadline).min() {
            let values = fields.iter().filter_map(|field| Some(rule.matches.get(field.bits()?).0));
            let rank = (rule.importance, deadline, rule.serial);
            groups.entry(values.collect()).or_default().push((rank, rule));
        }
    }
    let (_, largest) =
        groups.into_iter().max_by(|a, b| (a.1.len(), &b.0).cmp(&(b.1.len(), &a.0)))?;
    largest.into_iter().min_by_key(|&(rank, _)| rank).map(|(_, rule)| Arc::clone(rule))
}
