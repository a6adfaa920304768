//! Reading a row while keeping account of what was read, so that the rest can be reported.

use std::collections::BTreeMap;
use std::str::FromStr;

use vswitch_ovsdb::{Atom, Database, Datum, Row};

use crate::value;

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

/// `ovn-controller` keeps notes of its own among the switch's settings.
const OVN_NOTES: &str = "other_config:ovn-";

/// Settings that ask for what the switch does anyway, and so are not reported as unsupported.
const ALREADY_IN_EFFECT: &[&str] = &[
    "bfd:decay_min_rx=0",
    "bfd:forwarding_if_rx=false",
    "bfd:oam=false",
    "bond_mode=active-backup",
    "connection_mode=out-of-band",
    "lacp=off",
    "lldp:enable=false",
    "other_config:disable-in-band=true",
    "other_config:dpdk-init=false",
    "other_config:hw-offload=false",
];

/// A key of a map whose value cannot be used.
#[derive(Debug)]
pub(crate) struct BadKey {
    pub key: &'static str,
    pub fault: String,
}

/// The keys of a map that have not been read yet.
pub(crate) struct Keys<'a>(pub BTreeMap<&'a str, &'a str>);

impl Keys<'_> {
    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, BadKey> {
        let Some(text) = self.0.remove(key) else { return Ok(None) };
        let fault = |why| format!("{key}={} is invalid: {why}", Atom::from(text));
        parse(text).map(Some).map_err(|why| BadKey { key, fault: fault(why) })
    }

    pub fn require<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, BadKey> {
        self.take(key, parse)?.ok_or_else(|| BadKey { key, fault: format!("{key} is required") })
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

    pub fn keys(&mut self, column: &'static str) -> &mut Keys<'a> {
        self.maps
            .entry(column)
            .or_insert_with(|| Keys(self.row.get(column).string_pairs().collect()))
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
        self.key("other_config", key, parse)
    }

    pub fn other_flag(&mut self, key: &'static str) -> bool {
        self.key_flag("other_config", key)
    }

    pub fn other_text(&mut self, key: &'static str) -> Option<String> {
        self.other(key, |text| Ok(text.to_owned()))
    }

    pub fn report(&mut self, sentence: String) {
        self.reports.push(sentence);
    }

    /// A sentence for each setting that was bad, or is present and was not read.
    pub fn finish(mut self) -> Vec<String> {
        for (column, datum) in self.row.non_default() {
            let name = column.name.as_str();
            if column.ephemeral || NOT_SETTINGS.contains(&name) || self.read.contains(&name) {
                continue;
            }
            if datum.string_pairs().next().is_none() {
                self.report_unread(name, &datum.to_string());
            }
            let unread = self.maps.remove(name).map(|keys| keys.0);
            for (key, value) in unread.unwrap_or_else(|| datum.string_pairs().collect()) {
                self.report_unread(&format!("{name}:{}", key.escape_debug()), value);
            }
        }
        self.reports
    }

    /// The report leaves the value out, because it may be a secret.
    fn report_unread(&mut self, setting: &str, value: &str) {
        let whole = format!("{setting}={value}");
        let is_in_effect = ALREADY_IN_EFFECT.iter().any(|it| it.eq_ignore_ascii_case(&whole));
        if !is_in_effect && !setting.starts_with(OVN_NOTES) {
            self.report(format!("{setting} is not supported"));
        }
    }
}
