//! Who opened each connection, so that no source can take all the room.
//!
//! A source may open a connection while it holds fewer than [`MAX_SHARE_OF_FREE`] times the number
//! of free cells. One that floods stops with a sixteenth of the room left, which sources that hold
//! less can still use. Nothing is evicted. Owners are stored outside the cells, so that lookups do
//! not load them.

use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

use super::chunks::Chunks;
use super::{CAPACITY, CacheLine, CellId};

const MAX_SHARE_OF_FREE: usize = 15;
/// A source that holds fewer may take any free cell, so that small limits are exact.
const MIN_SHARE: usize = 1024;

/// The input port of the packet that opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(u16);

impl Source {
    /// The switch itself, which is not held to a share.
    pub const NONE: Self = Self(0);

    pub fn new(number: u32) -> Self {
        Self(number.try_into().unwrap_or(u16::MAX))
    }

    /// Whether it may take one of `free` cells, when it already has `held`.
    pub(super) fn may_take(self, held: usize, free: usize) -> bool {
        self == Self::NONE || held < MIN_SHARE.max(MAX_SHARE_OF_FREE * free)
    }
}

pub struct Owners {
    by_cell: Chunks<AtomicU16, 8192>,
    held: Chunks<CacheLine<AtomicU32>, 64>,
}

impl Owners {
    pub fn new() -> Self {
        Self { by_cell: Chunks::new(CAPACITY), held: Chunks::new(1 << u16::BITS) }
    }

    pub fn held(&self, source: Source) -> usize {
        self.count(source).load(Relaxed) as usize
    }

    /// The caller must have just taken the cell, or hold its lock.
    pub fn of(&self, cell: CellId) -> Source {
        Source(self.by_cell.get_or_make(cell.0 as usize).load(Relaxed))
    }

    pub fn charge(&self, source: Source, cell: CellId) {
        self.by_cell.get_or_make(cell.0 as usize).store(source.0, Relaxed);
        self.count(source).fetch_add(1, Relaxed);
    }

    pub fn release(&self, cell: CellId) -> Source {
        let source = self.of(cell);
        self.count(source).fetch_sub(1, Relaxed);
        source
    }

    fn count(&self, source: Source) -> &AtomicU32 {
        &self.held.get_or_make(source.0.into()).0
    }
}
