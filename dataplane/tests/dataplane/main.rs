//! Poll threads, on queues that live in memory.

mod balancing;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use vswitch_dataplane::{
    Batch, Dataplane, DpPort, DropReason, Drops, PortIo, RxQueue, SlowPath, ThreadConfig,
    Translation, Usage,
};
use vswitch_packet::{Packet, Pool, Time};

struct NoPackets;

impl SlowPath for NoPackets {
    type Continuation = ();
    type Record = ();

    fn translate(
        &self,
        _: DpPort,
        _: Option<&()>,
        _: &Packet,
        _: Time,
    ) -> Translation<Self::Continuation, Self::Record> {
        unreachable!()
    }

    fn credit(&self, (): &(), _: &Usage) {}

    fn upcall(&self, (): &(), _: u32, _: &Packet, _: Time) -> Result<(), DropReason> {
        unreachable!()
    }
}

/// Drops one datagram at a time, more slowly than a thread loses interest in a queue.
struct Dropper {
    socket: UnixDatagram,
    found: bool,
    dropped: mpsc::Sender<()>,
}

impl RxQueue for Dropper {
    fn receive(&mut self, _: &mut Pool, _: &mut Batch, _: &Drops) {
        self.found = self.socket.recv(&mut [0]).is_ok();
        if self.found {
            self.dropped.send(()).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn has_backlog(&self) -> bool {
        self.found
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd()]
    }
}

#[test]
fn a_queue_is_read_to_its_end_even_if_it_drops_everything() {
    const WAITING: usize = 10;
    let ((sender, socket), (dropped, drops)) = (UnixDatagram::pair().unwrap(), mpsc::channel());
    socket.set_nonblocking(true).unwrap();
    (0..WAITING).for_each(|_| _ = sender.send(&[0]).unwrap());

    let dataplane = Dataplane::new(Arc::default());
    dataplane.run_threads(&Arc::new(NoPackets), ThreadConfig::default()).unwrap();
    let queue = Box::new(Dropper { socket, found: false, dropped });
    dataplane.open_port(&dataplane.add_port("p"), PortIo { rx: vec![queue], ..PortIo::default() });
    for _ in 0..WAITING {
        drops.recv_timeout(Duration::from_secs(20)).expect("the thread goes on reading");
    }
    dataplane.stop_threads();
}
