//! Starting, the main loop, and stopping.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Interval, MissedTickBehavior};
use tracing::{error, info};
use vswitch_config::{ConfigFile, RunDir};
use vswitch_dataplane::Dataplane;
use vswitch_netdev::Ports;
use vswitch_netdev::host::Change;
use vswitch_ofproto::{Host, Switch};

use crate::appctl::{self, Exit, Followup};
use crate::host::routes::HostNetwork;
use crate::net::endpoint::{EndpointContext, Tls};
use crate::net::listener::{self, SocketFile};
use crate::process::logging::Log;
use crate::process::run_files::RunFiles;
use crate::process::service_manager::notify;
use crate::process::signals::Signals;
use crate::reconcile::{AdminRequests, Reconciler};
use crate::restart::{self, StateFile};
use crate::serve::database::{self, SharedDatabase};
use crate::serve::metrics;
use crate::threads::{Clients, Spawner, blocking};
use crate::{Options, VERSION};

const TIMER_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

struct Daemon {
    enable_dummy: bool,
    log: Log,
    switch: Arc<Switch>,
    database: Arc<SharedDatabase>,
    state_file: StateFile,
    host: HostNetwork,
    reconciler: Reconciler,
    /// By which other tasks and threads ask for a pass of the reconciler.
    stale: Arc<Notify>,
}

/// Gives the host back every device that a stopped daemon holds.
pub async fn release_devices(options: Options) -> Result<()> {
    let files = RunFiles::lock(&RunDir::resolve(options.rundir))?;
    let ports = Ports::new(files.dir.path());
    let mut failures = 0;
    for name in ports.unreleased().await.context("cannot list the switch's devices")? {
        match ports.release(&name).await {
            Ok(()) => info!("released {name:?}"),
            Err(cause) => {
                error!("cannot give {name:?} back to the host: {cause}");
                failures += 1;
            }
        }
    }
    ports.remove_relay().await.context("cannot remove the shortcut's device")?;
    ensure!(failures == 0, "{failures} of the devices could not be given back");
    Ok(())
}

pub async fn serve(options: Options, log: Log) -> Result<()> {
    let mut signals = Signals::catch()?;
    let file = options.config.as_deref().map(ConfigFile::load).transpose()?;
    let file =
        if options.allow_empty { file } else { file.map(ConfigFile::refuse_empty).transpose()? };
    let files = RunFiles::lock(&RunDir::resolve(options.rundir))?;
    let clients = Clients::start().context("cannot start a thread")?;
    let spawner = clients.spawner();
    let runtime = &spawner.runtime;
    let scrapers =
        runtime.spawn(async move { options.metrics.map(metrics::listen) }).await?.transpose()?;
    let path = options.db.unwrap_or_else(|| files.dir.db_file());
    let database = SharedDatabase::open(&path, file.as_ref())?;
    files.clear_stale_sockets().await.context("cannot clear the run directory")?;

    let mut control_sockets = Vec::new();
    for path in files.control_sockets() {
        control_sockets.push(runtime.spawn(SocketFile::bind(path)).await??);
    }
    let socket = runtime.spawn(SocketFile::bind(files.dir.db_socket())).await??;
    let shared = Arc::clone(&database);
    spawner.spawn(listener::serve("db.sock", socket, move |it| {
        database::serve_client(Arc::clone(&shared), it)
    }));
    files.write_pid()?;

    let (state_file, enable_dummy) = (StateFile::beside(&path), options.enable_dummy);
    let mut daemon = Daemon::new(
        &spawner,
        &files.dir,
        database,
        state_file,
        enable_dummy,
        options.model_shortcut,
        log,
    )
    .await?;
    daemon.start().await?;
    let (main_loop, mut requests) = mpsc::channel(1);
    let access = appctl::Access { main_loop, switch: Arc::clone(&daemon.switch), enable_dummy };
    for socket in control_sockets {
        let access = access.clone();
        spawner.spawn(listener::serve("appctl", socket, move |it| {
            appctl::serve_client(it, access.clone())
        }));
    }
    if let Some(listener) = scrapers {
        spawner.spawn(metrics::serve(listener, Arc::clone(&daemon.switch)));
    }
    spawner.spawn(expire_flows(Arc::clone(&daemon.switch)));
    info!("vswitchd {VERSION} is serving {}", files.dir.path().display());
    notify("READY=1");
    let exit = tokio::select! {
        exit = daemon.run(&mut requests) => exit,
        () = signals.until_stop() => Ok(Exit::Plain),
    };
    info!("exiting");
    notify("STOPPING=1");
    drop(clients);
    let saved = daemon.stop(*exit.as_ref().unwrap_or(&Exit::Plain)).await;
    exit.and(saved)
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

    fn run_blocking(&self, work: &mut dyn FnMut()) {
        blocking(work);
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        // A thread that was started from here could inherit a poll thread's processor.
        self.runtime.spawn(async { drop(tokio::task::spawn_blocking(job)) });
    }
}

