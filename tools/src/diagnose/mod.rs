//! The commands that ask the daemon what it is doing with packets.

mod capture;
mod check;
mod drops;
mod history;
mod top;
mod trace;

use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use vswitch_config::RunDir;
use vswitch_report::{Connection, command};

use crate::daemon::{self, ask};
use crate::output::print_json;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print what is wrong with this host, worst first; exit with 1 if there is an error
    Check(check::Options),
    /// Print who changed flows, groups, meters and the database, and when
    History(history::Options),
    /// Print the tracked connections
    DumpConntrack {
        /// Only those of one zone
        #[arg(value_name = "zone=N", value_parser = parse_zone)]
        zone: Option<u16>,
        #[arg(from_global)]
        json: bool,
    },
    /// Print how many packets were dropped, by port and reason, and by which flows
    Drops(drops::Options),
    /// Print the way that a packet would take now, and what would become of it
    Trace(trace::Options),
    /// Write the frames that enter and leave by a port, as pcapng
    Capture(capture::Options),
    /// Watch ports, threads, the cache, connections and the busiest flows
    Top(top::Options),
}

impl Command {
    /// Those that run until they are stopped take `--timeout` as the time to end cleanly.
    pub fn heeds_timeout(&self) -> bool {
        matches!(
            self,
            Self::Capture(_)
                | Self::Check(_)
                | Self::Top(top::Options { json: false, .. })
                | Self::History(history::Options { follow: true, .. })
        )
    }
}

fn parse_zone(text: &str) -> Result<u16, &'static str> {
    let zone = text.strip_prefix("zone=").and_then(|number| number.parse().ok());
    zone.ok_or("expected zone= and a number from 0 to 65535")
}

pub fn run(command: Command, rundir: &RunDir, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        Command::Check(options) => return check::run(&options, rundir, out),
        Command::History(options) => history::run(&options, rundir, out),
        Command::DumpConntrack { zone, json: false } => daemon::call(
            rundir,
            "dpctl/dump-conntrack",
            zone.map(|zone| format!("zone={zone}")),
            out,
        ),
        Command::DumpConntrack { zone, json: true } => {
            let (daemon, zone) = (&mut daemon::control(rundir)?, zone.map(|it| it.to_string()));
            print_json(&ask::<Vec<Connection>>(daemon, command::CONNECTIONS, zone)?, out)
        }
        Command::Drops(options) => drops::run(&options, rundir, out),
        Command::Trace(options) => trace::run(options, rundir, out),
        Command::Capture(options) => capture::run(options, rundir, out),
        Command::Top(options) => top::run(&options, rundir, out),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Sends `stop()` for each signal that asks the process to end, and when `timeout` is up.
fn stop_on_request<T: Send + 'static>(
    events: &Sender<T>,
    timeout: Option<u32>,
    stop: fn() -> T,
) -> Result<()> {
    let (mut signals, sender) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, events.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| sender.send(stop())));
    if let Some(seconds) = timeout.filter(|&seconds| seconds > 0) {
        let sender = events.clone();
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(seconds.into()));
            sender.send(stop())
        });
    }
    Ok(())
}
