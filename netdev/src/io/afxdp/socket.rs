//! An AF_XDP socket with memory of its own, as a receiving and a sending half.
//!
//! The memory is divided into chunks, and the chunks between the halves for good, so the halves
//! share nothing and may serve different threads. A descriptor is the right to touch its chunk. It
//! is always in exactly one place: a list of its half, or one of that half's rings, when the chunk
//! is the kernel's. Every ring has room for all the chunks of its half, so adding never fails.
#![expect(unsafe_code)]

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use libc::SOL_XDP;
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{MsgFlags, recv, send};
use socket2::{Domain, Socket, Type};
use vswitch_dataplane::BATCH;
use vswitch_packet::{Packet, Pool, prefetch};

use super::ring::{Offsets, Ring};
use crate::error::{During, Error};
use crate::handles::Handles;
use crate::sys::{self, retry_while_busy};

const OPEN: &str = "open an AF_XDP socket";
/// What the kernel keeps free at the start of a chunk.
const XDP_HEADROOM: usize = 256;
/// The frames that copy mode sends in one system call.
const KERNEL_BUDGET: usize = 32;
/// Further system calls that a device gets to make room.
const SPARE_KICKS: usize = 8;

/// The sizes of a socket's memory, all powers of two.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub chunk_size: u32,
    pub rx_chunks: u32,
    pub tx_chunks: u32,
    /// Whether a frame may span chunks.
    pub multi_buffer: bool,
}

impl Layout {
    /// The bytes of a frame that one chunk holds.
    pub(crate) const fn capacity(self) -> usize {
        self.chunk_size as usize - XDP_HEADROOM
    }

    fn len(self) -> usize {
        (self.rx_chunks + self.tx_chunks) as usize * self.chunk_size as usize
    }

    /// The addresses of `count` chunks from the `first`.
    fn chunks(self, first: u32, count: u32) -> impl Iterator<Item = u64> {
        (first..first + count).map(move |chunk| u64::from(chunk * self.chunk_size))
    }
}

/// The kernel's `xdp_desc`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    address: u64,
    len: u32,
    options: u32,
}

impl Descriptor {
    fn ends_frame(&self) -> bool {
        self.options & libc::XDP_PKT_CONTD == 0
    }
}

/// What the halves share.
struct Shared {
    socket: Socket,
    memory: MmapRaw,
    layout: Layout,
    /// The memory is a file, so that another process can map it.
    _file: File,
}

impl Shared {
    /// Returns where the bytes of `chunk` are.
    #[inline]
    fn locate(&self, chunk: &Descriptor) -> *mut [u8] {
        let (start, len) = (chunk.address as usize, chunk.len as usize);
        assert!(start + len <= self.memory.len(), "a descriptor is of this socket's memory");
        std::ptr::slice_from_raw_parts_mut(self.memory.as_mut_ptr().wrapping_add(start), len)
    }
}

pub(super) fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)
}

/// Waits up to `timeout` for the queue to be free.
pub(crate) fn bind(
    (device, queue): (u32, u32),
    layout: Layout,
    try_zero_copy: bool,
    timeout: Duration,
    handles: &Handles,
) -> Result<(Receiver, Sender), Error> {
    let shared = Arc::new(open(layout, handles).map_err(|error| match error.raw_os_error() {
        Some(libc::EAFNOSUPPORT) => Error::NoAfXdp,
        Some(libc::ENOBUFS) => Error::LockedMemory,
        _ => Error::new(OPEN, error),
    })?);
    let (mut receiver, sender) = halves(&shared).map_err(|error| match error.raw_os_error() {
        Some(libc::EBUSY) => Error::XdpNotInheritable,
        _ => Error::new(OPEN, error),
    })?;
    if handles.are_inherited() {
        return Ok((receiver, sender));
    }
    receiver.fill.produce(layout.chunks(0, layout.rx_chunks));
    let flags = libc::XDP_USE_NEED_WAKEUP
        | if try_zero_copy { 0 } else { libc::XDP_COPY }
        | if layout.multi_buffer { libc::XDP_USE_SG } else { 0 };
    let attempt = || Ok(sys::bind_to_queue(&shared.socket, device, queue, flags)?);
    match retry_while_busy(timeout, attempt) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::QueueBusy(queue)),
        bound => bound.map(|()| (receiver, sender)).during("bind an AF_XDP socket"),
    }
}

