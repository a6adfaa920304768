//! The commands that ask the daemon what it is doing with packets.

use std::io::Write;

use anyhow::Result;
use clap::Subcommand;
use vswitch_config::RunDir;

use crate::daemon;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print the tracked connections
    DumpConntrack {
        /// Only those of one zone
        #[arg(value_name = "zone=N", value_parser = parse_zone)]
        zone: Option<u16>,
    },
    /// Print how many packets were dropped, by reason
    Drops,
}

fn parse_zone(text: &str) -> Result<u16, &'static str> {
    let zone = text.strip_prefix("zone=").and_then(|number| number.parse().ok());
    zone.ok_or("expected zone= and a number from 0 to 65535")
}

pub fn run(command: Command, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    match command {
        Command::DumpConntrack { zone } => daemon::call(
            rundir,
            "dpctl/dump-conntrack",
            zone.map(|zone| format!("zone={zone}")),
            out,
        ),
        Command::Drops => daemon::call(rundir, "dpctl/show-drops", [], out),
    }
}
