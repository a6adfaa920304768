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

use crate::output::{BAD, HEADING, paint, print_diagnostic, printable};
use crate::{diagnose, ofctl, vsctl};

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
    /// Print what apply or replace-flows would change, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Let apply or replace-flows take an empty file, which removes everything
    #[arg(long, global = true)]
    allow_empty: bool,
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
    /// Print the configuration as a file that apply takes
    Export,
    #[command(flatten)]
    Diagnose(diagnose::Command),
    /// Print the script with which a shell completes vswitchctl's commands
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the manual pages of vswitchctl and its commands
    Manpages {
        /// Where they go; it is created if need be
        #[arg(value_hint = ValueHint::DirPath)]
        dir: PathBuf,
    },
}

impl Command {
    fn replaces_all(&self) -> bool {
        matches!(
            self,
            Self::Database(vsctl::Command::Apply { .. })
                | Self::OpenFlow(ofctl::Command::ReplaceFlows { .. })
        )
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if (cli.dry_run || cli.allow_empty) && !cli.command.replaces_all() {
        let message = "only apply and replace-flows take --dry-run and --allow-empty";
        Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit();
    }
    let timed = match &cli.command {
        // These handle the timeout themselves, to say how far they got or to end cleanly.
        Command::Database(_) => cli.dry_run,
        Command::Diagnose(command) => !command.is_open_ended(),
        _ => true,
    };
    if let Some(seconds) = cli.timeout.filter(|&seconds| timed && seconds > 0) {
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(seconds.into()));
            print_diagnostic(&format!("gave up after {seconds} s"));
            process::exit(1);
        });
    }
    match run(cli) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_diagnostic(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<ExitCode> {
    let Cli { command, rundir, json, dry_run, allow_empty, openflow: options, .. } = cli;
    let (rundir, terminal) = (RunDir::resolve(rundir), io::stdout().is_terminal());
    let context = &ofctl::Context { options, rundir, terminal, json, dry_run, allow_empty };
    let rundir = &context.rundir;
    let out = &mut BufWriter::new(io::stdout().lock());
    let mut status = ExitCode::SUCCESS;
    match command {
        Command::Show { bridge: Some(bridge) } => ofctl::show(&bridge, context, out),
        Command::Show { bridge: None } if json => vsctl::show_json(rundir, out),
        Command::Show { bridge: None } => show(rundir, out),
        Command::OpenFlow(command) => ofctl::run(command, context, out).map(|it| status = it),
        Command::Database(vsctl::Command::Apply { file, .. }) if dry_run => {
            vsctl::preview(&vsctl::read(&file, allow_empty)?, rundir, json, out)
        }
        Command::Database(command) => {
            let warnings = printable_output(|out| vsctl::run(command, rundir, allow_empty, out))?;
            Ok(io::stderr().write_all(warnings.as_bytes())?)
        }
        Command::Export => vsctl::export(rundir, json, out),
        Command::Diagnose(command) => diagnose::run(command, rundir, out),
        Command::Completions { shell } => completions(shell, out),
        Command::Manpages { dir } => manpages(&dir),
    }?;
    out.flush()?;
    Ok(status)
}

fn show(rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    for line in printable_output(|out| vsctl::show(rundir, out))?.lines() {
        match line.split_whitespace().next() {
            Some("Bridge") => writeln!(out, "{}", paint(HEADING, line)),
            Some("error:") => writeln!(out, "{}", paint(BAD, line)),
            _ => writeln!(out, "{line}"),
        }?;
    }
    Ok(())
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

/// The output of a command, which may hold any name in the database, made safe to print.
fn printable_output(run: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<String> {
    let mut text = Vec::new();
    run(&mut text)?;
    Ok(printable(&String::from_utf8_lossy(&text)))
}

/// Whether the reader of our output has closed the pipe, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
