//! A port's identity and counters, which outlast the opening and closing of its device.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use vswitch_packet::Packet;

use crate::shortcut::Exit;
use crate::{Drops, Offloads, Placement, Tally, TxQueue};

/// The data plane's number for a port. Numbers are small, and are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DpPort(pub u32);

impl DpPort {
    /// Where packets come from that the switch or a controller made.
    pub const NONE: Self = Self(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

pub struct Port {
    pub number: DpPort,
    pub name: String,
    pub received: SharedTally,
    pub sent: SharedTally,
    /// Packets with a broken network or transport header. They are switched on what is sound.
    pub malformed: AtomicU64,
    /// What was dropped on the way out of this port, or at any later point after coming in by it.
    pub drops: Drops,
    mtu: AtomicU32,
    pub(crate) exit: Mutex<Option<Exit>>,
    pub(crate) placement: Mutex<Placement>,
    has_shortcut_output: AtomicBool,
    pub(crate) transmitter: RwLock<Transmitter>,
}

#[derive(Default)]
pub(crate) struct Transmitter {
    pub queues: Vec<Mutex<Box<dyn TxQueue>>>,
    /// The queues are here instead while the data plane is paused.
    pub paused: Vec<Mutex<Box<dyn TxQueue>>>,
    pub offloads: Offloads,
}

impl Transmitter {
    pub fn set_paused(&mut self, is_paused: bool) {
        match is_paused {
            true => self.paused.append(&mut self.queues),
            false => self.queues.append(&mut self.paused),
        }
    }
}

impl Port {
    pub(crate) fn new(number: DpPort, name: &str) -> Self {
        Self {
            number,
            name: name.into(),
            received: SharedTally::default(),
            sent: SharedTally::default(),
            malformed: AtomicU64::new(0),
            drops: Drops::default(),
            mtu: AtomicU32::new(1500),
            exit: Mutex::default(),
            placement: Mutex::default(),
            has_shortcut_output: AtomicBool::new(false),
            transmitter: RwLock::default(),
        }
    }

    pub fn mtu(&self) -> u32 {
        self.mtu.load(Ordering::Relaxed)
    }

    pub fn set_mtu(&self, mtu: u32) {
        self.mtu.store(mtu, Ordering::Relaxed);
    }

    /// Whether the shortcut has sent here since the last call. It cannot see what a device then drops.
    pub fn take_shortcut_output(&self) -> bool {
        self.has_shortcut_output.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn note_shortcut_output(&self) {
        self.has_shortcut_output.store(true, Ordering::Relaxed);
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        *self.exit.lock()
    }

    pub(crate) fn offloads(&self) -> Offloads {
        self.transmitter.read().offloads
    }

    pub(crate) fn longest_frame(&self, packet: &Packet) -> Option<usize> {
        self.transmitter.read().queues.first()?.lock().longest_frame(packet)
    }
}

/// A [`Tally`] that several threads add to.
#[derive(Debug, Default)]
pub struct SharedTally {
    packets: AtomicU64,
    bytes: AtomicU64,
}

impl SharedTally {
    pub fn add(&self, tally: Tally) {
        self.packets.fetch_add(tally.packets, Ordering::Relaxed);
        self.bytes.fetch_add(tally.bytes, Ordering::Relaxed);
    }

    pub fn get(&self) -> Tally {
        let (packets, bytes) = (&self.packets, &self.bytes);
        Tally { packets: packets.load(Ordering::Relaxed), bytes: bytes.load(Ordering::Relaxed) }
    }
}
