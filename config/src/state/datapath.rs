//! The rows that ask for the switch's capabilities, and that set up zones of the connection tracker.

use std::collections::BTreeMap;
use std::time::Duration;

use vswitch_ovsdb::{Database, Row, Uuid};

use super::Reader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datapath {
    pub uuid: Uuid,
    pub zones: BTreeMap<u16, Zone>,
    /// For zones without a limit of their own.
    pub default_zone_limit: Option<u32>,
    pub unsupported: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Zone {
    /// By the names that the schema has for the states of a connection.
    pub timeouts: BTreeMap<String, Duration>,
    /// Zero is no limit.
    pub limit: Option<u32>,
}

impl Datapath {
    pub(super) fn read(db: &Database, datapath: &Row) -> Self {
        let mut row = Reader::new(db, datapath);
        let mut zones = BTreeMap::new();
        for (number, zone) in row.numbers("ct_zones").into_iter().zip(row.children("ct_zones")) {
            let mut own = Reader::new(db, zone);
            let timeouts = own.child("timeout_policy", timeouts).unwrap_or_default();
            zones.insert(number, Zone { timeouts, limit: own.number("limit") });
            row.adopt(&format!("zone {number}"), own);
        }
        // The two limits are only in databases that come from OVS 3.3 or later.
        let default_zone_limit = row.number("ct_zone_default_limit");
        Self { uuid: datapath.uuid(), zones, default_zone_limit, unsupported: row.finish() }
    }
}

fn timeouts(policy: &mut Reader) -> BTreeMap<String, Duration> {
    let pairs = policy.get("timeouts").pairs().filter_map(|(state, seconds)| {
        Some((
            state.as_str()?.to_owned(),
            Duration::from_secs(seconds.as_integer()?.try_into().ok()?),
        ))
    });
    pairs.filter(|(_, timeout)| !timeout.is_zero()).collect()
}
