//! The desired state: reading a file, what it would change, and the file for a running host.

use std::io::{self, Write};
use std::path::Path;

use anstyle::Style;
use anyhow::Result;
use vswitch_config::{ConfigFile, DATABASE, Export, RunDir};

use crate::daemon;
use crate::output::{BAD, GOOD, paint, print_diagnostic, print_json};

/// The file at `path`, or for `-` standard input.
pub(crate) fn read(path: &Path, allow_empty: bool) -> Result<ConfigFile> {
    let file = match path == Path::new("-") {
        true => ConfigFile::read(Path::new("standard input"), io::stdin()),
        false => ConfigFile::load(path),
    }?;
    Ok(if allow_empty { file } else { file.refuse_empty()? })
}

/// Prints what applying a file would change.
pub(crate) fn preview(
    file: &ConfigFile,
    rundir: &RunDir,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let preview = file.preview(&daemon::database(rundir)?.snapshot(DATABASE)?)?;
    preview.warnings.iter().for_each(|warning| print_diagnostic(&format!("warning: {warning}")));
    if json {
        return print_json(&preview.differences, out);
    }
    let text: String = preview.differences.iter().map(ToString::to_string).collect();
    for line in text.lines() {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            _ => Style::new(),
        };
        writeln!(out, "{}", paint(style, line))?;
    }
    Ok(())
}

pub(crate) fn export(rundir: &RunDir, json: bool, out: &mut impl Write) -> Result<()> {
    let export = Export::of(&daemon::database(rundir)?.snapshot(DATABASE)?);
    export
        .omissions()
        .iter()
        .for_each(|omission| print_diagnostic(&format!("warning: {omission}")));
    if json { print_json(&export, out) } else { Ok(write!(out, "{export}")?) }
}
