//! `history`.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use vswitch_config::RunDir;
use vswitch_report::command;
use vswitch_report::history::{Change, History, Subject, Verb};

use super::{ask, stop_on_request};
use crate::daemon;
use crate::output::{ACCENT, BAD, FAINT, GOOD, local_time, paint, plain};
use crate::output::{print_diagnostic, print_json, print_json_line};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Only the changes that mention all of these, such as a bridge, a port or an address
    words: Vec<String>,
    /// Only the changes to these
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Only the changes by a client, such as ovs-ofctl, 'pid 712' or 192.0.2.1
    #[arg(long)]
    client: Option<String>,
    /// Only the changes since a time, such as 10m, 2h, 14:30 or '2026-03-01 14:30'
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only so many of the latest
    #[arg(short = 'n', long, value_name = "COUNT")]
    last: Option<usize>,
    /// Go on printing changes as they are made; with --json, each on a line
    #[arg(short, long)]
    pub follow: bool,
    #[arg(from_global)]
    json: bool,
    #[arg(from_global)]
    timeout: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Kind {
    #[value(alias = "flows")]
    Flow,
    #[value(alias = "groups")]
    Group,
    #[value(alias = "meters")]
    Meter,
    #[value(alias = "db")]
    Database,
}

impl Kind {
    fn of(subject: Subject) -> (Self, &'static str) {
        match subject {
            Subject::Flow => (Self::Flow, "flow"),
            Subject::Group => (Self::Group, "group"),
            Subject::Meter => (Self::Meter, "meter"),
            Subject::Database => (Self::Database, "row"),
        }
    }
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let now = ZonedDateTime::now();
    let on_date = || text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system());
    let today = || now.with().time(text.parse()?).build();
    // A span could be read from 14:30:00 too.
    let ago = || now.checked_sub(text.parse::<Span>()?.abs());
    let local = || on_date().or_else(|_| today()).or_else(|_| ago()).map(|it| it.timestamp());
    text.parse().or_else(|_| local()).or(Err("expected such as 10m, 14:30 or '2026-03-01 14:30'"))
}

pub fn run(options: &Options, rundir: &RunDir, out: &mut impl Write) -> Result<()> {
    let (daemon, mut seen) = (&mut daemon::control(rundir)?, 0);
    let mut next = || {
        let History { mut changes, forgotten } =
            ask(daemon, command::HISTORY, Some(seen.to_string()))?;
        seen = changes.last().map_or(seen, |change| change.number);
        changes.retain(|change| options.selects(change));
        anyhow::Ok((changes, forgotten))
    };
    let (all, forgotten) = next()?;
    let changes = &all[all.len().saturating_sub(options.last.unwrap_or(usize::MAX))..];
    if forgotten > 0 && options.last.is_none() {
        print_diagnostic(&format!("{forgotten} older changes are no longer kept"));
    }
    if all.is_empty() && !options.follow && !options.json {
        print_diagnostic("no such change since the daemon was last started, reloaded or upgraded");
    }
    if options.json && !options.follow {
        return print_json(&changes, out);
    }
    options.print(changes, out)?;
    let (stop, stopped) = mpsc::channel();
    if options.follow {
        stop_on_request(&stop, options.timeout, || ())?;
    }
    while options.follow && stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let (changes, forgotten) = next()?;
        if forgotten > 0 {
            print_diagnostic(&format!("{forgotten} changes came too fast to be shown"));
        }
        options.print(&changes, out)?;
    }
    Ok(())
}

impl Options {
    fn selects(&self, change: &Change) -> bool {
        let Change { origin, subject, bridge, verb, what, note, .. } = change;
        let texts = [bridge.as_deref(), Some(name(*verb)), Some(what), note.as_deref()];
        (self.kind.is_empty() || self.kind.contains(&Kind::of(*subject).0))
            && self.since.is_none_or(|since| origin.time >= since)
            && self.client.iter().all(|client| mentions(&origin.client, client))
            && self.words.iter().all(|word| texts.iter().flatten().any(|it| mentions(it, word)))
    }

    fn print(&self, changes: &[Change], out: &mut impl Write) -> Result<()> {
        for change in changes {
            if self.json {
                print_json_line(change, out)?;
                continue;
            }
            let Change { origin, subject, bridge, verb, what, note, .. } = change;
            let style = match verb {
                Verb::Added => GOOD,
                Verb::Modified => ACCENT,
                Verb::Deleted => BAD,
            };
            let (time, client) = (local_time(origin.time), plain(&origin.client));
            write!(out, "{} {client}: ", paint(FAINT, time))?;
            write!(out, "{} {}", paint(style, name(*verb)), Kind::of(*subject).1)?;
            bridge.iter().try_for_each(|bridge| write!(out, " in {}:", plain(bridge)))?;
            write!(out, " {}", plain(what))?;
            note.iter().try_for_each(|note| write!(out, " ({})", plain(note)))?;
            writeln!(out)?;
        }
        Ok(out.flush()?)
    }
}

fn name(verb: Verb) -> &'static str {
    match verb {
        Verb::Added => "added",
        Verb::Modified => "modified",
        Verb::Deleted => "deleted",
    }
}

/// In any letter case, and not as a part of a longer name or number: `eth1` is not in `eth10`.
fn mentions(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_lowercase(), word.to_lowercase());
    let is_joined = |one: &str, next: &str| {
        one.ends_with(char::is_alphanumeric) && next.starts_with(char::is_alphanumeric)
    };
    let mut places =
        text.match_indices(&word).map(|(at, _)| (&text[..at], &text[at + word.len()..]));
    places.any(|(before, after)| !is_joined(before, &word) && !is_joined(&word, after))
}
