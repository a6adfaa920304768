//! The text that a command was given: an argument, a file or standard input.

use std::fs::File;
use std::io::{self, Read};

use anstream::adapter::strip_str;
use anyhow::{Context, Result, anyhow, ensure};
use vswitch_openflow::message::text::{self, FileError, Numbered};
use vswitch_openflow::text::{Names, ParseError};

use super::switch::Switch;
use crate::progress;

/// Millions of flows, but not an endless stream.
const MAX_FILE_LEN: u64 = 1 << 30;

pub struct Input {
    /// `None` for an argument.
    file: Option<String>,
    text: String,
}

impl Input {
    /// The line number of a change that is implied, and has no line of its own.
    pub const NO_LINE: usize = 0;

    /// The argument itself, or for `-` standard input.
    pub fn argument(text: String) -> Result<Self> {
        if text == "-" { Self::file("-") } else { Ok(Self { file: None, text }) }
    }

    /// Text that has been read from `file`.
    pub fn of(file: String, text: String) -> Self {
        Self { file: Some(file), text }
    }

    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub fn file(path: &str) -> Result<Self> {
        let (name, text) = match path {
            "-" => ("standard input", read(io::stdin())),
            _ => (path, File::open(path).map_err(Into::into).and_then(read)),
        };
        Ok(Self {
            text: text.with_context(|| format!("cannot read {name}"))?,
            file: Some(name.into()),
        })
    }

    /// `names_from` is the switch whose names the text may use.
    pub fn parse<T>(
        &self,
        names_from: Option<&Switch>,
        parse: impl Fn(&str, &Names) -> Result<T, ParseError>,
    ) -> Result<Vec<Numbered<T>>> {
        let parse_all = |names: &Names| {
            let Some(file) = &self.file else {
                let value = parse(&self.text, names).map_err(|it| in_argument(&self.text, it))?;
                return Ok(vec![Numbered { line: 1, value }]);
            };
            let bar = progress::bar("reading", self.text.len());
            let parsed = text::parse_file(&self.text, |line| {
                bar.inc(line.len() as u64 + 1);
                parse(line, names)
            });
            parsed.map_err(|error| anyhow!("{file}:{error}"))
        };
        names_from.map_or_else(|| parse_all(&Names::default()), |switch| switch.parse(parse_all)?)
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// What to put before a message about `line`.
    pub fn place(&self, line: usize) -> String {
        let file = self.file.as_ref().filter(|_| line != Self::NO_LINE);
        file.map(|file| format!("{file}:{line}: ")).unwrap_or_default()
    }
}

pub fn parse_argument<T>(
    switch: &Switch,
    text: &str,
    parse: impl Fn(&str, &Names) -> Result<T, ParseError>,
) -> Result<T> {
    switch.parse(|names| parse(text, names))?.map_err(|error| in_argument(text, error))
}

/// The same for text that can have no names in it.
pub fn parse_nameless<T>(text: &str, parse: fn(&str) -> Result<T, ParseError>) -> Result<T> {
    parse(text).map_err(|error| in_argument(text, error))
}

fn in_argument(text: &str, error: ParseError) -> anyhow::Error {
    let FileError { column, message, .. } = FileError::new(1, text, error);
    anyhow!("column {column}: {message}")
}

fn read(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_LEN, "it is larger than the limit of 1 GiB");
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // A dump can be saved with its colours.
    Ok(if text.contains('\x1b') { strip_str(&text).to_string() } else { text.into_owned() })
}
