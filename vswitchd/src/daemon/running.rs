//! The running daemon: its parts, the main loop, and the two ways in which that ends.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep_until};
use vswitch_config::{ConfigFile, RunDir};
use vswitch_dataplane::Dataplane;
use vswitch_netdev::Inheritance;
use vswitch_netdev::host::{Change, QueueTally, queue_tallies};
use vswitch_ofproto::{Host, QueueCounts, Switch};

use crate::Options;
use crate::appctl::{self, Exit, Followup};
use crate::coverage::Coverage;
use crate::host::devices::Devices;
use crate::host::routes::HostNetwork;
use crate::net::endpoint::{EndpointContext, Tls};
use crate::net::succession;
use crate::process::logging::Log;
use crate::reconcile::{AdminRequests, Reconciler};
use crate::restart::{self, ConnectionKeeper, Crashes, JournalKeeper, Keeper, StateFile};
use crate::serve::database::SharedDatabase;
use crate::serve::metrics::Warnings;
use crate::takeover::{self, Giver, Taker};
use crate::threads::{Spawner, blocking};

const TIMER_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);
/// Lets the commands that are under way finish before a take-over, which ends their connections.
const DRAIN_TIME: Duration = Duration::from_millis(100);
/// How long a successor waits for the devices to agree with the database.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Setup {
    pub dir: RunDir,
    pub database: Arc<SharedDatabase>,
    pub state_file: StateFile,
    pub log: Log,
}

/// Where the [`Keeper`]'s threads wait for their work.
pub type Halves = (Sender<ConnectionKeeper>, Sender<JournalKeeper>);

pub struct Inputs {
    pub requests: mpsc::Receiver<appctl::Request>,
    pub successors: mpsc::Receiver<UnixStream>,
}

pub struct Daemon {
    pub dir: RunDir,
    pub switch: Arc<Switch>,
    enable_dummy: bool,
    log: Log,
    database: Arc<SharedDatabase>,
    state_file: StateFile,
    keeper: Keeper,
    crashes: Crashes,
    coverage: Coverage,
    host: HostNetwork,
    reconciler: Reconciler,
    /// By which other tasks and threads ask for a pass of the reconciler.
    stale: Arc<Notify>,
}

/// A process that waits to take over.
struct Successor {
    stream: UnixStream,
    since: Instant,
    next_try: Instant,
}

/// What the switch needs of the daemon.
struct SwitchHost {
    runtime: Handle,
    admin_requests: AdminRequests,
    stale: Arc<Notify>,
}

impl Host for SwitchHost {
    fn set_admin_state(&self, interface: &str, up: bool) {
        self.admin_requests.lock().insert(interface.to_owned(), up);
        self.stale.notify_one();
    }

    fn link_status_changed(&self) {
        self.stale.notify_one();
    }

    fn queue_counts(&self, ifindex: u32) -> Vec<QueueCounts> {
        // The caller may be in another runtime, or in none.
        let (answer, answered) = crossbeam_channel::bounded(1);
        self.runtime.spawn(async move { answer.send(queue_tallies(ifindex).await) });
        let counts = |it: QueueTally| QueueCounts {
            queue: it.queue.into(),
            sent: it.sent,
            dropped: it.dropped,
        };
        answered.recv().into_iter().flatten().flatten().map(counts).collect()
    }

    fn run_blocking(&self, work: &mut dyn FnMut()) {
        blocking(work);
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        // A thread that was started from here could inherit a poll thread's processor.
        self.runtime.spawn(async { drop(tokio::task::spawn_blocking(job)) });
    }
}

