//! Starting, the main loop, and stopping.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tracing::{error, info};
use vswitch_config::{ConfigFile, RunDir};
use vswitch_dataplane::Dataplane;
use vswitch_netdev::Ports;
use vswitch_netdev::host::{Change, Watcher};
use vswitch_ofproto::Switch;
use vswitch_packet::Time;

use crate::controllers::Connections;
use crate::database::SharedDatabase;
use crate::devices::Devices;
use crate::endpoint::{Surroundings, Tls};
use crate::kernel_conntrack::Mirroring;
use crate::listener::{self, SocketFile, sleep_for};
use crate::logging::Log;
use crate::managers::Managers;
use crate::reconcile::Reconciled;
use crate::restart::StateFile;
use crate::routes::Routes;
use crate::run_files::RunFiles;
use crate::service_manager::notify;
use crate::{Options, VERSION, appctl, metrics};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

pub struct Daemon {
    pub enable_dummy: bool,
    pub log: Log,
    pub switch: Arc<Switch>,
    pub database: Rc<SharedDatabase>,
    pub state_file: StateFile,
    pub host: Watcher,
    pub devices: Devices,
    pub routes: Routes,
    pub connections: Connections,
    pub managers: Managers,
    pub tls: Tls,
    pub mirroring: Mirroring,
    pub reconciled: Reconciled,
    /// The interfaces that controllers want up or down.
    pub admin_requests: Arc<Mutex<BTreeMap<String, bool>>>,
    /// Asks for [`Self::reconcile`].
    stale: Arc<Notify>,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// Save the state, and leave the devices ready for the next start.
    Plain,
    /// Give the devices back to the host.
    Cleanup,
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
        let dataplane = Dataplane::new(Arc::default());
        let (stale, admin_requests) = <(Arc<Notify>, Arc<Mutex<BTreeMap<_, _>>>)>::default();
        let switch = Switch::new(Arc::clone(&dataplane), {
            let (stale, requests) = (Arc::clone(&stale), Arc::clone(&admin_requests));
            move |name, up| {
                requests.lock().insert(name.to_owned(), up);
                stale.notify_one();
            }
        });
        let tls = Tls::new(dir.clone());
        let surroundings = Surroundings {
            switch: Arc::clone(&switch),
            dir: dir.clone(),
            tls: tls.clone(),
            status_changed: Arc::clone(&stale),
        };
        let mut devices = Devices::new(dataplane, dir.path()).await;
        if database.began_empty {
            devices.spare_inherited();
        }
        Ok(Self {
            host: Watcher::start().await.context("cannot read the host's network devices")?,
            devices,
            connections: Connections::new(surroundings.clone()),
            managers: Managers::new(surroundings, Rc::clone(&database)),
            routes: Routes::default(),
            mirroring: Mirroring::default(),
            reconciled: Reconciled::default(),
            exit: None,
            enable_dummy,
            log,
            tls,
            switch,
            database,
            state_file,
            admin_requests,
            stale,
        })
    }

    pub fn now(&self) -> Time {
        self.switch.dataplane.clock.now()
    }

    /// Returns once the database's bridges forward, and their management sockets listen.
    async fn start(&mut self, dir: &RunDir) {
        self.read_database();
        self.follow_routes();
        self.resume().await;
        self.reconcile();
        for bridge in &self.reconciled.spec.bridges {
            while !dir.mgmt_socket(&bridge.name).exists()
                && self.connections.management_fault(&bridge.name).is_none()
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
            let bfd_pause = self.reconciled.bfd.due.map(|due| due - Instant::now());
            tokio::select! {
                () = self.database.changed_since(self.reconciled.generation) => self.reconcile(),
                () = self.devices.progress() => self.reconcile(),
                () = self.stale.notified() => self.reconcile(),
                change = self.host.change() => {
                    self.follow_host(change.context("the kernel closed the netlink socket")?);
                }
                Some(request) = requests.recv() => {
                    let delivery = request.answer(self);
                    if let Some(exit) = self.exit {
                        delivery.await;
                        return Ok(exit);
                    }
                }
                () = sleep_for(bfd_pause) => self.run_bfd(),
                _ = expiry.tick() => self.keep_time(),
                _ = sweep.tick() => self.switch.sweep_connections(),
                _ = inspection.tick() => {
                    if self.devices.inspect(self.host.snapshot()) {
                        self.reconcile();
                    }
                }
                _ = retry.tick() => {
                    if self.devices.retry_failed() {
                        self.reconcile();
                    }
                }
            }
            // Much of the above is ready at once, and the sockets' tasks must have their turn.
            tokio::task::yield_now().await;
        }
    }

    fn follow_host(&mut self, change: Change) {
        if change == Change::Topology {
            self.follow_routes();
            self.reconcile();
            self.devices.inspect(self.host.snapshot());
        }
        self.copy_neighbours();
    }

    /// Does all that is due by the switch's clock.
    pub fn keep_time(&mut self) {
        self.switch.expire();
        self.run_bfd();
        let now = self.now();
        let mut bridges = self.reconciled.spec.bridges.iter();
        if bridges.any(|it| it.controllers != self.connections.controllers(&it.name, now)) {
            self.reconcile();
        }
        self.refresh_statistics();
    }

    /// Fails if the state could not be saved.
    async fn stop(self, exit: Exit) -> Result<()> {
        self.switch.dataplane.stop_threads();
        let saving = (exit == Exit::Plain).then(|| self.save());
        drop((self.connections, self.managers));
        self.devices.close_all(exit == Exit::Cleanup).await;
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
