//! What the kernel and the daemon tell each other about one port. `bpf/gate.h` says what each word is.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use aya::Ebpf;
use aya::programs::tc::SchedClassifierLink;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use vswitch_dataplane::shortcut::{Entrance, Table};

use super::mapped::Mapped;

#[derive(Clone, Copy)]
enum Word {
    Entrance = 0,
    Seed,
    OnlyFrom,
    WantsMarks,
    HasOptions,
    Done = 8,
    RingTaken,
    Handed = 16,
    Lost = 18,
    OverflowedAt,
}

/// Which frames a port takes, and what of them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Selection {
    /// Take only the frames that came in by the device with this index.
    pub only_from: Option<u32>,
    /// Whether a frame's mark matters.
    pub wants_marks: bool,
    /// Whether frames come with Geneve options.
    pub has_options: bool,
}

pub(crate) struct Gate {
    memory: Mapped,
    was_open: AtomicBool,
    reported_losses: AtomicU64,
    pub(super) express: Mutex<Option<(SchedClassifierLink, OwnedSemaphorePermit)>>,
}

impl Gate {
    pub(super) fn new(object: &Ebpf, selection: Selection) -> io::Result<Self> {
        let memory = Mapped::new(object, "gates", (Word::OverflowedAt as usize + 1) * 8)?;
        let gate = Self {
            memory,
            was_open: false.into(),
            reported_losses: 0.into(),
            express: None.into(),
        };
        gate.word(Word::OnlyFrom).store(selection.only_from.unwrap_or(0).into(), Relaxed);
        gate.word(Word::WantsMarks).store(selection.wants_marks.into(), Relaxed);
        gate.word(Word::HasOptions).store(selection.has_options.into(), Relaxed);
        Ok(gate)
    }

    /// Lets the port's frames take the shortcut. The tc program must be in place.
    pub(crate) fn open(&self, table: &Table) {
        self.word(Word::Seed).store(table.seed, Relaxed);
        self.word(Word::Entrance).store(Entrance::unique().0.into(), Release);
        self.was_open.store(true, Relaxed);
    }

    pub(crate) fn close(&self) {
        self.was_open.store(false, Relaxed);
        self.word(Word::Entrance).store(0, Release);
    }

    #[inline]
    pub(crate) fn entrance(&self) -> Option<Entrance> {
        Some(Entrance(self.word(Word::Entrance).load(Relaxed) as u32)).filter(|it| it.0 != 0)
    }

    /// Says that the first `frames` that were handed to the daemon have been sent or dropped.
    #[inline]
    pub(crate) fn set_done(&self, frames: u64) {
        self.update(Word::Done, frames);
    }

    #[inline]
    pub(crate) fn set_ring_taken(&self, frames: u64) {
        self.update(Word::RingTaken, frames);
    }

    /// Tells of an overflow that the kernel's side cannot see.
    pub(crate) fn note_overflow(&self) {
        self.word(Word::OverflowedAt).store(self.word(Word::Handed).load(Relaxed), Relaxed);
    }

    /// How many frames the kernel's side has dropped since the last call, for want of room.
    pub(crate) fn take_lost(&self) -> u64 {
        if self.entrance().is_none() && self.was_open.swap(false, Relaxed) {
            tracing::warn!(
                "a port has left the shortcut, since its frames no longer reach our tc filter"
            );
        }
        let total = self.word(Word::Lost).load(Relaxed);
        total - self.reported_losses.swap(total, Relaxed)
    }

    /// A store would take the cache line from the processor that receives, even if it changed nothing.
    #[inline]
    fn update(&self, word: Word, value: u64) {
        if self.word(word).load(Relaxed) != value {
            self.word(word).store(value, Release);
        }
    }

    #[inline]
    fn word(&self, word: Word) -> &AtomicU64 {
        &self.memory.words()[word as usize]
    }
}
