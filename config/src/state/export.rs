//! Where a bridge sends samples and records of its traffic.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use vswitch_ovsdb::{Atom, Database, Row};

use super::Reader;
use crate::value;

/// The most bytes that IPFIX has room for in `virtual_obs_id`.
const MAX_VIRTUAL_ID_LEN: usize = 254;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowExport {
    pub sflow: Option<Sflow>,
    pub netflow: Option<Netflow>,
    pub ipfix: Option<Ipfix>,
    /// Those that the `sample` action names.
    pub collector_sets: BTreeMap<u32, Ipfix>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sflow {
    pub targets: Vec<SocketAddr>,
    /// One packet in so many.
    pub sampling: u32,
    /// How often counters are sent.
    pub polling: Option<Duration>,
    /// How many bytes of a packet are sent.
    pub header: u16,
    /// An address, or an interface that has one.
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Netflow {
    pub targets: Vec<SocketAddr>,
    pub engine_type: Option<u8>,
    pub engine_id: Option<u8>,
    pub add_id_to_interface: bool,
    /// How often a flow that goes on is reported.
    pub active_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ipfix {
    pub targets: Vec<SocketAddr>,
    pub sampling: u32,
    pub obs_domain_id: u32,
    pub obs_point_id: u32,
    /// With either of these at zero, each sample is a record.
    pub cache_active_timeout: Duration,
    pub cache_max_flows: u32,
    pub samples_input: bool,
    pub samples_output: bool,
    pub samples_tunnels: bool,
    pub virtual_obs_id: Option<String>,
}

const SAMPLING: u32 = 400;

impl FlowExport {
    pub(super) fn read(db: &Database, row: &Row, bridge: &mut Reader) -> Self {
        let mut collector_sets = BTreeMap::new();
        let sets = db.rows("Flow_Sample_Collector_Set");
        for set in sets.filter(|set| set.get("bridge").as_uuid() == Some(row.uuid())) {
            let mut own = Reader::new(db, set);
            own.get("bridge");
            let id = own.number("id").unwrap_or_default();
            collector_sets.extend(own.child("ipfix", Ipfix::read).map(|ipfix| (id, ipfix)));
            bridge.adopt(&format!("collector set {id}"), own);
        }
        Self {
            sflow: bridge.child("sflow", Sflow::read),
            netflow: bridge.child("netflow", Netflow::read),
            ipfix: bridge.child("ipfix", Ipfix::read),
            collector_sets,
        }
    }
}

impl Sflow {
    const PORT: u16 = 6343;

    fn read(row: &mut Reader) -> Self {
        let polling = row.number::<u32>("polling").unwrap_or(30);
        Self {
            targets: targets(row, Some(Self::PORT)),
            sampling: row.number("sampling").unwrap_or(SAMPLING),
            polling: (polling > 0).then(|| Duration::from_secs(polling.into())),
            header: row.number("header").unwrap_or(128),
            agent: row.get("agent").as_str().map(str::to_owned),
        }
    }
}

impl Netflow {
    fn read(row: &mut Reader) -> Self {
        Self {
            targets: targets(row, None),
            engine_type: row.number("engine_type"),
            engine_id: row.number("engine_id"),
            add_id_to_interface: row.flag("add_id_to_interface"),
            active_timeout: match row.number::<i32>("active_timeout").unwrap_or(0) {
                0 => Some(Duration::from_secs(600)),
                seconds => seconds.try_into().ok().map(Duration::from_secs),
            },
        }
    }
}

impl Ipfix {
    const PORT: u16 = 4739;

    fn read(row: &mut Reader) -> Self {
        let virtual_id = |text: &str| match text.len() {
            ..=MAX_VIRTUAL_ID_LEN => Ok(text.to_owned()),
            _ => Err(format!("expected at most {MAX_VIRTUAL_ID_LEN} bytes")),
        };
        Self {
            targets: targets(row, Some(Self::PORT)),
            sampling: row.number("sampling").unwrap_or(SAMPLING),
            obs_domain_id: row.number("obs_domain_id").unwrap_or(0),
            obs_point_id: row.number("obs_point_id").unwrap_or(0),
            cache_active_timeout: Duration::from_secs(
                row.number("cache_active_timeout").unwrap_or(0),
            ),
            cache_max_flows: row.number("cache_max_flows").unwrap_or(0),
            samples_input: row.other_unless_false("enable-input-sampling"),
            samples_output: row.other_unless_false("enable-output-sampling"),
            samples_tunnels: row.other_unless_false("enable-tunnel-sampling"),
            virtual_obs_id: row.other("virtual_obs_id", virtual_id),
        }
    }
}

fn targets(row: &mut Reader, default_port: Option<u16>) -> Vec<SocketAddr> {
    let targets = row.get("targets").keys();
    let parse = |target: &Atom| {
        let address = value::collector(target.as_str()?, default_port);
        address.map_err(|why| row.report(format!("targets={target} is invalid: {why}"))).ok()
    };
    targets.filter_map(parse).collect()
}
