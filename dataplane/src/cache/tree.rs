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
}

impl<F: Eq + Hash> Tree<F> {
    pub fn new() -> Self {
        Self { tables: Slab::new(), by_origin: HashMap::default(), roots: vec![], orphans: vec![] }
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

    pub fn free(&mut self, id: TableId) {
        self.by_origin.remove(&self.tables.remove(id.0).origin);
    }
}
