//! Keeping the switch's state across a restart.
//!
//! ```text
//! "vswitch state\n" | version, 2 bytes | bridges | connections | CRC-32 of all before, 4 bytes
//! ```
//!
//! Times are readings of the switch's clock. Whoever restores them first moves the new clock on to
//! where the old one would be, so everything has aged as if the switch had kept running.

mod details;
mod format;
mod pipeline;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use vswitch_conntrack::SavedConnections;
use vswitch_dataplane::Tally;
use vswitch_packet::Time;
use vswitch_pipeline::model::{Address, Bridge, NoSuchBridge, Route, Routing, State};

use self::pipeline::Pipeline;
use crate::Switch;

const MAGIC: &[u8] = b"vswitch state\n";
const VERSION: u16 = 1;

/// Why bytes are no saved state that this release can use.
#[derive(Debug, thiserror::Error)]
pub enum InvalidState {
    #[error("it is in format version {0}, which is newer than this release's {VERSION}")]
    Newer(u16),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

fn damaged(fault: impl ToString) -> InvalidState {
    InvalidState::Damaged(fault.to_string())
}

/// Why a bridge cannot take up its saved state.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    NoSuchBridge(#[from] NoSuchBridge),
    #[error("its controllers or its fail mode have changed")]
    OtherMode,
    #[error("port {number} was {was:?} and is now {is:?}")]
    OtherPort { number: u16, was: String, is: String },
    #[error(transparent)]
    Refused(#[from] vswitch_openflow::Error),
}

/// What the switch's owner knows, and keeps with the saved state.
#[derive(Clone, Debug, PartialEq)]
pub struct SaveContext {
    /// Tells one database from another.
    pub database: u128,
    pub date: SystemTime,
    /// What an operator has added to the host's.
    pub routing: Routing,
    /// By name.
    pub bridges: BTreeMap<String, BridgeContext>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BridgeContext {
    /// Tells the bridge from a later one of the same name.
    pub uuid: u128,
    /// The port numbers that have been in use, and that flows may still name.
    pub spent_ports: Vec<u16>,
}

/// What [`save`] wrote, checked.
pub struct SavedState {
    pub context: SaveContext,
    /// The switch's clock at the time.
    pub clock: Time,
    pub bridges: Vec<SavedBridge>,
    pub connections: SavedConnections,
}

pub struct SavedBridge {
    pub name: String,
    /// Whether it had given up on its controllers, and acted as a learning switch.
    pub has_failed_open: bool,
    pipeline: Pipeline,
    details: format::Details,
}

impl SavedState {
    /// Takes time and memory in proportion to `bytes`, whatever they are.
    pub fn decode(bytes: &[u8]) -> Result<Self, InvalidState> {
        let (record, rest): (format::Switch, _) =
            postcard::take_from_bytes(unseal(bytes)?).map_err(damaged)?;
        let date = SystemTime::UNIX_EPOCH + Duration::from_millis(record.date);
        let routing = decode_routing(record.addresses, record.routes)?;
        let mut context =
            SaveContext { database: record.database, date, routing, bridges: BTreeMap::new() };
        let (clock, mut bridges) = (Time(record.clock), Vec::new());
        for bridge in record.bridges {
            let format::Bridge { name, uuid, spent_ports, has_failed_open, pipeline, details } =
                bridge;
            let in_bridge =
                |fault: &dyn std::fmt::Display| damaged(format!("bridge {name:?}: {fault}"));
            let known = BridgeContext { uuid, spent_ports };
            if context.bridges.insert(name.clone(), known).is_some() {
                return Err(in_bridge(&"it is listed twice"));
            }
            details::check(&details).map_err(|fault| in_bridge(&fault))?;
            let pipeline = Pipeline::decode(pipeline, clock).map_err(|error| in_bridge(&error))?;
            bridges.push(SavedBridge { name, has_failed_open, pipeline, details });
        }
        let connections = SavedConnections::decode(rest).map_err(damaged)?;
        Ok(Self { context, clock, bridges, connections })
    }
}

/// All that a restart would lose. The poll threads must have stopped.
pub fn save(switch: &Switch, context: &SaveContext) -> Vec<u8> {
    let now = switch.now();
    let record_bridge = |state: &State, bridge: &Bridge| {
        let name = bridge.spec.name.clone();
        let BridgeContext { uuid, spent_ports } = context.bridges.get(&name)?.clone();
        Some(format::Bridge {
            name,
            uuid,
            spent_ports,
            has_failed_open: bridge.has_failed_open(),
            pipeline: pipeline::record(bridge, now),
            details: details::record(switch, state, bridge, now),
        })
    };
    let bridges = switch.read(|state| {
        state.bridges.values().filter_map(|bridge| record_bridge(state, bridge)).collect()
    });
    let SaveContext { database, date, routing, .. } = context;
    let date = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let (addresses, routes) = record_routing(routing);
    let record = format::Switch {
        database: *database,
        date: date.as_millis() as u64,
        clock: now.0,
        addresses,
        routes,
        bridges,
    };
    let mut bytes = [MAGIC, &VERSION.to_be_bytes()].concat();
    postcard::to_io(&record, &mut bytes).expect("the record fits in memory");
    switch.dataplane().conntrack.save(now, &mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

/// Gives a bridge that has just been configured all of its saved state, or none of it. Returns
/// the number of flows. Call [`Switch::expire`] before any packet is forwarded.
pub fn restore(switch: &Switch, saved: SavedBridge) -> Result<usize, RestoreError> {
    let id = switch.read(|state| {
        let bridge = state.named(&saved.name)?;
        details::check_fit(&saved.details, bridge).map(|()| bridge.id)
    })?;
    let flows = pipeline::restore(switch, id, saved.pipeline)?;
    details::restore(switch, id, saved.details);
    Ok(flows)
}

/// What lies between the version and the checksum.
fn unseal(bytes: &[u8]) -> Result<&[u8], InvalidState> {
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| damaged("it lacks the signature"))?;
    let cut_short = || damaged("it is cut short");
    let (&version, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
    match u16::from_be_bytes(version) {
        0 => return Err(damaged("there is no format version 0")),
        VERSION => {}
        newer => return Err(InvalidState::Newer(newer)),
    }
    let (body, &checksum) = rest.split_last_chunk::<4>().ok_or_else(cut_short)?;
    let intact = crc32fast::hash(&bytes[..bytes.len() - 4]) == u32::from_be_bytes(checksum);
    intact.then_some(body).ok_or_else(|| damaged("it does not match its checksum"))
}

fn record_routing(routing: &Routing) -> (Vec<(String, format::Network)>, Vec<format::Route>) {
    let network = |network: IpNet| (network.addr(), network.prefix_len());
    let addresses = routing.addresses.iter().map(|it| (it.device.clone(), network(it.network)));
    let routes = routing.routes.iter().cloned().map(|route| {
        let Route { destination, device, gateway, source, metric } = route;
        format::Route { destination: network(destination), device, gateway, source, metric }
    });
    (addresses.collect(), routes.collect())
}

fn decode_routing(
    addresses: Vec<(String, format::Network)>,
    routes: Vec<format::Route>,
) -> Result<Routing, InvalidState> {
    let network = |(address, len)| IpNet::new(address, len).map_err(damaged);
    let address = |(device, own)| Ok(Address { device, network: network(own)? });
    let route = |format::Route { destination, device, gateway, source, metric }| {
        Ok(Route { destination: network(destination)?, device, gateway, source, metric })
    };
    Ok(Routing {
        addresses: addresses.into_iter().map(address).collect::<Result<_, _>>()?,
        routes: routes.into_iter().map(route).collect::<Result<_, _>>()?,
    })
}

fn traffic(Tally { packets, bytes }: Tally) -> format::Traffic {
    (packets, bytes)
}

fn tally((packets, bytes): format::Traffic) -> Tally {
    Tally { packets, bytes }
}
