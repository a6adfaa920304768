//! Exact invalidation without touching the caches.
//!
//! Whoever changes something that translation reads stamps that thing's slot with the next epoch,
//! and then publishes the epoch. A cache entry remembers an epoch that was read *before* it was
//! translated or last checked. While the published epoch equals it, the entry is good; otherwise it
//! is good if none of its slots has a later stamp. A translation that raced with a change is
//! therefore always found stale. Things that share a slot cost a needless translation, no more.
//!
//! Traffic can change some things so fast that it stamps every slot many times a second. Those are
//! kept in banks of their own.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use mio::Waker;
use parking_lot::Mutex;

/// Something that a translation relied on, or on the absence of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency(u32);

impl Dependency {
    /// [`Self::on`] uses bank 0.
    pub const BANKS: u8 = 4;

    pub fn on(name: impl Hash) -> Self {
        // Keyed, since traffic chooses MAC addresses and could aim them at a flow table's slot.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self::numbered(0, HASHER.hash_one(name) as u16)
    }

    /// For things whose numbers keep them apart.
    pub fn numbered(bank: u8, number: u16) -> Self {
        assert!(bank < Self::BANKS);
        Self(u32::from(bank) << u16::BITS | u32::from(number))
    }

    /// The same slot of another bank.
    pub fn in_bank(self, bank: u8) -> Self {
        Self::numbered(bank, self.0 as u16)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

pub(crate) struct Epochs {
    current: AtomicU64,
    stamps: Box<[AtomicU64]>,
    /// Keeps a later epoch from being published before an earlier one's stamps. It holds the threads
    /// that the next change must wake.
    writer: Mutex<Vec<Arc<Waker>>>,
}

impl Default for Epochs {
    fn default() -> Self {
        let stamps =
            (0..u32::from(Dependency::BANKS) << u16::BITS).map(|_| AtomicU64::new(0)).collect();
        Self { current: AtomicU64::new(0), stamps, writer: Mutex::default() }
    }
}

impl Epochs {
    #[inline]
    pub fn current(&self) -> Epoch {
        Epoch(self.current.load(Ordering::Acquire))
    }

    pub fn invalidate(&self, changed: impl IntoIterator<Item = Dependency>) {
        let mut sleepers = self.writer.lock();
        let next = self.current.load(Ordering::Relaxed) + 1;
        for Dependency(slot) in changed {
            self.stamps[slot as usize].store(next, Ordering::Relaxed);
        }
        self.current.store(next, Ordering::SeqCst);
        sleepers.drain(..).for_each(|it| it.wake().expect("an eventfd can be written"));
    }

    /// Unlike [`Self::current`], this is ordered with what the caller has stored before.
    pub fn has_moved_from(&self, epoch: Epoch) -> bool {
        self.current.load(Ordering::SeqCst) != epoch.0
    }

    pub fn wake_at_next_change(&self, waker: &Arc<Waker>) {
        let mut sleepers = self.writer.lock();
        if !sleepers.iter().any(|other| Arc::ptr_eq(other, waker)) {
            sleepers.push(Arc::clone(waker));
        }
    }

    pub fn unchanged_since(&self, epoch: Epoch, dependencies: &[Dependency]) -> bool {
        let stamp = |slot: &Dependency| self.stamps[slot.0 as usize].load(Ordering::Relaxed);
        dependencies.iter().all(|slot| stamp(slot) <= epoch.0)
    }
}
