//! What all threads share, and the control plane's handle on them.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_conntrack::Conntrack;
use vswitch_packet::{Clock, VlanLimit};

use crate::epoch::Epochs;
use crate::port::Transmitter;
use crate::threads::Threads;
use crate::{
    CacheStats, Dependency, DpPort, DropReason, Megaflow, Port, PortIo, SlowPath, ThreadConfig,
    ThreadStats,
};

/// What a poll thread copies when the epoch moves, so that it need not lock to read it.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// Indexed by [`DpPort`].
    pub ports: Vec<Option<Arc<Port>>>,
    pub vlan_limit: VlanLimit,
}

impl Snapshot {
    pub fn port(&self, number: DpPort) -> Option<&Arc<Port>> {
        self.ports.get(number.index())?.as_ref()
    }
}

pub struct Dataplane {
    pub clock: Arc<Clock>,
    pub conntrack: Conntrack,
    pub(crate) epochs: Epochs,
    snapshot: Mutex<Arc<Snapshot>>,
    threads: Mutex<Threads>,
}

impl Dataplane {
    /// A data plane with no ports and no threads.
    pub fn new(clock: Arc<Clock>) -> Arc<Self> {
        let ports = vec![Some(Arc::new(Port::new(DpPort::NONE, "controller")))];
        Arc::new(Self {
            clock,
            conntrack: Conntrack::default(),
            epochs: Epochs::default(),
            snapshot: Mutex::new(Arc::new(Snapshot { ports, vlan_limit: VlanLimit::default() })),
            threads: Mutex::default(),
        })
    }

    /// Starts the poll threads, or replaces them if `config` has changed.
    pub fn run_threads<S: SlowPath>(
        self: &Arc<Self>,
        slow_path: &Arc<S>,
        config: ThreadConfig,
    ) -> io::Result<()> {
        self.threads.lock().run(self, slow_path, config)
    }

    pub fn stop_threads(&self) {
        self.threads.lock().stop();
    }

    /// Adds a port that drops what is sent to it until it is [opened](Self::open_port).
    pub fn add_port(&self, name: &str) -> Arc<Port> {
        self.publish(|Snapshot { ports, .. }| {
            let index = ports.iter().position(Option::is_none).unwrap_or(ports.len());
            ports.resize(ports.len().max(index + 1), None);
            Arc::clone(ports[index].insert(Arc::new(Port::new(DpPort(index as u32), name))))
        })
    }

    /// Starts receiving and transmitting. The port must not be open.
    pub fn open_port(&self, port: &Arc<Port>, io: PortIo) {
        let queues = io.tx.into_iter().map(Mutex::new).collect();
        *port.transmitter.write() = Transmitter { queues, offloads: io.offloads };
        self.threads.lock().assign(port, io.rx);
    }

    /// Takes the port's queues from the poll threads, so that the caller bears their closing.
    pub fn close_port(&self, port: &Port) -> PortIo {
        let rx = self.threads.lock().withdraw(port.number);
        let Transmitter { queues, offloads } = std::mem::take(&mut *port.transmitter.write());
        PortIo { rx, tx: queues.into_iter().map(Mutex::into_inner).collect(), offloads }
    }

    /// Closes the port and frees its number. No valid translation may still name it.
    pub fn remove_port(&self, port: &Port) -> PortIo {
        let io = self.close_port(port);
        self.publish(|snapshot| snapshot.ports[port.number.index()] = None);
        io
    }

    /// Every port, [`DpPort::NONE`] first.
    pub fn ports(&self) -> Vec<Arc<Port>> {
        self.snapshot().ports.iter().flatten().cloned().collect()
    }

    pub fn port(&self, number: DpPort) -> Option<Arc<Port>> {
        self.snapshot().port(number).cloned()
    }

    /// Counts packets that came in by `input` and were dropped outside a poll thread's loop.
    pub fn count_drops(&self, input: DpPort, reason: DropReason, packets: u64) {
        if let Some(port) = self.port(input) {
            port.drops.add(reason, packets);
        }
    }

    pub fn vlan_limit(&self) -> VlanLimit {
        self.snapshot().vlan_limit
    }

    pub fn set_vlan_limit(&self, limit: VlanLimit) {
        self.publish(|snapshot| snapshot.vlan_limit = limit);
    }

    /// Call after a change: no packet received from now on follows an earlier translation that
    /// named one of `changed`.
    pub fn invalidate(&self, changed: impl IntoIterator<Item = Dependency>) {
        self.epochs.invalidate(changed);
    }

    /// Returns once each thread has looked at every port that has packets waiting, and credited
    /// all that it has forwarded. Poll threads must not call this.
    pub fn sync(&self) {
        self.threads.lock().sync();
    }

    /// Each thread's cache entries.
    pub fn megaflows(&self) -> Vec<Vec<Megaflow>> {
        self.threads.lock().megaflows()
    }

    /// Each thread's cache counters.
    pub fn cache_stats(&self) -> Vec<CacheStats> {
        self.thread_stats().into_iter().map(|thread| thread.cache).collect()
    }

    pub fn thread_stats(&self) -> Vec<ThreadStats> {
        self.threads.lock().stats()
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.snapshot.lock())
    }

    fn publish<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        let result = change(Arc::make_mut(&mut self.snapshot.lock()));
        self.epochs.invalidate([]);
        result
    }
}
