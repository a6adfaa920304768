//! From the hash of a tuple to the cells that may hold it.
//!
//! The index is [`STRIPES`] independent hash tables, each with a lock for writers. A bucket is one
//! cache line: seven slots, and a summary that lets a reader search them all at once.
//! A slot holds 32 bits of the hash and a cell's number, so growing touches no connection.
//!
//! Readers take no lock. What they find is only a candidate, which the caller compares under the
//! cell's own lock, so a stale slot does no harm. Slots move only while a stripe doubles; a reader
//! that finds nothing checks that this did not happen meanwhile, and otherwise looks again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use parking_lot::{Mutex, MutexGuard};

use super::chunks::Chunks;
use super::{CAPACITY, CacheLine, CellId};

const STRIPES: usize = 64;
const SLOTS: usize = 7;
/// Slots in use for each bucket, beyond which a stripe doubles.
const MAX_LOAD: usize = 4;
const CHUNK: usize = 512;
const MIN_LEVEL: u8 = 4;
/// Enough for two slots a connection.
const MAX_LEVEL: u8 = (2 * CAPACITY / MAX_LOAD / STRIPES).ilog2() as u8;
/// Set beside a stripe's level while its slots move.
const GROWING: u8 = 0x80;

/// The hash of a tuple.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hash(pub u64);

impl Hash {
    fn stripe(self) -> usize {
        self.0 as usize % STRIPES
    }

    /// Chooses the bucket too. The top bit tells a slot from an empty one.
    fn tag(self) -> u32 {
        (self.0 >> 32) as u32 | 1 << 31
    }

    fn slot(self, cell: CellId) -> u64 {
        u64::from(self.tag()) << 32 | u64::from(cell.0)
    }
}

fn tag_of(slot: u64) -> u32 {
    (slot >> 32) as u32
}

#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    /// A byte for each slot: the top of its tag, or zero if it is empty. The last byte counts the
    /// slots that found the bucket full and went on to the next; once at its limit it stays there.
    summary: AtomicU64,
    slots: [AtomicU64; SLOTS],
}

/// A copy of a bucket's summary.
#[derive(Clone, Copy)]
struct Summary(u64);

impl Summary {
    /// The top bit of each byte that may stand for a slot with `tag`.
    #[inline(always)]
    fn candidates(self, tag: u32) -> u64 {
        const LOW_BITS: u64 = (u64::MAX / 0xff) >> 8;
        let differences = self.0 ^ (u64::from(tag >> 24) * LOW_BITS);
        differences.wrapping_sub(LOW_BITS) & !differences & LOW_BITS << 7
    }

    #[inline(always)]
    fn has_overflowed(self) -> bool {
        self.0.to_le_bytes()[SLOTS] != 0
    }
}

/// Only the holder of the stripe's lock may call these.
impl Bucket {
    /// Overwrites one slot that holds `old`.
    fn replace(&self, old: u64, new: u64) -> bool {
        let Some(index) = self.slots.iter().position(|slot| slot.load(Relaxed) == old) else {
            return false;
        };
        self.slots[index].store(new, Relaxed);
        self.summarise(index, |_| (new >> 56) as u8);
        true
    }

    fn count_overflow(&self, change: i8) {
        self.summarise(SLOTS, |n| if n == u8::MAX { n } else { n.wrapping_add_signed(change) });
    }

    fn summarise(&self, index: usize, change: impl FnOnce(u8) -> u8) {
        let (old, shift) = (self.summary.load(Relaxed), 8 * index);
        let byte = (old >> shift) as u8;
        self.summary.store(old ^ u64::from(byte ^ change(byte)) << shift, Relaxed);
    }
}

pub struct Index {
    /// The binary logarithm of each stripe's number of buckets. All lookups share this line.
    levels: CacheLine<[AtomicU8; STRIPES]>,
    buckets: Chunks<Bucket, CHUNK>,
    /// Each stripe's lock, around the number of its slots in use.
    writers: Box<[CacheLine<Mutex<usize>>; STRIPES]>,
}

impl Index {
    pub fn new() -> Self {
        Self {
            levels: CacheLine([const { AtomicU8::new(MIN_LEVEL) }; STRIPES]),
            buckets: Chunks::new(STRIPES << MAX_LEVEL),
            writers: Box::new([const { CacheLine(Mutex::new(0)) }; STRIPES]),
        }
    }

    /// The first `Some` that `check` returns for a candidate for `hash`.
    #[inline(always)]
    pub fn find<T>(&self, hash: Hash, check: impl Fn(CellId) -> Option<T> + Copy) -> Option<T> {
        let level = &self.levels.0[hash.stripe()];
        loop {
            let before = level.load(Acquire);
            if let Some(found) = self.probe(hash, before & !GROWING, check) {
                return Some(found);
            }
            fence(Acquire);
            if before & GROWING == 0 && level.load(Relaxed) == before {
                return None;
            }
            // Waits for the stripe to finish growing.
            drop(self.lock(hash));
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: Hash) {
        let level = self.levels.0[hash.stripe()].load(Relaxed) & !GROWING;
        if let Some(bucket) = self.buckets.get(position(hash.stripe(), hash.tag(), level)) {
            vswitch_packet::prefetch(bucket);
        }
    }

    pub fn lock(&self, hash: Hash) -> Stripe<'_> {
        let number = hash.stripe();
        Stripe { index: self, number, used: self.writers[number].0.lock() }
    }

