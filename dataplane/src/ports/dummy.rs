//! A port that lives in memory, for tests.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use vswitch_packet::{Packet, Pool};

use crate::shortcut::{Entrance, Exit, Model, Way};
use crate::{Batch, DropReason, Drops, PortIo, RxQueue, Tally, TxQueue};

type SharedSink = Mutex<dyn FnMut(&[u8]) -> io::Result<()> + Send>;

/// The far end of a dummy port.
pub struct Dummy {
    frames: Sender<Vec<u8>>,
    doorbell: UnixStream,
    shortcut: Option<(Arc<DummyShortcut>, Entrance)>,
    capture: Option<Box<SharedSink>>,
}

/// Stands in for the kernel, between the dummy ports that share it.
pub struct DummyShortcut {
    pub model: Model,
    /// A port's entrance serves as the index of its device too.
    sinks: Mutex<HashMap<u32, Weak<SharedSink>>>,
}

impl DummyShortcut {
    pub fn new(model: Model) -> Arc<Self> {
        Arc::new(Self { model, sinks: Mutex::default() })
    }

    fn join(self: Arc<Self>, sink: &Arc<SharedSink>) -> (Arc<Self>, Entrance) {
        let (entrance, mut sinks) = (Entrance::unique(), self.sinks.lock());
        sinks.retain(|_, sink| sink.strong_count() > 0);
        sinks.insert(entrance.0, Arc::downgrade(sink));
        drop(sinks);
        (self, entrance)
    }
}

impl Dummy {
    /// A port that hands each frame that it transmits to `sink`.
    pub fn open(
        sink: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static,
        shortcut: Option<Arc<DummyShortcut>>,
    ) -> io::Result<(Self, PortIo)> {
        let (doorbell, bell) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let (frames, waiting) = crossbeam_channel::unbounded();
        let sink: Arc<SharedSink> = Arc::new(Mutex::new(sink));
        let shortcut = shortcut.map(|shortcut| shortcut.join(&sink));
        let entrance = shortcut.as_ref().map(|&(_, entrance)| entrance);
        let rx = Box::new(Receiver { frames: waiting, bell, entrance });
        let io = PortIo { rx: vec![rx], tx: vec![Box::new(Sink(sink))], ..PortIo::default() };
        Ok((Self { frames, doorbell, shortcut, capture: None }, io))
    }

    /// Shows `sink` each frame that arrives from now on.
    pub fn capture(&mut self, sink: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) {
        self.capture = Some(Box::new(Mutex::new(sink)));
    }

    /// Queues a frame, which arrives as a batch of its own. If it is the only one waiting, it has
    /// been forwarded when [`Dataplane::sync`](crate::Dataplane::sync) next returns.
    pub fn inject(&self, frame: Vec<u8>) -> io::Result<()> {
        self.capture.iter().try_for_each(|sink| sink.lock()(&frame))?;
        if let Some((shortcut, entrance)) = &self.shortcut
            && let Some((device, frame)) = shortcut.model.forward(*entrance, &frame)
        {
            let sink = shortcut.sinks.lock().get(&device).and_then(Weak::upgrade);
            return sink.map_or(Ok(()), |sink| sink.lock()(&frame));
        }
        self.frames.send(frame).map_err(|_| io::ErrorKind::BrokenPipe)?;
        (&self.doorbell).write_all(&[0])
    }

    pub fn exit(&self, mtu: u32) -> Option<Exit> {
        self.shortcut.as_ref().map(|(_, entrance)| Exit {
            device: entrance.0,
            way: Way::Plain,
            mtu,
        })
    }
}

struct Receiver {
    frames: crossbeam_channel::Receiver<Vec<u8>>,
    /// Holds a byte for each frame.
    bell: UnixStream,
    entrance: Option<Entrance>,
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

    fn entrance(&self) -> Option<Entrance> {
        self.entrance
    }
}

struct Sink(Arc<SharedSink>);

impl TxQueue for Sink {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        for packet in packets {
            match self.0.lock()(packet.bytes()) {
                Ok(()) => sent.count(packet),
                Err(_) => drops.add(DropReason::TxFailed, 1),
            }
        }
        sent
    }
}
