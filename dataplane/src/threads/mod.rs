//! Sharing queues among poll threads, and asking those things.
//!
//! A queue moves between two batches: its thread has transmitted all that it took from it before the
//! next one gets it. Its packets also keep their transmit queues, so a move reorders nothing.

mod balance;
mod config;
mod poll;
mod stopwatch;
mod thread;
mod turns;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use vswitch_packet::Time;

use self::balance::Load;
pub use self::config::{ThreadConfig, ThreadSpec};
use self::poll::QueueId;
pub(crate) use self::poll::{Command, Source};
use self::stopwatch::Stopwatch;
use self::thread::Thread;
use crate::{CacheStats, DpPort, Placement, Port, RxQueue, SharedState, ShortcutStats, SlowPath};

/// The least time over which a load is measured.
const SAMPLE_TIME: Duration = Duration::from_millis(250);

/// What a poll thread has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ThreadStats {
    /// The processor that is its own.
    pub cpu: Option<usize>,
    /// The number of receive queues that it polls.
    pub queues: usize,
    pub packets: u64,
    /// The time spent in rounds that had packets. Unlike CPU time, it leaves out idle polling.
    pub busy: Duration,
    pub cache: CacheStats,
    pub shortcut: ShortcutStats,
}

/// What a poll thread serves.
pub struct Assignment {
    pub cpu: Option<usize>,
    pub is_isolated: bool,
    /// The port and number of each queue, with the share of the thread's time that it has lately taken.
    pub queues: Vec<(Arc<Port>, usize, f32)>,
}

type Starter = Box<dyn Fn(&ThreadConfig, usize) -> io::Result<Thread> + Send>;

#[derive(Default)]
pub(crate) struct Threads {
    config: ThreadConfig,
    /// `None` while they are stopped.
    start: Option<Starter>,
    /// By their places in the configuration. One that has been needed stays, and sleeps when it is not.
    running: BTreeMap<usize, Thread>,
    polled: BTreeMap<QueueId, Polled>,
    /// Queues that wait for there to be a thread, or for the pause to end.
    parked: Vec<Source>,
    is_paused: bool,
    sampled: Time,
}

struct Polled {
    port: Arc<Port>,
    thread: usize,
    /// Its batches, without their transmission.
    receiving: Stopwatch,
    load: Load,
}

impl Threads {
    pub fn run<S: SlowPath>(
        &mut self,
        shared: &Arc<SharedState>,
        slow_path: &Arc<S>,
        config: ThreadConfig,
    ) -> io::Result<()> {
        if self.start.is_some() && self.config == config {
            return Ok(());
        }
        let (shared, slow_path) = (Arc::clone(shared), Arc::clone(slow_path));
        let start: Starter =
            Box::new(move |config, index| Thread::start(&shared, &slow_path, config, index));
        // The old threads stop only once there are new ones, so that a failure leaves them running.
        let mut new = Self::default();
        for index in 0..if config.on_demand { 1 } else { config.threads.len() } {
            let thread = start(&config, index).inspect_err(|_| new.stop())?;
            new.running.insert(index, thread);
        }
        self.stop();
        (self.running, self.config, self.start) = (new.running, config, Some(start));
        self.set_paused(self.is_paused);
        Ok(())
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        let mut sources = std::mem::take(&mut self.parked);
        if is_paused {
            sources.extend(self.take(|_| true));
        }
        self.place(sources);
    }

    /// Each port's are in their order.
    pub fn parked(&mut self) -> &mut [Source] {
        self.parked.sort_by_key(|source| source.index);
        &mut self.parked
    }

    pub fn stop(&mut self) {
        (self.start, self.polled) = Default::default();
        self.parked.extend(std::mem::take(&mut self.running).into_values().flat_map(Thread::stop));
    }

    pub fn assign(&mut self, port: &Arc<Port>, queues: Vec<Box<dyn RxQueue>>) {
        let source = |(index, queue)| Source::new(Arc::clone(port), index, queue);
        self.place(queues.into_iter().enumerate().map(source).collect());
    }

    pub fn withdraw(&mut self, port: DpPort) -> Vec<Box<dyn RxQueue>> {
        let polled = self.take(|id| id.0 == port);
        let parked = self.parked.extract_if(.., |source| source.port.number == port);
        polled.into_iter().chain(parked).map(|source| source.queue).collect()
    }

    pub fn set_placement(&mut self, port: &Port, placement: Placement) {
        let sources = self.take(|id| id.0 == port.number);
        *port.placement.lock() = placement;
        self.place(sources);
    }

    pub fn flow_limit(&self) -> usize {
        self.config.flow_limit
    }

    /// Of each thread that runs.
    pub fn cpus(&self) -> Vec<Option<usize>> {
        self.running.keys().map(|&thread| self.config.cpu(thread)).collect()
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        let isolated = self.isolated();
        let describe = |&thread: &usize| {
            let own = self.polled.iter().filter(|(_, it)| it.thread == thread);
            let queues = own.map(|(id, it)| (Arc::clone(&it.port), id.1, it.load.average));
            let (cpu, is_isolated) = (self.config.cpu(thread), isolated.contains(&thread));
            Assignment { cpu, is_isolated, queues: queues.collect() }
        };
        self.running.keys().map(describe).collect()
    }

