//! The kernel's side of the shortcut: its table, and the tc program that carries out what a port's
//! filters decide.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use aya::Ebpf;
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vswitch_dataplane::shortcut::{Memory, Table};

use super::mapped::Mapped;
use crate::sys;

pub(super) const CARRY: &str = "vswitch_carry";
/// How many veths can be [express](super::Express). Each makes a stop of the daemon some 15 ms longer.
const EXPRESS_PLACES: usize = 8;
const SHARED_MAPS: [&str; 3] = ["buckets", "slots", "frames"];
/// A flow is given a slot at this packet. Most that have had so many go on for long.
const THRESHOLD: u8 = 8;

pub(crate) struct Shortcut {
    pub table: Arc<Table>,
    /// Whether the kernel tells and takes all of a tunnel's outer headers.
    pub knows_tunnels: bool,
    pub(super) express_places: Arc<Semaphore>,
    pub(super) object: Mutex<Ebpf>,
    program: OwnedFd,
    /// In the order of [`SHARED_MAPS`].
    maps: Vec<OwnedFd>,
}

impl Shortcut {
    pub(crate) fn load() -> io::Result<Self> {
        let mut object =
            super::load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/shortcut.o")))?;
        let memory = KernelMemory {
            buckets: Mapped::new(&object, "buckets", Table::BUCKET_ENTRIES * size_of::<u32>())?,
            slots: Mapped::new(&object, "slots", Table::MAX_SLOTS * Table::SLOT_SIZE)?,
        };
        let carry: &mut SchedClassifier = super::program(&mut object, CARRY);
        carry.load().map_err(super::refusal)?;

        let probe: &mut SchedClassifier = super::program(&mut object, "vswitch_probe");
        let options = TestRunOptions { data_in: Some(&[0; 64]), ..TestRunOptions::new() };
        let answer = probe.load().and_then(|()| probe.test_run(options));
        let knows_tunnels = answer.is_ok_and(|answer| answer.return_value == 1);
        let map = |name| super::array(&object, name).as_fd().try_clone_to_owned();
        Ok(Self {
            table: Table::new(memory, THRESHOLD),
            knows_tunnels,
            express_places: Arc::new(Semaphore::new(EXPRESS_PLACES)),
            program: super::descriptor(&object, CARRY).try_clone_to_owned()?,
            maps: SHARED_MAPS.into_iter().map(map).collect::<io::Result<_>>()?,
            object: Mutex::new(object),
        })
    }

    /// The tc program.
    pub(crate) fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// Has the programs of `object`, which are not loaded yet, use the table in place of their own maps.
    /// They name maps by descriptor, and aya cannot be given any.
    pub(super) fn lend_maps(&self, object: &Ebpf) -> io::Result<()> {
        let mut pairs = SHARED_MAPS.into_iter().zip(&self.maps);
        pairs.try_for_each(|(name, map)| {
            sys::repoint(super::array(object, name).as_fd(), map.as_fd())
        })
    }
}

struct KernelMemory {
    buckets: Mapped,
    slots: Mapped,
}

impl Memory for KernelMemory {
    fn buckets(&self) -> &[AtomicU32] {
        self.buckets.half_words()
    }

    fn slots(&self) -> &[AtomicU64] {
        self.slots.words()
    }

    fn now(&self) -> Duration {
        clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock").into()
    }
}
