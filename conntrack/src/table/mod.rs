//! The connection table, shared by all threads.
//!
//! A connection lives in a cell of the [`slab`], and the [`index`] has a slot for each of its two
//! tuples, or one for both if they hash alike. A lookup reads one bucket and locks one cell, so
//! threads meet only on a connection that they share.
//!
//! - A connection exists exactly while its cell holds it. Insertion locks the stripes of both
//!   tuples, checks that neither is taken, and fills the slots before it unlocks the cell. Removal
//!   empties the cell first, then the slots, and only then gives the cell back.
//! - Stripes are locked before cells, never the other way, and a thread holds one cell at a time.
//!   A zone's lock is held with neither.
//! - An expired connection is removed by whichever finds it first: a lookup, the sweep, or a
//!   commit that needs its cell.

mod chunks;
mod copies;
mod expiry;
mod index;
mod owners;
pub mod records;
mod slab;
#[cfg(test)]
mod tests;
mod zones;

use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use spin::mutex::SpinMutexGuard;
use spin::relax::Yield;

pub use index::Hash;
pub use owners::Source;
pub use records::RecordMemory;
pub use slab::CellId;
pub use zones::ZoneLimit;

use crate::entry::Entry;
use crate::expectation::Expectations;
use crate::subscription::ChangeQueue;
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};
use crate::{CommitError, Zone};
use copies::Copies;
use expiry::SweepCursor;
use index::Index;
use owners::Owners;
use slab::{Page, Slab};
use zones::Zones;

pub const CAPACITY: usize = 1 << 24;

/// A cache line of its own, so that writing a value does not slow the readers of its neighbours.
#[derive(Default)]
#[repr(align(64))]
struct CacheLine<T>(T);

pub struct Table {
    hasher: SeedableRandomState,
    index: Index,
    slab: Slab,
    owners: Owners,
    copies: Copies,
    pub zones: Zones,
    pub changes: ChangeQueue,
    pub expectations: Expectations,
    len: CacheLine<AtomicUsize>,
    max_len: AtomicUsize,
    cursor: CacheLine<SweepCursor>,
}

/// A connection, locked.
pub struct Locked<'a> {
    cell: CellId,
    guard: SpinMutexGuard<'a, Option<Entry>, Yield>,
}

const CELL_IS_OCCUPIED: &str = "only a cell that holds a connection is handed out";

impl Locked<'_> {
    pub fn cell(&self) -> CellId {
        self.cell
    }
}

impl Deref for Locked<'_> {
    type Target = Entry;

    #[inline(always)]
    fn deref(&self) -> &Entry {
        self.guard.as_ref().expect(CELL_IS_OCCUPIED)
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Entry {
        self.guard.as_mut().expect(CELL_IS_OCCUPIED)
    }
}

impl Table {
    pub fn new(max_len: usize) -> Self {
        Self {
            hasher: SeedableRandomState::with_seed(rand::random(), SharedSeed::global_random()),
            index: Index::new(),
            slab: Slab::new(),
            owners: Owners::new(),
            copies: Copies::new(),
            zones: Zones::new(),
            changes: ChangeQueue::default(),
            expectations: Expectations::default(),
            len: CacheLine::default(),
            max_len: max_len.min(CAPACITY).into(),
            cursor: CacheLine::default(),
        }
    }

    /// An empty table that hashes as this one does, so that NAT makes the same choices in it.
    pub fn empty_with_same_hasher(&self) -> Self {
        Self { hasher: self.hasher.clone(), ..Self::new(CAPACITY) }
    }

    pub fn max_len(&self) -> usize {
        self.max_len.load(Relaxed)
    }

    pub fn set_max_len(&self, max_len: usize) {
        self.max_len.store(max_len.min(CAPACITY), Relaxed);
    }

    #[inline(always)]
    pub fn hash(&self, tuple: &Tuple) -> Hash {
        Hash(self.hasher.hash_one(tuple))
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: Hash) {
        self.index.prefetch(hash);
    }

    #[inline(always)]
    pub fn prefetch_cell(&self, hash: Hash) -> Option<CellId> {
        self.index.find(hash, Some).inspect(|&cell| vswitch_packet::prefetch(self.slab.cell(cell)))
    }

    /// Like [`Self::find`], but looks in the cell of `guess` first.
    #[inline(always)]
    pub fn find_guessed(
        &self,
        guess: Option<CellId>,
        tuple: &Tuple,
        now: Tick,
    ) -> Option<(Locked<'_>, Direction)> {
        if let Some(cell) = guess
            && let Some(found) = self.lock_if_holder(cell, tuple)
            && !found.0.is_expired(now)
        {
            return Some(found);
        }
        self.find(tuple, now)
    }

    /// The live connection that has `tuple`, and in which direction.
    #[inline(always)]
    pub fn find(&self, tuple: &Tuple, now: Tick) -> Option<(Locked<'_>, Direction)> {
        let (entry, direction) = self.holder(tuple)?;
        if entry.is_expired(now) {
            self.remove(entry);
            return None;
        }
        Some((entry, direction))
    }

