//! Keeping connections across a crash: a record for each, and now and then what records cannot hold.

use std::collections::HashMap;
use std::sync::Arc;

use vswitch_packet::Time;

use super::{InvalidConnections, SavedConnections, append, read, write};
use crate::Conntrack;
use crate::table::{RecordMemory, records};
use crate::tick::Tick;

const RECORD_LEN: usize = records::WORDS * size_of::<u64>();

impl Conntrack {
    /// The bytes that the records of a full table take.
    pub const MAX_RECORDS_LEN: usize = Self::CAPACITY * RECORD_LEN;

    /// The bytes that records need at this moment.
    pub fn records_len(&self) -> usize {
        self.table.extent() * RECORD_LEN
    }

    /// Keeps a record of each connection in `memory`, as far as that reaches. Call it again, with the
    /// same memory, whenever that has grown.
    pub fn record_in(&self, memory: Arc<dyn RecordMemory>) {
        self.table.record_in(memory);
    }

    /// As [`Self::save`], but with only the connections that a helper has to do with.
    pub fn save_unrecorded(&self, now: Time, out: &mut Vec<u8>) {
        append(&self.settings(now), out);
        let (expectations, now) = (&self.table.expectations, Tick::from(now));
        self.table.visit_helped(|entry| append(&write::connection(entry, expectations, now), out));
    }
}

impl SavedConnections {
    /// Completes what [`Conntrack::save_unrecorded`] wrote. Each connection's timeout, which is `tracker`'s,
    /// starts at `now`.
    pub fn with_records(
        self,
        bytes: &[u8],
        tracker: &Conntrack,
        now: Time,
    ) -> Result<Self, InvalidConnections> {
        let Self { settings, entries: helped, expectations } = self;
        let mut roles: HashMap<_, _> =
            helped.into_iter().filter_map(|it| Some((*it.original(), it.extra?.role?))).collect();
        let mut entries = Vec::new();
        for (index, record) in bytes.as_chunks::<RECORD_LEN>().0.iter().enumerate() {
            let words = std::array::from_fn(|at| u64::from_ne_bytes(record.as_chunks().0[at]));
            let impossible = |fault| InvalidConnections::Impossible { index, fault };
            let Some(mut entry) = records::read(&words).map_err(impossible)? else { continue };
            read::check_recorded(&entry).map_err(impossible)?;
            roles.remove(entry.original()).into_iter().for_each(|role| entry.set_role(role));
            let timeouts = tracker.table.zones.timeouts(entry.original().zone());
            entry.expires = Tick::from(now).plus_seconds(entry.longest_timeout(timeouts));
            entries.push(entry);
        }
        Ok(Self { settings, entries, expectations })
    }
}
