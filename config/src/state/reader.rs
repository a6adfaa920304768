//! Reading a row while keeping account of what was read, so that the rest can be reported.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use vswitch_ovsdb::{Atom, Database, Datum, Row};

use super::absent::{self, Absence};
use crate::typo;
use crate::value::{self, Mac};

/// Columns that ask nothing of the switch: they are its own reports, or the notes of clients.
pub(crate) const NOT_SETTINGS: &[&str] = &[
    "bond_active_slave",
    "capabilities",
    "cfm_flap_count",
    "cur_cfg",
    "datapath_types",
    "datapath_version",
    "db_version",
    "dpdk_initialized",
    "dpdk_version",
    "error",
    "external_ids",
    "fake_bridge",
    "iface_types",
    "ovs_version",
    "system_type",
    "system_version",
];

/// Whether the switch reads the durable columns of this name.
pub fn is_setting(column: &str) -> bool {
    !NOT_SETTINGS.contains(&column)
}

/// The one map in which controllers keep notes of their own among the switch's settings.
const OTHER_CONFIG: &str = "other_config";

/// A key of a map whose value cannot be used.
#[derive(Debug)]
pub(crate) struct BadKey {
    pub key: &'static str,
    pub fault: String,
}

/// A map that is being read.
pub(crate) struct Keys<'a> {
    pub unread: BTreeMap<&'a str, &'a str>,
    /// Those that were looked for in vain, of which an unread one may be a misspelling.
    known: Vec<&'static str>,
}

impl<'a> Keys<'a> {
    pub fn new(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self { unread: pairs.collect(), known: Vec::new() }
    }

    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, BadKey> {
        let Some(text) = self.unread.remove(key) else {
            self.known.extend((!self.unread.is_empty()).then_some(key));
            return Ok(None);
        };
        let fault = |why| format!("{key}={} is invalid: {why}", Atom::from(text));
        parse(text).map(Some).map_err(|why| BadKey { key, fault: fault(why) })
    }

    pub fn require<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, BadKey> {
        self.take(key, parse)?.ok_or_else(|| {
            let slip =
                self.unread.keys().find(|it| typo::misspelled(it, [key].into_iter()).is_some());
            let hint = slip.map(|slip| format!(", and {slip:?} is not it")).unwrap_or_default();
            BadKey { key, fault: format!("{key} is required{hint}") }
        })
    }
}

