//! `vswitchctl`'s command line.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use vswitch_config::RunDir;

use crate::{diagnose, ofctl, printable, vsctl};

/// Inspect and change a running vswitchd: its flows, groups, ports and bridges
#[derive(Debug, Parser)]
#[command(name = "vswitchctl", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where the switch keeps its sockets [default: $OVS_RUNDIR, else /var/run/openvswitch]
    #[arg(long, global = true, value_name = "DIR")]
    rundir: Option<PathBuf>,
    /// Give up after this long; 0 waits for ever
    #[arg(short, long, global = true, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// Print JSON, in a stable order
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    openflow: ofctl::Options,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print a bridge's features and ports, or with no bridge the whole configuration
    Show {
        /// A bridge's name, unix:PATH or tcp:HOST[:PORT]
        bridge: Option<String>,
    },
    #[command(flatten)]
    OpenFlow(ofctl::Command),
    #[command(flatten)]
    Database(vsctl::Command),
    #[command(flatten)]
    Diagnose(diagnose::Command),
    /// Print the script with which a shell completes vswitchctl's commands
    Completions { shell: Shell },
    /// Write the manual pages of vswitchctl and its commands
    Manpages {
        /// Where they go; it is created if need be
        #[arg(value_hint = ValueHint::DirPath)]
        dir: PathBuf,
    },
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // The database commands keep their own time, so as to say how far they got.
    let timed = !matches!(cli.command, Command::Database(_));
    if let Some(seconds) = cli.timeout.filter(|&seconds| timed && seconds > 0) {
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(seconds.into()));
            complain(&format!("gave up after {seconds} s"));
            process::exit(1);
        });
    }
    match run(cli) {
        Err(error) if !is_closed_pipe(&error) => {
            complain(&format!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(cli: Cli) -> Result<()> {
    let rundir = &RunDir::resolve(cli.rundir);
    let terminal = io::stdout().is_terminal();
    let out = &mut BufWriter::new(io::stdout().lock());
    match cli.command {
        Command::Show { bridge: Some(bridge) } => ofctl::show(&bridge, &cli.openflow, rundir, out),
        Command::Show { bridge: None } => defused(out, |out| vsctl::show(rundir, out)),
        Command::OpenFlow(command) => ofctl::run(command, &cli.openflow, rundir, terminal, out),
        Command::Database(command) => {
            defused(&mut io::stderr(), |out| vsctl::run(command, rundir, out))
        }
        Command::Diagnose(command) => diagnose::run(command, rundir, out),
        Command::Completions { shell } => completions(shell, out),
        Command::Manpages { dir } => manpages(&dir),
    }?;
    Ok(out.flush()?)
}

fn completions(shell: Shell, out: &mut impl Write) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "vswitchctl", &mut script);
    Ok(out.write_all(&script)?)
}

fn manpages(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .with_context(|| format!("cannot write to {}", dir.display()))
}

/// Runs a command whose output may hold any name in the database.
fn defused(out: &mut impl Write, run: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let mut text = Vec::new();
    run(&mut text)?;
    Ok(out.write_all(printable(&String::from_utf8_lossy(&text)).as_bytes())?)
}

/// Whether the reader of our output has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

pub(crate) fn complain(message: &str) {
    for line in printable(message).lines() {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "vswitchctl: {line}");
    }
}
