//! The control plane's handle on the poll threads.

use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use vswitch_packet::Clock;

use crate::cache::Epoch;
use crate::ports::Transmitter;
use crate::threads::{Command, Source, Threads};
use crate::{
    Assignment, CacheStats, Megaflow, Placement, Port, PortIo, SharedState, SlowPath, ThreadConfig,
    ThreadStats,
};

/// For each port by name, those of its receive queues and of its transmit queues.
pub type Positions = BTreeMap<String, (Vec<Vec<u8>>, Vec<Vec<u8>>)>;

/// The poll threads, and the state that they share.
pub struct Dataplane {
    shared: Arc<SharedState>,
    threads: Mutex<Threads>,
    /// An epoch that the shortcut is known to agree with.
    settled: Mutex<Epoch>,
}

impl Deref for Dataplane {
    type Target = SharedState;

    fn deref(&self) -> &SharedState {
        &self.shared
    }
}

impl Dataplane {
    /// A data plane with no ports and no threads.
    pub fn new(clock: Arc<Clock>) -> Arc<Self> {
        let (threads, settled) = Default::default();
        Arc::new(Self { shared: Arc::new(SharedState::new(clock)), threads, settled })
    }

    /// Starts the poll threads, or replaces them if `config` has changed.
    pub fn run_threads<S: SlowPath>(
        &self,
        slow_path: &Arc<S>,
        config: ThreadConfig,
    ) -> io::Result<()> {
        self.threads.lock().run(&self.shared, slow_path, config)
    }

    /// While paused, no port receives or transmits, and the shortcut goes on.
    pub fn set_paused(&self, is_paused: bool) {
        let mut threads = self.threads.lock();
        if threads.is_paused() == is_paused {
            return;
        }
        // No packet that is received may find its output paused.
        if is_paused {
            threads.set_paused(true);
        }
        self.ports().iter().for_each(|port| port.transmitter.write().set_paused(is_paused));
        threads.set_paused(is_paused);
    }

    /// Where each port's queues have got to. The data plane must be paused.
    pub fn positions(&self) -> Positions {
        let mut positions = Positions::new();
        for source in self.threads.lock().parked() {
            positions.entry(source.port.name.clone()).or_default().0.push(source.queue.position());
        }
        for port in self.ports() {
            let own =
                port.transmitter.read().paused.iter().map(|it| it.lock().position()).collect();
            positions.entry(port.name.clone()).or_default().1 = own;
        }
        positions
    }

    /// Has the queues go on from those of another process. The data plane must be paused.
    pub fn seek(&self, positions: &Positions) -> io::Result<()> {
        let failure = |port: &Port, error| io::Error::other(format!("{:?}: {error}", port.name));
        for Source { port, queue, index, .. } in self.threads.lock().parked() {
            let position = positions.get(&port.name).and_then(|(rx, _)| rx.get(*index));
            position.map_or(Ok(()), |it| queue.seek(it)).map_err(|it| failure(port, it))?;
        }
        for port in self.ports() {
            let own = positions.get(&port.name).into_iter().flat_map(|(_, tx)| tx);
            for (queue, position) in port.transmitter.read().paused.iter().zip(own) {
                queue.lock().seek(position).map_err(|it| failure(&port, it))?;
            }
        }
        Ok(())
    }

    pub fn stop_threads(&self) {
        self.threads.lock().stop();
    }

    /// Starts receiving and transmitting. The port must not be open.
    pub fn open_port(&self, port: &Arc<Port>, io: PortIo) {
        let (queues, mut threads) =
            (io.tx.into_iter().map(Mutex::new).collect(), self.threads.lock());
        let mut transmitter = Transmitter { queues, paused: Vec::new(), offloads: io.offloads };
        transmitter.set_paused(threads.is_paused());
        *port.transmitter.write() = transmitter;
        threads.assign(port, io.rx);
    }

    /// Takes the port's queues from the poll threads, so that the caller bears their closing.
    pub fn close_port(&self, port: &Port) -> PortIo {
        self.set_exit(port, None);
        let rx = self.threads.lock().withdraw(port.number);
        let Transmitter { queues, paused, offloads } =
            std::mem::take(&mut *port.transmitter.write());
        PortIo {
            rx,
            tx: queues.into_iter().chain(paused).map(Mutex::into_inner).collect(),
            offloads,
        }
    }

    /// Closes the port and frees its number. No valid translation may still name it.
    pub fn remove_port(&self, port: &Port) -> PortIo {
        let io = self.close_port(port);
        self.publish(|snapshot| snapshot.ports[port.number.index()] = None);
        io
    }

    /// Returns once each thread has looked at every port that has packets waiting, and credited
    /// all that it has forwarded. Poll threads must not call this.
    pub fn sync(&self) {
        self.ask(Command::Sync).into_iter().flatten().for_each(drop);
    }

    /// Returns once the shortcut agrees with every change so far. Without this it does a moment later.
    /// Poll threads must not call it.
    pub fn settle(&self) {
        if !self.is_settled() {
            let epoch = self.epochs.current();
            self.ask(Command::Settle).into_iter().flatten().for_each(drop);
            *self.settled.lock() = epoch;
        }
    }

    /// Whether [`Self::settle`] has nothing to wait for.
    pub fn is_settled(&self) -> bool {
        self.shortcut_flows.load(Ordering::SeqCst) == 0
            || !self.epochs.has_moved_from(*self.settled.lock())
    }

    /// Returns once each thread has removed the cache entries that no longer hold.
    pub fn sweep(&self) {
        self.ask(Command::Sweep).into_iter().flatten().for_each(drop);
    }

    /// The most cache entries that one thread keeps.
    pub fn flow_limit(&self) -> usize {
        self.threads.lock().flow_limit()
    }

    /// Says which threads are to receive from the port, now and whenever it is opened again.
    pub fn set_placement(&self, port: &Port, placement: Placement) {
        if *port.placement.lock() != placement {
            self.threads.lock().set_placement(port, placement);
        }
    }

    /// Moves queues between threads as their load asks for. Call it several times a second.
    pub fn balance(&self) {
        self.threads.lock().balance(self.clock.real());
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        self.threads.lock().assignments()
    }

    /// Each thread's cache entries.
    pub fn megaflows(&self) -> Vec<Vec<Megaflow>> {
        self.sweep();
        self.ask(Command::Megaflows)
            .into_iter()
            .map(|it| it.into_iter().flatten().collect())
            .collect()
    }

    /// Each thread's cache counters.
    pub fn cache_stats(&self) -> Vec<CacheStats> {
        self.thread_stats().into_iter().map(|thread| thread.cache).collect()
    }

    pub fn thread_stats(&self) -> Vec<ThreadStats> {
        let threads = self.threads.lock();
        let (cpus, answers) = (threads.cpus(), threads.ask(Command::Stats));
        drop(threads);
        answers.into_iter().flatten().zip(cpus).map(|(it, cpu)| ThreadStats { cpu, ..it }).collect()
    }

    /// The answers are awaited without the lock, so that one caller does not hold up another.
    fn ask<T>(&self, command: impl Fn(Sender<T>) -> Command) -> Vec<Receiver<T>> {
        self.threads.lock().ask(command)
    }
}
