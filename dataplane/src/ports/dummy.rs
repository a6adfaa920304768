//! A port that lives in memory, for tests.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crossbeam_channel::Sender;
use vswitch_packet::{Packet, Pool};

use crate::{Batch, DropReason, Drops, PortIo, RxQueue, Tally, TxQueue};

/// The far end of a dummy port.
pub struct Dummy {
    frames: Sender<Vec<u8>>,
    doorbell: UnixStream,
}

impl Dummy {
    /// A port that hands each frame that it transmits to `sink`.
    pub fn open(
        sink: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
    ) -> io::Result<(Self, PortIo)> {
        let (doorbell, bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let (frames, waiting) = crossbeam_channel::unbounded();
        let rx = Box::new(Receiver { frames: waiting, bell });
        let io = PortIo { rx: vec![rx], tx: vec![Box::new(Sink(sink))], ..PortIo::default() };
        Ok((Self { frames, doorbell }, io))
    }

    /// Queues a frame, which arrives as a batch of its own. If it is the only one waiting, it has
    /// been forwarded when [`Dataplane::sync`](crate::Dataplane::sync) next returns.
    pub fn inject(&self, frame: Vec<u8>) -> io::Result<()> {
        self.frames.send(frame).map_err(|_| io::ErrorKind::BrokenPipe)?;
        (&self.doorbell).write_all(&[0])
    }
}

struct Receiver {
    frames: crossbeam_channel::Receiver<Vec<u8>>,
    /// Holds a byte for each frame.
    bell: UnixStream,
}

impl RxQueue for Receiver {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        if self.bell.read_exact(&mut [0]).is_ok() {
            batch.extend(self.frames.try_recv().ok().map(|frame| pool.copy_in(&frame)));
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
