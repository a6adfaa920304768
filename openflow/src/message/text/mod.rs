//! Flows, groups, meters and ports in the text of `ovs-ofctl`.

mod blanks;
mod file;
mod flow;
mod group;
mod message;
mod meter;
mod port;
mod tlv;

use std::fmt;
use std::time::Duration;

pub use file::{FileError, Numbered, parse_file, parse_flow_file, parse_group_file};
pub use flow::{parse_addition, parse_filter, parse_flow};
pub use group::{GroupCommand, parse_group, parse_group_id};
pub use meter::{parse_meter, parse_meter_id};
pub use tlv::{display_tlv_table, parse_tlv_map};

use crate::text::Span;

/// The value that `table` gives the name `word`.
fn lookup<T: Copy>(table: &[(&str, T)], word: Span) -> Option<T> {
    table.iter().find(|(name, _)| word.is(name)).map(|&(_, value)| value)
}

/// The command that a line of a file may begin with, and the rest of the line.
fn leading_command<'a, T: Copy>(line: Span<'a>, commands: &[(&str, T)]) -> (Option<T>, Span<'a>) {
    let line = line.trim();
    let end = line.find([' ', '\t', ',']).unwrap_or(line.len());
    match lookup(commands, line.slice(..end)) {
        Some(command) => (Some(command), line.slice(end..)),
        None => (None, line),
    }
}

/// Seconds with three decimals, or with as many as it takes, or with none.
fn seconds(duration: Duration) -> impl fmt::Display {
    fmt::from_fn(move |out| match (duration.as_secs(), duration.subsec_nanos()) {
        (whole, 0) => write!(out, "{whole}s"),
        (whole, nanos) if nanos % 1_000_000 == 0 => {
            write!(out, "{whole}.{:03}s", nanos / 1_000_000)
        }
        (whole, nanos) => write!(out, "{whole}.{}s", format!("{nanos:09}").trim_end_matches('0')),
    })
}
