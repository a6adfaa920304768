//! Command-line tools for vswitch.

pub mod cli;
pub mod cni;
mod daemon;
mod diagnose;
mod ofctl;
mod output;
mod progress;
pub mod vsctl;

/// `text` with its control characters spelled out, so that it cannot drive a terminal.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            safe.extend(letter.escape_default());
        } else {
            safe.push(letter);
        }
    }
    safe
}
