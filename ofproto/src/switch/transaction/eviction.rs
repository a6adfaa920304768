//! Making room in a full table.

use std::sync::Arc;

use vswitch_openflow::message::RemovalReason;
use vswitch_openflow::{Error, ErrorCode, TableId};
use vswitch_pipeline::model::Bridge;
use vswitch_tables::flow_tables::{EvictionQueue, Tag};
use vswitch_tables::rule::{Rule, TablesVersion};

use super::Transaction;

impl Transaction<'_> {
    /// Evicts what it may from the tables whose limit has been lowered below their size.
    pub(super) fn evict_excess(&mut self) {
        self.read(|bridge| review_deadlines(bridge, self.version));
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

fn victim(bridge: &Bridge, id: TableId, version: TablesVersion) -> Option<Arc<Rule>> {
    let table = bridge.flows.get(id).filter(|_| bridge.evicts(id))?;
    let fields = bridge.spec.tables.get(&id).map_or(&[][..], |spec| &spec.eviction_groups);
    let mut queue = table.eviction_queue.lock();
    queue.take_if(|queue| !queue.groups_by(fields));
    let queue =
        queue.get_or_insert_with(|| EvictionQueue::new(fields, with_timeout(bridge, id, version)));
    queue.front()
}

fn review_deadlines(bridge: &Bridge, version: TablesVersion) {
    for (id, table) in bridge.flows.iter() {
        if let Some(queue) = &mut *table.eviction_queue.lock() {
            with_timeout(bridge, id, version).for_each(|rule| queue.review(rule));
        }
    }
}

fn with_timeout(
    bridge: &Bridge,
    id: TableId,
    version: TablesVersion,
) -> impl Iterator<Item = &Arc<Rule>> {
    bridge.flows.tagged(Tag::HasTimeout(id), version)
}
