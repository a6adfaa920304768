//! Showing on standard error, if that is a terminal, how far a long load has come.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Fewer bytes than this are done before a bar could be read.
const MIN_LEN_FOR_BAR: usize = 1 << 20;

/// A bar for work on `len` bytes. It leaves no trace once dropped.
pub fn bar(doing: &'static str, len: usize) -> ProgressBar {
    start(doing, len, "{msg} [{bar:30}] {percent}% {elapsed}")
}

/// The same for a wait whose end cannot be foreseen.
pub fn spinner(doing: &'static str, len: usize) -> ProgressBar {
    start(doing, len, "{msg} {spinner} {elapsed}")
}

fn start(doing: &'static str, len: usize, template: &str) -> ProgressBar {
    if len < MIN_LEN_FOR_BAR {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(len as u64)
        .with_style(style.progress_chars("=> ").tick_chars("|/-\\ "))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
