//! How results look: JSON for programs, and for a terminal colour and escaped control characters.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use vswitch_report::history::Origin;

pub const HEADING: Style = Style::new().bold();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const FAINT: Style = Style::new().dimmed();

/// `text` in `style` if standard output is a terminal and `NO_COLOR` is not set, else as it is.
pub fn paint(style: Style, text: impl Display) -> impl Display {
    static COLOURED: LazyLock<bool> = LazyLock::new(|| {
        io::stdout().is_terminal() && AutoStream::choice(&io::stdout()) != ColorChoice::Never
    });
    let style = if *COLOURED { style } else { Style::new() };
    fmt::from_fn(move |out| {
        write!(out, "{style}")?;
        text.fmt(out)?;
        write!(out, "{style:#}")
    })
}

pub fn print_json(value: &impl Serialize, out: &mut impl Write) -> Result<()> {
    write_json(&serde_json::to_string_pretty(value)?, out)
}

/// For a stream of values.
pub fn print_json_line(value: &impl Serialize, out: &mut impl Write) -> Result<()> {
    write_json(&serde_json::to_string(value)?, out)
}

fn write_json(text: &str, out: &mut impl Write) -> Result<()> {
    // JSON leaves DEL and the C1 controls as they are, but a terminal obeys them.
    let is_raw = |letter: char| letter.is_control() && letter != '\n';
    let mut written = 0;
    for (at, raw) in text.char_indices().filter(|&(_, letter)| is_raw(letter)) {
        write!(out, "{}\\u{:04x}", &text[written..at], u32::from(raw))?;
        written = at + raw.len_utf8();
    }
    Ok(writeln!(out, "{}", &text[written..])?)
}

/// `text` with its control characters spelled out, so that it cannot drive a terminal.
pub fn printable(text: &str) -> String {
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

/// Text that holds users' names, made fit to be one line of a terminal.
pub fn plain(text: impl ToString) -> String {
    printable(&text.to_string()).replace('\n', "\\n").replace('\t', "\\t")
}

/// What the user should know of a command that succeeds.
pub fn print_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| _ = writeln!(io::stderr(), "warning: {}", plain(warning)));
}

/// In the host's time zone.
pub fn local_time(time: Timestamp) -> impl Display {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Who made a flow, and when.
pub fn origin(Origin { time, client }: &Origin) -> String {
    format!("added {} by {}", local_time(*time), plain(client))
}

/// Writes to standard error, under the tool's name.
pub fn print_diagnostic(message: &str) {
    for line in printable(message).lines() {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "vswitchctl: {line}");
    }
}
