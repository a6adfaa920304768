//! An AF_XDP socket with memory of its own, as a receiving and a sending half.
//!
//! The memory is divided into chunks, and the chunks between the halves for good, so the halves
//! share nothing and may serve different threads. A descriptor is the right to touch its chunk. It
//! is always in exactly one place: a list of its half, or one of that half's rings, when the chunk
//! is the kernel's. Every ring has room for all the chunks of its half, so adding never fails.
#![expect(unsafe_code)]

use std::io::Write;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{MsgFlags, send};
use vswitch_dataplane::BATCH;
use vswitch_packet::{Packet, Pool, prefetch};
use xsk_rs::config::{
    BindFlags, FrameSize, Interface, LibxdpFlags, QueueSize, SocketConfig, UmemConfig,
};
use xsk_rs::{CompQueue, FillQueue, FrameDesc, RxQueue, Socket, TxQueue, Umem};

use crate::error::{During, Error, os_error};
use crate::sys::{self, retry_while_busy};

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

    fn allocate(self) -> Result<(Umem, Vec<FrameDesc>), Error> {
        let config = UmemConfig::builder()
            .frame_size(FrameSize::new(self.chunk_size).expect("a chunk is at least 2 KiB"))
            .fill_queue_size(ring_size(self.rx_chunks))
            .comp_queue_size(ring_size(self.tx_chunks))
            .build()
            .expect("a chunk is larger than its headroom");
        let chunks = NonZeroU32::new(self.rx_chunks + self.tx_chunks).expect("there are chunks");
        Umem::new(config, chunks, false).map_err(os_error).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EAFNOSUPPORT) => Error::NoAfXdp,
                Some(libc::ENOBUFS) => Error::LockedMemory,
                _ => Error::new("open an AF_XDP socket", error),
            }
        })
    }

    fn socket_config(self, try_zero_copy: bool) -> SocketConfig {
        let mut flags = BindFlags::XDP_USE_NEED_WAKEUP;
        flags.set(BindFlags::XDP_COPY, !try_zero_copy);
        flags.set(BindFlags::XDP_USE_SG, self.multi_buffer);
        SocketConfig::builder()
            .rx_queue_size(ring_size(self.rx_chunks))
            .tx_queue_size(ring_size(self.tx_chunks))
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .bind_flags(flags)
            .build()
    }
}

fn ring_size(entries: u32) -> QueueSize {
    QueueSize::new(entries).expect("a layout's sizes are powers of two")
}

/// Waits up to `timeout` for the queue to be free.
pub(crate) fn bind(
    device: &str,
    queue: u32,
    layout: Layout,
    try_zero_copy: bool,
    timeout: Duration,
) -> Result<(Receiver, Sender), Error> {
    const ACTION: &str = "bind an AF_XDP socket";
    let device: Interface = device.parse().map_err(|_| Error::BadName)?;
    let (umem, mut chunks) = layout.allocate()?;
    let config = layout.socket_config(try_zero_copy);
    // SAFETY: the memory has no other socket, and libxdp is told to load no program.
    let attempt = || unsafe { Socket::new(config, &umem, &device, queue) }.map_err(os_error);
    let (tx, rx, memory_rings) = match retry_while_busy(timeout, attempt) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::QueueBusy(queue)),
        socket => socket.during(ACTION),
    }?;
    let (fill, completed) = memory_rings.expect("the first socket on its memory gets these rings");

    let sender = Sender {
        tx,
        completed,
        umem: umem.clone(),
        capacity: layout.capacity(),
        free: chunks.split_off(layout.rx_chunks as usize),
        staged: Vec::new(),
        unsent: 0,
        scratch: vec![FrameDesc::default(); layout.tx_chunks as usize].into(),
    };
    let mut receiver = Receiver { rx, fill, umem, held: chunks };
    receiver.refill(receiver.held.len());
    fcntl(&receiver, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).during(ACTION)?;
    // In copy mode the send buffer must not be the tighter limit on frames in flight.
    let in_flight = (layout.tx_chunks * layout.chunk_size) as usize;
    sys::enlarge_send_buffer(&receiver, in_flight).during(ACTION)?;
    Ok((receiver, sender))
}

pub(crate) struct Receiver {
    rx: RxQueue,
    fill: FillQueue,
    umem: Umem,
    /// Between calls, the first chunks of a frame whose last has yet to be taken.
    held: Vec<FrameDesc>,
}

impl Receiver {
    /// Copies out about a batch of frames, and none only if none is waiting.
    pub(super) fn receive(&mut self, pool: &mut Pool, mut deliver: impl FnMut(Box<Packet>)) {
        let mut delivered = 0;
        while delivered == 0 && self.take_chunks() {
            let frames = self.held.split_inclusive(|chunk| !chunk.has_more_frames());
            for frame in frames.filter(|frame| !frame[frame.len() - 1].has_more_frames()) {
                deliver(self.copy_out(frame, pool));
                delivered += frame.len();
            }
            self.refill(delivered);
        }
        // A zero-copy driver that ran out of chunks waits to be told of new ones.
        if self.fill.needs_wakeup() {
            let _ = self.rx.poll(0);
        }
    }

