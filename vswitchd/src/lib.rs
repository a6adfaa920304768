//! The daemon: the sockets, clock and host around the switch.
//!
//! The control thread runs one loop, which owns the daemon's parts and makes the switch
//! agree with the database. Clients are served on [other threads](threads).

mod appctl;
mod coverage;
mod daemon;
mod features;
mod host;
mod net;
mod process;
mod reconcile;
mod restart;
mod serve;
mod takeover;
mod threads;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{panic, thread};

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use nix::sys::stat::{Mode, umask};

use crate::process::logging::{self, Log};
use crate::threads::STACK_SIZE;

/// The release of Open vSwitch whose interfaces the daemon offers.
const OVS_VERSION: &str = "3.1.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A userspace switch that takes the place of ovs-vswitchd and ovsdb-server.
#[derive(Debug, clap::Parser)]
#[command(name = "vswitchd", version)]
pub struct Options {
    /// Apply this TOML file to the database before starting
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Let --config take an empty file, which removes everything
    #[arg(long, requires = "config")]
    pub allow_empty: bool,
    /// Where to put sockets and pid files [default: $OVS_RUNDIR, else /var/run/openvswitch]
    #[arg(long, value_name = "DIR")]
    pub rundir: Option<PathBuf>,
    /// The database, created if missing; state is saved beside it [default: conf.db in the run directory]
    #[arg(long, value_name = "FILE")]
    pub db: Option<PathBuf>,
    /// Record this id, or with "random" a lasting UUID, and the host's name in external_ids
    #[arg(long, value_name = "ID", overrides_with = "system_id", value_parser = NonEmptyStringValueParser::new())]
    pub system_id: Option<String>,
    /// Allow dummy bridges, and the commands that inject frames and move the clock
    #[arg(long)]
    pub enable_dummy: bool,
    /// Give dummy ports a model of the shortcut, which takes each flow at its first packet
    #[arg(long, requires = "enable_dummy", env = "VSWITCH_MODEL_SHORTCUT", hide = true)]
    pub model_shortcut: bool,
    /// Serve Prometheus metrics over HTTP at this address, such as 127.0.0.1:9310
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<SocketAddr>,
    /// Take the place of the running daemon, without losing a packet; give its other flags too
    #[arg(long, conflicts_with = "release_devices")]
    pub take_over: bool,
    /// Return once the switch forwards, and leave the daemon in the background
    #[arg(long, conflicts_with = "release_devices")]
    pub detach: bool,
    /// Say on standard output when the switch forwards
    #[arg(long, hide = true)]
    announce: bool,
    /// Die after this step of a take-over
    #[arg(long, value_name = "STEP", requires_all = ["take_over", "enable_dummy"], hide = true)]
    fail_after: Option<takeover::Step>,
    /// Give the host back the devices of a stopped switch, and exit
    #[arg(long)]
    pub release_devices: bool,
}

/// Takes over the process's log, umask, signals and panics, and runs the switch until it is told
/// to stop.
pub fn run(options: Options) -> ExitCode {
    if options.detach {
        return process::detach::detach().unwrap_or_else(|error| {
            eprintln!("vswitchd: cannot start the daemon: {error}");
            ExitCode::FAILURE
        });
    }
    abort_on_panic();
    vswitch_netdev::process::return_large_buffers();
    let (log, writer) = Log::install();
    let failure = run_control_thread(options, log).err();
    let status = if failure.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    logging::finish(writer, failure.map(|error| format!("vswitchd: {error:#}")));
    status
}

fn run_control_thread(options: Options, log: Log) -> anyhow::Result<()> {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    if let Err(error) = process::descriptors::raise_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }

    let control = thread::Builder::new().name("control".into()).stack_size(STACK_SIZE);
    let (end, outcome) = crossbeam_channel::bounded(1);
    let control = control.spawn(move || {
        // What this process has made now serves its successor, and dropping it would undo that.
        let depart = || {
            let _ = end.send(Ok(()));
            loop {
                thread::park();
            }
        };
        let _ = end.send(run_daemon(options, log, &depart));
    });
    control.context("cannot start a thread")?;
    outcome.recv().expect("the control thread does not panic")
}

fn run_daemon(options: Options, log: Log, depart: &dyn Fn()) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.thread_stack_size(STACK_SIZE).enable_all().build()?;
    match options.release_devices {
        true => runtime.block_on(daemon::release_devices(options)),
        false => {
            tokio::task::LocalSet::new().block_on(&runtime, daemon::serve(options, log, depart))
        }
    }
}

/// A switch that has lost a task or a thread must not go on looking healthy.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // The report waits for ever if nobody reads the log.
        nix::unistd::alarm::set(2);
        report(panic);
        std::process::abort();
    }));
}
