//! The switch's counters at one moment.

use serde::{Deserialize, Serialize};

use crate::{Location, Table};

/// What `top` shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// When it was taken, since the daemon started.
    pub seconds: f64,
    pub overview: Overview,
    /// Most packets first.
    pub busiest_flows: Vec<BusyFlow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BusyFlow {
    pub place: Location,
    /// Since the previous sample.
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    /// By name.
    pub bridges: Vec<Bridge>,
    /// By port and reason, without those that are zero.
    pub drops: Vec<DropCount>,
    pub threads: Vec<Thread>,
    /// `None` while it is off.
    pub shortcut: Option<Shortcut>,
    pub connections: Usage,
    /// The zones that have a limit of their own, by number.
    pub zones: Vec<(u16, Usage)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bridge {
    pub name: String,
    /// Whether it has controllers and has given up on all of them.
    pub controllers_lost: bool,
    pub addresses: Usage,
    /// The groups that multicast snooping knows. Its limit is 0 if the bridge does not snoop.
    pub multicast_groups: Usage,
    pub groups: u64,
    pub meters: u64,
    /// By name.
    pub ports: Vec<Port>,
    /// Those that have flows or have seen packets, by number.
    pub tables: Vec<TableCounts>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    /// Whether it has a link and, with BFD, a peer.
    pub up: bool,
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableCounts {
    pub table: Table,
    pub flows: u64,
    /// `None` if it makes room by evicting flows.
    pub limit: Option<u64>,
    pub matched: u64,
    pub missed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropCount {
    pub port: String,
    pub reason: String,
    pub packets: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub cpu: Option<usize>,
    pub queues: u64,
    pub packets: u64,
    /// The time spent on packets, as opposed to polling for them or sleeping.
    pub busy_seconds: f64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub cache_entries: u64,
    pub cache_masks: u64,
}

/// What the kernel forwards by itself. It counts from the start of the poll threads, as they do.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shortcut {
    pub flows: Usage,
    pub carried: Traffic,
    /// The packets that the poll threads have received instead.
    pub other_packets: u64,
    /// How often a TCP flow has passed segments of its own that were still in the daemon.
    pub overtakings: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

/// How full something is. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub count: u64,
    pub limit: u64,
}