    fn take_chunks(&mut self) -> bool {
        let waiting = self.rx.nb_avail(BATCH as u32) as usize;
        if waiting == 0 {
            return false;
        }
        let start = self.held.len();
        self.held.resize(start + waiting, FrameDesc::default());
        // SAFETY: the ring holds only descriptors of this socket's memory.
        let taken = unsafe { self.rx.consume(&mut self.held[start..]) };
        self.held.truncate(start + taken);
        // Another processor wrote the frames, so let the cache misses overlap.
        for chunk in &self.held[start..] {
            if let Some(first) = self.contents(chunk).first() {
                prefetch(first);
            }
        }
        true
    }

    fn copy_out(&self, frame: &[FrameDesc], pool: &mut Pool) -> Box<Packet> {
        let mut packet = pool.take(frame.iter().map(|chunk| chunk.lengths().data()).sum());
        let mut rest = packet.bytes_mut();
        for chunk in frame {
            // This cannot run short: no MTU is as large as the largest packet.
            let _ = rest.write(self.contents(chunk));
        }
        packet
    }

    /// For a descriptor in `held`.
    fn contents(&self, chunk: &FrameDesc) -> &[u8] {
        // SAFETY: the descriptor is in `held`, so the kernel has finished with its chunk.
        unsafe { self.umem.data(chunk) }.contents()
    }

    /// Gives the kernel the first `count` chunks that are held.
    fn refill(&mut self, count: usize) {
        // SAFETY: the descriptors are of this socket's memory, and leave `held` at once.
        let given = unsafe { self.fill.produce(&self.held[..count]) };
        self.held.drain(..count);
        debug_assert_eq!(given, count, "the fill ring has room for every chunk");
    }

    pub(super) fn is_zero_copy(&self) -> bool {
        sys::get_option::<u32>(self, libc::SOL_XDP, libc::XDP_OPTIONS)
            .is_ok_and(|options| options & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `rx` keeps the socket open.
        unsafe { BorrowedFd::borrow_raw(self.rx.fd().as_raw_fd()) }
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
    tx: TxQueue,
    completed: CompQueue,
    umem: Umem,
    capacity: usize,
    free: Vec<FrameDesc>,
    /// Filled, and not yet in the ring.
    staged: Vec<FrameDesc>,
    /// At most this many descriptors are waiting in the ring.
    unsent: usize,
    scratch: Box<[FrameDesc]>,
}

impl Sender {
    /// Copies `frame` in for the next flush, unless there is no room. It must not be empty.
    pub(super) fn stage(&mut self, frame: &[u8]) -> bool {
        let Some(first) = self.free.len().checked_sub(frame.len().div_ceil(self.capacity)) else {
            return false;
        };
        let mut left = frame.len();
        for (mut chunk, part) in self.free.drain(first..).zip(frame.chunks(self.capacity)) {
            left -= part.len();
            chunk.set_options(if left > 0 { libc::XDP_PKT_CONTD } else { 0 });
            // SAFETY: the descriptor was in `free`, so nothing else uses its chunk.
            let mut data = unsafe { self.umem.data_mut(&mut chunk) };
            data.cursor().write_all(part).expect("a free chunk is empty, and a part fits it");
            self.staged.push(chunk);
        }
        true
    }

    /// Sends all that is staged or left over, as far as the device allows.
    pub(super) fn flush(&mut self) -> Flushed {
        // SAFETY: the descriptors are of this socket's memory, and leave `staged` at once.
        let given = unsafe { self.tx.produce(&self.staged) };
        debug_assert_eq!(given, self.staged.len(), "the ring has room for every chunk");
        self.staged.clear();
        self.unsent += given;

        let flushed = self.kick();
        if flushed.stalled.is_none() {
            self.unsent = 0;
        }
        self.unsent = self.unsent.min(self.scratch.len());
        // SAFETY: the ring holds only descriptors of this socket's memory.
        let done = unsafe { self.completed.consume(&mut self.scratch) };
        self.free.extend_from_slice(&self.scratch[..done]);
        flushed
    }

    /// Copy mode sends only inside the system call, and returns after each frame that is refused.
    fn kick(&mut self) -> Flushed {
        let mut flushed = Flushed { refused: 0, stalled: None };
        let mut kicks_left = self.unsent / KERNEL_BUDGET + SPARE_KICKS;
        while self.unsent > 0 && self.tx.needs_wakeup() {
            match send(self.tx.fd().as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT) {
                Ok(_) => break,
                Err(Errno::EBUSY) if flushed.refused < self.unsent => flushed.refused += 1,
                Err(Errno::EAGAIN) if kicks_left > 0 => kicks_left -= 1,
                Err(errno) => return Flushed { stalled: Some(errno), ..flushed },
            }
        }
        flushed
    }
}
