//! The records of the saved state, in Postcard's encoding.
//!
//! Released files hold them, so no field may be removed, retyped or moved. One may be added only at the
//! end of a record that is a whole section.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use vswitch_protocols::Protocol;

/// Nanoseconds on the switch's clock.
pub type Moment = u64;
/// Packets and bytes.
pub type Traffic = (u64, u64);
/// An address and the length of its prefix.
pub type Network = (IpAddr, u8);
/// An option's class, type and length, and the number of its field.
pub type TlvMapping = (u16, u8, u8, u8);

#[derive(Serialize, Deserialize)]
pub struct Clock {
    /// Milliseconds since 1970.
    pub date: u64,
    pub reading: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Surroundings {
    /// The UUID of the database's root row.
    pub database: u128,
    /// Each with its device.
    pub addresses: Vec<(String, Network)>,
    pub routes: Vec<Route>,
    /// Each one's name and UUID, and the port numbers that it has used.
    pub bridges: Vec<(String, u128, Vec<u16>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Route {
    pub destination: Network,
    pub device: String,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Bridge {
    pub name: String,
    /// The number by which a [`Change`] names the tables that its packets meet.
    pub pipeline: u64,
    pub has_failed_open: bool,
    pub details: Details,
}

#[derive(Serialize, Deserialize)]
pub struct Addresses {
    /// The bridge's.
    pub name: String,
    /// The longest silent first.
    pub stations: Vec<Station>,
    pub neighbours: Vec<Neighbour>,
}

/// The link protocols that outlast a restart.
#[derive(Serialize, Deserialize)]
pub struct Links {
    /// Each one's kind and owner, and a state that only it can read.
    pub sessions: Vec<(Protocol, String, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Balances {
    /// The bridge's.
    pub name: String,
    /// For each bond, the member of each bucket.
    pub bonds: Vec<Vec<u16>>,
}

#[derive(Serialize, Deserialize)]
pub struct Multicast {
    /// The bridge's.
    pub name: String,
    /// The VLAN, the group unless it is a router, the port, and when it was heard. The longest silent first.
    pub listeners: Vec<(u16, Option<IpAddr>, u16, Moment)>,
}

#[derive(Serialize, Deserialize)]
pub struct TableModes {
    /// The bridge's.
    pub name: String,
    pub tables: Vec<TableMode>,
}

#[derive(Serialize, Deserialize)]
pub struct TableMode {
    pub id: u8,
    /// OpenFlow 1.1's `OFPTC_TABLE_MISS_*`.
    pub miss: u8,
    /// The lower threshold, and the upper one.
    pub vacancy: Option<(u8, u8)>,
    pub is_running_out: bool,
}

/// What one transaction did to a pipeline, or a slice of a copy of it.
#[derive(Default, Serialize, Deserialize)]
pub struct Change<Flows = Vec<NumberedFlow>> {
    pub pipeline: u64,
    /// From when the flows' ages count back.
    pub at: Moment,
    pub tlv_table: Option<Vec<TlvMapping>>,
    /// By id. `None` deletes one.
    pub meters: Vec<(u32, Option<Meter>)>,
    pub groups: Vec<(u32, Option<Group>)>,
    /// By number. They go before the others come.
    pub removed_flows: Vec<u64>,
    pub flows: Flows,
}

impl Change {
    pub fn new(pipeline: u64, at: Moment) -> Self {
        Self { pipeline, at, ..Self::default() }
    }

    /// `flows` must be written as a list of [`NumberedFlow`] is.
    pub fn with_flows<Flows>(self, flows: Flows) -> Change<Flows> {
        let Self { pipeline, at, tlv_table, meters, groups, removed_flows, flows: _ } = self;
        Change { pipeline, at, tlv_table, meters, groups, removed_flows, flows }
    }
}

/// Who added the flows of the [`Change`] before it.
#[derive(Serialize, Deserialize)]
pub struct Authors {
    pub pipeline: u64,
    /// Each client with the numbers of its flows.
    pub flows: Vec<(String, Vec<u64>)>,
}

#[derive(Serialize, Deserialize)]
pub struct NumberedFlow {
    /// Its place in a dump.
    pub number: u64,
    pub is_learned: bool,
    pub flow: Flow,
}

#[derive(Serialize, Deserialize)]
pub struct Details {
    pub is_secure: bool,
    pub has_controllers: bool,
    /// Not if `flow-restore-wait` has held it back since it was last emptied.
    pub has_forwarded: bool,
    /// OpenFlow's `OFPC_FRAG_*`.
    pub fragments: u8,
    pub interfaces: Vec<Interface>,
    pub tables: Vec<Table>,
    /// What each has copied, by its name.
    pub mirrors: Vec<(String, Traffic)>,
}

#[derive(Serialize, Deserialize)]
pub struct Meter {
    /// The OpenFlow 1.5 message that adds it.
    pub meter_mod: Vec<u8>,
    pub created: Moment,
    pub input: Traffic,
    pub dropped_by_band: Vec<Traffic>,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    /// OpenFlow's `OFPGT_*`.
    pub kind: u8,
    /// An OpenFlow 1.5 message that adds an empty select group with the same selection method.
    pub selection: Option<Vec<u8>>,
    pub created: Moment,
    pub traffic: Traffic,
    pub buckets: Vec<Bucket>,
}

#[derive(Serialize, Deserialize)]
pub struct Bucket {
    pub id: u32,
    pub weight: u16,
    pub watch_port: Option<u16>,
    pub watch_group: Option<u32>,
    pub actions: Actions,
    pub traffic: Traffic,
}

#[derive(Serialize, Deserialize)]
pub struct Flow {
    pub table: u8,
    pub priority: u16,
    /// NXM entries.
    pub matches: Vec<u8>,
    pub instructions: Actions,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub importance: u16,
    /// OpenFlow 1.5's `OFPFF_*`.
    pub flags: u16,
    pub created: Moment,
    /// Seconds since it was last hit.
    pub idle_age: u32,
    /// Seconds since it was last modified.
    pub hard_age: u32,
    pub traffic: Traffic,
}

#[derive(Serialize, Deserialize)]
pub struct Actions {
    /// The first byte of a message in the version of OpenFlow that `bytes` are in.
    pub version: u8,
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub number: u16,
    /// OpenFlow 1.0's `OFPPC_*`.
    pub config: u32,
    /// Whether it is the member that its bond uses.
    pub is_active: bool,
    pub added: Moment,
    pub received: Traffic,
    pub sent: Traffic,
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    pub id: u8,
    pub name: String,
    pub evicts: bool,
    pub matched: Traffic,
    pub missed: Traffic,
}

#[derive(Serialize, Deserialize)]
pub struct Station {
    pub vlan: u16,
    pub mac: [u8; 6],
    pub port: u16,
    /// `None` if it is static.
    pub heard: Option<Moment>,
}

#[derive(Serialize, Deserialize)]
pub struct Neighbour {
    pub address: IpAddr,
    pub mac: [u8; 6],
    pub heard: Moment,
}