fn open(layout: Layout, handles: &Handles) -> io::Result<Shared> {
    let socket = handles.take_or_make("AF_XDP socket", new_socket)?;
    let file = handles.take_or_make("AF_XDP memory", || {
        let file = File::from(memfd_create("afxdp", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(layout.len() as u64).map(|()| file)
    })?;
    if file.metadata()?.len() != layout.len() as u64 {
        return Err(io::Error::other("the running daemon has other sizes for its rings"));
    }
    let memory = MmapOptions::new().len(layout.len()).populate().map_raw(&file)?;
    if !handles.are_inherited() {
        // An `xdp_umem_reg`, with no headroom.
        let sizes: u64 = bytemuck::cast([layout.chunk_size, 0]);
        let registration = [memory.as_ptr().addr() as u64, layout.len() as u64, sizes];
        sys::set_option(&socket, SOL_XDP, libc::XDP_UMEM_REG, registration)?;
        for (ring, size) in [
            (libc::XDP_RX_RING, layout.rx_chunks),
            (libc::XDP_UMEM_FILL_RING, layout.rx_chunks),
            (libc::XDP_TX_RING, layout.tx_chunks),
            (libc::XDP_UMEM_COMPLETION_RING, layout.tx_chunks),
        ] {
            sys::set_option(&socket, SOL_XDP, ring, size)?;
        }
        // In copy mode the send buffer must not be the tighter limit on frames in flight.
        sys::enlarge_send_buffer(&socket, (layout.tx_chunks * layout.chunk_size) as usize)?;
    }
    Ok(Shared { socket, memory, layout, _file: file })
}

fn halves(shared: &Arc<Shared>) -> io::Result<(Receiver, Sender)> {
    let Shared { socket, layout: layout @ Layout { rx_chunks, tx_chunks, .. }, .. } = &**shared;
    let [rx, tx, fill, completed]: [Offsets; 4] =
        sys::get_option(socket, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
    let receiver = Receiver {
        rx: Ring::map(socket, libc::XDP_PGOFF_RX_RING as u64, rx, *rx_chunks)?,
        fill: Ring::map(socket, libc::XDP_UMEM_PGOFF_FILL_RING, fill, *rx_chunks)?,
        shared: Arc::clone(shared),
        held: Vec::new(),
    };
    let sender = Sender {
        tx: Ring::map(socket, libc::XDP_PGOFF_TX_RING as u64, tx, *tx_chunks)?,
        completed: Ring::map(socket, libc::XDP_UMEM_PGOFF_COMPLETION_RING, completed, *tx_chunks)?,
        shared: Arc::clone(shared),
        free: layout.chunks(*rx_chunks, *tx_chunks).collect(),
        staged: Vec::new(),
        unsent: 0,
    };
    Ok((receiver, sender))
}

pub(crate) struct Receiver {
    rx: Ring<Descriptor>,
    fill: Ring<u64>,
    shared: Arc<Shared>,
    /// Empty between calls.
    held: Vec<Descriptor>,
}

impl Receiver {
    /// Copies out about a batch of frames, and none only if none is waiting.
    pub(super) fn receive(&mut self, pool: &mut Pool, mut deliver: impl FnMut(Box<Packet>)) {
        // Far fewer chunks than a batch make one frame.
        self.held.extend(self.rx.waiting().take(BATCH));
        self.held
            .truncate(self.held.iter().rposition(Descriptor::ends_frame).map_or(0, |it| it + 1));
        // Another processor wrote the frames, so let the cache misses overlap.
        self.held.iter().filter_map(|chunk| self.contents(chunk).first()).for_each(prefetch);
        for frame in self.held.split_inclusive(Descriptor::ends_frame) {
            deliver(self.copy_out(frame, pool));
        }
        self.rx.consume(self.held.len());
        let start = !u64::from(self.shared.layout.chunk_size - 1);
        self.fill.produce(self.held.drain(..).map(|chunk| chunk.address & start));
        // A zero-copy driver that ran out of chunks waits to be told of new ones.
        if self.fill.needs_wakeup() {
            let _ = recv(self.as_fd().as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT);
        }
    }

    fn copy_out(&self, frame: &[Descriptor], pool: &mut Pool) -> Box<Packet> {
        let mut packet = pool.take(frame.iter().map(|chunk| chunk.len as usize).sum());
        let mut rest = packet.bytes_mut();
        for chunk in frame {
            // This cannot run short: no MTU is as large as the largest packet.
            let _ = rest.write(self.contents(chunk));
        }
        packet
    }

    /// For a descriptor in `held`.
    fn contents(&self, chunk: &Descriptor) -> &[u8] {
        // SAFETY: the descriptor is in `held`, so the kernel has finished with its chunk.
        unsafe { &*self.shared.locate(chunk) }
    }

    pub(super) fn is_zero_copy(&self) -> bool {
        sys::get_option::<u32>(self, SOL_XDP, libc::XDP_OPTIONS)
            .is_ok_and(|options| options & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.socket.as_fd()
    }
}

/// What came of a flush.
pub(crate) struct Flushed {
    /// Frames that the device dropped.
    pub refused: usize,
    /// Why frames are still in the ring, if any are.
    pub stalled: Option<Errno>,
}

pub(crate) struct Sender {
    tx: Ring<Descriptor>,
    completed: Ring<u64>,
    shared: Arc<Shared>,
    free: Vec<u64>,
    /// Filled, and not yet in the ring.
    staged: Vec<Descriptor>,
    /// At most this many descriptors are waiting in the ring.
    unsent: usize,
}

/// The chunks that the kernel has, and how many of them it may have yet to send.
pub(super) type SenderPosition = (Vec<u64>, usize);

impl Sender {
    /// Copies `frame` in for the next flush, unless there is no room. It must not be empty.
    pub(super) fn stage(&mut self, frame: &[u8]) -> bool {
        let capacity = self.shared.layout.capacity();
        let Some(first) = self.free.len().checked_sub(frame.len().div_ceil(capacity)) else {
            return false;
        };
        let mut left = frame.len();
        for (address, part) in self.free.drain(first..).zip(frame.chunks(capacity)) {
            left -= part.len();
            let options = if left > 0 { libc::XDP_PKT_CONTD } else { 0 };
            let address = address + XDP_HEADROOM as u64;
            let chunk = Descriptor { address, len: part.len() as u32, options };
            // SAFETY: the chunk was in `free`, so nothing else uses it.
            unsafe { &mut *self.shared.locate(&chunk) }.copy_from_slice(part);
            self.staged.push(chunk);
        }
        true
    }

    /// Sends all that is staged or left over, as far as the device allows.
    pub(super) fn flush(&mut self) -> Flushed {
        self.unsent += self.staged.len();
        self.tx.produce(self.staged.drain(..));
        let flushed = self.kick();
        let most = if flushed.stalled.is_some() { self.shared.layout.tx_chunks } else { 0 };
        self.unsent = self.unsent.min(most as usize);
        self.take_back();
        flushed
    }

    /// Nothing may be staged.
    pub(super) fn position(&mut self) -> SenderPosition {
        self.take_back();
        let is_idle = self.free.len() == self.shared.layout.tx_chunks as usize;
        (if is_idle { Vec::new() } else { self.chunks_but(&self.free) }, self.unsent)
    }

    pub(super) fn seek(&mut self, (in_use, unsent): SenderPosition) {
        if !in_use.is_empty() {
            self.free = self.chunks_but(&in_use);
        }
        self.unsent = unsent;
    }

    fn chunks_but(&self, others: &[u64]) -> Vec<u64> {
        let (layout, others) = (self.shared.layout, others.iter().collect::<HashSet<_>>());
        layout
            .chunks(layout.rx_chunks, layout.tx_chunks)
            .filter(|it| !others.contains(it))
            .collect()
    }

    fn take_back(&mut self) {
        let (before, start) = (self.free.len(), !u64::from(self.shared.layout.chunk_size - 1));
        self.free.extend(self.completed.waiting().map(|address| address & start));
        self.completed.consume(self.free.len() - before);
    }

    /// Copy mode sends only inside the system call, and returns after each frame that is refused.
    fn kick(&mut self) -> Flushed {
        let mut flushed = Flushed { refused: 0, stalled: None };
        let mut kicks_left = self.unsent / KERNEL_BUDGET + SPARE_KICKS;
        while self.unsent > 0 && self.tx.needs_wakeup() {
            match send(self.shared.socket.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT) {
                Ok(_) => break,
                Err(Errno::EBUSY) if flushed.refused < self.unsent => flushed.refused += 1,
                Err(Errno::EAGAIN) if kicks_left > 0 => kicks_left -= 1,
                Err(errno) => return Flushed { stalled: Some(errno), ..flushed },
            }
        }
        flushed
    }
}
