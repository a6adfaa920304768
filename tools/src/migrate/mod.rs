//! `migrate`: moving a host from Open vSwitch to vswitch, or back.
//!
//! Everything is read first. Then one switch stops, and the other is [set up](set_up) from what was
//! read. If that fails, the first is set up again in just the same way.

mod inventory;
mod obstacles;
mod service;
mod set_up;
mod trial;

use std::fmt::Write as _;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Serialize;

use self::inventory::{BridgeSummary, Inventory};
use self::service::Service;
use self::set_up::set_up;
use crate::ofctl::Context;
use crate::output::{BAD, GOOD, HEADING, paint, plain, print_json};
use crate::signals::outlast_signals;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Move from vswitch to Open vSwitch
    #[arg(long)]
    back: bool,
    /// Move although some settings or ports would not carry over
    #[arg(long)]
    force: bool,
    /// Go back unless the host's gateway answers within this time; 0 does not ask it
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    gateway_timeout: u32,
}

#[derive(Serialize)]
struct Report {
    from: &'static str,
    to: &'static str,
    bridges: Vec<BridgeSummary>,
    addresses: usize,
    routes: usize,
    /// What forbids the move.
    obstacles: Vec<String>,
    /// What `--force` accepts.
    losses: Vec<String>,
    notes: Vec<String>,
    moved: bool,
}

pub fn run(options: &Options, context: &Context, out: &mut impl Write) -> Result<ExitCode> {
    let (openflow, to) = (
        &Context::plain(&context.rundir),
        if options.back { Service::Ovs } else { Service::Vswitch },
    );
    let from = to.other();
    ensure!(nix::unistd::geteuid().is_root(), "migrate needs root");
    let _only_one = service::lock()?;
    let inventory = Inventory::take(from, openflow)?;
    let mut report = Report {
        from: from.name(),
        to: to.name(),
        bridges: inventory.summaries(),
        addresses: inventory.addressing.addresses.len(),
        routes: inventory.addressing.routes.len(),
        obstacles: obstacles::forbidding(&inventory, to)?,
        losses: obstacles::losses(&inventory, to),
        notes: obstacles::notes(&inventory, to),
        moved: false,
    };
    if !context.json {
        report.print(out)?;
        out.flush()?;
    }
    let outcome = match (report.obstacles.is_empty(), report.losses.is_empty() || options.force) {
        (false, _) => Err(anyhow::anyhow!("nothing was moved; remove the obstacles first")),
        (_, false) => Err(anyhow::anyhow!("nothing was moved; to accept the losses, add --force")),
        _ if context.dry_run => Ok(()),
        _ => move_host(to, options, openflow).map(|()| report.moved = true),
    };
    if context.json {
        print_json(&report, out)?;
    } else if outcome.is_ok() {
        let verdict = if report.moved { "now runs" } else { "can move to" };
        writeln!(out, "{}", paint(GOOD, format!("The host {verdict} {}.", to.name())))?;
    }
    out.flush()?;
    outcome.map(|()| ExitCode::SUCCESS)
}

fn move_host(to: Service, options: &Options, context: &Context) -> Result<()> {
    outlast_signals()?;
    // Again, since controllers have had the time of the trial to change things.
    let (from, inventory) = (to.other(), &Inventory::take(to.other(), context)?);
    let copies = inventory.keep_copies()?;
    let patience =
        Some(Duration::from_secs(options.gateway_timeout.into())).filter(|it| !it.is_zero());
    let moved =
        from.stop(context).and_then(|()| set_up(to, inventory, context, Err)).and_then(|()| {
            patience.map_or(Ok(()), |patience| inventory.addressing.await_network(patience))?;
            to.enable()
        });
    let Err(error) = moved else { return Ok(()) };
    // There is no further way back, so a port that has gone meanwhile must not stop this.
    let mut gaps = String::new();
    let tolerate = |gap| Ok(write!(gaps, "\nbut {gap:#}")?);
    let returned = to
        .stop(context)
        .and_then(|()| set_up(from, inventory, context, tolerate))
        .and_then(|()| from.enable());
    returned.with_context(|| {
        let (name, copies) = (from.name(), copies.display());
        format!("{error:#}\nthe database and the flows are in {copies}\nthe host could not go back to {name}")
    })?;
    bail!("{error:#}\nthe host has gone back to {}{gaps}", from.name())
}

impl Report {
    fn print(&self, out: &mut impl Write) -> Result<()> {
        writeln!(out, "{}", paint(HEADING, format!("To move from {} to {}:", self.from, self.to)))?;
        for BridgeSummary { name, ports, flows, groups, meters, tlv_maps } in &self.bridges {
            let counts = [
                (*ports, "port"),
                (*flows, "flow"),
                (*groups, "group"),
                (*meters, "meter"),
                (*tlv_maps, "TLV map"),
            ];
            writeln!(out, "  bridge {}: {}", plain(name), counts.map(counted).join(", "))?;
        }
        let counts = [(self.addresses, "address"), (self.routes, "route")];
        writeln!(out, "  internal ports: {}", counts.map(counted).join(", "))?;

        let lists = [
            (BAD, "Obstacles:", &self.obstacles),
            (BAD, "Would not carry over:", &self.losses),
            (HEADING, "Notes:", &self.notes),
        ];
        for (style, title, lines) in lists.into_iter().filter(|list| !list.2.is_empty()) {
            writeln!(out, "{}", paint(style, title))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", plain(line)))?;
        }
        Ok(())
    }
}

fn counted((count, noun): (usize, &str)) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}
