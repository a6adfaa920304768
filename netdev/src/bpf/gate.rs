//! What the kernel and the daemon tell each other about one port. `bpf/gate.h` says what each word is.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use aya::Ebpf;
use aya::programs::tc::SchedClassifierLink;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use vswitch_dataplane::shortcut::Entrance;

use super::mapped::Mapped;
use super::shortcut::Shortcut;
use crate::handles::Handles;

#[derive(Clone, Copy)]
enum Word {
    Entrance = 0,
    Seed,
    OnlyFrom,
    WantsMarks,
    IsMuted,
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
}

pub(crate) struct Gate {
    memory: Mapped,
    _map: OwnedFd,
    /// Once it is open. With the index of the device, unless that has a program of its own.
    shortcut: OnceLock<(Arc<Shortcut>, Option<u32>)>,
    was_open: AtomicBool,
    reported_losses: AtomicU64,
    pub(super) express: Mutex<Option<(SchedClassifierLink, OwnedSemaphorePermit)>>,
}

impl Gate {
    pub(super) fn new(object: &Ebpf, selection: Selection, handles: &Handles) -> io::Result<Self> {
        let map = super::keep_map(object, "gates", handles)?;
        let gate = Self {
            memory: Mapped::new(&map, (Word::OverflowedAt as usize + 1) * 8)?,
            _map: map,
            shortcut: OnceLock::new(),
            was_open: false.into(),
            reported_losses: 0.into(),
            express: None.into(),
        };
        gate.word(Word::OnlyFrom).store(selection.only_from.unwrap_or(0).into(), Relaxed);
        gate.word(Word::WantsMarks).store(selection.wants_marks.into(), Relaxed);
        Ok(gate)
    }

    /// While it is muted, the port's filters refuse every frame.
    pub(crate) fn set_muted(&self, is_muted: bool) {
        self.word(Word::IsMuted).store(is_muted.into(), Release);
    }

    /// Lets the port's frames take the shortcut. The tc program must be in place.
    pub(crate) fn open(&self, shortcut: &Arc<Shortcut>, device: Option<u32>) {
        let entrance = self.entrance().unwrap_or_else(Entrance::unique);
        self.word(Word::Seed).store(shortcut.table.seed, Relaxed);
        self.word(Word::Entrance).store(entrance.0.into(), Release);
        self.set_muted(false);
        self.was_open.store(true, Relaxed);
        let wants_marks = self.word(Word::WantsMarks).load(Relaxed) != 0;
        device.into_iter().for_each(|it| shortcut.set_entrance(it, Some((entrance, wants_marks))));
        self.shortcut.get_or_init(|| (Arc::clone(shortcut), device));
    }

    /// Returns false, and does nothing, if the port's flows are to go on without this process.
    pub(crate) fn close(&self) -> bool {
        let ours = self.shortcut.get().filter(|(shortcut, _)| shortcut.is_ours.load(Relaxed));
        let Some((shortcut, device)) = ours else { return false };
        self.word(Word::Entrance).store(0, Release);
        device.iter().for_each(|&device| shortcut.set_entrance(device, None));
        true
    }

    /// For a port that another process has served until now.
    pub(crate) fn forget_losses(&self) {
        self.reported_losses.store(self.word(Word::Lost).load(Relaxed), Relaxed);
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

impl Drop for Gate {
    fn drop(&mut self) {
        self.close();
    }
}
