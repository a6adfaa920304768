//! Keeping connections across a restart, a crash and a take-over.
//!
//! The bytes are the settings, and then connections until they end. Times are on the switch's
//! clock, which the caller must carry on from where it stood.

mod crash;
mod format;
mod read;
mod replica;
mod write;

use vswitch_packet::Time;

pub use self::replica::{ConnectionFeed, ConnectionReplica};
use crate::entry::Entry;
use crate::expectation::Expectation;
use crate::tick::Tick;
use crate::tuple::Tuple;
use crate::{Conntrack, Zone};

#[derive(Debug, thiserror::Error)]
pub enum InvalidConnections {
    #[error("cannot read the connections: {0}")]
    Encoding(#[from] postcard::Error),
    #[error("connection {index} has {fault}")]
    Impossible { index: usize, fault: &'static str },
}

/// What [`Conntrack::save`] wrote, checked.
pub struct SavedConnections {
    settings: format::Settings,
    entries: Vec<Entry>,
    expectations: Vec<(Tuple, Expectation)>,
}

impl SavedConnections {
    /// Takes memory in proportion to `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, InvalidConnections> {
        let (settings, mut rest) = postcard::take_from_bytes(bytes)?;
        let (mut entries, mut expectations) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (record, index);
            ((record, rest), index) = (postcard::take_from_bytes(rest)?, entries.len());
            let entry = read::entry(record, &mut expectations);
            entries.push(entry.map_err(|fault| InvalidConnections::Impossible { index, fault })?);
        }
        Ok(Self { settings, entries, expectations })
    }
}

impl Conntrack {
    /// Appends the limits and the live connections to `out`, and returns how many those are.
    pub fn save(&self, now: Time, out: &mut Vec<u8>) -> usize {
        append(&self.settings(now), out);
        let (now, mut count) = (Tick::from(now), 0);
        self.table.retain(None, |entry| {
            if !entry.is_expired(now) {
                append(&write::connection(entry, &self.table.expectations, now), out);
                count += 1;
            }
            true
        });
        count
    }

    /// Fills an empty tracker, and returns how many connections have not expired meanwhile.
    pub fn restore(&self, saved: SavedConnections, now: Time) -> usize {
        let SavedConnections { settings, entries, expectations } = saved;
        let now = Tick::from(now);
        // The limits come last, since connections may be older than a limit that they exceed.
        self.set_max_connections(Self::CAPACITY);
        let live = entries.into_iter().filter(|entry| !entry.is_expired(now));
        let inserted = live.filter_map(|entry| self.table.insert(entry, now).ok()?);
        let count = inserted.map(|entry| self.table.note_change(&entry)).count();
        for (key, expectation) in expectations {
            if self.table.find(&expectation.parent, now).is_some() {
                self.table.expectations.add([key].into_iter(), expectation, now);
            }
        }
        self.set_settings(settings);
        count
    }

    fn settings(&self, now: Time) -> format::Settings {
        format::Settings {
            max_connections: self.max_connections() as u32,
            default_zone_limit: self.default_zone_limit(),
            zone_limits: self.zone_limits(now).iter().map(|it| (it.zone.0, it.limit)).collect(),
            check_sequence: self.tcp_sequence_check(),
        }
    }

    fn set_settings(&self, settings: format::Settings) {
        self.set_max_connections(settings.max_connections as usize);
        self.set_default_zone_limit(settings.default_zone_limit);
        for (zone, limit) in settings.zone_limits {
            self.set_zone_limit(Zone(zone), limit);
        }
        self.set_tcp_sequence_check(settings.check_sequence);
    }
}

fn append(record: &impl serde::Serialize, out: &mut Vec<u8>) {
    postcard::to_io(record, out).expect("a record fits in memory");
}
