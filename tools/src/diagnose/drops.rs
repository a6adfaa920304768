//! `drops`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use vswitch_config::RunDir;
use vswitch_report::{DropSource, Drops, command};

use super::ask;
use crate::daemon;
use crate::output::{BAD, FAINT, origin, paint, plain, print_json};

/// How many flows are shown under one count.
const MAX_CULPRITS: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Under each count, explain it and name the flows that dropped [default on a terminal]
    #[arg(long, overrides_with = "no_flows")]
    flows: bool,
    /// Print only lines of PORT REASON COUNT
    #[arg(long, overrides_with = "flows")]
    no_flows: bool,
    #[arg(from_global)]
    json: bool,
}

pub fn run(options: &Options, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let explained = options.flows || !options.no_flows && io::stdout().is_terminal();
    if !explained && !options.json {
        return daemon::call(rundir, "dpctl/show-drops", [], out);
    }
    let all: Vec<Drops> = ask(&mut daemon::control(rundir)?, command::DROPS, None)?;
    if options.json {
        return print_json(&all, out);
    }
    for Drops { port, reason, meaning, packets, culprits } in &all {
        // Uncoloured, since this line is the one that scripts read.
        writeln!(out, "{} {reason} {packets}", port.escape_debug())?;
        writeln!(out, "  {}", paint(FAINT, meaning))?;
        culprits.iter().take(MAX_CULPRITS).try_for_each(|culprit| print_culprit(culprit, out))?;
        if culprits.len() > MAX_CULPRITS {
            writeln!(out, "  and {} more, which --json lists", culprits.len() - MAX_CULPRITS)?;
        }
    }
    Ok(())
}

fn print_culprit(culprit: &DropSource, out: &mut impl Write) -> io::Result<()> {
    let DropSource { place, outdated, packets, idle_seconds, example } = culprit;
    let outdated = if *outdated { " (since changed or deleted)" } else { "" };
    writeln!(out, "  {} in {}{outdated}", paint(BAD, packets), plain(place))?;
    let added = place.flow.as_ref().and_then(|flow| flow.origin.as_ref());
    added.iter().try_for_each(|added| writeln!(out, "    {}", origin(added)))?;
    writeln!(out, "    last {idle_seconds} s ago, such as {}", plain(example))
}
