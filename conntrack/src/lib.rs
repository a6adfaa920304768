//! Connection tracking, NAT and fragment reassembly.
//!
//! One [`Conntrack`] serves every thread. It reads no clock and owns no thread: callers pass the
//! time in, and call [`Conntrack::sweep`] about ten times a second.

mod bypass;
mod commit;
mod connection;
mod dry_run;
mod entry;
mod expectation;
mod filter;
mod helper;
mod icmp;
mod ip;
mod nat;
mod packed;
mod packet_info;
mod quote;
mod reassembly;
mod request;
mod saved;
mod subscription;
mod table;
mod tcp;
mod tick;
mod timeouts;
mod track;
mod translate;
mod tuple;
mod verdict;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use vswitch_packet::{Packet, Pool, Time, TupleFilter};

pub use bypass::Bypass;
pub use connection::{Connection, Detail, Flow, Transport};
pub use dry_run::DryRun;
pub use entry::Watcher;
pub use filter::{Filter, InvalidFilter};
pub use reassembly::Reassembly;
pub use request::{CommitError, Helper, Masked, Nat, NatRange, Request, Zone};
pub use saved::{ConnectionFeed, ConnectionReplica, InvalidConnections, SavedConnections};
pub use subscription::{Changes, ConnectionId, Scope};
pub use table::{RecordMemory, ZoneLimit};
pub use tcp::{TcpPeer, TcpState};
pub use track::{BucketHint, ConnectionHint, probably_same_connection, untrack};

use reassembly::Reassembler;
use table::Table;

/// The connections and waiting fragments of a switch.
pub struct Conntrack {
    table: Table,
    fragments: Mutex<Reassembler>,
    check_sequence: AtomicBool,
}

/// What a sweep has to report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SweepStats {
    /// Fragments that were held and then given up, because their datagram timed out or proved
    /// invalid, since the last sweep.
    pub fragments_expired: u64,
}

impl Conntrack {
    /// The highest limit that can be set on the number of connections.
    pub const CAPACITY: usize = table::CAPACITY;

    pub fn new(max_connections: usize) -> Self {
        Self {
            table: Table::new(max_connections),
            fragments: Mutex::default(),
            check_sequence: AtomicBool::new(false),
        }
    }

    /// Holds a fragment until its datagram is whole. Each `source` gets a share of the memory.
    pub fn reassemble(
        &self,
        packet: Box<Packet>,
        zone: Zone,
        source: u32,
        pool: &mut Pool,
        now: Time,
    ) -> Reassembly {
        reassembly::reassemble(&self.fragments, packet, zone, source, pool, now)
    }

    /// Whether any fragment waits for the rest of its datagram.
    pub fn holds_fragments(&self) -> bool {
        !self.fragments.lock().is_empty()
    }

    /// Frees a bounded amount of what has expired.
    pub fn sweep(&self, now: Time) -> SweepStats {
        self.table.sweep(now.into());
        SweepStats { fragments_expired: self.fragments.lock().sweep(now) }
    }

    /// The connections of one zone or of all, in no particular order.
    pub fn dump(&self, zone: Option<Zone>, now: Time) -> Vec<Connection> {
        let now = now.into();
        let mut connections = Vec::new();
        self.table.retain(zone, |entry| {
            if !entry.is_expired(now) {
                connections.push(Connection::new(entry, now));
            }
            true
        });
        connections
    }

    /// Forgets the connections that `filter` matches.
    pub fn flush(&self, filter: &Filter) {
        match filter.complete_tuple() {
            // As in the kernel, a whole tuple names its connection from either end.
            Some(tuple) => self.table.remove_if(&tuple, |entry| {
                filter.reply == TupleFilter::default() || filter.matches(entry)
            }),
            None => self.table.retain(filter.zone, |entry| !filter.matches(entry)),
        }
    }

    /// The number of connections that have not expired.
    pub fn len(&self, now: Time) -> usize {
        self.table.len(now.into())
    }

    pub fn max_connections(&self) -> usize {
        self.table.max_len()
    }

    /// Sets the limit, to at most [`Self::CAPACITY`]. Connections beyond it are left to expire.
    pub fn set_max_connections(&self, max: usize) {
        self.table.set_max_len(max);
    }

    /// The limit of zones that have none of their own; 0 means unlimited.
    pub fn default_zone_limit(&self) -> u32 {
        self.table.zones.default_limit.load(Relaxed)
    }

    pub fn set_default_zone_limit(&self, limit: u32) {
        self.table.zones.default_limit.store(limit, Relaxed);
    }

    /// Gives `zone` a limit of its own; 0 means unlimited.
    pub fn set_zone_limit(&self, zone: Zone, limit: u32) {
        self.table.zones.set_limit(zone, Some(limit));
    }

    /// Returns `zone` to the default limit.
    pub fn delete_zone_limit(&self, zone: Zone) {
        self.table.zones.set_limit(zone, None);
    }

    /// Gives `zone` its own timeouts, by OVS's names for the states. Connections take them up with their next packets.
    pub fn set_zone_timeouts(&self, zone: Zone, timeout_of: impl Fn(&str) -> Option<Duration>) {
        self.table.zones.policy(zone).set(timeout_of);
    }

    /// The limit that applies to `zone`, and its number of connections.
    pub fn zone_limit(&self, zone: Zone, now: Time) -> ZoneLimit {
        self.table.usage(zone, now.into())
    }

    /// The zones that have a limit of their own, in order.
    pub fn zone_limits(&self, now: Time) -> Vec<ZoneLimit> {
        self.table.zones.limited().map(|zone| self.zone_limit(zone, now)).collect()
    }

    pub fn tcp_sequence_check(&self) -> bool {
        self.check_sequence.load(Relaxed)
    }

    /// Whether segments outside the window are invalid, in connections that open from now on.
    pub fn set_tcp_sequence_check(&self, check: bool) {
        self.check_sequence.store(check, Relaxed);
    }
}

impl Default for Conntrack {
    fn default() -> Self {
        Self::new(3_000_000)
    }
}

impl std::fmt::Debug for Conntrack {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Conntrack").finish_non_exhaustive()
    }
}
