//! The pieces from which `ovs-ofctl`'s syntax is made.

mod names;

use std::{
    fmt::{self, Display},
    ops::{Bound, Deref, RangeBounds},
};

pub use names::Names;

use crate::Error;

pub type Parsed<T> = Result<T, ParseError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    /// In bytes from the start of the line.
    pub offset: usize,
    pub message: String,
}

/// A piece of a line that knows its place, so that an error can point to it.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub text: &'a str,
    pub offset: usize,
}

/// `key`, `key=value`, `key:value` or `key(value)`.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub key: Span<'a>,
    pub value: Span<'a>,
}

/// How much of the user's text an error repeats.
const QUOTED_CHARS: usize = 60;

fn is_separator(c: char) -> bool {
    c == ',' || c.is_ascii_whitespace()
}

impl<'a> Span<'a> {
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let skipped = if let Bound::Included(start) = bounds.0 { start } else { 0 };
        Self { text: &self.text[bounds], offset: self.offset + skipped }
    }

    pub fn trim(self) -> Self {
        let rest = self.slice(self.len() - self.trim_start().len()..);
        rest.slice(..rest.trim_end().len())
    }

    pub fn split_once(self, separator: &str) -> Option<(Self, Self)> {
        let at = self.find(separator)?;
        Some((self.slice(..at), self.slice(at + separator.len()..)))
    }

    /// Splits `source->destination`. An error says that `form` was expected.
    pub(crate) fn split_arrow(self, form: &str) -> Parsed<(Self, Self)> {
        self.split_once("->").ok_or_else(|| self.expected(form))
    }

    /// What comes before `separator`, and what comes after if it is there.
    pub fn split_optional(self, separator: &str) -> (Self, Option<Self>) {
        self.split_once(separator).map_or((self, None), |(head, tail)| (head, Some(tail)))
    }

    /// The trimmed pieces between separators.
    pub fn split(self, separator: char) -> impl Iterator<Item = Self> {
        self.text.split(separator).scan(self.offset, move |next, text| {
            let offset = std::mem::replace(next, *next + text.len() + separator.len_utf8());
            Some(Self { text, offset }.trim())
        })
    }

    /// Exactly `N` pieces between commas, as `form` shows them.
    pub fn arguments<const N: usize>(self, form: &str) -> Parsed<[Self; N]> {
        let pieces: Vec<_> = self.split(',').collect();
        pieces.try_into().map_err(|_| self.expected(form))
    }

    /// Pairs, between commas or blanks that are outside parentheses and quotes.
    pub fn pairs(mut self) -> impl Iterator<Item = Pair<'a>> {
        std::iter::from_fn(move || {
            let rest = self.slice(self.find(|c| !is_separator(c))?..);
            let key = rest.slice(..rest.scan(|c| is_separator(c) || ":=(".contains(c)));
            let after_key = rest.slice(key.len()..);
            let value;
            (value, self) = after_key.leading_value();
            Some(Pair { key, value })
        })
    }

    /// Splits what follows a key into its value and the remaining pairs.
    fn leading_value(self) -> (Self, Self) {
        if !self.starts_with([':', '=', '(']) {
            return (self.slice(..0), self);
        }
        let inner = self.slice(1..);
        if self.starts_with('(') {
            let end = inner.scan(|c| c == ')');
            // `key(argument)->field` keeps its arrow in the value.
            if !inner[end..].starts_with(")->") {
                return (inner.slice(..end), inner.slice(inner.len().min(end + 1)..));
            }
        }
        let end = self.scan(is_separator);
        (self.slice(1..end), self.slice(end..))
    }

    /// The index of the first character outside parentheses and quotes that `stops`, or the length.
    fn scan(self, stops: impl Fn(char) -> bool) -> usize {
        let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
        for (at, c) in self.char_indices() {
            match c {
                _ if escaped => escaped = false,
                '\\' if quoted => escaped = true,
                '"' => quoted = !quoted,
                _ if quoted => {}
                _ if depth == 0 && stops(c) => return at,
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        self.len()
    }

    /// Fails at the first parenthesis that has no partner.
    pub fn check_parentheses(mut self) -> Parsed<()> {
        loop {
            let rest = self.slice(self.scan(|c| "()".contains(c))..);
            let Some(inner) = rest.strip_prefix('(').map(|_| rest.slice(1..)) else {
                return if rest.is_empty() { Ok(()) } else { Err(rest.error("unmatched `)`")) };
            };
            let end = inner.scan(|c| c == ')');
            if end == inner.len() {
                return Err(rest.error("this `(` is never closed"));
            }
            self = inner.slice(end + 1..);
        }
    }

    /// Whether this is `keyword`, in any letter case.
    pub fn is(self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword)
    }

    /// The meaning of this keyword, which is a `what`.
    pub fn choose<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Parsed<T> {
        let choice = choices.iter().find(|(name, _)| self.is(name));
        choice.map(|choice| choice.1).ok_or_else(|| self.unknown(what, choices.iter().map(|c| c.0)))
    }

    /// An unsigned number, written as in C.
    pub fn number<T: TryFrom<u128>>(self) -> Parsed<T> {
        let (digits, radix) = match self.hex_digits() {
            Some(digits) => (digits, 16),
            None if self.starts_with('0') => (self.text, 8),
            None => (self.text, 10),
        };
        if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
            return Err(self.expected("a number"));
        }
        let number = u128::from_str_radix(digits, radix).ok().and_then(|n| T::try_from(n).ok());
        let bits = size_of::<T>() * 8;
        number.ok_or_else(|| self.error(format!("{} does not fit {bits} bits", self.quoted())))
    }

    pub(crate) fn hex_digits(self) -> Option<&'a str> {
        self.text.strip_prefix("0x").or_else(|| self.text.strip_prefix("0X"))
    }

    /// Pairs of hexadecimal digits, perhaps with dots between them.
    pub(crate) fn dotted_bytes(self) -> Parsed<Vec<u8>> {
        let groups: Result<Vec<_>, _> = self.text.split('.').map(hex::decode).collect();
        groups.map(|groups| groups.concat()).map_err(|_| self.expected("bytes such as 01.ab.ff"))
    }

    pub fn error(self, message: impl Into<String>) -> ParseError {
        ParseError { offset: self.offset, message: message.into() }
    }

    pub fn expected(self, what: &str) -> ParseError {
        self.error(format!("expected {what}, found {}", self.quoted()))
    }

    /// Says that this is no known `what`, and suggests the nearest of `known`.
    pub fn unknown(self, what: &str, known: impl IntoIterator<Item: ToString>) -> ParseError {
        let hint = self.hint(known);
        self.error(format!("unknown {what} {}{hint}", self.quoted()))
    }

    /// `; did you mean "…"?` with the nearest of `known`, or nothing if none is near.
    pub fn hint(self, known: impl IntoIterator<Item: ToString>) -> String {
        let typed: String = self.chars().take(QUOTED_CHARS).collect();
        let typed = typed.to_lowercase();
        let most = typed.len().div_ceil(3);
        // Each of these takes an edit, and counting them spares working out most distances.
        let may_be_near = |name: &String| {
            let is_missing =
                |&letter: &char| !name.chars().any(|it| it.eq_ignore_ascii_case(&letter));
            name.chars().count().abs_diff(typed.chars().count()) <= most
                && typed.chars().filter(is_missing).nth(most).is_none()
        };
        let distance = |name: &String| strsim::osa_distance(&typed, &name.to_lowercase());
        let names = known.into_iter().map(|name| name.to_string()).filter(may_be_near);
        let near = names.min_by_key(distance).filter(|name| distance(name) <= most);
        near.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
    }

    /// Turns the error of a check that decoding also makes into a parse error at this span.
    pub(crate) fn locate<T>(self, result: Result<T, Error>) -> Parsed<T> {
        result.map_err(|error| self.error(error.detail))
    }

    /// The text in quotes, short and free of control characters.
    pub(crate) fn quoted(self) -> String {
        match self.char_indices().nth(QUOTED_CHARS) {
            _ if self.is_empty() => "nothing".into(),
            Some((cut, _)) => format!("{:?}...", &self[..cut]),
            None => format!("{:?}", self.text),
        }
    }
}

