//! Reading version 1 of the state file, which is one record, the connections and a checksum.

use serde::Deserialize;

use super::gathered::Gathered;
use super::invalid::{InvalidState, damaged};
use crate::records::format::{self, Moment, Network};

#[derive(Deserialize)]
struct Switch {
    database: u128,
    clock: format::Clock,
    addresses: Vec<(String, Network)>,
    routes: Vec<format::Route>,
    bridges: Vec<Bridge>,
}

#[derive(Deserialize)]
struct Bridge {
    name: String,
    uuid: u128,
    spent_ports: Vec<u16>,
    has_failed_open: bool,
    pipeline: Pipeline,
    details: format::Details,
    stations: Vec<format::Station>,
    neighbours: Vec<format::Neighbour>,
}

#[derive(Deserialize)]
struct Pipeline {
    tlv_table: Vec<format::TlvMapping>,
    meters: Vec<format::Meter>,
    groups: Vec<format::Group>,
    /// The oldest first.
    flows: Vec<format::Flow>,
}

/// `body` is what follows the version in `file`.
pub fn gather<'a>(file: &[u8], body: &'a [u8]) -> Result<Gathered<'a>, InvalidState> {
    let (body, &checksum) =
        body.split_last_chunk::<4>().ok_or_else(|| damaged("it is cut short"))?;
    if crc32fast::hash(&file[..file.len() - 4]) != u32::from_be_bytes(checksum) {
        return Err(damaged("it does not match its checksum"));
    }
    let (Switch { database, clock, addresses, routes, bridges }, connections) =
        postcard::take_from_bytes(body).map_err(damaged)?;
    let mut all = Gathered { connections: Some(connections), has_end: true, ..Gathered::default() };
    let mut surroundings =
        format::Surroundings { database, addresses, routes, bridges: Vec::new() };
    for (number, bridge) in (0..).zip(bridges) {
        let Bridge { name, has_failed_open, details, stations, neighbours, .. } = bridge;
        let change = bridge.pipeline.into_change(number, clock.reading);
        all.pipelines.entry(number).or_default().apply(change);
        surroundings.bridges.push((name.clone(), bridge.uuid, bridge.spent_ports));
        let addresses = format::Addresses { name: name.clone(), stations, neighbours };
        all.addresses.insert(name.clone(), addresses);
        let bridge = format::Bridge { name, pipeline: number, has_failed_open, details };
        all.bridges.insert(bridge.name.clone(), bridge);
    }
    Ok(Gathered { clock: Some(clock), surroundings: Some(surroundings), ..all })
}

impl Pipeline {
    /// Only a later change would look a meter up by its key, and there is none.
    fn into_change(self, number: u64, at: Moment) -> format::Change {
        let numbered = |(number, flow)| format::NumberedFlow { number, is_learned: false, flow };
        format::Change {
            tlv_table: Some(self.tlv_table),
            meters: (0..).zip(self.meters.into_iter().map(Some)).collect(),
            groups: self.groups.into_iter().map(|group| (group.id, Some(group))).collect(),
            flows: (0..).zip(self.flows).map(numbered).collect(),
            ..format::Change::new(number, at)
        }
    }
}
