//! A virtual machine's network device, as its front end and its driver present it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::memfd::{MFdFlags, memfd_create};
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::harness::eventually;

pub const SENDS_OFFLOADED: u64 = 1 | 1 << 11 | 1 << 12;
pub const TAKES_OFFLOADED: u64 = 1 << 1 | 1 << 7 | 1 << 8 | 1 << 9;
pub const MERGEABLE: u64 = 1 << 15;
/// Indirect descriptors, protocol features and version 1.
const ALWAYS: u64 = 1 << 28 | 1 << 30 | 1 << 32;

pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;

pub const HEADER_LEN: usize = 12;
pub const MEMORY_LEN: u64 = 8 << 20;
const RING_SIZE: u16 = 256;
const FRONT_END_BASE: u64 = 0x7000_0000;

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub address: u64,
    pub len: u32,
    pub flags: u16,
    pub next: u16,
}

impl Descriptor {
    pub fn bytes(self) -> Vec<u8> {
        let Self { address, len, flags, next } = self;
        [&address.to_le_bytes()[..], &len.to_le_bytes(), &flags.to_le_bytes(), &next.to_le_bytes()]
            .concat()
    }
}

struct Ring {
    descriptors: usize,
    available: usize,
    used: usize,
    next_descriptor: u16,
    offered: u16,
    taken: u16,
    kick: EventFd,
    call: EventFd,
}

/// Ring `2 * n` leads to the guest's queue `n`, and the next one from it.
pub struct Guest {
    pub file: File,
    memory: MmapRegion,
    free: usize,
    features: u64,
    rings: Vec<Ring>,
    front_end: Option<Frontend>,
}

impl Guest {
    pub fn new(features: u64, queues: usize) -> Self {
        let file = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(MEMORY_LEN).unwrap();
        let whole = FileOffset::new(file.try_clone().unwrap(), 0);
        let memory = MmapRegion::from_file(whole, MEMORY_LEN as usize).unwrap();
        let (features, rings) = (features | ALWAYS, Vec::new());
        let mut guest = Self { file, memory, free: 0, features, rings, front_end: None };
        for _ in 0..2 * queues {
            let [descriptors, available, used] = [(); 3].map(|()| guest.store(&[0; 4096]) as usize);
            let [kick, call] = [(); 2].map(|()| EventFd::new(EFD_NONBLOCK).unwrap());
            let (next_descriptor, offered, taken) = (0, 0, 0);
            let ring =
                Ring { descriptors, available, used, next_descriptor, offered, taken, kick, call };
            guest.rings.push(ring);
        }
        guest
    }

    /// Tells a switch of the device, as it is now.
    pub fn attach(&mut self, stream: UnixStream) -> vhost::Result<()> {
        let mut peer = Frontend::from_stream(stream, self.rings.len() as u64);
        peer.set_owner()?;
        assert_eq!(peer.get_features()? & self.features, self.features);
        let protocol_features = peer.get_protocol_features()?;
        peer.set_protocol_features(protocol_features)?;
        peer.set_features(self.features)?;
        peer.set_mem_table(&[VhostUserMemoryRegionInfo {
            memory_size: MEMORY_LEN,
            userspace_addr: FRONT_END_BASE,
            mmap_handle: self.file.as_raw_fd(),
            ..Default::default()
        }])?;
        for (index, ring) in self.rings.iter().enumerate() {
            let placement = VringConfigData {
                queue_max_size: RING_SIZE,
                queue_size: RING_SIZE,
                desc_table_addr: FRONT_END_BASE + ring.descriptors as u64,
                avail_ring_addr: FRONT_END_BASE + ring.available as u64,
                used_ring_addr: FRONT_END_BASE + ring.used as u64,
                ..Default::default()
            };
            peer.set_vring_num(index, RING_SIZE)?;
            peer.set_vring_base(index, 0)?;
            peer.set_vring_addr(index, &placement)?;
            peer.set_vring_call(index, &ring.call)?;
            peer.set_vring_kick(index, &ring.kick)?;
            peer.set_vring_enable(index, true)?;
        }
        // The answer shows that all before it was accepted.
        peer.get_features()?;
        self.front_end = Some(peer);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.front_end = None;
    }

