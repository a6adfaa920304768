//! Making room in a full table.

use std::sync::Arc;

use vswitch_openflow::message::{FlowFilter, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, TableId};
use vswitch_tables::flow_tables::EvictionQueue;
use vswitch_tables::rule::Rule;

use super::Transaction;

impl Transaction<'_> {
    /// Evicts what it may from the tables whose limit is below their size.
    pub fn evict_excess(&mut self) -> Result<(), Error> {
        self.sign_as_switch();
        for id in self.read(|bridge, _| Vec::from_iter(bridge.spec.tables.keys().copied())) {
            self.in_slices(|this| {
                let is_over = this.read(|bridge, tables| {
                    tables.flows.get(id).is_some_and(|table| table.staged > bridge.flow_limit(id))
                });
                Ok(is_over && this.try_evict(id)?)
            })?;
        }
        Ok(())
    }

    pub(super) fn evict(&mut self, id: TableId) -> Result<(), Error> {
        if self.try_evict(id)? {
            return Ok(());
        }
        let limit = self.read(|bridge, _| bridge.flow_limit(id));
        Err(ErrorCode::OFPFMFC_TABLE_FULL.because(format!("table {} has its {limit} flows", id.0)))
    }

    /// Moves forward the rules whose timeouts have been `shortened`.
    pub(super) fn review_for_eviction(&mut self, shortened: Vec<Arc<Rule>>) -> Result<(), Error> {
        self.for_each(shortened.into_iter().filter(|rule| rule.is_current()), |this, rule| {
            this.with_queue(rule.table, |queue| queue.iter_mut().for_each(|it| it.review(&rule)));
            Ok(())
        })
    }

    /// Returns whether the table had a flow to give up.
    fn try_evict(&mut self, id: TableId) -> Result<bool, Error> {
        let fields = self.read(|bridge, tables| {
            let evicts = tables.flows.get(id).is_some_and(|table| bridge.evicts(id, table));
            let spec = bridge.spec.tables.get(&id);
            evicts.then(|| spec.map(|spec| spec.eviction_groups.clone()).unwrap_or_default())
        });
        let Some(fields) = fields else { return Ok(false) };
        if !self.with_queue(id, |queue| queue.as_ref().is_some_and(|it| it.groups_by(&fields))) {
            let filter = FlowFilter { table: Some(id), ..FlowFilter::default() };
            let rules = self.search(self.read(|_, it| it.flows.search(filter, self.version))?)?;
            let new = self.unlocked(move || EvictionQueue::new(&fields, rules.iter()))?;
            let old = self.with_queue(id, |queue| queue.replace(new));
            self.unlocked(|| drop(old))?;
        }
        let victim = self.with_queue(id, |queue| queue.as_mut()?.front());
        Ok(victim.map(|rule| self.remove(rule, Some(RemovalReason::Eviction))).is_some())
    }

    fn with_queue<T>(&self, id: TableId, act: impl FnOnce(&mut Option<EvictionQueue>) -> T) -> T {
        self.read(|_, tables| {
            let table = tables.flows.get(id).expect("the table has rules");
            act(&mut table.eviction_queue.lock())
        })
    }
}
