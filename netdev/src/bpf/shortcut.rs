//! The kernel's side of the shortcut: its table, and the tc program that carries out what a port's
//! filters decide.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vswitch_dataplane::shortcut::{Entrance, Loan, Memory, Table};

use super::mapped::Mapped;
use crate::handles::{Handles, Held};
use crate::sys;

pub(super) const CARRY: &str = "vswitch_carry";
/// How many veths can be [express](super::Express). Each makes a stop of the daemon some 15 ms longer.
const EXPRESS_PLACES: usize = 8;
const SHARED_MAPS: [&str; 4] = ["buckets", "slots", "frames", "permits"];
/// The words of the permit.
const PERMIT_END: usize = 0;
const PERMIT_SEED: usize = 1;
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
    /// For each device, the port's entrance and whether it wants marks.
    entrances: Mutex<HashMap<MapData, u32, [u32; 2]>>,
    /// Whether closing a port takes it out of the shortcut. Not if another process forwards by it too,
    /// or if it is to go on without any.
    pub(super) is_ours: AtomicBool,
    pub held: Held,
    _entrances: OwnedFd,
}

impl Shortcut {
    /// An inherited shortcut comes with a `loan`.
    pub(crate) fn load(handles: &Handles, loan: Option<Loan>) -> io::Result<Self> {
        let mut object =
            super::load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/shortcut.o")))?;
        let keep = |name| super::keep_map(&object, name, handles);
        let maps = SHARED_MAPS.into_iter().map(keep).collect::<io::Result<_>>()?;
        let _entrances = keep("entrances")?;
        let mapped = |name, len| Mapped::new(super::map(&object, name), len);
        let memory = KernelMemory {
            buckets: mapped("buckets", Table::BUCKET_ENTRIES * size_of::<u32>())?,
            slots: mapped("slots", Table::MAX_SLOTS * Table::SLOT_SIZE)?,
            permit: mapped("permits", 2 * size_of::<u64>())?,
        };
        let permit = mapped("permits", 2 * size_of::<u64>())?;
        let table = match loan {
            Some(loan) => Table::borrowed(memory, THRESHOLD, loan),
            None => Table::new(memory, THRESHOLD),
        };
        permit.words()[PERMIT_SEED].store(table.seed, Relaxed);
        table.renew(Table::UNATTENDED_TIME);
        let carry: &mut SchedClassifier = super::program(&mut object, CARRY);
        carry.load().map_err(super::refusal)?;

        let probe: &mut SchedClassifier = super::program(&mut object, "vswitch_probe");
        let options = TestRunOptions { data_in: Some(&[0; 64]), ..TestRunOptions::new() };
        let answer = probe.load().and_then(|()| probe.test_run(options));
        let knows_tunnels = answer.is_ok_and(|answer| answer.return_value == 1);
        Ok(Self {
            table,
            knows_tunnels,
            express_places: Arc::new(Semaphore::new(EXPRESS_PLACES)),
            program: super::descriptor(&object, CARRY).try_clone_to_owned()?,
            maps,
            entrances: Mutex::new(super::take_map(&mut object, "entrances")?),
            is_ours: AtomicBool::new(!handles.are_inherited()),
            held: handles.finish()?,
            _entrances,
            object: Mutex::new(object),
        })
    }

    pub(crate) fn set_ours(&self, is_ours: bool) {
        self.is_ours.store(is_ours, Relaxed);
    }

    /// Says how a device's frames are found in the table once its sockets have gone, or that they are not.
    pub(super) fn set_entrance(&self, device: u32, entrance: Option<(Entrance, bool)>) {
        let mut entrances = self.entrances.lock();
        // Without an entry, the port forwards nothing while no daemon runs.
        let _ = match entrance {
            Some((Entrance(name), marks)) => entrances.insert(device, [name, marks.into()], 0),
            None => entrances.remove(&device),
        };
    }

    /// The tc program.
    pub(crate) fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// Has the programs of `object`, which are not loaded yet, use the table in place of their own maps.
    /// They name maps by descriptor, and aya cannot be given any.
    pub(super) fn lend_maps(&self, object: &Ebpf) -> io::Result<()> {
        let mut pairs = SHARED_MAPS.into_iter().zip(&self.maps);
        pairs.try_for_each(|(name, map)| sys::repoint(super::map(object, name), map.as_fd()))
    }
}

struct KernelMemory {
    buckets: Mapped,
    slots: Mapped,
    permit: Mapped,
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

    fn permit_until(&self, end: Duration) {
        self.permit.words()[PERMIT_END].store(end.as_nanos() as u64, Relaxed);
    }
}