    /// Adds a connection, unless one of its tuples is taken, even by an expired connection.
    pub fn insert(&self, entry: Entry, now: Tick) -> Result<Option<Locked<'_>>, CommitError> {
        self.insert_for(entry, Source::NONE, now)
    }

    /// Like [`Self::insert`], within the share of `source`.
    pub fn insert_for(
        &self,
        entry: Entry,
        source: Source,
        now: Tick,
    ) -> Result<Option<Locked<'_>>, CommitError> {
        let zone = entry.original().zone();
        let hashes = [self.hash(entry.original()), self.hash(entry.reply())];
        let cell = self.take_cell(zone, source, now)?;
        let mut stripes = self.index.lock_pair(hashes);
        let taken = hashes.into_iter().zip(&entry.tuples).any(|(hash, tuple)| {
            stripes.stripe(hash).any(hash, |cell| self.lock_if_holder(cell, tuple).is_some())
        });
        if taken {
            drop(stripes);
            self.return_cell(zone, cell);
            return Ok(None);
        }
        let mut guard = self.slab.cell(cell).0.lock();
        self.slab.note_expiry(cell, entry.expires);
        *guard = Some(entry);
        for hash in distinct(hashes) {
            stripes.stripe(hash).insert(hash, cell);
        }
        drop(stripes);
        let entry = Locked { cell, guard };
        // Only now, since the subscriber may look for it at once.
        self.changes.record(&entry);
        Ok(Some(entry))
    }

    /// Whether the source that opened `entry` holds far more connections than `other`.
    pub fn owner_holds_far_more(&self, entry: &Locked, other: Source) -> bool {
        self.owners.held(self.owners.of(entry.cell)) > 2 * (self.owners.held(other) + 1)
    }

    /// What [`Self::insert_for`] would say of the limits and shares, without taking a cell.
    pub fn check_room(&self, zone: Zone, source: Source, now: Tick) -> Result<(), CommitError> {
        let free = self.max_len().saturating_sub(self.len(now));
        if free == 0 || !source.may_take(self.owners.held(source), free) {
            return Err(CommitError::TableFull);
        }
        self.zones.admits(zone, source).then_some(()).ok_or(CommitError::ZoneLimit)
    }

    /// Must follow any change that brings a connection's expiry forward.
    pub fn note_expiry(&self, entry: &Locked) {
        self.slab.note_expiry(entry.cell, entry.expires);
    }

    pub fn remove(&self, Locked { cell, mut guard }: Locked) {
        let mut entry = guard.take().expect(CELL_IS_OCCUPIED);
        self.copies.note_removal(cell);
        self.changes.record(&entry);
        self.expectations.withdraw_for(&entry);
        // Its watchers hear of it before anyone can find the cell empty.
        entry.extra = None;
        drop(guard);
        let hashes = entry.tuples.map(|tuple| self.hash(&tuple));
        for hash in distinct(hashes) {
            self.index.lock(hash).remove(hash, cell);
        }
        self.return_cell(entry.original().zone(), cell);
    }

    /// Removes the connection that has `tuple`, if `condition` holds for it.
    pub fn remove_if(&self, tuple: &Tuple, condition: impl FnOnce(&Entry) -> bool) {
        if let Some((entry, _)) = self.holder(tuple).filter(|(entry, _)| condition(entry)) {
            self.remove(entry);
        }
    }

    /// Visits the connections of one zone or of all, expired or not, one lock at a time.
    pub fn retain(&self, zone: Option<Zone>, mut keep: impl FnMut(&Entry) -> bool) {
        let pages = match zone {
            Some(zone) => self.zones.pages(zone),
            None => (0..self.slab.page_count()).map(Page).collect(),
        };
        for entry in pages.into_iter().flat_map(Page::cells).filter_map(|cell| self.lock(cell)) {
            // The page may have gone to another zone since it was listed.
            if zone.is_none_or(|zone| zone == entry.original().zone()) && !keep(&entry) {
                self.remove(entry);
            }
        }
    }

    #[inline(always)]
    pub fn lock(&self, cell: CellId) -> Option<Locked<'_>> {
        let guard = self.slab.cell(cell).0.lock();
        guard.is_some().then_some(Locked { cell, guard })
    }

    #[inline(always)]
    fn holder(&self, tuple: &Tuple) -> Option<(Locked<'_>, Direction)> {
        self.index.find(
            self.hash(tuple),
            #[inline(always)]
            |cell| self.lock_if_holder(cell, tuple),
        )
    }

    #[inline(always)]
    fn lock_if_holder(&self, cell: CellId, tuple: &Tuple) -> Option<(Locked<'_>, Direction)> {
        let entry = self.lock(cell)?;
        let direction = entry.direction_of(tuple)?;
        Some((entry, direction))
    }

    /// Counts a connection against both limits, making room if anything has expired.
    fn take_cell(&self, zone: Zone, source: Source, now: Tick) -> Result<CellId, CommitError> {
        loop {
            let refusal = match self.try_take_cell(zone, source) {
                Ok(cell) => return Ok(cell),
                Err(refusal) => refusal,
            };
            let due = match refusal {
                CommitError::ZoneLimit => self.zones.next_due(zone, &self.slab, now),
                _ => self.next_due(now),
            };
            self.expire(due.ok_or(refusal)?, now);
        }
    }

    fn try_take_cell(&self, zone: Zone, source: Source) -> Result<CellId, CommitError> {
        let (max, held) = (self.max_len(), self.owners.held(source));
        let count = |len| (len < max && source.may_take(held, max - len)).then_some(len + 1);
        self.len.0.fetch_update(Relaxed, Relaxed, count).map_err(|_| CommitError::TableFull)?;
        let cell = self.zones.take_cell(zone, source, &self.slab).inspect_err(|_| {
            self.len.0.fetch_sub(1, Relaxed);
        })?;
        self.owners.charge(source, cell);
        Ok(cell)
    }

    fn return_cell(&self, zone: Zone, cell: CellId) {
        self.zones.return_cell(zone, self.owners.release(cell), &self.slab, cell);
        self.len.0.fetch_sub(1, Relaxed);
    }
}

fn distinct([one, other]: [Hash; 2]) -> impl Iterator<Item = Hash> {
    std::iter::once(one).chain((other != one).then_some(other))
}
