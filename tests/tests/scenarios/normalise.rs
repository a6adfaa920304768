//! Removing from the tools' output what users cannot rely on.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;

/// Patterns and their replacements, which apply in this order.
const REWRITES: [(&str, &str); 5] = [
    (r" \(xid=0x[0-9a-f]+\)", ""),
    (r"\b(duration[=:]?[0-9.]+s|(idle|hard)_age=\d+),? ?", ""),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
    // Log lines, the headings of a dump in several parts, barriers and continuation state.
    (r"(?m)^(\d{4}-\S+Z\||(NX|OFP)ST_FLOW reply|OFPT_BARRIER_REPLY| continuation\.).*\n", ""),
    // What the monitor itself sent.
    (r"(?m)^send: .*\n(([^A-Z].*|.*decode error.*)\n)*", ""),
];

/// A regular expression that is compiled once.
macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| compile($pattern));
        &*REGEX
    }};
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// The lines to compare.
pub fn normalise(text: &str) -> Vec<String> {
    static COMPILED: LazyLock<[(Regex, &str); REWRITES.len()]> =
        LazyLock::new(|| REWRITES.map(|(pattern, replacement)| (compile(pattern), replacement)));
    let text = COMPILED.iter().fold(text.to_owned(), |text, (pattern, replacement)| {
        pattern.replace_all(&text, *replacement).into_owned()
    });
    let text = without_quoted_requests(&text);
    let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let mut lines: Vec<_> = lines.map(str::to_owned).collect();
    for dump in lines.chunk_by_mut(|one, next| is_unordered(one) && is_unordered(next)) {
        dump.sort_by_cached_key(|line| place_in_dump(line));
    }
    lines
}

/// An error quotes its request. Nothing marks where that ends, so only errors are kept after one.
fn without_quoted_requests(text: &str) -> String {
    let mut has_failed = false;
    let kept = text.split_inclusive('\n').filter(|line| {
        let is_error = line.starts_with("OFPT_ERROR");
        has_failed |= is_error;
        is_error || !has_failed || !line.ends_with('\n')
    });
    regex!(r"(?m)^(Error \w+) for: .*(\n .*)*").replace_all(&kept.collect::<String>(), "$1").into()
}

/// Whether the line is a flow, a group or a connection.
fn is_unordered(line: &str) -> bool {
    ["actions=", "group_id=", "orig=("].iter().any(|mark| line.contains(mark))
}

/// By table or group, then by falling priority, then by the text without its counters.
fn place_in_dump(line: &str) -> (u64, Reverse<u64>, String) {
    let head = line.split("actions=").next().unwrap_or_default();
    let number = |name: &str| {
        let settings = regex!(r"\b(table|group_id|priority)=(\d+)").captures_iter(head);
        settings.filter(|it| &it[1] == name).last()?[2].parse().ok()
    };
    (
        number("table").or_else(|| number("group_id")).unwrap_or(0),
        Reverse(number("priority").unwrap_or(32768)),
        regex!(r"n_\w+=\d+").replace_all(line, "").into(),
    )
}