    /// Measures the loads if that is due, and moves queues if they call for it.
    pub fn balance(&mut self, real: Time) {
        if real - self.sampled < SAMPLE_TIME {
            return;
        }
        self.sample_loads(real - self.sampled);
        self.sampled = real;
        let (threads, isolated) = (self.config.threads.len(), self.isolated());
        let (ids, queues): (Vec<QueueId>, Vec<_>) = (self.polled.iter())
            .map(|(&id, &Polled { ref port, thread, load, .. })| {
                let allowed = self.config.allowed_threads(&port.placement.lock(), id.1, &isolated);
                (id, balance::Queue { thread, allowed, load })
            })
            .unzip();
        let gather = || balance::gather(&queues, threads).filter(|_| self.config.on_demand);
        let Some((indexes, thread)) = balance::spread(&queues, threads).or_else(gather) else {
            return;
        };
        let loads = BTreeMap::from_iter(indexes.into_iter().map(|it| (ids[it], queues[it].load)));
        if self.ensure_running(thread) {
            tracing::debug!("moving {} queues to poll thread {thread}", loads.len());
            for source in self.take(|id| loads.contains_key(&id)) {
                let load = loads[&source.id()];
                self.give(source, thread, load);
            }
        }
    }

    /// Asks all threads at once. Each receiver gives a thread's answers, and ends when it is done.
    pub fn ask<T>(&self, command: impl Fn(Sender<T>) -> Command) -> Vec<Receiver<T>> {
        self.running.values().map(|thread| thread.mailbox.ask(&command)).collect()
    }

    /// A thread transmits for all its queues at once, so that time is shared as the rest was.
    fn sample_loads(&mut self, interval: Duration) {
        for (&index, thread) in &self.running {
            let own = self.polled.values_mut().filter(|it| it.thread == index);
            let own = Vec::from_iter(own.map(|it| (it.receiving.lap(), &mut it.load)));
            let total = own.iter().map(|it| it.0).sum::<Duration>().max(Duration::from_nanos(1));
            let busy = thread.busy.lap().div_duration_f32(interval).min(1.0);
            own.into_iter().for_each(|(time, it)| it.sample(busy * time.div_duration_f32(total)));
        }
    }

    fn isolated(&self) -> Vec<usize> {
        let pinned = |(id, it): (&QueueId, &Polled)| {
            self.config.pinned_thread(&it.port.placement.lock(), id.1)
        };
        self.polled.iter().filter(|_| self.config.isolates).filter_map(pinned).collect()
    }

    /// Takes the queues that are `wanted` from their threads.
    fn take(&mut self, wanted: impl Fn(QueueId) -> bool) -> Vec<Source> {
        let mut by_thread = BTreeMap::<_, Vec<_>>::new();
        for (id, polled) in self.polled.extract_if(.., |&id, _| wanted(id)) {
            by_thread.entry(polled.thread).or_default().push(id);
        }
        let withdraw = |(thread, ids): (usize, _)| {
            self.running[&thread].mailbox.ask(|reply| Command::Withdraw(ids, reply))
        };
        Vec::from_iter(by_thread.into_iter().map(withdraw))
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    /// Also moves the queues that a new pin has isolated a thread from.
    fn place(&mut self, sources: Vec<Source>) {
        if self.is_paused || self.start.is_none() {
            return self.parked.extend(sources);
        }
        let was_isolated = self.isolated();
        sources.into_iter().for_each(|source| self.place_one(source, &was_isolated));
        let isolated = self.isolated();
        if isolated != was_isolated {
            let is_misplaced = |(id, it): &(&QueueId, &Polled)| {
                let placement = it.port.placement.lock();
                !self.config.allowed_threads(&placement, id.1, &isolated).contains(&it.thread)
            };
            let ids = Vec::from_iter(self.polled.iter().filter(is_misplaced).map(|(&id, _)| id));
            for source in self.take(|id| ids.contains(&id)) {
                self.place_one(source, &isolated);
            }
        }
    }

    /// Threads that all run get a port's queues in turn, and about as many each.
    fn place_one(&mut self, mut source: Source, isolated: &[usize]) {
        let placement = source.port.placement.lock().clone();
        source.number = placement.number(source.index);
        let allowed = self.config.allowed_threads(&placement, source.number, isolated);
        let crowding = |thread: &usize| {
            let own = self.polled.iter().filter(|(_, it)| it.thread == *thread);
            (own.clone().filter(|(id, _)| id.0 == source.port.number).count(), own.count())
        };
        let thread = match self.polled.get(&source.id()) {
            Some(sibling) => sibling.thread,
            None if self.config.on_demand => allowed[0],
            None => allowed.into_iter().min_by_key(crowding).unwrap_or_default(),
        };
        let thread = if self.ensure_running(thread) { thread } else { 0 };
        self.give(source, thread, Load::default());
    }

    fn give(&mut self, mut source: Source, thread: usize, load: Load) {
        let (port, receiving) = (Arc::clone(&source.port), Stopwatch::default());
        let polled = self.polled.entry(source.id());
        source.receiving =
            polled.or_insert(Polled { port, thread, receiving, load }).receiving.clone();
        self.running[&thread].mailbox.send(Command::Poll(source));
    }

    fn ensure_running(&mut self, index: usize) -> bool {
        if let Some(start) = self.start.as_ref().filter(|_| !self.running.contains_key(&index)) {
            match start(&self.config, index) {
                Ok(thread) => _ = self.running.insert(index, thread),
                Err(cause) => tracing::warn!("cannot start another poll thread: {cause}"),
            }
        }
        self.running.contains_key(&index)
    }
}
