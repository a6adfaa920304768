//! One thread's megaflow cache.
//!
//! The cache is a tree of tables: one for each input port, and one for each place at which a pass
//! can stop. An entry names its children directly, so a later pass probes only the masks that can
//! follow, and a port that sprays headers slows only itself. A child's mask never relies on its
//! parent's, which lets parents share a child.
//!
//! Valid entries may overlap, but then they agree: each is a pure function of its masked bits.

mod epoch;
mod followed;
mod program;
mod shares;
mod slow_path;
mod table;
mod tree;
mod upkeep;

use std::collections::VecDeque;
use std::rc::Rc;

use slab::Slab;
use vswitch_conntrack::Zone;
use vswitch_packet::{Key, Packet, Time, key};

pub use self::epoch::Dependency;
pub(crate) use self::epoch::{Epoch, Epochs};
pub(crate) use self::program::{Destination, Ending, Program};
use self::shares::Shares;
pub use self::slow_path::{SlowPath, Translation, Usage};
use self::table::Pattern;
use self::tree::Tree;
pub(crate) use self::tree::{Origin, TableId};
pub(crate) use self::upkeep::Progress;
use self::upkeep::SLICE;
use crate::{Action, DpPort, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryId(usize);

struct Entry<S: SlowPath> {
    pattern: Pattern,
    /// The options behind the key's digest, if the mask includes it.
    tunnel_options: Option<Box<[u8]>>,
    valid_in: Epoch,
    uncredited: Usage,
    credited: Tally,
    program: Rc<Program<S>>,
    table: TableId,
    dependencies: Box<[Dependency]>,
    /// Where the rechecked ones begin among the dependencies.
    first_rechecked: usize,
    size_units: usize,
}

/// A cache entry, for display.
#[derive(Clone, Debug)]
pub struct Megaflow {
    pub input: DpPort,
    /// The number of its table; none for a first pass.
    pub table: Option<usize>,
    pub key: Key,
    pub mask: Key,
    pub actions: Vec<Action>,
    /// The tables that [`Action::Recirculate`] leads to.
    pub children: Vec<usize>,
    pub tally: Tally,
    pub used: Time,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStats {
    pub hits: u64,
    pub misses: u64,
    pub entries: usize,
    pub masks: usize,
    pub tables: usize,
}

pub(crate) struct Cache<'a, S: SlowPath> {
    slow_path: &'a S,
    epochs: &'a Epochs,
    /// In [units of size](shares).
    limit: usize,
    tree: Tree<S::Continuation>,
    entries: Slab<Entry<S>>,
    shares: Shares,
    /// Entries that may have uncredited packets, the oldest first.
    dirty: VecDeque<EntryId>,
    done: Progress,
    owed: Progress,
    masks: usize,
    /// Where the sweep and the search for a victim go on.
    hand: usize,
    /// Goes up whenever an [`EntryId`] loses its meaning.
    pub removals: u64,
    hits: u64,
    misses: u64,
}

impl<'a, S: SlowPath> Cache<'a, S> {
    pub fn new(slow_path: &'a S, epochs: &'a Epochs, limit: usize) -> Self {
        Self {
            slow_path,
            epochs,
            limit,
            tree: Tree::new(),
            entries: Slab::new(),
            shares: Shares::default(),
            dirty: VecDeque::new(),
            done: Progress::default(),
            owed: Progress::default(),
            masks: 0,
            hand: 0,
            removals: 0,
            hits: 0,
            misses: 0,
        }
    }

    pub fn root(&mut self, input: DpPort) -> TableId {
        self.tree.root(input)
    }

    pub fn origin(&self, table: TableId) -> &Origin<S::Continuation> {
        &self.tree.tables[table.0].origin
    }

    /// An entry for `packet` that is valid in `epoch`. Stale ones met on the way are removed.
    #[inline(always)]
    pub fn lookup(&mut self, table: TableId, packet: &Packet, epoch: Epoch) -> Option<EntryId> {
        // Packets come in trains, and comparing is cheaper than hashing.
        let serves = |id: &EntryId| {
            let entry = &self.entries[id.0];
            entry.valid_in == epoch && entry.matches(packet)
        };
        let last = self.tree.tables[table.0].entries.last_found().filter(serves);
        last.or_else(|| self.search(table, packet, epoch))
    }

    #[inline(never)]
    fn search(&mut self, table: TableId, packet: &Packet, epoch: Epoch) -> Option<EntryId> {
        loop {
            let matches = |id: EntryId| self.entries[id.0].matches(packet);
            let id = self.tree.tables[table.0].entries.find(&packet.key, matches)?;
            if self.entries[id.0].revalidate(self.slow_path, self.epochs, epoch) {
                return Some(id);
            }
            self.remove(id);
        }
    }

    pub fn first_zone(&self, id: EntryId) -> Option<Zone> {
        self.entries[id.0].program.first_zone
    }

    #[inline]
    pub fn hit(&mut self, id: EntryId, packet: &Packet, now: Time) -> Rc<Program<S>> {
        let entry = &mut self.entries[id.0];
        if entry.uncredited.tally.packets == 0 {
            self.dirty.push_back(id);
        }
        entry.uncredited.count(packet, now);
        self.hits += 1;
        Rc::clone(&entry.program)
    }

    /// Credits `packet` to its translation, which it keeps if `keep` names a table and the epoch
    /// that was read before translating.
    pub fn miss(
        &mut self,
        input: DpPort,
        translation: Translation<S::Continuation, S::Record>,
        keep: Option<(TableId, Epoch)>,
        packet: &Packet,
        now: Time,
    ) -> Rc<Program<S>> {
        let mut usage = Usage::default();
        usage.count(packet, now);
        self.slow_path.credit(&translation.record, &usage);
        self.misses += 1;
        self.insert(input, translation, keep, packet, usage)
    }

    /// `usage` is what has been credited to the translation already.
    fn insert(
        &mut self,
        input: DpPort,
        translation: Translation<S::Continuation, S::Record>,
        keep: Option<(TableId, Epoch)>,
        packet: &Packet,
        usage: Usage,
    ) -> Rc<Program<S>> {
        let Translation { actions, children, mask, mut dependencies, rechecked, record } =
            translation;
        let (first_rechecked, record_size) = (dependencies.len(), S::record_size(&record));
        dependencies.extend(rechecked);
        let children: Box<_> =
            children.into_iter().map(|f| self.tree.adopt(input, Some(f))).collect();
        let first_zone = Action::first_zone(&actions);
        let ending = Ending::of(&actions, &children);
        let program = Rc::new(Program { input, actions, children, first_zone, ending, record });
        let size_units = shares::size_units(
            &program.actions,
            program.children.len(),
            dependencies.len(),
            record_size,
        );
        let Some((table, valid_in)) = keep.filter(|_| size_units <= self.limit) else {
            self.tree.abandon(&program.children);
            return program;
        };

        while self.shares.total() + size_units > self.limit {
            self.evict(input);
        }
        let id = EntryId(self.entries.vacant_key());
        let siblings = &mut self.tree.tables[table.0].entries;
        self.masks -= siblings.masks();
        let mask = siblings.insert(&packet.key, &mask, id);
        self.masks += siblings.masks();
        self.entries.insert(Entry {
            pattern: Pattern::new(&packet.key, &mask),
            tunnel_options: (mask.get(key::TUN_OPTIONS) != 0)
                .then(|| packet.tunnel_options().into()),
            valid_in,
            uncredited: Usage { last: usage.last, ..Usage::default() },
            credited: usage.tally,
            program: Rc::clone(&program),
            table,
            dependencies: dependencies.into(),
            first_rechecked,
            size_units,
        });
        self.shares.take(input, size_units);
        program
    }

    /// The entries in the next few slots from `slot` on, which it moves on. `None` after the last.
    pub fn megaflows(&self, slot: &mut usize) -> Option<Vec<Megaflow>> {
        let slots = *slot..self.entries.capacity().min(*slot + SLICE);
        *slot = slots.end;
        let describe = |entry: &Entry<S>| {
            let (key, mask) = entry.pattern.expand();
            Megaflow {
                input: entry.program.input,
                table: self.origin(entry.table).1.as_ref().map(|_| entry.table.0),
                key,
                mask,
                actions: entry.program.actions.clone(),
                children: entry.program.children.iter().map(|child| child.0).collect(),
                tally: entry.credited,
                used: entry.uncredited.last,
            }
        };
        let entries = slots.clone().filter_map(|slot| self.entries.get(slot));
        let reachable = entries.filter(|entry| !self.tree.is_orphan(entry.table));
        (!slots.is_empty()).then(|| reachable.map(describe).collect())
    }

    pub fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.hits,
            misses: self.misses,
            entries: self.entries.len(),
            masks: self.masks,
            tables: self.tree.tables.len(),
        }
    }

    /// Takes an entry from the port that has the most, so that no port can push out another's.
    fn evict(&mut self, asking: DpPort) {
        let largest_holder = self.shares.largest_holder(asking);
        loop {
            let id = self.advance_hand();
            if self.entries.get(id.0).is_some_and(|e| Some(e.program.input) == largest_holder) {
                return self.remove(id);
            }
        }
    }

    fn advance_hand(&mut self) -> EntryId {
        self.hand = (self.hand + 1) % self.entries.capacity();
        EntryId(self.hand)
    }

    #[cold]
    fn remove(&mut self, id: EntryId) {
        let mut entry = self.entries.remove(id.0);
        entry.credit(self.slow_path);
        let siblings = &mut self.tree.tables[entry.table.0].entries;
        self.masks -= siblings.masks();
        siblings.remove(&entry.pattern, id);
        self.masks += siblings.masks();
        self.tree.abandon(&entry.program.children);
        self.shares.give_back(entry.program.input, entry.size_units);
        self.removals += 1;
    }
}

impl<S: SlowPath> Entry<S> {
    #[inline]
    fn matches(&self, packet: &Packet) -> bool {
        self.pattern.matches(&packet.key)
            && self.tunnel_options.as_deref().is_none_or(|own| own == packet.tunnel_options())
    }

    #[inline]
    fn revalidate(&mut self, slow_path: &S, epochs: &Epochs, epoch: Epoch) -> bool {
        let (firm, rechecked) = self.dependencies.split_at(self.first_rechecked);
        let is_unchanged = |dependencies| epochs.unchanged_since(self.valid_in, dependencies);
        let still_holds = || {
            let (key, mask) = self.pattern.expand();
            slow_path.still_holds(&self.program.record, &key, &mask)
        };
        let valid = self.valid_in == epoch
            || is_unchanged(firm) && (is_unchanged(rechecked) || still_holds());
        if valid {
            self.valid_in = epoch;
        }
        valid
    }

    fn credit(&mut self, slow_path: &S) {
        if self.uncredited.tally.packets > 0 {
            slow_path.credit(&self.program.record, &self.uncredited);
            self.credited += self.uncredited.tally;
            self.uncredited = Usage { last: self.uncredited.last, ..Usage::default() };
        }
    }
}