impl Daemon {
    async fn new(
        spawner: &Spawner,
        dir: &RunDir,
        database: Arc<SharedDatabase>,
        state_file: StateFile,
        enable_dummy: bool,
        models_shortcut: bool,
        log: Log,
    ) -> Result<Self> {
        let (stale, admin_requests) = <(Arc<Notify>, AdminRequests)>::default();
        let host = SwitchHost {
            runtime: spawner.runtime.clone(),
            admin_requests: Arc::clone(&admin_requests),
            stale: Arc::clone(&stale),
        };
        let switch = Switch::new(Dataplane::new(Arc::default()), host);
        let endpoints = EndpointContext {
            spawner: spawner.clone(),
            switch: Arc::clone(&switch),
            dir: dir.clone(),
            tls: Tls::new(dir.clone()),
            status_changed: Arc::clone(&stale),
        };
        let reconciler = Reconciler::new(
            endpoints,
            Arc::clone(&database),
            admin_requests,
            enable_dummy,
            models_shortcut,
        );
        let reconciler = reconciler.await.context("cannot start a thread")?;
        let host = HostNetwork::watch(Arc::clone(&switch)).await?;
        Ok(Self { enable_dummy, log, switch, database, state_file, host, reconciler, stale })
    }

    /// Returns once the database's bridges forward, and their management sockets listen.
    async fn start(&mut self) -> Result<()> {
        self.reconciler.start_threads().context("cannot start the poll threads")?;
        restart::resume(&self.state_file, &self.switch, &mut self.reconciler, &mut self.host).await;
        self.reconciler.reconcile(&self.host);
        while self.reconciler.connections().is_starting() {
            self.stale.notified().await;
        }
        // Their status has yet to be written.
        self.stale.notify_one();
        Ok(())
    }

    async fn run(&mut self, requests: &mut mpsc::Receiver<appctl::Request>) -> Result<Exit> {
        let mut timers = every(TIMER_INTERVAL);
        let mut sweep = every(Switch::SWEEP_INTERVAL);
        let mut retry = every(RETRY_INTERVAL);
        let mut inspection = every(INSPECTION_INTERVAL);
        loop {
            tokio::select! {
                () = self.reconciler.changed() => self.reconciler.reconcile(&self.host),
                () = self.stale.notified() => self.reconciler.reconcile(&self.host),
                change = self.host.change() => self.follow_host(change?),
                Some(request) = requests.recv() => {
                    if let Some(exit) = self.answer(request).await {
                        return Ok(exit);
                    }
                }
                _ = timers.tick() => {
                    self.reconciler.run_timers(&self.host);
                    self.log.report_losses();
                }
                _ = sweep.tick() => self.switch.sweep_connections(),
                _ = inspection.tick() => self.reconciler.inspect_devices(&self.host),
                _ = retry.tick() => self.reconciler.retry_failed_devices(&self.host),
            }
            // Much of the above is ready at once, and the devices' jobs must have their turn.
            tokio::task::yield_now().await;
        }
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
            log: &mut self.log,
            enable_dummy: self.enable_dummy,
            followup: None,
        };
        let answer = request.run(&mut context);
        match context.followup {
            None => {}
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
    async fn stop(self, exit: Exit) -> Result<()> {
        self.switch.dataplane().stop_threads();
        self.switch.finish_learning();
        let saving = (exit == Exit::Plain)
            .then(|| restart::save(self.state_file, self.switch, &self.reconciler, &self.host));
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
