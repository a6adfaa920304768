//! The control plane's handle on the poll threads.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use vswitch_packet::Clock;

use crate::cache::Epoch;
use crate::ports::Transmitter;
use crate::threads::{Command, Threads};
use crate::{CacheStats, Megaflow, Port, PortIo, SharedState, SlowPath, ThreadConfig, ThreadStats};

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

    /// While paused, the ports that are opened are not yet polled.
    pub fn set_paused(&self, is_paused: bool) {
        self.threads.lock().set_paused(is_paused);
    }

    pub fn stop_threads(&self) {
        self.threads.lock().stop();
    }

    /// Starts receiving and transmitting. The port must not be open.
    pub fn open_port(&self, port: &Arc<Port>, io: PortIo) {
        let queues = io.tx.into_iter().map(Mutex::new).collect();
        *port.transmitter.write() = Transmitter { queues, offloads: io.offloads };
        self.threads.lock().assign(port, io.rx);
    }

    /// Takes the port's queues from the poll threads, so that the caller bears their closing.
    pub fn close_port(&self, port: &Port) -> PortIo {
        self.set_exit(port, None);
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

    /// Each thread's cache entries.
    pub fn megaflows(&self) -> Vec<Vec<Megaflow>> {
        self.ask(Command::Sweep).into_iter().flatten().for_each(drop);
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
        let mut cpus = self.threads.lock().cpus().into_iter();
        let answers = self.ask(Command::Stats).into_iter().flatten();
        answers.map(|stats| ThreadStats { cpu: cpus.next(), ..stats }).collect()
    }

    /// The answers are awaited without the lock, so that one caller does not hold up another.
    fn ask<T>(&self, command: impl Fn(Sender<T>) -> Command) -> Vec<Receiver<T>> {
        self.threads.lock().ask(command)
    }
}
