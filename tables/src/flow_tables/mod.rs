//! A bridge's flow tables.
//!
//! A rule is *linked* while the classifier and the index hold it, which may be before its version has
//! come and after it has gone.

mod deadlines;
mod eviction;
mod index;
mod recent;
mod search;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vswitch_openflow::message::{FlowFilter, FlowMod, TABLE_COUNT, TableConfig, TableMiss};
use vswitch_openflow::{Error, ErrorCode, TableId};

pub use self::deadlines::Deadlines;
pub use self::eviction::EvictionQueue;
use self::index::Index;
pub use self::index::Tag;
pub use self::recent::RecentChanges;
pub use self::search::Search;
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
    /// The number of rules that packets meet.
    pub active: u32,
    /// The number of rules once any open transaction commits.
    pub staged: u32,
    pub recent: RecentChanges,
    /// Made at the first eviction. Only the writer uses it, and need not hold up translation.
    pub eviction_queue: Mutex<Option<EvictionQueue>>,
    pub matched: Arc<Counters>,
    pub missed: Arc<Counters>,
    /// What controllers have set. The database's settings come first.
    pub name: String,
    pub config: TableConfig,
    pub miss: TableMiss,
    /// Whether the next vacancy event is the one that says that there is room again.
    pub is_running_out: bool,
}

#[derive(Debug)]
pub struct FlowTables {
    tables: Box<[FlowTable]>,
    index: Index,
    pub deadlines: Arc<Deadlines>,
    pub tlv: TlvTable,
    pub next_serial: u64,
    /// The rules that each commit has removed and that are still linked, with its version.
    removed: VecDeque<(TablesVersion, Vec<Arc<Rule>>)>,
    /// The version that each running [`Search`] is after.
    searches: Mutex<Vec<Weak<TablesVersion>>>,
}

impl Default for FlowTables {
    fn default() -> Self {
        let tables = (0..TABLE_COUNT).map(|_| FlowTable::default()).collect();
        let (index, deadlines, tlv, next_serial, removed, searches) = Default::default();
        Self { tables, index, deadlines, tlv, next_serial, removed, searches }
    }
}

impl FlowTables {
    /// Tables with no rules, but with the names, settings and counters of these.
    pub fn emptied(&self) -> Self {
        let emptied = |table: &FlowTable| FlowTable {
            matched: Arc::clone(&table.matched),
            missed: Arc::clone(&table.missed),
            name: table.name.clone(),
            config: table.config,
            miss: table.miss,
            ..FlowTable::default()
        };
        let (tables, tlv) = (self.tables.iter().map(emptied).collect(), self.tlv.clone());
        Self { tables, tlv, next_serial: self.next_serial, ..Self::default() }
    }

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

    /// Adds a rule, which stays invisible until its version comes.
    pub fn link(&mut self, rule: &Arc<Rule>) {
        self.next_serial += 1;
        self.index.insert(rule);
        let pattern = self.pattern_of(rule);
        self.table_of(rule).classifier.insert(pattern, Arc::clone(rule));
        self.enqueue(rule);
    }

    /// Makes a rule invisible from `version` on.
    pub fn hide(&mut self, rule: &Arc<Rule>, version: TablesVersion) {
        rule.hide_from(Some(version));
        self.index.count(rule, -1);
        self.deadlines.remove(rule);
        let table = self.table_of(rule);
        table.staged -= 1;
        table.eviction_queue.get_mut().iter_mut().for_each(|queue| queue.remove(rule));
    }

    /// Takes [`Self::hide`] back.
    pub fn unhide(&mut self, rule: &Arc<Rule>) {
        rule.hide_from(None);
        self.index.count(rule, 1);
        self.enqueue(rule);
    }

    /// Lets go of a hidden rule.
    pub fn unlink(&mut self, rule: &Arc<Rule>) {
        self.index.remove(rule);
        let pattern = self.pattern_of(rule);
        self.table_of(rule).classifier.remove(&pattern, rule);
    }

    /// Keeps the rules that `version` has removed, for [`Self::take_removed`].
    pub fn keep_removed(&mut self, version: TablesVersion, rules: Vec<Arc<Rule>>) {
        self.removed.extend((!rules.is_empty()).then_some((version, rules)));
    }

    pub fn has_removed(&self) -> bool {
        !self.removed.is_empty()
    }

    /// The rules of the oldest commit, for the caller to unlink, if they are at most `limit`. Those that
    /// a search may still want are given only if `force`.
    pub fn take_removed(&mut self, limit: usize, force: bool) -> Option<Vec<Arc<Rule>>> {
        let searches = self.searches.get_mut();
        let is_unwanted = |(version, rules): &mut (TablesVersion, Vec<_>)| {
            let mut wanted = searches.iter().filter_map(Weak::upgrade);
            rules.len() <= limit && (force || wanted.all(|wanted| *wanted >= *version))
        };
        self.removed.pop_front_if(is_unwanted).map(|(_, rules)| rules)
    }

    /// How often the rules use `tag`, once any open transaction commits.
    pub fn uses(&self, tag: Tag) -> usize {
        self.index.uses(tag)
    }

    /// The rule that has the table, match and priority of `flow`.
    pub fn find_same(&self, flow: &FlowMod, version: TablesVersion) -> Option<&Arc<Rule>> {
        let pattern = self.tlv.pattern(&flow.filter.matches);
        self.get(flow.table())?.classifier.find(&pattern, flow.priority, version)
    }

    /// The rules that `filter` selects and that have exactly its match and `priority`.
    pub fn find_strictly(
        &self,
        filter: &FlowFilter,
        priority: u16,
        version: TablesVersion,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        let pattern = self.tlv.pattern(&filter.matches);
        let tables = ids_of(filter.table)?.map(|id| &self.tables[usize::from(id)]);
        let rules = tables.filter_map(|table| table.classifier.find(&pattern, priority, version));
        Ok(rules.filter(|rule| rule.passes(filter)).cloned().collect())
    }

    /// Whether learning `flow` would leave at most `limit` rules with its cookie. 0 is no limit.
    pub fn may_learn(&self, flow: &FlowMod, limit: u32, version: TablesVersion) -> bool {
        limit == 0
            || self.uses(Tag::Cookie(flow.table(), flow.cookie.unwrap_or(0))) < limit as usize
            || self.find_same(flow, version).is_some()
    }

    fn enqueue(&mut self, rule: &Arc<Rule>) {
        self.deadlines.insert(rule);
        let table = self.table_of(rule);
        table.staged += 1;
        table.eviction_queue.get_mut().iter_mut().for_each(|queue| queue.insert(rule));
    }

    fn pattern_of(&self, rule: &Rule) -> Pattern {
        match rule.matches.plain_terms() {
            Some(terms) => terms.collect(),
            None => self.tlv.pattern(&rule.matches.unpack()),
        }
    }
}

/// The tables that a request names.
fn ids_of(table: Option<TableId>) -> Result<Range<u8>, Error> {
    match table {
        None => Ok(0..TABLE_COUNT),
        Some(TableId(id)) if id < TABLE_COUNT => Ok(id..id + 1),
        Some(TableId(id)) => {
            let detail = format!("there is no table {id}; the last is {}", TABLE_COUNT - 1);
            Err(ErrorCode::OFPBRC_BAD_TABLE_ID.because(detail))
        }
    }
}
