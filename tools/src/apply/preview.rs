//! `apply --dry-run`.

use std::io::Write;

use anstyle::Style;
use anyhow::Result;
use vswitch_config::{ConfigFile, DATABASE};

use crate::daemon;
use crate::ofctl::{self, Context, Drift};
use crate::output::{BAD, GOOD, paint, print_diagnostic, print_json, printable};

/// Prints what applying a file would change, and returns whether there is anything.
pub fn print(file: &ConfigFile, context: &Context, out: &mut impl Write) -> Result<bool> {
    let db = daemon::database(&context.rundir)?.snapshot(DATABASE)?;
    let mut preview = file.preview(&db)?;
    for flows in file.flows() {
        let number = |name: &str| {
            db.find("Interface", "name", name)?.get("ofport").as_integer()?.try_into().ok()
        };
        let exists = db.find("Bridge", "name", &flows.bridge).is_some();
        let Drift { old, new } = ofctl::drift(flows, &flows.names(number), exists, context)?;
        preview.add_flows(&flows.bridge, old, new);
    }
    preview.warnings.iter().for_each(|warning| print_diagnostic(&format!("warning: {warning}")));
    if context.json {
        print_json(&preview.differences, out)?;
    }
    let text: String =
        preview.differences.iter().filter(|_| !context.json).map(ToString::to_string).collect();
    for line in printable(&text).lines() {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            _ => Style::new(),
        };
        writeln!(out, "{}", paint(style, line))?;
    }
    Ok(!preview.differences.is_empty())
}
