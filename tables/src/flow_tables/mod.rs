//! A bridge's flow tables.

mod eviction;
mod index;

use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_openflow::message::{FlowFilter, FlowMod, TABLE_COUNT, TableConfig};
use vswitch_openflow::{Error, ErrorCode, TableId};

pub use self::eviction::EvictionQueue;
use self::index::Index;
pub use self::index::Tag;
use crate::classifier::Classifier;
use crate::counters::Counters;
use crate::pattern::Pattern;
use crate::rule::{Rule, TablesVersion};
use crate::tlv::TlvTable;

/// The most flows in a table whose `flow_limit` says nothing else.
pub const DEFAULT_FLOW_LIMIT: u32 = 1_000_000;

#[derive(Debug, Default)]
pub struct FlowTable {
    pub classifier: Classifier,
    /// The number of rules once any open transaction commits.
    pub active: u32,
    /// Made at the first eviction. Only the writer uses it, and need not hold up translation.
    pub eviction_queue: Mutex<Option<EvictionQueue>>,
    pub matched: Arc<Counters>,
    pub missed: Arc<Counters>,
    /// What controllers have set. The database's settings come first.
    pub name: String,
    pub config: TableConfig,
}

#[derive(Debug)]
pub struct FlowTables {
    tables: Box<[FlowTable]>,
    index: Index,
    pub tlv: TlvTable,
    pub next_serial: u64,
}

impl FlowTable {
    /// Notes that the open transaction leaves the table with `rule`.
    pub fn note_added(&mut self, rule: &Arc<Rule>) {
        self.active += 1;
        self.eviction_queue.get_mut().iter_mut().for_each(|queue| queue.insert(rule));
    }

    /// The inverse of [`Self::note_added`].
    pub fn note_removed(&mut self, rule: &Arc<Rule>) {
        self.active -= 1;
        self.eviction_queue.get_mut().iter_mut().for_each(|queue| queue.remove(rule));
    }
}

impl Default for FlowTables {
    fn default() -> Self {
        let tables = (0..TABLE_COUNT).map(|_| FlowTable::default()).collect();
        Self { tables, index: Index::default(), tlv: TlvTable::default(), next_serial: 0 }
    }
}

impl FlowTables {
    pub fn get(&self, table: TableId) -> Option<&FlowTable> {
        self.tables.get(usize::from(table.0))
    }

    pub fn get_mut(&mut self, table: TableId) -> Option<&mut FlowTable> {
        self.tables.get_mut(usize::from(table.0))
    }

    pub fn table_of(&mut self, rule: &Rule) -> &mut FlowTable {
        &mut self.tables[usize::from(rule.table.0)]
    }

    pub fn iter(&self) -> impl Iterator<Item = (TableId, &FlowTable)> {
        (0..TABLE_COUNT).map(TableId).zip(&self.tables)
    }

    /// The tables that a request names.
    pub fn named(
        &self,
        table: Option<TableId>,
    ) -> Result<impl Iterator<Item = (TableId, &FlowTable)>, Error> {
        let ids = match table {
            None => 0..TABLE_COUNT,
            Some(TableId(id)) if id < TABLE_COUNT => id..id + 1,
            Some(TableId(id)) => {
                let detail = format!("there is no table {id}; the last is {}", TABLE_COUNT - 1);
                return Err(ErrorCode::OFPBRC_BAD_TABLE_ID.because(detail));
            }
        };
        Ok(ids.map(|id| (TableId(id), &self.tables[usize::from(id)])))
    }

    /// Adds a rule, which stays invisible until its version comes.
    pub fn link(&mut self, rule: &Arc<Rule>) {
        self.index.insert(rule);
        let pattern = self.pattern_of(rule);
        self.table_of(rule).classifier.insert(pattern, Arc::clone(rule));
    }

    /// Removes a rule that is no longer visible, or never was.
    pub fn unlink(&mut self, rule: &Arc<Rule>) {
        self.index.remove(rule);
        let pattern = self.pattern_of(rule);
        self.table_of(rule).classifier.remove(&pattern, rule);
    }

    pub fn tagged(&self, tag: Tag, version: TablesVersion) -> impl Iterator<Item = &Arc<Rule>> {
        self.index.holders(tag).filter(move |rule| rule.is_visible(version))
    }

    /// The rule that has the table, match and priority of `flow`.
    pub fn find_same(&self, flow: &FlowMod, version: TablesVersion) -> Option<&Arc<Rule>> {
        let pattern = self.tlv.pattern(&flow.filter.matches);
        self.get(flow.table())?.classifier.find(&pattern, flow.priority, version)
    }

    /// Whether learning `flow` would leave at most `limit` rules with its cookie. 0 is no limit.
    pub fn may_learn(&self, flow: &FlowMod, limit: u32, version: TablesVersion) -> bool {
        let mut siblings =
            self.tagged(Tag::Cookie(flow.table(), flow.cookie.unwrap_or(0)), version);
        limit == 0
            || self.find_same(flow, version).is_some()
            || siblings.nth(limit as usize - 1).is_none()
    }

    /// The rules that `filter` selects, whose match must [fit](TlvTable::fit). With a `priority`
    /// the selection is strict.
    pub fn select(
        &self,
        filter: &FlowFilter,
        priority: Option<u16>,
        version: TablesVersion,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        let pattern = self.tlv.pattern(&filter.matches);
        let mut rules = Vec::new();
        for (id, FlowTable { classifier, .. }) in self.named(filter.table)? {
            if let Some(priority) = priority {
                rules.extend(classifier.find(&pattern, priority, version).cloned());
            } else if filter.cookie.mask == u64::MAX {
                let same_cookie = self.tagged(Tag::Cookie(id, filter.cookie.value), version);
                let start = rules.len();
                let is_covered = |rule: &&Arc<Rule>| {
                    filter.matches.is_empty() || filter.matches.covers(&rule.matches.unpack())
                };
                rules.extend(same_cookie.filter(is_covered).cloned());
                rules[start..].sort_unstable_by_key(|rule| rule.serial);
            } else {
                classifier.covered_by(&pattern, version, &mut rules);
            }
        }
        rules.retain(|rule| rule.passes(filter));
        Ok(rules)
    }

    fn pattern_of(&self, rule: &Rule) -> Pattern {
        match rule.matches.plain_terms() {
            Some(terms) => terms.collect(),
            None => self.tlv.pattern(&rule.matches.unpack()),
        }
    }
}
