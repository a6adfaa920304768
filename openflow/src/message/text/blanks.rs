//! Stray blanks, as in `nw_dst = 10.0.0.1` or in text copied from a web page.
//!
//! A blank separates pairs, so `controller: 2` is already two actions to `ovs-ofctl`. Blanks are
//! therefore closed up only in a line that means nothing as it stands.

use crate::text::{ParseError, Parsed};

/// Marks that need something on both sides.
const JOINERS: [&str; 3] = ["=", "->", "/"];

/// Parses `line` as it stands or, failing that, without its stray blanks.
pub(super) fn parse_tolerating_blanks<T>(
    line: &str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> Parsed<T> {
    parse(line).or_else(|first| {
        let (tidy, places) = normalize_blanks(line);
        // As a match to delete, an empty line would select every flow.
        if tidy == line || tidy.is_empty() {
            return Err(first);
        }
        parse(&tidy).map_err(|second| {
            // Report the error of the attempt that got further.
            let offset = places.get(second.offset).copied().unwrap_or(line.len());
            if offset >= first.offset { ParseError { offset, ..second } } else { first }
        })
    })
}

fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{200b}' | '\u{feff}')
}

/// The line with plain blanks, and only between pairs; and where each of its bytes came from.
fn normalize_blanks(line: &str) -> (String, Vec<usize>) {
    let (mut tidy, mut places) = (String::new(), Vec::new());
    let (mut quoted, mut blank) = (false, None);
    for (at, letter) in line.char_indices() {
        if !quoted && is_blank(letter) {
            blank.get_or_insert(at);
            continue;
        }
        if let Some(blank) = blank.take().filter(|_| !belong_together(&tidy, &line[at..])) {
            tidy.push(' ');
            places.push(blank);
        }
        quoted ^= letter == '"';
        tidy.push(letter);
        places.resize(tidy.len(), at);
    }
    (tidy, places)
}

fn belong_together(before: &str, after: &str) -> bool {
    // An IPv6 address can end in two colons.
    let lacks_value = before.ends_with(':') && !before.ends_with("::");
    let is_joined = JOINERS.iter().any(|mark| before.ends_with(mark) || after.starts_with(mark));
    lacks_value || is_joined || after.starts_with('(')
}