    /// Returns where `bytes` now are.
    pub fn store(&mut self, bytes: &[u8]) -> u64 {
        let address = self.free;
        self.free += bytes.len().next_multiple_of(16);
        self.memory.as_volatile_slice().write_slice(bytes, address).unwrap();
        address as u64
    }

    pub fn buffer(&mut self, bytes: &[u8], flags: u16) -> Descriptor {
        Descriptor { address: self.store(bytes), len: bytes.len() as u32, flags, next: 0 }
    }

    /// Each `next` counts from the start of `chain`.
    pub fn offer(&mut self, ring: usize, chain: &[Descriptor]) {
        let (memory, ring) = (self.memory.as_volatile_slice(), &mut self.rings[ring]);
        let head = ring.next_descriptor;
        for (place, &descriptor) in (head..).zip(chain) {
            let linked = Descriptor { next: (head + descriptor.next) % RING_SIZE, ..descriptor };
            let at = ring.descriptors + 16 * usize::from(place % RING_SIZE);
            memory.write_slice(&linked.bytes(), at).unwrap();
        }
        ring.next_descriptor = (head + chain.len() as u16) % RING_SIZE;
        let slot = ring.available + 4 + 2 * usize::from(ring.offered % RING_SIZE);
        memory.store(head.to_le(), slot, SeqCst).unwrap();
        ring.offered += 1;
        memory.store(ring.offered.to_le(), ring.available + 2, SeqCst).unwrap();
        if memory.load::<u16>(ring.used, SeqCst).unwrap() == 0 {
            ring.kick.write(1).unwrap();
        }
    }

    pub fn offer_room(&mut self, queue: usize, count: usize, len: usize) {
        for _ in 0..count {
            let buffer = self.buffer(&vec![0; len], WRITE);
            self.offer(2 * queue, &[buffer]);
        }
    }

    pub fn send(&mut self, queue: usize, frame: &[u8]) {
        self.send_with(queue, [0; HEADER_LEN], frame);
    }

    pub fn send_with(&mut self, queue: usize, header: [u8; HEADER_LEN], frame: &[u8]) {
        let chain = [Descriptor { next: 1, ..self.buffer(&header, NEXT) }, self.buffer(frame, 0)];
        self.offer(2 * queue + 1, &chain);
    }

    /// What the switch wrote to the next chain that it has given back.
    pub fn take_used(&mut self, ring: usize) -> Option<Vec<u8>> {
        let (memory, ring) = (self.memory.as_volatile_slice(), &mut self.rings[ring]);
        (u16::from_le(memory.load(ring.used + 2, SeqCst).unwrap()) != ring.taken).then_some(())?;
        let slot = ring.used + 4 + 8 * usize::from(ring.taken % RING_SIZE);
        let [head, len] = memory.read_obj::<[u32; 2]>(slot).unwrap().map(u32::from_le);
        ring.taken += 1;
        let address = u64::from_le(memory.read_obj(ring.descriptors + 16 * head as usize).unwrap());
        let mut bytes = vec![0; len as usize];
        if len > 0 {
            memory.read_slice(&mut bytes, address as usize).unwrap();
        }
        Some(bytes)
    }

    pub fn try_receive(&mut self, queue: usize) -> Option<([u8; HEADER_LEN], Vec<u8>)> {
        let first = self.take_used(2 * queue)?;
        let (&header, frame) = first.split_first_chunk::<HEADER_LEN>().unwrap();
        let mut frame = frame.to_vec();
        for _ in 1..header[10] {
            frame.extend(self.take_used(2 * queue).expect("a frame's buffers come together"));
        }
        Some((header, frame))
    }

    /// Waits for a frame on the first queue.
    #[track_caller]
    pub fn receive(&mut self) -> ([u8; HEADER_LEN], Vec<u8>) {
        let mut received = None;
        eventually(|| self.try_receive(0).map(|it| received = Some(it)).is_some());
        received.unwrap()
    }

    pub fn was_interrupted(&self, ring: usize) -> bool {
        self.rings[ring].call.read().is_ok()
    }
}