impl Pair<'_> {
    /// True, for a keyword that takes no value.
    pub fn flag(self) -> Parsed<bool> {
        if self.value.is_empty() { Ok(true) } else { Err(self.value.expected("no value")) }
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Span<'a> {
    fn from(line: &'a T) -> Self {
        Self { text: line.as_ref(), offset: 0 }
    }
}

impl Deref for Span<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.text
    }
}

impl Display for Span<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.text)
    }
}

/// Writes items with commas between them.
pub(crate) struct Commas<'a, 'b> {
    out: &'a mut fmt::Formatter<'b>,
    separator: &'static str,
}

impl<'a, 'b> Commas<'a, 'b> {
    pub fn new(out: &'a mut fmt::Formatter<'b>) -> Self {
        Self { out, separator: "" }
    }

    pub fn item(&mut self, item: impl Display) -> fmt::Result {
        write!(self.out, "{}{item}", std::mem::replace(&mut self.separator, ","))
    }

    pub fn flag(&mut self, name: &str, on: bool) -> fmt::Result {
        if on { self.item(name) } else { Ok(()) }
    }

    pub fn pair(&mut self, key: impl Display, value: impl Display) -> fmt::Result {
        self.item(format_args!("{key}={value}"))
    }

    pub fn optional(&mut self, key: &str, value: Option<impl Display>) -> fmt::Result {
        value.map_or(Ok(()), |value| self.pair(key, value))
    }

    /// Writes the pair unless `value` is the `usual` one.
    pub fn unless<T: Display + PartialEq>(&mut self, key: &str, value: T, usual: T) -> fmt::Result {
        self.optional(key, Some(value).filter(|value| *value != usual))
    }
}

/// Writes `name(items)`.
pub(crate) fn call(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    items: impl FnOnce(&mut Commas) -> fmt::Result,
) -> fmt::Result {
    write!(out, "{name}(")?;
    items(&mut Commas::new(out))?;
    out.write_str(")")
}

/// Like C's `%#x`, which leaves the prefix off zero.
pub(crate) fn hex(number: impl Into<u128>) -> impl Display {
    crate::Value::from_u128(number.into(), 16)
}

pub(crate) fn dotted(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |out| {
        let dot = |at| if at == 0 { "" } else { "." };
        bytes.iter().enumerate().try_for_each(|(at, byte)| write!(out, "{}{byte:02x}", dot(at)))
    })
}
