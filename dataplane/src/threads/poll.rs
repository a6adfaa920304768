//! A poll thread's loop.
//!
//! Queues that had packets lately are *active*, and are scanned every round. The others wait in an
//! epoll set, which a busy thread checks now and then and an idle thread sleeps in. So the cost of
//! a round follows the number of busy ports, not the number of ports.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use nix::poll::{PollFd, PollFlags, ppoll};
use slab::Slab;
use vswitch_packet::Time;

use super::stopwatch::Stopwatch;
use super::turns::{Debt, Turns};
use crate::engine::Goal;
use crate::{BATCH, DpPort, Engine, Megaflow, Port, RxQueue, SlowPath, ThreadStats};

/// How often a busy thread looks at its quiet queues and its commands.
const CHECK_INTERVAL: Duration = Duration::from_micros(50);
/// How long a queue stays active after its last packet.
const ACTIVE_TIME: Duration = Duration::from_micros(200);
const ACTIVE_TIME_WHEN_SPINNING: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);
const COLLECT_INTERVAL: Duration = Duration::from_secs(1);
/// How long an idle thread sleeps while frames wait for room in a device.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(1);
const MAILBOX: Token = Token(usize::MAX);

/// A port, and the number that one of its queues goes by.
pub(crate) type QueueId = (DpPort, usize);

pub(crate) enum Command {
    Poll(Source),
    /// Gives back these queues, which are in order.
    Withdraw(Vec<QueueId>, Sender<Vec<Source>>),
    Sync(Sender<()>),
    /// Answered once the shortcut agrees with every earlier change.
    Settle(Sender<()>),
    /// Answered once the whole cache has been swept.
    Sweep(Sender<()>),
    /// Sends the cache's entries, a few at a time.
    Megaflows(Sender<Vec<Megaflow>>),
    Stats(Sender<ThreadStats>),
    Stop,
}

pub(crate) struct Mailbox {
    commands: Sender<Command>,
    waker: Arc<Waker>,
}

impl Mailbox {
    pub fn send(&self, command: Command) {
        self.commands.send(command).expect("poll threads run until they are stopped");
        self.waker.wake().expect("an eventfd can be written");
    }

    pub fn ask<T>(&self, command: impl FnOnce(Sender<T>) -> Command) -> Receiver<T> {
        let (reply, answers) = crossbeam_channel::unbounded();
        self.send(command(reply));
        answers
    }
}

/// A receive queue.
pub(crate) struct Source {
    pub port: Arc<Port>,
    /// Among the queues of its port.
    pub index: usize,
    /// Queues of a port that have the same one are served together.
    pub number: usize,
    pub queue: Box<dyn RxQueue>,
    pub receiving: Stopwatch,
    /// When it last had packets, while it is active.
    active: Option<Time>,
    /// Packets received since it became active.
    streak: usize,
    /// Whether it is in the epoll set. A busy queue is taken out, because being there costs the
    /// sender a callback for each packet.
    watched: bool,
    debt: Debt,
}

impl Source {
    pub fn new(port: Arc<Port>, index: usize, queue: Box<dyn RxQueue>) -> Self {
        let (receiving, active, streak, watched, debt) = Default::default();
        Self { port, index, number: index, queue, receiving, active, streak, watched, debt }
    }

    pub fn id(&self) -> QueueId {
        (self.port.number, self.number)
    }

    fn receive<S: SlowPath>(&mut self, engine: &mut Engine<'_, S>, real: Time) -> usize {
        engine.transmit_on(self.port.number.index() + self.index);
        engine.receive(&self.port, &mut *self.queue, real)
    }

    fn watch(&mut self, poll: &Poll, id: usize, watched: bool) {
        if self.watched == watched {
            return;
        }
        let mut succeeded = true;
        for fd in self.queue.readiness() {
            let fd = &mut SourceFd(&fd.as_raw_fd());
            let result = match watched {
                true => poll.registry().register(fd, Token(id), Interest::READABLE),
                false => poll.registry().deregister(fd),
            };
            // An earlier attempt may have registered this one.
            succeeded &= result.err().is_none_or(|it| it.kind() == io::ErrorKind::AlreadyExists);
        }
        // After a failure to register, the queue stays active and is tried again.
        if succeeded {
            self.watched = watched;
        }
    }
}

