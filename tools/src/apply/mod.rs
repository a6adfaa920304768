//! The configuration file: applying it, what it would change, and the file for a running host.

mod confirm;
mod preview;
mod undo;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::json;
use vswitch_config::{ConfigFile, DATABASE, Export};

use self::confirm::Pending;
pub use self::confirm::finding;
use self::undo::Undo;
use crate::daemon;
use crate::ofctl::{self, Context};
use crate::output::{print_diagnostic, print_json, print_warnings};
use crate::signals::outlast_signals;
use crate::vsctl::{Waiting, commit};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make the switch agree with a configuration file
    Apply(Apply),
    /// Keep the change that apply --confirm-within has made
    Confirm {
        /// Undo it now instead
        #[arg(long)]
        undo: bool,
    },
    /// Print the configuration as a file that apply takes
    Export,
}

#[derive(Debug, Args)]
pub struct Apply {
    /// The file, or - for standard input
    file: PathBuf,
    /// With --dry-run, exit with 2 if the switch differs from the file
    #[arg(long)]
    exit_code: bool,
    /// Undo the change unless `vswitchctl confirm` is run in this time
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    confirm_within: Option<u32>,
}

pub fn run(
    command: Command,
    context: &Context,
    waiting: Waiting,
    out: &mut impl Write,
) -> Result<ExitCode> {
    match command {
        Command::Apply(Apply { file, exit_code, .. }) if context.dry_run => {
            let differs = preview::print(&read(&file, context.allow_empty)?, context, out)?;
            return Ok(if differs && exit_code {
                ofctl::DIFFERENT.into()
            } else {
                ExitCode::SUCCESS
            });
        }
        Command::Apply(Apply { exit_code: true, .. }) => bail!("--exit-code needs --dry-run"),
        Command::Apply(Apply { file, confirm_within, .. }) => {
            apply(&read(&file, context.allow_empty)?, confirm_within, context, waiting, out)
        }
        Command::Confirm { undo } => confirm::answer(undo, context, out),
        Command::Export => export(context, out),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// The file at `path`, or for `-` standard input.
fn read(path: &Path, allow_empty: bool) -> Result<ConfigFile> {
    let file = match path == Path::new("-") {
        true => ConfigFile::read(Path::new("standard input"), io::stdin()),
        false => ConfigFile::load(path),
    }?;
    Ok(if allow_empty { file } else { file.refuse_empty()? })
}

fn apply(
    file: &ConfigFile,
    confirm_within: Option<u32>,
    context: &Context,
    waiting: Waiting,
    out: &mut impl Write,
) -> Result<()> {
    let (rundir, openflow) = (&context.rundir, &Context::plain(&context.rundir));
    confirm::refuse_if_pending(rundir)?;
    if confirm_within.is_none() && file.flows().is_empty() {
        return commit(rundir, waiting, |db| Ok(file.plan(db)?)).map(|it| print_warnings(&it));
    }
    let (pending, mut undo) = (confirm_within.map(|_| Pending::begin(rundir)).transpose()?, None);
    // It no longer ends when it is asked to, so it must not wait for ever.
    let timeout = waiting.timeout.or(openflow.patience);
    let committed = commit(rundir, Waiting { for_switch: true, timeout }, |db| {
        undo = None;
        let plan = file.plan(db)?;
        let prepared = Undo::prepare(db, &plan.transaction, file, openflow)?;
        if let (Some(_), [loss, ..]) = (confirm_within, prepared.losses()) {
            bail!("the change could not be undone: {loss}");
        }
        outlast_signals()?;
        undo = Some(prepared);
        Ok(plan)
    });
    let Some(mut undo) = undo else { return committed.map(drop) };
    let applied = committed.and_then(|warnings| {
        print_warnings(&warnings);
        file.flows().iter().try_for_each(|flows| undo.load(flows, openflow))
    });
    if let Err(error) = applied {
        let error = format!("{error:#}").replace("\nnothing was changed", "");
        match undo.run(openflow) {
            Ok(()) => bail!("{error}\nthe change was undone"),
            Err(cause) => bail!("{error}\nthe change could not be undone: {cause:#}"),
        }
    }
    let Some((pending, seconds)) = pending.zip(confirm_within) else { return Ok(()) };
    // The change may have cut the terminal off, and that must not keep it from being undone.
    let _ = ask_to_confirm(seconds, context.json, out);
    pending.watch(Duration::from_secs(seconds.into()), || undo.run(openflow))
}

fn ask_to_confirm(seconds: u32, json: bool, out: &mut impl Write) -> Result<()> {
    match json {
        true => print_json(&json!({"confirm_within": seconds}), out)?,
        false => {
            writeln!(out, "Run `vswitchctl confirm` within {seconds} s, or the change is undone.")?
        }
    }
    Ok(out.flush()?)
}

fn export(context: &Context, out: &mut impl Write) -> Result<()> {
    let export = Export::of(&daemon::database(&context.rundir)?.snapshot(DATABASE)?);
    export.omissions().iter().for_each(|it| print_diagnostic(&format!("warning: {it}")));
    if context.json { print_json(&export, out) } else { Ok(write!(out, "{export}")?) }
}
