//! The cache's tables and how they hang together.

use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use slab::Slab;

use super::table::TupleSpace;
use crate::DpPort;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableId(pub usize);

/// What a table's entries have in common: the input port and, after the first pass, continuation.
pub(crate) type Origin<F> = Rc<(DpPort, Option<F>)>;

pub(super) struct Table<F> {
    pub origin: Origin<F>,
    pub entries: TupleSpace,
    /// The entries that lead here. A port's own table counts one, and so is never freed.
    parents: usize,
}

pub(super) struct Tree<F> {
    pub tables: Slab<Table<F>>,
    by_origin: HashMap<Origin<F>, TableId, foldhash::fast::RandomState>,
    /// Indexed by [`DpPort`].
    roots: Vec<Option<TableId>>,
    /// Tables that may have no parent. They are freed between batches, since a packet may be on
    /// its way to one, and since a stale parent's successor usually adopts it.
    orphans: Vec<TableId>,
    postponed: Vec<TableId>,
}

impl<F: Eq + Hash> Tree<F> {
    pub fn new() -> Self {
        let (tables, by_origin, roots, orphans, postponed) = Default::default();
        Self { tables, by_origin, roots, orphans, postponed }
    }

    pub fn root(&mut self, input: DpPort) -> TableId {
        if let Some(&Some(root)) = self.roots.get(input.index()) {
            return root;
        }
        let root = self.adopt(input, None);
        self.roots.resize(self.roots.len().max(input.index() + 1), None);
        *self.roots[input.index()].insert(root)
    }

    /// Finds or makes a table, and counts one more parent for it.
    pub fn adopt(&mut self, input: DpPort, continuation: Option<F>) -> TableId {
        let id =
            *self.by_origin.entry(Rc::new((input, continuation))).or_insert_with_key(|origin| {
                let origin = Rc::clone(origin);
                TableId(self.tables.insert(Table {
                    origin,
                    entries: TupleSpace::default(),
                    parents: 0,
                }))
            });
        self.tables[id.0].parents += 1;
        id
    }

    pub fn abandon(&mut self, children: &[TableId]) {
        for &child in children {
            self.tables[child.0].parents -= 1;
            if self.tables[child.0].parents == 0 {
                self.orphans.push(child);
            }
        }
    }

    /// A table that nothing leads to, for the caller to empty and [free](Self::free).
    pub fn next_orphan(&mut self) -> Option<TableId> {
        let orphans = std::iter::from_fn(|| self.orphans.pop());
        { orphans }.find(|id| self.tables.get(id.0).is_some_and(|table| table.parents == 0))
    }

    pub fn is_orphan(&self, id: TableId) -> bool {
        self.tables[id.0].parents == 0
    }

    /// Puts an orphan back, to be emptied later.
    pub fn postpone(&mut self, id: TableId) {
        self.postponed.push(id);
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    /// Has [`Self::next_orphan`] give up to `count` of the postponed tables again.
    pub fn resume(&mut self, count: usize) {
        self.orphans.extend(self.postponed.drain(self.postponed.len().saturating_sub(count)..));
    }

    pub fn free(&mut self, id: TableId) {
        self.by_origin.remove(&self.tables.remove(id.0).origin);
    }
}
