//! Showing how a step's results differ from those expected.

use similar::{Algorithm, DiffTag, capture_diff_slices, group_diff_ops};

/// Unchanged lines to show on each side of a change.
const CONTEXT: usize = 3;

pub fn diff(expected: &[String], actual: &[String]) -> String {
    let changes = capture_diff_slices(Algorithm::Myers, expected, actual);
    let hunks = group_diff_ops(changes, CONTEXT).into_iter().map(|hunk| {
        let mut text = String::new();
        for (tag, old, new) in hunk.iter().map(|change| change.as_tag_tuple()) {
            let (old, new) = (&expected[old], &actual[new]);
            if tag == DiffTag::Equal {
                text.extend(old.iter().map(|line| format!("    {line}\n")));
            } else if old.len() == new.len() {
                text.extend(old.iter().zip(new).map(|(old, new)| changed(old, new)));
            } else {
                text.extend(old.iter().map(|line| format!("  - {line}\n")));
                text.extend(new.iter().map(|line| format!("  + {line}\n")));
            }
        }
        text
    });
    hunks.collect::<Vec<_>>().join("    ...\n")
}

/// Marks the columns that differ, which are hard to find in a frame. If the lengths differ too,
/// the rest has moved, and only the first is marked.
fn changed(old: &str, new: &str) -> String {
    let columns = old.chars().zip(new.chars());
    let mut marks: String = columns.map(|(old, new)| if old == new { ' ' } else { '^' }).collect();
    if old.len() != new.len() {
        marks.truncate(marks.find('^').unwrap_or(marks.len()));
        marks.push('^');
    }
    format!("  - {old}\n  + {new}\n    {}\n", marks.trim_end())
}
