//! `trace`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use vswitch_config::RunDir;
use vswitch_report::trace::{Change, Event, Outcome, Pass, Request, Step, Trace, Verdict};
use vswitch_report::{Flow, command};

use super::ask;
use crate::daemon;
use crate::output::{ACCENT, BAD, FAINT, GOOD, HEADING, origin, paint, plain, print_json};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The bridge by which the packet comes in
    bridge: String,
    /// The packet's fields, such as in_port=eth1,tcp,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_dst=80
    flow: String,
    /// Take the headers from this frame, and only the port and metadata from FLOW
    #[arg(long, value_name = "HEX", conflicts_with_all = ["length", "icmp_id"])]
    packet: Option<String>,
    /// Pad the frame to this length
    #[arg(long, value_name = "BYTES")]
    length: Option<u16>,
    /// The identifier of an ICMP echo, by which conntrack knows it
    #[arg(long, value_name = "ID", default_value_t = 0)]
    icmp_id: u16,
    #[arg(from_global)]
    json: bool,
}

pub fn run(options: Options, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let Options { bridge, flow, packet, length, icmp_id, json } = options;
    let frame = packet.as_deref().map(parse_frame).transpose()?;
    let request = serde_json::to_string(&Request { bridge, flow, frame, length, icmp_id })?;
    let trace: Trace = ask(&mut daemon::control(rundir)?, command::TRACE, Some(request))?;
    if json { print_json(&trace, out) } else { Ok(print(&trace, out)?) }
}

/// Takes the digits as tools print them: with blanks, line ends or colons between them.
fn parse_frame(text: &str) -> Result<Vec<u8>> {
    let digits = text.replace(|letter: char| letter.is_whitespace() || letter == ':', "");
    hex::decode(digits.strip_prefix("0x").unwrap_or(&digits))
        .context("--packet is not a frame in hex")
}

fn print(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{} {}", paint(HEADING, "Packet:"), plain(&trace.packet))?;
    for Pass { number, after, steps } in &trace.passes {
        let title = match after {
            Some((earlier, cause)) => format!("Pass {number}, after {cause} in pass {earlier}"),
            None => format!("Pass {number}"),
        };
        writeln!(out, "\n{}", paint(HEADING, title))?;
        steps.iter().try_for_each(|step| print_step(step, out))?;
    }
    writeln!(out)?;
    if trace.truncated {
        writeln!(out, "{}", paint(BAD, "The way is too long to show; the rest is left out."))?;
    }
    let is_placed = |it: &Verdict| matches!(it.fate, Outcome::Drop { place: Some(_), .. });
    if !trace.verdicts.iter().all(is_placed) {
        print_last_flow(trace, out)?;
    }
    trace.verdicts.iter().try_for_each(|verdict| print_verdict(verdict, out))
}

fn print_last_flow(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let mut steps = trace.passes.iter().flat_map(|pass| &pass.steps).rev();
    let last = steps.find_map(|step| match &step.event {
        Event::Lookup { table, flow: Some(flow) } => Some((table, flow)),
        _ => None,
    });
    let Some((table, flow @ Flow { origin: Some(added), .. })) = last else { return Ok(()) };
    let place = plain(format!("table {table}: {}", flow.heading()));
    writeln!(out, "{} {place}\n  {}", paint(HEADING, "Last flow:"), origin(added))
}

fn print_step(Step { depth, event }: &Step, out: &mut impl Write) -> io::Result<()> {
    let indent = " ".repeat(2 + 4 * depth);
    match event {
        Event::Bridge { name } => {
            writeln!(out, "{indent}{}", paint(HEADING, format!("bridge {}", plain(name))))
        }
        Event::Lookup { table, flow } => {
            write!(out, "{indent}{}: ", paint(ACCENT, format!("table {}", plain(table))))?;
            match flow {
                None => writeln!(out, "{}", paint(BAD, "no match")),
                Some(flow) if flow.actions == "drop" => {
                    writeln!(out, "{}\n{indent}  {}", plain(flow.heading()), paint(BAD, "drop"))
                }
                Some(flow) => writeln!(out, "{}", plain(flow.heading())),
            }
        }
        Event::Action { action, changes, connection } => {
            writeln!(out, "{indent}  {}", plain(action))?;
            print_changes(changes, &format!("{indent}    "), out)?;
            let Some(connection) = connection else { return Ok(()) };
            writeln!(out, "{indent}    {}", paint(FAINT, format!("connection: {connection}")))
        }
        Event::Remark { text } => writeln!(out, "{indent}    {}", paint(FAINT, plain(text))),
    }
}

fn print_changes(changes: &[Change], indent: &str, out: &mut impl Write) -> io::Result<()> {
    changes.iter().try_for_each(|Change { field, from, to }| {
        writeln!(out, "{indent}{}", paint(FAINT, format!("{field}: {from} -> {to}")))
    })
}

fn print_verdict(verdict: &Verdict, out: &mut impl Write) -> io::Result<()> {
    let (style, text) = match &verdict.fate {
        Outcome::Output { port, up: true } => (GOOD, format!("output to {port}")),
        Outcome::Output { port, up: false } => (BAD, format!("output to {port}, which is down")),
        Outcome::Tunnel { port, remote, key } => {
            (GOOD, format!("output to {port}, tunnelled to {remote} with key {key}"))
        }
        Outcome::Controller => (ACCENT, "sent to the controller".into()),
        Outcome::Kept { why } => (ACCENT, format!("kept {why}")),
        Outcome::Drop { reason, .. } => (BAD, format!("dropped as {reason}")),
    };
    writeln!(out, "{} {}", paint(HEADING, "Verdict:"), paint(style, plain(text)))?;
    match &verdict.fate {
        Outcome::Drop { meaning, place, .. } => {
            writeln!(out, "  {meaning}")?;
            let Some(place) = place else { return Ok(()) };
            writeln!(out, "  in {}", plain(place))?;
            let added = place.flow.as_ref().and_then(|flow| flow.origin.as_ref());
            added.iter().try_for_each(|added| writeln!(out, "  {}", origin(added)))
        }
        _ => {
            print_changes(&verdict.changes, "  ", out)?;
            verdict.meters.iter().try_for_each(|id| writeln!(out, "  unless it exceeds meter {id}"))
        }
    }
}
