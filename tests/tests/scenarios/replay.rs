//! Running a whole file, to compare its results or to record them.

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::diff::diff;
use crate::parse::{Step, parse};
use crate::session::{Session, Subject};

/// Fails with a report of every step whose results differ from those in the file.
pub fn compare(path: &Path, subject: Subject) -> Result<()> {
    let mut report = Vec::new();
    let outcome = replay(path, subject, |step, actual| {
        if actual != step.expected {
            let (place, title) = (format!("{}:{}", path.display(), step.line), title(step));
            let lines = diff(&step.expected, &actual);
            report.push(format!("{place}: {title}  (- expected, + actual)\n{lines}"));
        }
    });
    report.extend(outcome.err().map(|error| format!("{error:#}")));
    ensure!(report.is_empty(), "{}", report.join("\n"));
    Ok(())
}

/// Replaces the file's results with those of stock Open vSwitch, if every step can be carried out.
pub fn record(path: &Path) -> Result<()> {
    let mut text = String::new();
    replay(path, Subject::Stock, |step, actual| {
        text.extend(step.source.iter().map(|line| format!("{line}\n")));
        text.extend(actual.iter().map(|line| format!("  {line}\n")));
    })?;
    fs::write(path, text).with_context(|| path.display().to_string())
}

fn replay(
    path: &Path,
    subject: Subject,
    mut observe: impl FnMut(&Step, Vec<String>),
) -> Result<()> {
    let read = || parse(&fs::read_to_string(path)?);
    let steps = read().with_context(|| path.display().to_string())?;
    let mut line = 1;
    // The harness panics, and shows its logs, when a daemon dies. Earlier differences still count.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut session = Session::start(subject, path.parent().expect("a file is in a folder"));
        for step in &steps {
            line = step.line;
            observe(step, session.perform(&step.action)?);
        }
        Ok(())
    }));
    let outcome = outcome.unwrap_or_else(|panic| {
        Err(anyhow!("{}", panic.downcast_ref::<String>().map_or("panicked", String::as_str)))
    });
    outcome.with_context(|| format!("{}:{line}", path.display()))
}

/// The step's first line, without its frames.
fn title(step: &Step) -> String {
    let is_frame = |word: &str| word.len() >= 28 && word.bytes().all(|it| it.is_ascii_hexdigit());
    let words = step.title.split(' ').map(|word| if is_frame(word) { "..." } else { word });
    words.collect::<Vec<_>>().join(" ")
}