pub(super) struct Reader<'a> {
    db: &'a Database,
    row: &'a Row,
    read: Vec<&'static str>,
    maps: BTreeMap<&'static str, Keys<'a>>,
    reports: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(db: &'a Database, row: &'a Row) -> Self {
        Self { db, row, read: Vec::new(), maps: BTreeMap::new(), reports: Vec::new() }
    }

    pub fn get(&mut self, column: &'static str) -> &'a Datum {
        self.read.push(column);
        self.row.get(column)
    }

    pub fn text(&mut self, column: &'static str) -> String {
        self.get(column).as_str().unwrap_or_default().to_owned()
    }

    pub fn flag(&mut self, column: &'static str) -> bool {
        self.get(column).as_bool() == Some(true)
    }

    pub fn mac(&mut self, column: &'static str) -> Option<Mac> {
        let text = self.get(column).as_str().filter(|text| !text.is_empty())?;
        let invalid = |why| self.report(format!("{column}={} is invalid: {why}", Atom::from(text)));
        value::mac(text).map_err(invalid).ok()
    }

    pub fn numbers<T: TryFrom<i64>>(&mut self, column: &'static str) -> Vec<T> {
        self.convert(column, |atom| atom.as_integer()?.try_into().ok())
    }

    pub fn number<T: TryFrom<i64>>(&mut self, column: &'static str) -> Option<T> {
        self.numbers(column).pop()
    }

    pub fn keywords<T: FromStr>(&mut self, column: &'static str) -> Vec<T> {
        self.convert(column, |atom| atom.as_str()?.parse().ok())
    }

    pub fn keyword<T: FromStr>(&mut self, column: &'static str) -> Option<T> {
        self.keywords(column).pop()
    }

    fn convert<T>(&mut self, column: &'static str, convert: impl Fn(&Atom) -> Option<T>) -> Vec<T> {
        let converted = self.get(column).keys().filter_map(|atom| {
            let value = convert(atom);
            if value.is_none() {
                self.report(format!("{column}={atom} is not supported"));
            }
            value
        });
        converted.collect()
    }

    /// The rows that `column` refers to, in the order of its keys.
    pub fn children(&mut self, column: &'static str) -> impl Iterator<Item = &'a Row> + use<'a> {
        self.read.push(column);
        self.db.follow(self.row, column)
    }

    /// What `read` makes of the one row that `column` may refer to.
    pub fn child<T>(&mut self, column: &'static str, read: fn(&mut Reader) -> T) -> Option<T> {
        let mut child = Reader::new(self.db, self.children(column).next()?);
        let value = read(&mut child);
        self.adopt(column, child);
        Some(value)
    }

    /// Reports as its own what is wrong with a row that has no status column.
    pub fn adopt(&mut self, name: &str, child: Reader) {
        self.reports.extend(child.finish().iter().map(|report| format!("{name}: {report}")));
    }

    pub fn keys(&mut self, column: &'static str) -> &mut Keys<'a> {
        self.maps.entry(column).or_insert_with(|| Keys::new(self.row.get(column).string_pairs()))
    }

    /// A key of a map. A bad value is reported, and reads as absent.
    pub fn key<T>(
        &mut self,
        column: &'static str,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let taken = self.keys(column).take(key, parse);
        taken.map_err(|bad| self.report(format!("{column}:{}", bad.fault))).ok()?
    }

    pub fn key_flag(&mut self, column: &'static str, key: &'static str) -> bool {
        self.key(column, key, value::boolean) == Some(true)
    }

    pub fn other<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.key(OTHER_CONFIG, key, parse)
    }

    pub fn other_flag(&mut self, key: &'static str) -> bool {
        self.key_flag(OTHER_CONFIG, key)
    }

    pub fn other_unless_false(&mut self, key: &'static str) -> bool {
        self.other(key, value::boolean) != Some(false)
    }

    pub fn other_number<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<u64> + PartialOrd + Display,
    {
        let (min, max) = range.into_inner();
        self.other(key, |text| value::number(text, min, max))
    }

    pub fn other_seconds(
        &mut self,
        key: &'static str,
        range: RangeInclusive<u64>,
        default: u64,
    ) -> Duration {
        Duration::from_secs(self.other_number(key, range).unwrap_or(default))
    }

    pub fn other_text(&mut self, key: &'static str) -> Option<String> {
        self.other(key, |text| Ok(text.to_owned()))
    }

    pub fn report(&mut self, sentence: String) {
        self.reports.push(sentence);
    }

    /// A sentence for each setting that was bad, or that was not read and will be missed. None has the value of an
    /// unread one, which may be a secret.
    pub fn finish(mut self) -> Vec<String> {
        let table = self.row.table().name.as_str();
        for (column, datum) in self.row.non_default() {
            let name = column.name.as_str();
            if column.ephemeral || NOT_SETTINGS.contains(&name) || self.read.contains(&name) {
                continue;
            }
            if datum.string_pairs().next().is_none() {
                let unknown = || Some(format!("{name} is not supported"));
                let absence = Absence::of(table, name, &datum.to_string());
                self.reports.extend(absence.map_or_else(unknown, |it| describe(name, it)));
            }
            let keys = self.maps.remove(name).unwrap_or_else(|| Keys::new(datum.string_pairs()));
            for (key, value) in &keys.unread {
                let setting = format!("{name}:{}", key.escape_debug());
                self.reports.extend(match Absence::of(table, &setting, value) {
                    Some(absence) => describe(&setting, absence),
                    None => describe_unknown(table, name, key, &keys.known),
                });
            }
        }
        self.reports
    }
}

fn describe(setting: &str, absence: Absence) -> Option<String> {
    let Absence::Loses(service) = absence else { return None };
    Some(format!("{setting} is not supported: {service}"))
}

fn describe_unknown(table: &str, map: &str, key: &str, known: &[&'static str]) -> Option<String> {
    let absent = absent::all(table).filter_map(|(it, _)| it.strip_prefix(map)?.strip_prefix(':'));
    let setting = format!("{map}:{}", key.escape_debug());
    match typo::misspelled(key, known.iter().copied().chain(absent)) {
        Some(meant) => Some(format!("{setting} is no setting; did you mean {meant}?")),
        None => (map != OTHER_CONFIG).then(|| format!("{setting} is not supported")),
    }
}
