//! Values in ovs-vsctl's notation.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use vswitch_ovsdb::schema::{AtomicType, BaseType, Column};
use vswitch_ovsdb::{Atom, Datum, Uuid};

/// Enough for every VLAN.
const MAX_RANGE_LEN: u64 = 4096;

/// Reads values, in which `@name` stands for the row that `--id` has given that name.
#[derive(Default)]
pub(super) struct Reader {
    pub ids: HashMap<String, Uuid>,
}

impl Reader {
    /// The whole value of a column.
    pub fn value(&self, column: &Column, text: &str) -> Result<Datum> {
        let kind = &column.kind;
        match &kind.value {
            None if kind.max == 1 && !(text.starts_with('[') && text.ends_with(']')) => {
                Ok(self.atom(&kind.key, &unescaped(text))?.into())
            }
            None => self.set(&kind.key, text),
            Some(base) => {
                let pair = |item: &str| {
                    let form = || format!("the column is a map; write {}:KEY=VALUE", column.name);
                    let (key, value) = item.split_once('=').with_context(form)?;
                    Ok((self.atom(&kind.key, key)?, self.atom(base, value)?))
                };
                Ok(Datum::map(items(text, ['{', '}']).map(pair).collect::<Result<Vec<_>>>()?))
            }
        }
    }

    /// Reads `a,b` or `[a, b]`. Integers can be given as ranges, such as `10-20`.
    pub fn set(&self, base: &BaseType, text: &str) -> Result<Datum> {
        let mut atoms = Vec::new();
        for item in items(text, ['[', ']']) {
            let ends = item.split_once('-');
            match ends.and_then(|(a, b)| a.parse::<i64>().ok().zip(b.parse().ok())) {
                Some((first, last)) if base.kind == AtomicType::Integer => {
                    let is_sane = first <= last && first.abs_diff(last) < MAX_RANGE_LEN;
                    ensure!(is_sane, "a range must rise, and hold at most {MAX_RANGE_LEN} numbers");
                    atoms.extend((first..=last).map(Atom::from));
                }
                _ => atoms.push(self.atom(base, &unescaped(item))?),
            }
        }
        Ok(Datum::set(atoms))
    }

    /// The server checks the column's constraints.
    pub fn atom(&self, base: &BaseType, text: &str) -> Result<Atom> {
        let atom = match base.kind {
            AtomicType::Integer => text.parse::<i64>().ok().map(Atom::from),
            AtomicType::Boolean => text.to_ascii_lowercase().parse::<bool>().ok().map(Atom::from),
            AtomicType::String if text.starts_with('"') => {
                serde_json::from_str::<String>(text).ok().map(Atom::from)
            }
            AtomicType::String => {
                let mut words = base.choices.iter().flat_map(Datum::keys).filter_map(Atom::as_str);
                Some(words.find(|word| word.eq_ignore_ascii_case(text)).unwrap_or(text).into())
            }
            AtomicType::Uuid if text.starts_with('@') => {
                let unknown = || format!("no create, and no earlier get, has --id={text}");
                Some((*self.ids.get(text).with_context(unknown)?).into())
            }
            AtomicType::Uuid => text.parse::<Uuid>().ok().map(Atom::from),
            AtomicType::Real => bail!("a {} cannot be set here", base.kind),
        };
        atom.with_context(|| format!("{text:?} is not a valid {}", base.kind))
    }
}

/// ovs-vsctl needs a backslash before each colon of a value that has no quotes, as in an Ethernet address.
fn unescaped(text: &str) -> String {
    if text.starts_with('"') { text.to_owned() } else { text.replace("\\:", ":") }
}

/// What stands between the commas and blanks that are outside quotes.
fn items(text: &str, [open, close]: [char; 2]) -> impl Iterator<Item = &str> {
    let list = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)).unwrap_or(text);
    let (mut is_quoted, mut is_escaped) = (false, false);
    let separates = move |letter| {
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        !is_quoted && matches!(letter, ',' | ' ')
    };
    list.split(separates).filter(|item| !item.is_empty())
}
