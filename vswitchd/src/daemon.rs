//! Starting, the main loop, and stopping.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tracing::{error, info};
use vswitch_config::{ConfigFile, RunDir};
use vswitch_dataplane::Dataplane;
use vswitch_netdev::Ports;
use vswitch_netdev::host::Change;
use vswitch_ofproto::Switch;

use crate::appctl::{self, Exit, Followup};
use crate::host::routes::HostNetwork;
use crate::net::endpoint::{EndpointContext, Tls};
use crate::net::listener::{self, SocketFile, sleep_for};
use crate::process::logging::Log;
use crate::process::run_files::RunFiles;
use crate::process::service_manager::notify;
use crate::reconcile::{AdminRequests, Reconciler};
use crate::restart::{self, StateFile};
use crate::serve::database::SharedDatabase;
use crate::serve::metrics;
use crate::{Options, VERSION};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

struct Daemon {
    enable_dummy: bool,
    log: Log,
    switch: Arc<Switch>,
    database: Rc<SharedDatabase>,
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
    ensure!(failures == 0, "{failures} of the devices could not be given back");
    Ok(())
}

pub async fn serve(options: Options, log: Log) -> Result<()> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let file = options.config.as_deref().map(ConfigFile::load).transpose()?;
    let file =
        if options.allow_empty { file } else { file.map(ConfigFile::refuse_empty).transpose()? };
    let files = RunFiles::lock(&RunDir::resolve(options.rundir))?;
    let scrapers = options.metrics.map(metrics::listen).transpose()?;
    let path = options.db.unwrap_or_else(|| files.dir.db_file());
    let database = SharedDatabase::open(&path, file.as_ref())?;
    files.clear_stale_sockets().await.context("cannot clear the run directory")?;

    let (commands, mut requests) = mpsc::channel(1);
    let mut services = JoinSet::new();
    for path in files.control_sockets() {
        let commands = commands.clone();
        let serve_client = move |stream| appctl::serve_client(stream, commands.clone());
        services.spawn_local(listener::serve(
            "appctl",
            SocketFile::bind(path).await?,
            serve_client,
        ));
    }
    let (socket, shared) = (SocketFile::bind(files.dir.db_socket()).await?, Rc::clone(&database));
    let serve_client = move |stream| Rc::clone(&shared).serve_client(stream);
    services.spawn_local(listener::serve("db.sock", socket, serve_client));
    files.write_pid()?;

    let state_file = StateFile::beside(&path);
    let mut daemon =
        Daemon::new(&files.dir, database, state_file, options.enable_dummy, log).await?;
    daemon.start(&files.dir).await;
    if let Some(listener) = scrapers {
        services.spawn_local(metrics::serve(listener, Arc::clone(&daemon.switch)));
    }
    info!("vswitchd {VERSION} is serving {}", files.dir.path().display());
    notify("READY=1");
    let [terminate, interrupt] = &mut signals;
    let exit = tokio::select! {
        exit = daemon.run(&mut requests) => exit,
        _ = terminate.recv() => Ok(Exit::Plain),
        _ = interrupt.recv() => Ok(Exit::Plain),
    };
    info!("exiting");
    notify("STOPPING=1");
    services.shutdown().await;
    let saved = daemon.stop(*exit.as_ref().unwrap_or(&Exit::Plain)).await;
    exit.and(saved)
}

impl Daemon {
    async fn new(
        dir: &RunDir,
        database: Rc<SharedDatabase>,
        state_file: StateFile,
        enable_dummy: bool,
        log: Log,
    ) -> Result<Self> {
        let (stale, admin_requests) = <(Arc<Notify>, AdminRequests)>::default();
        let switch = Switch::new(Dataplane::new(Arc::default()), {
            let (stale, requests) = (Arc::clone(&stale), Arc::clone(&admin_requests));
            move |name, up| {
                requests.lock().insert(name.to_owned(), up);
                stale.notify_one();
            }
        });
        let endpoints = EndpointContext {
            switch: Arc::clone(&switch),
            dir: dir.clone(),
            tls: Tls::new(dir.clone()),
            status_changed: Arc::clone(&stale),
        };
        let reconciler =
            Reconciler::new(endpoints, Rc::clone(&database), admin_requests, enable_dummy).await;
        let host = HostNetwork::watch(Arc::clone(&switch)).await?;
        Ok(Self { enable_dummy, log, switch, database, state_file, host, reconciler, stale })
    }

    /// Returns once the database's bridges forward, and their management sockets listen.
    async fn start(&mut self, dir: &RunDir) {
        restart::resume(&self.state_file, &self.switch, &mut self.reconciler, &mut self.host).await;
        self.reconciler.reconcile(&self.host);
        let bridges: Vec<_> =
            self.reconciler.spec().bridges.iter().map(|it| it.name.clone()).collect();
        for bridge in bridges {
            while !dir.mgmt_socket(&bridge).exists()
                && self.reconciler.connections().management_fault(&bridge).is_none()
            {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn run(&mut self, requests: &mut mpsc::Receiver<appctl::Request>) -> Result<Exit> {
        let mut expiry = every(Switch::EXPIRY_INTERVAL);
        let mut sweep = every(Switch::SWEEP_INTERVAL);
        let mut retry = every(RETRY_INTERVAL);
        let mut inspection = every(INSPECTION_INTERVAL);
        loop {
            let link_pause = self.reconciler.link_protocols_due().map(|due| due - Instant::now());
            tokio::select! {
                () = self.reconciler.changed() => self.reconciler.reconcile(&self.host),
                () = self.stale.notified() => self.reconciler.reconcile(&self.host),
                change = self.host.change() => self.follow_host(change?),
                Some(request) = requests.recv() => {
                    if let Some(exit) = self.answer(request).await {
                        return Ok(exit);
                    }
                }
                () = sleep_for(link_pause) => self.reconciler.run_link_protocols(&self.host),
                _ = expiry.tick() => self.reconciler.run_timers(&self.host),
                _ = sweep.tick() => self.switch.sweep_connections(),
                _ = inspection.tick() => self.reconciler.inspect_devices(&self.host),
                _ = retry.tick() => self.reconciler.retry_failed_devices(&self.host),
            }
            // Much of the above is ready at once, and the sockets' tasks must have their turn.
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
        let delivery = request.answer(&mut context);
        match context.followup? {
            Followup::Reconcile => self.reconciler.reconcile(&self.host),
            Followup::Warp { total, step } => self.warp(total, step),
            Followup::Exit(exit) => {
                delivery.await;
                return Some(exit);
            }
        }
        None
    }

    fn warp(&mut self, mut left: Duration, step: Duration) {
        // What has been forwarded must be credited to the time at which it was.
        self.switch.dataplane().sync();
        while !left.is_zero() {
            let step = step.min(left);
            left -= step;
            self.switch.dataplane().clock.warp(step);
            self.switch.sweep_connections();
            self.reconciler.run_timers(&self.host);
        }
    }

    /// Fails if the state could not be saved.
    async fn stop(self, exit: Exit) -> Result<()> {
        self.switch.dataplane().stop_threads();
        let saving = (exit == Exit::Plain)
            .then(|| restart::save(self.state_file, self.switch, &self.reconciler, &self.host));
        self.reconciler.shut_down(exit == Exit::Cleanup).await;
        // Lets the cancelled listeners remove their sockets while the directory is still ours.
        tokio::task::yield_now().await;
        let Some(saving) = saving else { return Ok(()) };
        saving.await.expect("saving does not panic")
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