impl Daemon {
    /// It forwards nothing yet.
    pub async fn new(
        options: &Options,
        spawner: &Spawner,
        Setup { dir, database, state_file, log }: Setup,
        inheritance: Option<Inheritance>,
    ) -> Result<(Self, Halves)> {
        let (stale, admin_requests) = <(Arc<Notify>, AdminRequests)>::default();
        let host = SwitchHost {
            runtime: spawner.runtime.clone(),
            admin_requests: Arc::clone(&admin_requests),
            stale: Arc::clone(&stale),
        };
        let switch = Switch::new(Dataplane::new(Arc::default()), host);
        database.keep_history_in(&switch);
        let endpoints = EndpointContext {
            spawner: spawner.clone(),
            switch: Arc::clone(&switch),
            dir: dir.clone(),
            tls: Tls::new(dir.clone()),
            status_changed: Arc::clone(&stale),
        };
        let (dataplane, enable_dummy) = (Arc::clone(switch.dataplane()), options.enable_dummy);
        let devices =
            Devices::new(dataplane, dir.path(), options.model_shortcut, inheritance).await?;
        let reconciler = Reconciler::new(
            endpoints,
            Arc::clone(&database),
            devices,
            admin_requests,
            enable_dummy,
        );
        let mut reconciler = reconciler.context("cannot start a thread")?;
        let host = HostNetwork::watch(Arc::clone(&switch)).await?;
        reconciler.start_threads().context("cannot start the poll threads")?;
        let (keeper, connections, journal) = Keeper::start().context("cannot start a thread")?;
        let crashes = Crashes::new(&dir);
        let daemon = Self {
            dir,
            switch,
            enable_dummy,
            log,
            database,
            state_file,
            keeper,
            crashes,
            coverage: Coverage::default(),
            host,
            reconciler,
            stale,
        };
        Ok((daemon, (connections, journal)))
    }

    /// Starts to forward, where the last run left off.
    pub async fn resume(&mut self, halves: Halves) {
        let files = (&self.state_file, &self.dir, &mut self.crashes);
        restart::resume(files, &self.switch, &mut self.reconciler, &mut self.host).await;
        let mut connections = ConnectionKeeper::new(Arc::clone(&self.switch), &self.dir);
        connections.publish();
        self.reconciler.start_forwarding().await;
        let _ = halves.0.send(connections);
        let _ = halves.1.send(JournalKeeper::new(Arc::clone(&self.switch), &self.dir));
        self.state_file.remove();
    }

    /// Starts to forward, in the place of a running daemon.
    pub async fn take_over(&mut self, taker: &mut Taker, halves: Halves) -> Result<()> {
        let connections =
            taker.take_over(&self.switch, &self.dir, &mut self.reconciler, &mut self.host).await?;
        let _ = halves.0.send(connections);
        self.crashes.begin_probation(0);
        taker.finish(&self.switch);
        let _ = halves.1.send(JournalKeeper::new(Arc::clone(&self.switch), &self.dir));
        Ok(())
    }

    /// Returns once the bridges' management sockets listen.
    pub async fn connect(&mut self) {
        self.reconciler.reconcile(&self.host);
        while self.reconciler.connections().is_starting() {
            self.stale.notified().await;
        }
        // Their status has yet to be written.
        self.stale.notify_one();
    }

    /// A bridge whose flows are refused keeps those that it has, since the others must go on.
    pub async fn load_flows(&mut self, file: &ConfigFile) {
        for own in file.flows() {
            // The flows may name ports that a take-over has only just asked for.
            self.reconciler.open_devices(&self.host).await;
            self.reconciler.reconcile(&self.host);
            self.reconciler.file_flows.load(own, &self.switch);
        }
    }

    pub fn warnings(&self) -> Warnings {
        Arc::clone(self.reconciler.warnings())
    }

    pub fn expire_flows(&self, spawner: &Spawner) {
        spawner.spawn(expire_flows(Arc::clone(&self.switch)));
    }

    /// Calls `depart` if another process takes over.
    pub async fn run(&mut self, inputs: Inputs, depart: &dyn Fn()) -> Result<Exit> {
        let (Inputs { mut requests, mut successors }, mut successor) = (inputs, None::<Successor>);
        let mut timers = every(TIMER_INTERVAL);
        let mut sweep = every(Switch::SWEEP_INTERVAL);
        let mut retry = every(RETRY_INTERVAL);
        let mut inspection = every(INSPECTION_INTERVAL);
        let mut coverage = every(Coverage::INTERVAL);
        loop {
            let next_try = successor.as_ref().map_or_else(Instant::now, |it| it.next_try);
            tokio::select! {
                () = self.reconciler.changed() => self.reconciler.reconcile(&self.host),
                () = self.stale.notified() => self.reconciler.reconcile(&self.host),
                change = self.host.change() => self.follow_host(change?),
                Some(request) = requests.recv() => {
                    if let Some(exit) = self.answer(request).await {
                        return Ok(exit);
                    }
                }
                Some(stream) = successors.recv(), if successor.is_none() => {
                    succession::set_accepting(false);
                    let since = Instant::now();
                    successor = Some(Successor { stream, since, next_try: since + DRAIN_TIME });
                }
                () = sleep_until(next_try), if successor.is_some() => {
                    successor = successor.and_then(|it| self.hand_over(it, depart));
                    if successor.is_none() {
                        succession::set_accepting(true);
                        restart::remove_drafts(self.dir.path());
                    }
                }
                _ = timers.tick() => {
                    self.crashes.run_timer();
                    self.reconciler.run_timers(&self.host);
                    self.log.report_losses();
                }
                _ = coverage.tick() => self.coverage.sample(&self.switch),
                _ = sweep.tick() => {
                    self.switch.sweep_connections();
                    self.switch.dataplane().balance();
                }
                _ = inspection.tick() => self.reconciler.inspect_devices(&self.host),
                _ = retry.tick() => {
                    self.reconciler.retry_failed_devices(&self.host);
                    self.reconciler.file_flows.retry(&self.switch);
                }
            }
            // Much of the above is ready at once, and the devices' jobs must have their turn.
            tokio::task::yield_now().await;
        }
    }

