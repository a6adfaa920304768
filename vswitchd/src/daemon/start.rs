//! From the command line to a switch that serves: after the last daemon, or in the place of a running one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;
use tracing::{error, info, warn};
use vswitch_config::{ConfigFile, RunDir};
use vswitch_netdev::Ports;

use super::running::{Daemon, Inputs, Setup};
use crate::appctl::{self, Exit};
use crate::host::{boot, identity};
use crate::net::listener::{self, SocketFile};
use crate::net::succession;
use crate::process::detach;
use crate::process::logging::Log;
use crate::process::run_files::{self, RunFiles};
use crate::process::service_manager::notify;
use crate::process::signals::Signals;
use crate::restart::{self, StateFile};
use crate::serve::database::{self, SharedDatabase};
use crate::serve::metrics;
use crate::takeover::{self, Bequest, Taker};
use crate::threads::{Clients, Spawner};
use crate::{Options, VERSION};

/// How long the sockets of a daemon that was taken over are kept, for clients and settings that still name them.
const INHERITANCE_TIME: Duration = Duration::from_secs(2);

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

/// `depart` ends the process with success, and drops nothing.
pub async fn serve(options: Options, log: Log, depart: &dyn Fn()) -> Result<()> {
    let mut signals = Signals::catch()?;
    let file = options.config.as_deref().map(ConfigFile::load).transpose()?;
    let file =
        if options.allow_empty { file } else { file.map(ConfigFile::refuse_empty).transpose()? };
    let clients = Clients::start().context("cannot start a thread")?;
    let (spawner, dir) = (clients.spawner(), RunDir::resolve(options.rundir.clone()));
    let (mut daemon, sockets, _files) = match options.take_over {
        false => start(&options, &dir, file.as_ref(), &spawner, log).await?,
        true => take_over(&options, &dir, file.as_ref(), &spawner, log)
            .await
            .context("cannot take over")?,
    };
    if let Some(file) = file {
        daemon.load_flows(&file).await;
    }
    // Scripts take an answer from `ovs-appctl` to mean that the bridges' sockets are there too.
    daemon.connect().await;
    let inputs = sockets.serve(&daemon, &spawner, options.enable_dummy);
    info!("vswitchd {VERSION} is serving {}", daemon.dir.path().display());
    notify("READY=1");
    if options.take_over || options.announce {
        detach::announce(options.take_over);
    }
    let exit = tokio::select! {
        exit = daemon.run(inputs, depart) => exit,
        () = signals.until_stop() => Ok(Exit::Plain),
    };
    info!("exiting");
    notify("STOPPING=1");
    drop(clients);
    let saved = daemon.stop(*exit.as_ref().unwrap_or(&Exit::Plain)).await;
    exit.and(saved)
}

async fn start(
    options: &Options,
    dir: &RunDir,
    file: Option<&ConfigFile>,
    spawner: &Spawner,
    log: Log,
) -> Result<(Daemon, Sockets, RunFiles)> {
    let files = RunFiles::lock(dir)?;
    let (dir, metrics) = (&files.dir, listen_for_scrapers(options, spawner).await?);
    let path = options.db.clone().unwrap_or_else(|| dir.db_file());
    let database = SharedDatabase::open(&path, file)?;
    describe_host(options, &database, &path, dir);
    run_files::clear_stale_sockets(dir).await.context("cannot clear the run directory")?;
    restart::remove_drafts(dir.path());
    let control = bind_all(spawner, run_files::control_sockets(dir)).await?;
    let successors = bind(spawner, takeover::socket_path(dir)).await?;
    serve_database(spawner, &database, bind(spawner, dir.db_socket()).await?);
    files.write_pid()?;

    let setup = Setup { dir: dir.clone(), database, state_file: StateFile::beside(&path), log };
    let (mut daemon, halves) = Daemon::new(options, spawner, setup, None).await?;
    daemon.resume(halves).await;
    Ok((daemon, Sockets { control, inherited: Vec::new(), successors, metrics }, files))
}

