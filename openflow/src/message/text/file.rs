//! Files of flows or groups, as people have them: commented, or pasted from a dump.

use super::{parse_flow, parse_group};
use crate::message::{FlowMod, GroupMod};
use crate::text::{Names, ParseError, Parsed};

/// What a line says, and the line's number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Numbered<T> {
    pub line: usize,
    pub value: T,
}

/// A fault and its place. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct FileError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl FileError {
    /// Places an error that came from parsing `text`, the line with the number `line`.
    pub fn new(line: usize, text: &str, error: ParseError) -> Self {
        let before = text.char_indices().take_while(|&(at, _)| at < error.offset);
        Self { line, column: before.count() + 1, message: error.message }
    }
}

/// Flows to add, or lines that begin with another command, such as `delete_strict`.
pub fn parse_flow_file(text: &str, names: &Names) -> Result<Vec<Numbered<FlowMod>>, FileError> {
    parse_file(text, |line| parse_flow(line, None, names))
}

/// Groups to add, or lines that begin with another command, such as `insert_bucket`.
pub fn parse_group_file(text: &str, names: &Names) -> Result<Vec<Numbered<GroupMod>>, FileError> {
    parse_file(text, |line| parse_group(line, None, names))
}

/// Parses each line that says something, and stops at the first fault.
pub fn parse_file<T>(
    text: &str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> Result<Vec<Numbered<T>>, FileError> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined have a byte-order mark each.
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}'));
    let numbered = lines.map(without_comment).zip(1..);
    let parse = |(text, line)| match parse(text) {
        Ok(value) => Ok(Numbered { line, value }),
        Err(error) => Err(FileError::new(line, text, error)),
    };
    numbered.filter(|(text, _)| !text.trim().is_empty() && !is_heading(text)).map(parse).collect()
}

/// A `#` in a quoted name is part of the name.
fn without_comment(line: &str) -> &str {
    let mut quoted = false;
    let comment = line.bytes().position(|byte| {
        quoted ^= byte == b'"';
        byte == b'#' && !quoted
    });
    &line[..comment.unwrap_or(line.len())]
}

/// Such as `OFPST_FLOW reply (OF1.3) (xid=0x2):`, which a long dump repeats.
fn is_heading(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let kinds = ["NXST_FLOW", "OFPST_FLOW", "NXST_GROUP_DESC", "OFPST_GROUP_DESC"];
    words.next().is_some_and(|word| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(word)))
        && words.next().is_some_and(|word| word.eq_ignore_ascii_case("reply"))
        && words.all(|word| word.starts_with('(') || word.eq_ignore_ascii_case("flags=[more]"))
}
