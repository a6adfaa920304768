//! The commands that work on the database, as ovs-vsctl's do.

mod commit;
mod edits;
mod settings;
mod show;
mod state;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
pub use commit::Waiting;
use commit::commit;
pub use show::show;
pub(crate) use show::show_json;
pub(crate) use state::{export, preview, read};
use vswitch_config::RunDir;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a bridge
    AddBr {
        /// The new bridge's name
        bridge: String,
        /// Columns of the bridge, such as fail_mode=secure or other_config:hwaddr=02:00:00:00:00:01
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        settings: Vec<String>,
        /// Do nothing if the bridge exists
        #[arg(long)]
        may_exist: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a bridge with its ports
    DelBr {
        /// The bridge's name
        bridge: String,
        /// Do nothing if there is no such bridge
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Add a port to a bridge
    AddPort {
        /// The bridge's name
        bridge: String,
        /// A device of the host, or the name for a new one
        port: String,
        /// Columns of the port or its interface, such as tag=10, type=geneve or options:key=flow
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        settings: Vec<String>,
        /// Do nothing if the bridge has the port
        #[arg(long)]
        may_exist: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a port
    #[command(allow_missing_positional = true)]
    DelPort {
        /// The bridge that the port must be on
        bridge: Option<String>,
        /// The port's name
        port: String,
        /// Do nothing if there is no such port
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Replace a bridge's controllers
    SetController {
        /// The bridge's name
        bridge: String,
        /// Such as tcp:192.0.2.1:6653 or ptcp:6653; none removes them all
        targets: Vec<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Make the switch agree with a configuration file
    Apply {
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        waiting: Waiting,
    },
}

/// Runs `command`, and writes to `out` what the user should know although it succeeded, such as
/// why a new interface could not be opened.
pub fn run(
    command: Command,
    rundir: &RunDir,
    allow_empty: bool,
    out: &mut impl Write,
) -> Result<()> {
    let warnings = match command {
        Command::AddBr { bridge, settings, may_exist, waiting } => {
            commit(rundir, waiting, |edit| edit.add_bridge(&bridge, &settings, may_exist))
        }
        Command::DelBr { bridge, if_exists, waiting } => {
            commit(rundir, waiting, |edit| edit.delete_bridge(&bridge, if_exists))
        }
        Command::AddPort { bridge, port, settings, may_exist, waiting } => {
            commit(rundir, waiting, |edit| edit.add_port(&bridge, &port, &settings, may_exist))
        }
        Command::DelPort { bridge, port, if_exists, waiting } => {
            commit(rundir, waiting, |edit| edit.delete_port(bridge.as_deref(), &port, if_exists))
        }
        Command::SetController { bridge, targets, waiting } => {
            commit(rundir, waiting, |edit| edit.set_controllers(&bridge, &targets))
        }
        Command::Apply { file, waiting } => {
            let file = read(&file, allow_empty)?;
            commit(rundir, waiting, |edit| edit.apply(&file))
        }
    }?;
    warnings.iter().try_for_each(|warning| Ok(writeln!(out, "warning: {warning}")?))
}
