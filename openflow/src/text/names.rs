//! The names of ports and tables.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Display},
};

use super::{Parsed, Span};
use crate::{OfPort, TableId};

/// The names that one switch gave. Without any, ports and tables are numbers.
#[derive(Clone, Debug, Default)]
pub struct Names {
    ports: Directory<OfPort>,
    tables: Directory<TableId>,
}

const RESERVED_PORTS: [(&str, OfPort); 10] = [
    ("IN_PORT", OfPort::IN_PORT),
    ("TABLE", OfPort::TABLE),
    ("NORMAL", OfPort::NORMAL),
    ("FLOOD", OfPort::FLOOD),
    ("ALL", OfPort::ALL),
    ("CONTROLLER", OfPort::CONTROLLER),
    ("LOCAL", OfPort::LOCAL),
    ("ANY", OfPort::ANY),
    ("NONE", OfPort::ANY),
    ("UNSET", OfPort::UNSET),
];

impl Names {
    pub fn add_port(&mut self, port: OfPort, name: &str) {
        self.ports.add(port, name);
    }

    pub fn add_table(&mut self, table: TableId, name: &str) {
        self.tables.add(table, name);
    }

    pub fn port_name(&self, port: OfPort) -> Option<&str> {
        self.ports.names.get(&port).map(String::as_str)
    }

    pub fn table_name(&self, table: TableId) -> Option<&str> {
        self.tables.names.get(&table).map(String::as_str)
    }

    /// A port by number, by reserved name or by the switch's name for it.
    pub fn port(&self, text: Span) -> Parsed<OfPort> {
        if let Some((_, port)) = RESERVED_PORTS.iter().find(|(name, _)| text.is(name)) {
            return Ok(*port);
        }
        let Some(number) = decimal_or_hex(text) else { return self.ports.find(text, "port") };
        let short = u16::try_from(number).ok().map(OfPort::from_u16);
        let port = short.or_else(|| OfPort::from_u32(number.try_into().ok()?));
        port.ok_or_else(|| text.error(format!("port {number} is above {}", OfPort::LIMIT - 1)))
    }

    pub fn table(&self, text: Span) -> Parsed<TableId> {
        let Some(number) = decimal_or_hex(text) else { return self.tables.find(text, "table") };
        let table = u8::try_from(number).map(TableId);
        table.map_err(|_| text.error(format!("table {number} is above 254")))
    }

    pub fn show_port(&self, port: OfPort) -> impl Display {
        fmt::from_fn(move |out| match RESERVED_PORTS.iter().find(|reserved| reserved.1 == port) {
            Some((name, _)) => out.write_str(name),
            None => self.ports.show(port, port.to_u16(), out),
        })
    }

    pub fn show_table(&self, table: TableId) -> impl Display {
        fmt::from_fn(move |out| self.tables.show(table, table.0.into(), out))
    }
}

/// Unlike other numbers, those of ports and tables are never octal.
fn decimal_or_hex(text: Span) -> Option<u64> {
    text.parse().ok().or_else(|| text.number().ok())
}

#[derive(Clone, Debug)]
struct Directory<T> {
    names: BTreeMap<T, String>,
    /// `None` for a name that several share, as happens when OpenFlow cuts long ones short.
    numbers: HashMap<String, Option<T>>,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { names: BTreeMap::new(), numbers: HashMap::new() }
    }
}

impl<T: Copy + Ord> Directory<T> {
    fn add(&mut self, number: T, name: &str) {
        if !name.is_empty() {
            self.names.insert(number, name.into());
            let known = self.numbers.entry(name.into()).or_insert(Some(number));
            *known = known.filter(|&known| known == number);
        }
    }

    fn find(&self, text: Span, what: &str) -> Parsed<T> {
        let name = serde_json::from_str(&text).unwrap_or_else(|_| text.to_string());
        match self.numbers.get(&name) {
            Some(Some(number)) => Ok(*number),
            Some(None) => Err(text.error(format!("more than one {what} is named {name:?}"))),
            None if text.is_empty() => Err(text.expected(&format!("a {what}"))),
            None => Err(Span { text: &name, ..text }.unknown(what, self.names.values())),
        }
    }

    fn show(&self, key: T, number: u16, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric())
        };
        match self.names.get(&key).filter(|name| self.numbers[*name].is_some()) {
            Some(name) if is_plain(name) => out.write_str(name),
            Some(name) => write!(out, "{}", serde_json::Value::from(name.as_str())),
            None => write!(out, "{number}"),
        }
    }
}
