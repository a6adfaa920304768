//! Finding the rules that a request names, in steps that are each short.

use std::ops::Range;
use std::sync::Arc;

use vswitch_openflow::message::{CookieFilter, FlowFilter, FlowMod};
use vswitch_openflow::{Error, TableId};

use super::index::{self, Tag};
use super::{FlowTables, ids_of};
use crate::classifier::{self, Rank, Scope};
use crate::rule::{Rule, TablesVersion};

/// How many rules one step looks at: about a tenth of a millisecond's work.
const STEP: usize = 1024;

/// It finds the rules of one version, however the tables change between its steps.
pub struct Search {
    /// While this lives, the rules of the version stay linked.
    version: Arc<TablesVersion>,
    filter: FlowFilter,
    /// The tables that are left. The first has been begun.
    tables: Range<u8>,
    method: Method,
    found: Vec<(DumpOrder, Arc<Rule>)>,
}

/// Table, subtable and serial number.
type DumpOrder = (TableId, Rank, u64);

enum Method {
    Classifier(Box<Scope>, classifier::Cursor),
    Cookies(Option<index::Cursor>),
    Tag(Tag, index::Cursor),
}

impl FlowTables {
    /// For the rules that `filter` selects, whose match must [fit](crate::tlv::TlvTable::fit).
    pub fn search(&self, filter: FlowFilter, version: TablesVersion) -> Result<Search, Error> {
        let mask = filter.cookie.mask;
        let method = match mask == u64::MAX || mask != 0 && filter.matches.is_empty() {
            true => Method::Cookies(None),
            false => Method::Classifier(
                Box::new(Scope::CoveredBy(self.tlv.pattern(&filter.matches))),
                classifier::Cursor::default(),
            ),
        };
        Ok(self.start(ids_of(filter.table)?, filter, method, version))
    }

    pub fn search_all(&self, version: TablesVersion) -> Search {
        self.search(FlowFilter::default(), version).expect("the filter names no table")
    }

    /// For the rules with the table and priority of `flow` that a packet could match besides it.
    pub fn search_overlaps(&self, flow: &FlowMod, version: TablesVersion) -> Search {
        let scope = Scope::Overlapping(self.tlv.pattern(&flow.filter.matches), flow.priority);
        let (method, table) =
            (Method::Classifier(Box::new(scope), Default::default()), flow.table().0);
        self.start(table..table + 1, FlowFilter::default(), method, version)
    }

    pub fn search_tag(&self, tag: Tag, version: TablesVersion) -> Search {
        self.start(0..1, FlowFilter::default(), Method::Tag(tag, index::Cursor::at(tag)), version)
    }

    fn start(
        &self,
        tables: Range<u8>,
        filter: FlowFilter,
        method: Method,
        version: TablesVersion,
    ) -> Search {
        let version = Arc::new(version);
        let mut searches = self.searches.lock();
        searches.retain(|other| other.strong_count() > 0);
        searches.push(Arc::downgrade(&version));
        Search { version, filter, tables, method, found: Vec::new() }
    }
}

impl Search {
    /// Returns whether there is more to do.
    pub fn step(&mut self, flows: &FlowTables) -> bool {
        let (Self { version, filter, tables, method, found }, budget) = (self, &mut { STEP });
        let is_wanted = |rule: &Rule| rule.is_visible(**version) && rule.passes(filter);
        while tables.start < tables.end {
            let id = TableId(tables.start);
            let mut keep =
                |rank, rule: &Arc<Rule>| found.push(((id, rank, rule.serial), Arc::clone(rule)));
            let is_done = match method {
                Method::Classifier(scope, cursor) => {
                    let has_priority = |rule: &Rule| match **scope {
                        Scope::CoveredBy(_) => true,
                        Scope::Overlapping(_, priority) => rule.priority == priority,
                    };
                    let classifier = &flows.tables[usize::from(id.0)].classifier;
                    classifier.scan(scope, cursor, budget, |rank, rule| {
                        if has_priority(rule) && is_wanted(rule) {
                            keep(rank, rule);
                        }
                    })
                }
                Method::Cookies(cursor) => {
                    let CookieFilter { value, mask } = filter.cookie;
                    let [first, last] = [value & mask, value | !mask].map(|it| Tag::Cookie(id, it));
                    let accepts =
                        |tag| matches!(tag, Tag::Cookie(_, it) if filter.cookie.accepts(it));
                    let is_covered = |rule: &Rule| {
                        filter.matches.is_empty() || filter.matches.covers(&rule.matches.unpack())
                    };
                    let cursor = cursor.get_or_insert(index::Cursor::at(first));
                    flows.index.scan(cursor, last, accepts, budget, |rule| {
                        if is_wanted(rule) && is_covered(rule) {
                            keep(Rank::default(), rule);
                        }
                    })
                }
                Method::Tag(tag, cursor) => flows.index.scan(
                    cursor,
                    *tag,
                    |_| true,
                    budget,
                    |rule| {
                        if is_wanted(rule) {
                            keep(Rank::default(), rule);
                        }
                    },
                ),
            };
            if !is_done {
                return true;
            }
            tables.start += 1;
            match method {
                Method::Classifier(_, cursor) => *cursor = Default::default(),
                Method::Cookies(cursor) => *cursor = None,
                Method::Tag(..) => {}
            }
        }
        false
    }

    /// Takes every step at once, for tables that nobody is waiting for.
    pub fn complete(mut self, flows: &FlowTables) -> Vec<Arc<Rule>> {
        while self.step(flows) {}
        self.finish()
    }

    /// Whether [`Self::finish`] takes longer than a step.
    pub fn has_found_many(&self) -> bool {
        self.found.len() > STEP
    }

    /// The rules, in the order of a dump.
    pub fn finish(mut self) -> Vec<Arc<Rule>> {
        self.found.sort_unstable_by_key(|&(order, _)| order);
        self.found.into_iter().map(|(_, rule)| rule).collect()
    }
}