pub(crate) struct PollLoop {
    poll: Poll,
    events: Events,
    waker: Arc<Waker>,
    commands: Receiver<Command>,
    sources: Slab<Source>,
    active: Vec<usize>,
    turns: Turns,
    /// Who waits for the engine's upkeep to get how far.
    waiting: Vec<(Goal, Sender<()>)>,
    /// The next slot of each running dump.
    dumps: Vec<(usize, Sender<Vec<Megaflow>>)>,
    longest_sleep: Option<Duration>,
    packets: u64,
    busy: Duration,
    lately_busy: Stopwatch,
}

impl PollLoop {
    pub fn new(
        longest_sleep: Option<Duration>,
        lately_busy: Stopwatch,
    ) -> io::Result<(Self, Mailbox)> {
        let poll = Poll::new()?;
        let (sender, commands) = crossbeam_channel::unbounded();
        let waker = Arc::new(Waker::new(poll.registry(), MAILBOX)?);
        let mailbox = Mailbox { commands: sender, waker: Arc::clone(&waker) };
        let events = Events::with_capacity(1024);
        let (sources, active, turns, waiting, dumps, packets, busy) = Default::default();
        Ok((
            Self {
                poll,
                events,
                waker,
                commands,
                sources,
                active,
                turns,
                waiting,
                dumps,
                longest_sleep,
                packets,
                busy,
                lately_busy,
            },
            mailbox,
        ))
    }

    /// Forwards packets until told to stop, then gives the queues back.
    pub fn run<S: SlowPath>(mut self, mut engine: Engine<'_, S>) -> Vec<Source> {
        let clock = &engine.shared().clock;
        let [mut checked, mut swept, mut collected] = [clock.real(); 3];
        let mut busy_since = None;
        loop {
            let real = clock.real();
            if let Some(since) = busy_since {
                self.busy += real - since;
                self.lately_busy.add(real - since);
            }
            let was_idle = self.round(&mut engine, real) == 0;
            busy_since = (!was_idle).then_some(real);
            let sleep = self.active.is_empty() && !self.spins();
            if was_idle && !sleep && !self.spins() {
                // Whoever would send the next packet may be waiting for this very processor.
                std::thread::yield_now();
            }
            if !sleep && real - checked < CHECK_INTERVAL {
                continue;
            }
            checked = real;
            if real - swept >= SWEEP_INTERVAL {
                engine.cache().plan_sweep(real - swept);
                swept = real;
            }
            if real - collected >= COLLECT_INTERVAL {
                self.sources.iter_mut().for_each(|(_, s)| s.queue.collect_drops(&s.port.drops));
                engine.plan_sync();
                collected = real;
            }
            if sleep {
                engine.cache().plan_credit();
                engine.wake_for_changes(&self.waker);
            }
            let has_work = self.keep_up(&mut engine);
            let timeout = match (sleep && !has_work, engine.has_backlog()) {
                (false, _) => Duration::ZERO,
                (true, true) => BACKLOG_INTERVAL,
                (true, false) => COLLECT_INTERVAL,
            };
            self.wait(timeout, &engine);
            while let Ok(command) = self.commands.try_recv() {
                if !self.handle_command(command, &mut engine) {
                    engine.stop();
                    return self.withdraw(|_| true);
                }
            }
            // Whoever waits for little need not wait for another round.
            if !self.waiting.is_empty() {
                self.keep_up(&mut engine);
            }
        }
    }

    fn spins(&self) -> bool {
        self.longest_sleep == Some(Duration::ZERO) && !self.sources.is_empty()
    }