    /// Locks the stripes of two hashes, in the one order that cannot deadlock.
    pub fn lock_pair(&self, hashes: [Hash; 2]) -> Pair<'_> {
        let [low, high] = match hashes {
            [one, other] if one.stripe() > other.stripe() => [other, one],
            ordered => ordered,
        };
        Pair { low: self.lock(low), high: (high.stripe() != low.stripe()).then(|| self.lock(high)) }
    }

    #[inline(always)]
    fn probe<T>(&self, hash: Hash, level: u8, check: impl Fn(CellId) -> Option<T>) -> Option<T> {
        for position in path(hash.stripe(), hash.tag(), level) {
            let bucket = self.buckets.get(position)?;
            let summary = Summary(bucket.summary.load(Relaxed));
            let mut candidates = summary.candidates(hash.tag());
            while candidates != 0 {
                let slot = bucket.slots[candidates.trailing_zeros() as usize / 8].load(Relaxed);
                if tag_of(slot) == hash.tag()
                    && let Some(found) = check(CellId(slot as u32))
                {
                    return Some(found);
                }
                candidates &= candidates - 1;
            }
            if !summary.has_overflowed() {
                break;
            }
        }
        None
    }
}

/// Where a stripe keeps a bucket. No chunk is shared, so each stripe takes memory as it grows.
#[inline(always)]
fn position(stripe: usize, bucket: u32, level: u8) -> usize {
    let bucket = bucket as usize & ((1 << level) - 1);
    (bucket / CHUNK * STRIPES + stripe) * CHUNK + bucket % CHUNK
}

/// All the buckets of a stripe, from the one that `tag` belongs in.
#[inline(always)]
fn path(stripe: usize, tag: u32, level: u8) -> impl Iterator<Item = usize> {
    (0..1 << level).map(move |step| position(stripe, tag.wrapping_add(step), level))
}

/// A stripe, locked for writing.
pub struct Stripe<'a> {
    index: &'a Index,
    number: usize,
    used: MutexGuard<'a, usize>,
}

impl Stripe<'_> {
    pub fn any(&self, hash: Hash, check: impl Fn(CellId) -> bool) -> bool {
        self.index.probe(hash, self.level(), |cell| check(cell).then_some(())).is_some()
    }

    pub fn insert(&mut self, hash: Hash, cell: CellId) {
        *self.used += 1;
        if *self.used > MAX_LOAD << self.level() && self.level() < MAX_LEVEL {
            self.grow();
        }
        self.put(hash.slot(cell), self.level());
    }

    pub fn remove(&mut self, hash: Hash, cell: CellId) {
        *self.used -= 1;
        for bucket in self.buckets(hash.tag(), self.level()) {
            if bucket.replace(hash.slot(cell), 0) {
                return;
            }
            bucket.count_overflow(-1);
        }
        unreachable!("a connection has its slots until it is removed");
    }

    fn put(&self, slot: u64, level: u8) {
        for bucket in self.buckets(tag_of(slot), level) {
            if bucket.replace(0, slot) {
                return;
            }
            bucket.count_overflow(1);
        }
        unreachable!("a keyed hash spreads the table's capacity over the stripes");
    }

    #[cold]
    fn grow(&mut self) {
        let (shared, level) = (&self.index.levels.0[self.number], self.level());
        let mut slots = Vec::with_capacity(*self.used);
        shared.store(level | GROWING, Relaxed);
        fence(Release);
        for bucket in self.buckets(0, level) {
            slots.extend(bucket.slots.iter().map(|slot| slot.load(Relaxed)).filter(|&s| s != 0));
            for word in bucket.slots.iter().chain([&bucket.summary]) {
                word.store(0, Relaxed);
            }
        }
        for slot in slots {
            self.put(slot, level + 1);
        }
        shared.store(level + 1, Release);
    }

    fn level(&self) -> u8 {
        self.index.levels.0[self.number].load(Relaxed)
    }

    fn buckets(&self, tag: u32, level: u8) -> impl Iterator<Item = &Bucket> {
        path(self.number, tag, level).map(|position| self.index.buckets.get_or_make(position))
    }
}

/// The stripes of a connection's two tuples, which may be one and the same.
pub struct Pair<'a> {
    low: Stripe<'a>,
    high: Option<Stripe<'a>>,
}

impl<'a> Pair<'a> {
    pub fn stripe(&mut self, hash: Hash) -> &mut Stripe<'a> {
        self.high.as_mut().filter(|high| high.number == hash.stripe()).unwrap_or(&mut self.low)
    }
}
