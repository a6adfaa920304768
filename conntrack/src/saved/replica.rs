//! Copying the connections to another process while packets go on changing them.
//!
//! The bytes are pairs of a cell's number and the connection that it now holds, if any.

use vswitch_packet::Time;

use super::{InvalidConnections, SavedConnections, append, format, read, write};
use crate::Conntrack;
use crate::table::CellId;
use crate::tick::Tick;

/// A packet that only keeps a connection alive is not reported, so each is taken to have just had one.
/// One that had longer than this to live can do without.
const MAX_RENEWAL_SECONDS: u32 = 600;

/// Tells of changes until it is dropped. There is one at a time.
pub struct ConnectionFeed<'a>(&'a Conntrack);

impl<'a> ConnectionFeed<'a> {
    pub fn new(conntrack: &'a Conntrack) -> Self {
        conntrack.table.set_followed(true);
        Self(conntrack)
    }

    /// What has changed since the last call, and at the first call everything.
    pub fn take(&self, now: Time) -> Vec<u8> {
        let (table, mut out) = (&self.0.table, Vec::new());
        table.take_changed(|cell, entry| {
            let record = entry.map(|it| write::connection(it, &table.expectations, now.into()));
            append(&(cell.0, record), &mut out);
        });
        out
    }
}

impl Drop for ConnectionFeed<'_> {
    fn drop(&mut self) {
        self.0.table.set_followed(false);
    }
}

/// Makes a tracker that no packet uses follow a [`ConnectionFeed`].
#[derive(Default)]
pub struct ConnectionReplica {
    /// By the number of a cell in the feed.
    own_cells: Vec<Option<CellId>>,
    /// By the number of an own cell.
    their_cells: Vec<Option<CellId>>,
}

impl ConnectionReplica {
    pub fn apply(
        &mut self,
        conntrack: &Conntrack,
        mut bytes: &[u8],
        now: Time,
    ) -> Result<(), InvalidConnections> {
        conntrack.set_max_connections(Conntrack::CAPACITY);
        while !bytes.is_empty() {
            let (cell, record): (u32, _);
            ((cell, record), bytes) = postcard::take_from_bytes(bytes)?;
            let impossible = |fault| InvalidConnections::Impossible { index: cell as usize, fault };
            if cell as usize >= Conntrack::CAPACITY {
                return Err(impossible("a number that is too high"));
            }
            self.replace(conntrack, CellId(cell), record, now.into()).map_err(impossible)?;
        }
        Ok(())
    }

    /// Call after the last change. Limits would keep out connections that are older than they are.
    pub fn finish(&self, conntrack: &Conntrack, saved: SavedConnections) {
        conntrack.set_settings(saved.settings);
    }

    fn replace(
        &mut self,
        Conntrack { table, .. }: &Conntrack,
        theirs: CellId,
        record: Option<format::Connection>,
        now: Tick,
    ) -> Result<(), &'static str> {
        let own = place(&mut self.own_cells, theirs).take();
        let own = own.filter(|&own| *place(&mut self.their_cells, own) == Some(theirs));
        own.and_then(|own| table.lock(own)).into_iter().for_each(|old| table.remove(old));
        let Some(record) = record else { return Ok(()) };

        let mut expectations = Vec::new();
        let mut entry = read::entry(record, &mut expectations)?;
        let renewal = entry
            .longest_timeout(table.zones.timeouts(entry.original().zone()))
            .min(MAX_RENEWAL_SECONDS);
        entry.expires = entry.expires.max(now.plus_seconds(renewal));
        // Windows move with every packet too.
        entry.extra.iter_mut().for_each(|extra| extra.windows = None);
        // Whatever has one of its tuples was read earlier, and has gone since.
        entry.tuples.iter().for_each(|tuple| table.remove_if(tuple, |_| true));
        let entry = table.insert(entry, now).ok().flatten().ok_or("no room")?;
        table.note_change(&entry);
        *place(&mut self.own_cells, theirs) = Some(entry.cell());
        *place(&mut self.their_cells, entry.cell()) = Some(theirs);
        for (key, expectation) in expectations {
            table.expectations.add([key].into_iter(), expectation, now);
        }
        Ok(())
    }
}

fn place(cells: &mut Vec<Option<CellId>>, CellId(number): CellId) -> &mut Option<CellId> {
    cells.resize(cells.len().max(number as usize + 1), None);
    &mut cells[number as usize]
}