async fn take_over(
    options: &Options,
    dir: &RunDir,
    file: Option<&ConfigFile>,
    spawner: &Spawner,
    log: Log,
) -> Result<(Daemon, Sockets, RunFiles)> {
    let dir = &run_files::resolve(dir)?;
    let (mut taker, Bequest { database_lock, devices }) = Taker::connect(dir, options.fail_after)?;
    let metrics = listen_for_scrapers(options, spawner).await?;
    let path = options.db.clone().unwrap_or_else(|| dir.db_file());
    let database = SharedDatabase::inherit(&path, database_lock, file)?;
    let state_file = StateFile::beside(&path);
    let setup = Setup { dir: dir.clone(), database: Arc::clone(&database), state_file, log };
    let (mut daemon, halves) = Daemon::new(options, spawner, setup, Some(devices)).await?;
    daemon.take_over(&mut taker, halves).await?;

    // The rest can fail only as any running daemon can.
    let control = bind_all(spawner, run_files::control_sockets(dir)).await?;
    let files = RunFiles::lock_after_exit(dir).await?;
    files.write_pid()?;
    if let Err(cause) = database.start_writing(file) {
        error!("{cause:#}");
    }
    describe_host(options, &database, &path, dir);
    serve_database(spawner, &database, bind(spawner, dir.db_socket()).await?);
    let successors = bind(spawner, takeover::socket_path(dir)).await?;
    let inherited = bind_all(spawner, std::mem::take(&mut taker.control_sockets)).await?;
    restart::remove_drafts(dir.path());
    Ok((daemon, Sockets { control, inherited, successors, metrics }, files))
}

/// Does what `ovs-ctl` does to a database that it has just opened. The switch can work without that.
fn describe_host(options: &Options, database: &Arc<SharedDatabase>, path: &Path, dir: &RunDir) {
    let identity = options.system_id.as_ref().map(|id| identity::record(database, id, dir));
    let results = identity.into_iter().chain([boot::delete_transient_ports(database, path)]);
    results.filter_map(Result::err).for_each(|cause| warn!("{cause:#}"));
}

/// Those that are served only once the switch runs.
struct Sockets {
    control: Vec<SocketFile>,
    inherited: Vec<SocketFile>,
    successors: SocketFile,
    metrics: Option<listener::TcpPort>,
}

impl Sockets {
    fn serve(self, daemon: &Daemon, spawner: &Spawner, enable_dummy: bool) -> Inputs {
        let (main_loop, requests) = mpsc::channel(1);
        let access = appctl::Access { main_loop, switch: Arc::clone(&daemon.switch), enable_dummy };
        let serve = |socket| {
            let access = access.clone();
            listener::serve("appctl", socket, move |it| appctl::serve_client(it, access.clone()))
        };
        self.control.into_iter().for_each(|socket| drop(spawner.spawn(serve(socket))));
        for socket in self.inherited {
            spawner.spawn(listener::serve_for(INHERITANCE_TIME, socket, {
                let access = access.clone();
                move |it| appctl::serve_client(it, access.clone())
            }));
        }
        spawner.spawn(async {
            tokio::time::sleep(INHERITANCE_TIME).await;
            succession::inherit(Vec::new());
        });
        if let Some(listener) = self.metrics {
            spawner.spawn(metrics::serve(listener, Arc::clone(&daemon.switch), daemon.warnings()));
        }
        let (to_main_loop, successors) = mpsc::channel(1);
        spawner.spawn(listener::serve("take-over", self.successors, move |stream| {
            let to_main_loop = to_main_loop.clone();
            async move {
                if let Ok(stream) =
                    stream.into_std().and_then(|it| it.set_nonblocking(false).map(|()| it))
                {
                    let _ = to_main_loop.send(stream).await;
                }
            }
        }));
        daemon.expire_flows(spawner);
        Inputs { requests, successors }
    }
}

async fn listen_for_scrapers(
    options: &Options,
    spawner: &Spawner,
) -> Result<Option<listener::TcpPort>> {
    let Some(address) = options.metrics else { return Ok(None) };
    spawner.runtime.spawn(metrics::listen(address)).await?.map(Some)
}

fn serve_database(spawner: &Spawner, database: &Arc<SharedDatabase>, socket: SocketFile) {
    let database = Arc::clone(database);
    spawner.spawn(listener::serve("db.sock", socket, move |it| {
        database::serve_client(Arc::clone(&database), it)
    }));
}

async fn bind(spawner: &Spawner, path: PathBuf) -> Result<SocketFile> {
    Ok(spawner.runtime.spawn(SocketFile::bind(path)).await??)
}

async fn bind_all(
    spawner: &Spawner,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Vec<SocketFile>> {
    futures_util::future::try_join_all(paths.into_iter().map(|path| bind(spawner, path))).await
}
