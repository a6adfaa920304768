//! Completion in a shell. Its script calls `vswitchctl`, which asks the switch for names.

use std::env;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompletionCandidate, Shell};
use vswitch_config::{DATABASE, RunDir};
use vswitch_ovsdb::Database;

use crate::daemon;

/// Set by the script.
pub const VARIABLE: &str = "VSWITCHCTL_COMPLETE";
/// A switch that hangs must not hang the shell.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn print_script(shell: Shell, out: &mut impl Write) -> Result<()> {
    let (shells, name) = (Shells::builtins(), "vswitchctl");
    let completer =
        shells.completer(&shell.to_string()).context("there is no script for that shell")?;
    Ok(completer.write_registration(VARIABLE, name, name, name, out)?)
}

pub fn with_names(definition: clap::Command) -> clap::Command {
    definition.mut_subcommands(|command| {
        let speaks_openflow =
            !<crate::vsctl::Command as clap::Subcommand>::has_subcommand(command.get_name());
        let is_new = |id: &str, command: &str| {
            matches!((command, id), ("add-br", "bridge") | ("add-port" | "add-bond", "port"))
        };
        let name = command.get_name().to_owned();
        command.mut_args(|argument| {
            let tables: &'static [_] = match argument.get_id().as_str() {
                id if is_new(id, &name) => return argument,
                "table" => return argument.add(ArgValueCandidates::new(table_names)),
                // Its first argument is either.
                _ if name == "del-port" && argument.is_positional() => &["Bridge", "Port"],
                "bridge" => &["Bridge"],
                "port" if !speaks_openflow => &["Port"],
                "port" | "ports" | "interface" => &["Interface"],
                "name" | "records" | "words" => &["Bridge", "Port", "Interface"],
                _ => return argument,
            };
            argument.add(ArgValueCandidates::new(move || names_in(tables)))
        })
    })
}

fn table_names() -> Vec<CompletionCandidate> {
    vswitch_config::schema()
        .tables()
        .map(|it| CompletionCandidate::new(it.name.to_lowercase()))
        .collect()
}

fn names_in(tables: &[&str]) -> Vec<CompletionCandidate> {
    let Ok(db) = snapshot() else { return Vec::new() };
    let names =
        tables.iter().flat_map(|table| db.rows(table)).filter_map(|it| it.get("name").as_str());
    // The shell would put any other on the command line unquoted.
    let is_plain =
        |name: &&str| name.chars().all(|it| it.is_alphanumeric() || "-_.@+".contains(it));
    let names = std::collections::BTreeSet::from_iter(names.filter(is_plain));
    names.into_iter().map(CompletionCandidate::new).collect()
}

fn snapshot() -> Result<Database> {
    let chosen = env::args_os().skip_while(|word| word != "--rundir").nth(1);
    let mut client = daemon::database(&RunDir::resolve(chosen.map(Into::into)))?;
    client.set_deadline(Some(Instant::now() + PATIENCE));
    Ok(client.snapshot(DATABASE)?)
}
