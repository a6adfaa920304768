//! A port that lives in memory, for tests.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use vswitch_packet::{Packet, Pool};

use crate::{Batch, DropReason, Drops, PortIo, RxQueue, Tally, TxQueue};

type Frames = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// The far end of a dummy port.
pub struct Dummy {
    frames: Frames,
    doorbell: UnixStream,
}

impl Dummy {
    /// A port that hands each frame that it transmits to `sink`.
    pub fn open(
        sink: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<(Self, PortIo)> {
        let (doorbell, bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let frames = Frames::default();
        let rx = Box::new(Receiver { frames: Arc::clone(&frames), bell });
        let io = PortIo { rx: vec![rx], tx: vec![Box::new(Sink(sink))], ..PortIo::default() };
        Ok((Self { frames, doorbell }, io))
    }

    /// Queues a frame, which arrives as a batch of its own. If it is the only one waiting, it has
    /// been forwarded when [`Dataplane::sync`](crate::Dataplane::sync) next returns.
    pub fn inject(&self, frame: Vec<u8>) -> io::Result<()> {
        self.frames.lock().push_back(frame);
        (&self.doorbell).write_all(&[0])
    }
}

struct Receiver {
    frames: Frames,
    /// Holds a byte for each frame.
    bell: UnixStream,
}

impl RxQueue for Receiver {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        if self.bell.read_exact(&mut [0]).is_ok() {
            batch.extend(self.frames.lock().pop_front().map(|frame| pool.copy_in(&frame)));
        }
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.bell.as_fd()]
    }
}

struct Sink<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<()> + Send> TxQueue for Sink<F> {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        for packet in packets {
            match self.0(packet.bytes()) {
                Ok(()) => sent.count(packet),
                Err(_) => drops.add(DropReason::TxFailed, 1),
            }
        }
        sent
    }
}

/// A classic pcap file of Ethernet frames, in the host's byte order.
pub struct Pcap(File);

impl Pcap {
    /// Continues `file`, which is open for appending.
    pub fn new(mut file: File) -> io::Result<Self> {
        const MAGIC: u32 = 0xa1b2_c3d4;
        const ETHERNET: u32 = 1;
        if file.metadata()?.len() == 0 {
            let version = [2u16, 4].map(u16::to_ne_bytes).concat();
            let rest = [0, 0, Pool::MAX_FRAME as u32, ETHERNET].map(u32::to_ne_bytes).concat();
            file.write_all(&[&MAGIC.to_ne_bytes()[..], &version, &rest].concat())?;
        }
        Ok(Self(file))
    }

    pub fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let len = frame.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_micros(), len, len].map(u32::to_ne_bytes);
        self.0.write_all(&[header.as_flattened(), frame].concat())
    }
}