    /// Takes a batch from each active queue whose turn it is, then flushes each output once.
    /// Returns how many packets there were.
    fn round<S: SlowPath>(&mut self, engine: &mut Engine<'_, S>, real: Time) -> usize {
        let mut total = 0;
        let active_time = if self.spins() { ACTIVE_TIME_WHEN_SPINNING } else { ACTIVE_TIME };
        let (contended, mut since) = (self.active.len() > 1, real);
        self.active.retain(|&id| {
            let source = &mut self.sources[id];
            if !self.turns.admit(&mut source.debt) {
                return true;
            }
            let received = source.receive(engine, real);
            total += received;
            if received > 0 {
                let now = engine.shared().clock.real();
                let time = now - std::mem::replace(&mut since, now);
                source.receiving.add(time);
                if contended {
                    self.turns.charge(&mut source.debt, received, time);
                }
                source.active = Some(real);
                source.streak += received;
                if source.streak >= BATCH {
                    source.watch(&self.poll, id, false);
                }
            } else if source.active.is_some_and(|last| real - last > active_time)
                && !source.queue.has_backlog()
                && source.queue.prepare_to_wait()
            {
                source.watch(&self.poll, id, true);
                if source.watched {
                    (source.active, source.streak) = (None, 0);
                }
            }
            source.active.is_some()
        });
        self.turns.end_round();
        engine.flush();
        self.packets += total as u64;
        total
    }

    /// Does a slice of the work that packets do not ask for, and returns whether more is left.
    fn keep_up<S: SlowPath>(&mut self, engine: &mut Engine<'_, S>) -> bool {
        let has_more = engine.keep_up();
        // Dropping a sender tells its receiver that we are done.
        self.waiting.retain(|&(goal, _)| !engine.has_reached(goal));
        let cache = engine.cache();
        self.dumps.retain_mut(|(slot, dump)| {
            cache.megaflows(slot).is_some_and(|it| dump.send(it).is_ok())
        });
        has_more || !self.dumps.is_empty()
    }

    /// Activates the queues that have become readable.
    fn wait<S: SlowPath>(&mut self, mut timeout: Duration, engine: &Engine<'_, S>) {
        // The only failure is an interruption, after which the caller comes back anyway.
        if let Some(longest) =
            self.longest_sleep.filter(|&it| it < timeout && !self.sources.is_empty())
        {
            // epoll counts in milliseconds.
            let events = PollFd::new(self.poll.registry().as_fd(), PollFlags::POLLIN);
            let _ = ppoll(&mut [events], Some(longest.into()), None);
            timeout = Duration::ZERO;
        }
        let _ = self.poll.poll(&mut self.events, Some(timeout));
        for Token(id) in self.events.iter().map(|event| event.token()) {
            if let Some(source) = self.sources.get_mut(id)
                && source.active.replace(engine.shared().clock.real()).is_none()
            {
                self.active.push(id);
            }
        }
    }

    /// Returns whether to go on. A reply fails only if nobody waits for it.
    fn handle_command<S: SlowPath>(
        &mut self,
        command: Command,
        engine: &mut Engine<'_, S>,
    ) -> bool {
        let real = engine.shared().clock.real();
        match command {
            Command::Poll(source) => {
                self.active.push(self.sources.insert(Source { active: Some(real), ..source }));
            }
            Command::Withdraw(ids, reply) => {
                let mut sources = self.withdraw(|it| ids.binary_search(&it.id()).is_ok());
                for source in &mut sources {
                    while source.queue.holds_packets() {
                        source.receive(engine, real);
                        engine.flush();
                    }
                }
                let _ = reply.send(sources);
            }
            Command::Sync(reply) => {
                self.wait(Duration::ZERO, engine);
                self.turns.clear_debts();
                self.round(engine, real);
                self.waiting.push((engine.plan_sync(), reply));
            }
            Command::Settle(reply) => self.waiting.push((engine.plan_settling(), reply)),
            Command::Sweep(reply) => self.waiting.push((engine.plan_sweep(), reply)),
            Command::Megaflows(reply) => self.dumps.push((0, reply)),
            Command::Stats(reply) => {
                let (queues, cache) = (self.sources.len(), engine.cache_stats());
                let (packets, busy, shortcut) = (self.packets, self.busy, engine.shortcut_stats());
                let _ =
                    reply.send(ThreadStats { cpu: None, queues, packets, busy, cache, shortcut });
            }
            Command::Stop => return false,
        }
        true
    }

    fn withdraw(&mut self, wanted: impl Fn(&Source) -> bool) -> Vec<Source> {
        let matching = self.sources.iter().filter(|(_, source)| wanted(source));
        let ids: Vec<usize> = matching.map(|(id, _)| id).collect();
        self.active.retain(|id| ids.binary_search(id).is_err());
        let take = |id| {
            let mut source = self.sources.remove(id);
            source.watch(&self.poll, id, false);
            source
        };
        ids.into_iter().map(take).collect()
    }
}
