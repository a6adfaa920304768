//! Starting poll threads, sharing queues among them, and asking them things.

mod poll;
mod turns;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

pub(crate) use self::poll::{Command, Source};
use self::poll::{Mailbox, PollLoop};
use crate::{CacheStats, DpPort, Engine, Port, RxQueue, SharedState, ShortcutStats, SlowPath};

/// So much that a poll thread never has to [grow it](crate::descend). Untouched pages are free.
const STACK_SIZE: usize = 64 << 20;
/// The size of the C library's set of processors. Naming one beyond it panics.
const MAX_CPUS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadConfig {
    /// One thread is pinned to each of these; if there are none, one runs unpinned.
    pub cpus: Vec<usize>,
    /// Whether an idle thread keeps polling instead of sleeping.
    pub spin: bool,
    /// The most cache entries that one thread keeps; 0 turns the cache off.
    pub flow_limit: usize,
}

impl Default for ThreadConfig {
    fn default() -> Self {
        Self { cpus: Vec::new(), spin: false, flow_limit: 200_000 }
    }
}

/// What a poll thread has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ThreadStats {
    /// The processor that it was asked to run on.
    pub cpu: Option<usize>,
    /// The number of receive queues that it polls.
    pub queues: usize,
    pub packets: u64,
    /// The time spent in rounds that had packets. Unlike CPU time, it leaves out idle polling.
    pub busy: Duration,
    pub cache: CacheStats,
    pub shortcut: ShortcutStats,
}

#[derive(Default)]
pub(crate) struct Threads {
    config: Option<ThreadConfig>,
    running: Vec<Thread>,
    /// Queues that wait for there to be a thread, or for the pause to end.
    parked: Vec<Source>,
    is_paused: bool,
}

struct Thread {
    mailbox: Mailbox,
    handle: JoinHandle<Vec<Source>>,
    /// The port and number of each queue that it polls.
    queues: Vec<(DpPort, usize)>,
}

impl Threads {
    pub fn run<S: SlowPath>(
        &mut self,
        shared: &Arc<SharedState>,
        slow_path: &Arc<S>,
        config: ThreadConfig,
    ) -> io::Result<()> {
        if self.config.as_ref() == Some(&config) {
            return Ok(());
        }
        // The old threads stop only once there are new ones, so that a failure leaves them running.
        let mut new = Self::default();
        for index in 0..config.cpus.len().max(1) {
            let thread =
                Thread::start(shared, slow_path, &config, index).inspect_err(|_| new.stop())?;
            new.running.push(thread);
        }
        self.stop();
        (self.running, self.config) = (new.running, Some(config));
        self.set_paused(self.is_paused);
        Ok(())
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        if is_paused {
            self.running.iter_mut().for_each(|thread| thread.queues.clear());
            let polled = self.ask(|reply| Command::Withdraw(None, reply));
            self.parked.extend(polled.into_iter().flatten().flatten());
        }
        std::mem::take(&mut self.parked).into_iter().for_each(|source| self.place(source));
    }

    /// Each port's are in their order.
    pub fn parked(&mut self) -> &mut [Source] {
        self.parked.sort_by_key(|source| source.index);
        &mut self.parked
    }

    pub fn stop(&mut self) {
        self.config = None;
        for thread in self.running.drain(..) {
            thread.mailbox.send(Command::Stop);
            self.parked.extend(thread.handle.join().expect("poll threads do not panic"));
        }
    }

    pub fn assign(&mut self, port: &Arc<Port>, queues: Vec<Box<dyn RxQueue>>) {
        for (index, queue) in queues.into_iter().enumerate() {
            self.place(Source::new(Arc::clone(port), index, queue));
        }
    }

    pub fn withdraw(&mut self, port: DpPort) -> Vec<Box<dyn RxQueue>> {
        self.running
            .iter_mut()
            .for_each(|thread| thread.queues.retain(|&(other, _)| other != port));
        let polled =
            self.ask(|reply| Command::Withdraw(Some(port), reply)).into_iter().flatten().flatten();
        let parked = self.parked.extract_if(.., |source| source.port.number == port);
        polled.chain(parked).map(|source| source.queue).collect()
    }

    pub fn queues(&self) -> Vec<Vec<(DpPort, usize)>> {
        self.running.iter().map(|thread| thread.queues.clone()).collect()
    }

    pub fn flow_limit(&self) -> usize {
        self.config.as_ref().map_or(0, |config| config.flow_limit)
    }

    pub fn cpus(&self) -> Vec<usize> {
        self.config.iter().flat_map(|config| config.cpus.clone()).collect()
    }

    /// Gives the queue to the thread with the fewest of its port's queues, then the fewest in all.
    fn place(&mut self, source: Source) {
        let port = source.port.number;
        let load = |queues: &[(DpPort, _)]| {
            (queues.iter().filter(|it| it.0 == port).count(), queues.len())
        };
        match self
            .running
            .iter_mut()
            .min_by_key(|thread| load(&thread.queues))
            .filter(|_| !self.is_paused)
        {
            Some(thread) => {
                thread.queues.push((port, source.index));
                thread.mailbox.send(Command::Poll(source));
            }
            None => self.parked.push(source),
        }
    }

    /// Asks all threads at once. Each receiver gives a thread's answers, and ends when it is done.
    pub fn ask<T>(&self, command: impl Fn(Sender<T>) -> Command) -> Vec<Receiver<T>> {
        let send = |thread: &Thread| {
            let (reply, answers) = crossbeam_channel::unbounded();
            thread.mailbox.send(command(reply));
            answers
        };
        self.running.iter().map(send).collect()
    }
}

impl Thread {
    fn start<S: SlowPath>(
        shared: &Arc<SharedState>,
        slow_path: &Arc<S>,
        config: &ThreadConfig,
        index: usize,
    ) -> io::Result<Self> {
        let (poll_loop, mailbox) = PollLoop::new(config.spin)?;
        let (shared, slow_path) = (Arc::clone(shared), Arc::clone(slow_path));
        let (cpu, flow_limit) = (config.cpus.get(index).copied(), config.flow_limit);
        let builder = thread::Builder::new().name(format!("poll{index}"));
        let handle = builder.stack_size(STACK_SIZE).spawn(move || {
            cpu.into_iter().for_each(pin);
            poll_loop.run(Engine::new(&shared, &*slow_path, flow_limit).on_queue(index))
        })?;
        Ok(Self { mailbox, handle, queues: Vec::new() })
    }
}

fn pin(cpu: usize) {
    if cpu >= MAX_CPUS || !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        tracing::warn!("cannot run on CPU {cpu}, which pmd-cpu-mask names; running unpinned");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_is_given_an_impossible_processor_runs_unpinned() {
        let before = core_affinity::get_core_ids();
        pin(MAX_CPUS);
        assert_eq!(core_affinity::get_core_ids(), before);
    }
}
