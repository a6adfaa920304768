//! The text of a scenario, as a list of steps.

use std::mem;

use anyhow::{Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub enum Action {
    /// A script for bash.
    Shell(String),
    /// The ports are written `NAME=NUMBER`.
    Bridge { name: String, ports: Vec<String> },
    /// The arguments of `ovs-ofctl monitor`.
    Monitor(Vec<String>),
    /// A port, then frames in hex.
    Send(Vec<String>),
    /// The arguments of `time/warp`.
    Warp(Vec<String>),
}

#[derive(Debug)]
pub struct Step {
    pub line: usize,
    /// Its first line.
    pub title: String,
    /// The comments above it and its own lines, which a recording keeps.
    pub source: Vec<String>,
    pub action: Action,
    pub expected: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    let mut pending = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let (verb, argument) = line.split_once(' ').unwrap_or((line, ""));
        if line.is_empty() || line.starts_with('#') {
            pending.push(line.to_owned());
        } else if let (Some(result), Some(step)) = (line.strip_prefix("  "), steps.last_mut()) {
            step.expected.push(result.to_owned());
        } else if let (">", Some(step)) = (verb, steps.last_mut()) {
            step.source.push(line.to_owned());
            step.action.extend(argument);
        } else {
            let Some(action) = Action::new(verb, argument) else {
                bail!("line {number} is not a step: {line:?}");
            };
            pending.push(line.to_owned());
            let (title, source) = (line.to_owned(), mem::take(&mut pending));
            steps.push(Step { line: number, title, source, action, expected: Vec::new() });
        }
    }
    let ends_with_step = !steps.is_empty() && pending.iter().all(String::is_empty);
    ensure!(ends_with_step, "a scenario must end with a step");
    Ok(steps)
}

impl Action {
    fn new(verb: &str, argument: &str) -> Option<Self> {
        let mut words = words(argument);
        Some(match verb {
            "$" => Self::Shell(argument.to_owned()),
            "bridge" => Self::Bridge { name: words.next()?, ports: words.collect() },
            "monitor" => Self::Monitor(words.collect()),
            "send" => Self::Send(words.collect()),
            "warp" => Self::Warp(words.collect()),
            _ => return None,
        })
    }

    /// Adds a continuation line.
    fn extend(&mut self, line: &str) {
        match self {
            Self::Shell(script) => script.extend(["\n", line]),
            Self::Bridge { ports: list, .. }
            | Self::Monitor(list)
            | Self::Send(list)
            | Self::Warp(list) => list.extend(words(line)),
        }
    }
}

/// The words before any comment.
fn words(line: &str) -> impl Iterator<Item = String> {
    line.split('#').next().unwrap_or_default().split_whitespace().map(str::to_owned)
}
