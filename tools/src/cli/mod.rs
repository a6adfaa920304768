//! `vswitchctl`'s command line.

mod chains;
mod completion;
mod manual;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use clap_complete::{CompleteEnv, Shell};
use vswitch_config::RunDir;

use crate::output::{BAD, HEADING, paint, print_diagnostic, printable};
use crate::{apply, diagnose, migrate, ofctl, vsctl};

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
    /// Return once the database has a change, before the switch has acted on it
    #[arg(long, global = true)]
    no_wait: bool,
    /// Print what apply, replace-flows or migrate would change, and change nothing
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
    #[command(flatten)]
    File(apply::Command),
    #[command(flatten)]
    Diagnose(diagnose::Command),
    /// Move this host from Open vSwitch to vswitch, or back, with its flows and addresses
    Migrate(migrate::Options),
    /// Print the script with which a shell completes commands, bridges and ports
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

/// The command line, with its examples.
fn definition() -> clap::Command {
    manual::with_examples(Cli::command())
}

fn refuse(message: &str) -> ! {
    definition().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

impl Cli {
    /// Returns the first command with the options of all, and any others that are chained to it.
    fn read() -> (Self, Vec<vsctl::Command>) {
        let mut all =
            chains::split(env::args_os().collect(), &Self::command()).into_iter().map(|words| {
                Self::from_arg_matches(&definition().get_matches_from(words))
                    .unwrap_or_else(|it| it.exit())
            });
        let (mut first, mut chained) = (all.next().expect("there is one at least"), Vec::new());
        for Self { command, rundir, timeout, json, dry_run, no_wait, .. } in all {
            let Command::Database(command) = command else {
                refuse("only the commands that ovs-vsctl has can follow --");
            };
            (first.rundir, first.timeout) = (first.rundir.or(rundir), first.timeout.or(timeout));
            (first.json, first.no_wait) = (first.json || json, first.no_wait || no_wait);
            first.dry_run |= dry_run;
            chained.push(command);
        }
        (first, chained)
    }

    fn check_options(&self) {
        let replaces_all = matches!(
            self.command,
            Command::File(apply::Command::Apply(_))
                | Command::OpenFlow(ofctl::Command::ReplaceFlows { .. })
        );
        let is_move = matches!(self.command, Command::Migrate(_));
        if !replaces_all && (self.allow_empty || self.dry_run && !is_move) {
            refuse(
                "only apply and replace-flows take --dry-run and --allow-empty, and migrate the first",
            );
        }
        if is_move && self.timeout.is_some() {
            refuse("migrate takes no --timeout, since half a move would leave the host cut off");
        }
    }

    /// Whether the command sees to `--timeout` itself, to say how far it got or to end cleanly.
    fn heeds_timeout(&self) -> bool {
        match &self.command {
            Command::Database(_) => true,
            Command::File(apply::Command::Apply(_)) => !self.dry_run,
            Command::Diagnose(command) => command.heeds_timeout(),
            _ => false,
        }
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout.filter(|&seconds| seconds > 0).map(|it| Duration::from_secs(it.into()))
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    CompleteEnv::with_factory(|| completion::with_names(Cli::command()))
        .var(completion::VARIABLE)
        .complete();
    let (cli, chained) = Cli::read();
    cli.check_options();
    if let Some(timeout) = cli.timeout().filter(|_| !cli.heeds_timeout()) {
        thread::spawn(move || {
            thread::sleep(timeout);
            print_diagnostic(&format!("gave up after {} s", timeout.as_secs()));
            process::exit(1);
        });
    }
    match run(cli, chained) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_diagnostic(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli, mut chained: Vec<vsctl::Command>) -> Result<ExitCode> {
    let waiting = vsctl::Waiting { for_switch: !cli.no_wait, timeout: cli.timeout() };
    let Cli { command, rundir, json, dry_run, allow_empty, openflow: options, .. } = cli;
    let (rundir, terminal, patience) = (RunDir::resolve(rundir), io::stdout().is_terminal(), None);
    let context =
        &ofctl::Context { options, rundir, terminal, json, dry_run, allow_empty, patience };
    let rundir = &context.rundir;
    let out = &mut BufWriter::new(io::stdout().lock());
    let success = |()| ExitCode::SUCCESS;
    let status = match command {
        Command::Show { bridge: Some(bridge) } => ofctl::show(&bridge, context, out).map(success),
        Command::Show { bridge: None } if json => vsctl::show_json(rundir, out).map(success),
        Command::Show { bridge: None } => show(rundir, out).map(success),
        Command::OpenFlow(command) => ofctl::run(command, context, out),
        Command::Database(first) => {
            chained.insert(0, first);
            vsctl::run(&chained, rundir, waiting, json, out)
        }
        Command::File(command) => apply::run(command, context, waiting, out),
        Command::Diagnose(command) => diagnose::run(command, rundir, out),
        Command::Migrate(options) => migrate::run(&options, context, out),
        Command::Completions { shell } => completion::print_script(shell, out).map(success),
        Command::Manpages { dir } => manual::write_pages(Cli::command(), &dir).map(success),
    }?;
    out.flush()?;
    Ok(status)
}

fn show(rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let mut text = Vec::new();
    vsctl::show(rundir, &mut text)?;
    // It may hold any name in the database.
    for line in printable(&String::from_utf8_lossy(&text)).lines() {
        match line.split_whitespace().next() {
            Some("Bridge") => writeln!(out, "{}", paint(HEADING, line)),
            Some("error:") => writeln!(out, "{}", paint(BAD, line)),
            _ => writeln!(out, "{line}"),
        }?;
    }
    Ok(())
}

/// Whether the reader of our output has closed the pipe, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in definition().get_subcommands() {
            let help = command.get_after_help().unwrap().to_string();
            let lines = Vec::from_iter(help.lines().filter(|line| line.starts_with("    ")));
            assert!(!lines.is_empty(), "{} has no example", command.get_name());
            for line in lines {
                let words = line.split_whitespace().take_while(|it| !it.starts_with(['|', '>']));
                for words in chains::split(words.map(Into::into).collect(), &Cli::command()) {
                    Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
                }
            }
        }
    }
}