    /// Gives the successor back if it must wait.
    fn hand_over(&mut self, successor: Successor, depart: &dyn Fn()) -> Option<Successor> {
        self.reconciler.reconcile(&self.host);
        let devices = self.reconciler.devices();
        let frozen = self.database.freeze().filter(|_| devices.settled_cfg().is_none());
        match (frozen, self.switch.bridge_in_transition()) {
            (_, Some(bridge)) => {
                let reason = format!(
                    "bridge {bridge:?} is getting new flows after flow-restore-wait; try later"
                );
                takeover::refuse(successor.stream, &reason);
            }
            (Some(server), None) => {
                let giver = Giver {
                    switch: &self.switch,
                    devices,
                    database_lock: server.lock_file().as_raw_fd(),
                };
                giver.hand_over(successor.stream, &|| {
                    self.reconciler.collectors().finish();
                    depart();
                });
            }
            (None, None) if successor.since.elapsed() < SETTLING_TIMEOUT => {
                return Some(Successor { next_try: Instant::now() + DRAIN_TIME / 10, ..successor });
            }
            (None, None) => {
                takeover::refuse(successor.stream, "its ports keep changing; try later")
            }
        }
        None
    }

    fn follow_host(&mut self, change: Change) {
        if change == Change::Topology {
            self.reconciler.reconcile(&self.host);
            self.reconciler.inspect_devices(&self.host);
        }
        self.host.copy_neighbours();
    }

    /// Runs an appctl command. If it asks for an exit, returns that once the client has its reply.
    async fn answer(&mut self, request: appctl::Request) -> Option<Exit> {
        let mut context = appctl::Context {
            switch: &self.switch,
            database: &self.database,
            reconciler: &self.reconciler,
            host: &mut self.host,
            coverage: &mut self.coverage,
            log: &mut self.log,
            enable_dummy: self.enable_dummy,
            followup: None,
        };
        let answer = request.run(&mut context);
        match context.followup {
            None => self.reconciler.note_surroundings(&self.host),
            Some(Followup::Reconcile) => self.reconciler.reconcile(&self.host),
            Some(Followup::Warp { total, step }) => self.warp(total, step),
            Some(Followup::Exit(exit)) => {
                answer.send().await;
                return Some(exit);
            }
        }
        drop(answer.send());
        None
    }

    fn warp(&mut self, mut left: Duration, step: Duration) {
        // What has been forwarded must be credited to the time at which it was.
        self.switch.dataplane().sync();
        while !left.is_zero() {
            let step = step.min(left);
            left -= step;
            self.switch.dataplane().clock.warp(step);
            self.reconciler.catch_up(&self.host);
        }
    }

    /// Fails if the state could not be saved.
    pub async fn stop(self, exit: Exit) -> Result<()> {
        self.keeper.stop();
        self.reconciler.note_surroundings(&self.host);
        self.switch.settle();
        if exit == Exit::Plain {
            self.reconciler.devices().ports().leave_shortcut_on();
        }
        self.switch.dataplane().stop_threads();
        self.reconciler.collectors().finish();
        self.switch.finish_learning();
        self.crashes.forget();
        if exit == Exit::Cleanup {
            restart::forget_crash_state(&self.dir);
        }
        let saving =
            (exit == Exit::Plain).then(|| restart::save(self.state_file, self.dir, self.switch));
        self.reconciler.shut_down(exit == Exit::Cleanup).await;
        let Some(saving) = saving else { return Ok(()) };
        saving.await.expect("saving does not panic")
    }
}

async fn expire_flows(switch: Arc<Switch>) {
    let mut interval = every(Switch::EXPIRY_INTERVAL);
    loop {
        interval.tick().await;
        blocking(|| switch.expire());
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
