//! A whole saved state: checking it, and giving it to the bridges.

use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use vswitch_conntrack::SavedConnections;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Address, Route, Routing};

use super::gathered::Gathered;
use super::invalid::{InvalidState, RestoreError, damaged};
use super::pipeline::{Pipeline, Rules};
use super::{details, version_1};
use crate::records::format;
use crate::records::sections::{MAGIC, VERSION};
use crate::{BridgeIdentity, SavedLinks, Surroundings, Switch};

pub struct SavedState {
    pub surroundings: Surroundings,
    /// When it was last known to be true, and the switch's clock at that time.
    pub date: SystemTime,
    pub clock: Time,
    pub bridges: Vec<SavedBridge>,
    pub links: SavedLinks,
    pub connections: SavedConnections,
}

pub struct SavedBridge {
    pub name: String,
    /// Whether it had given up on its controllers, and acted as a learning switch.
    pub has_failed_open: bool,
    /// That of its pipeline in the sections.
    pub(super) number: u64,
    pipeline: Pipeline,
    details: format::Details,
    addresses: Option<format::Addresses>,
    balances: Option<format::Balances>,
    multicast: Option<format::Multicast>,
    table_modes: Option<format::TableModes>,
}

impl SavedState {
    /// Reads a state file. Takes time and memory in proportion to `bytes`, whatever they are.
    pub fn decode(bytes: &[u8]) -> Result<Self, InvalidState> {
        let all = gather(bytes)?;
        if all.has_end { Self::check(all) } else { Err(damaged("it is cut short")) }
    }

    /// The same for what a journal or a [`Feed`](crate::Feed) has been given, which has no end.
    pub fn decode_journal(bytes: &[u8]) -> Result<Self, InvalidState> {
        Self::check(gather(bytes)?)
    }

    /// A journal does not hear of packets, so each flow is taken to have had one at `now`.
    pub fn assume_traffic(&mut self, now: Time) {
        self.bridges.iter_mut().for_each(|bridge| bridge.pipeline.assume_traffic(now));
    }

    fn check(mut all: Gathered) -> Result<Self, InvalidState> {
        let (Some(clock), Some(record), Some(connections)) =
            (all.clock.take(), all.surroundings.take(), all.connections)
        else {
            return Err(damaged("it lacks a section"));
        };
        let routing = decode_routing(record.addresses, record.routes)?;
        let mut surroundings =
            Surroundings { database: record.database, routing, ..Default::default() };
        let mut bridges = Vec::new();
        for (name, uuid, spent_ports) in record.bridges {
            let in_bridge = |fault: String| damaged(format!("bridge {name:?}: {fault}"));
            let identity = BridgeIdentity { uuid, spent_ports };
            if surroundings.bridges.insert(name.clone(), identity).is_some() {
                return Err(in_bridge("it is listed twice".into()));
            }
            bridges.extend(SavedBridge::take(&mut all, &name).map_err(in_bridge)?);
        }
        let date = SystemTime::UNIX_EPOCH + Duration::from_millis(clock.date);
        let connections = SavedConnections::decode(connections).map_err(damaged)?;
        let links = all.links.map(|links| links.sessions).unwrap_or_default();
        Ok(Self { surroundings, date, clock: Time(clock.reading), bridges, links, connections })
    }
}

impl SavedBridge {
    /// `None` if the bridge was deleted just before the sections ended.
    fn take(all: &mut Gathered, name: &str) -> Result<Option<Self>, String> {
        let Some(format::Bridge { name, pipeline: number, has_failed_open, details }) =
            all.bridges.remove(name)
        else {
            return Ok(None);
        };
        details::check(&details)?;
        let pipeline = all.pipelines.remove(&number).ok_or("it has no pipeline")?;
        let pipeline = Pipeline::decode(pipeline).map_err(|error| error.to_string())?;
        let addresses = all.addresses.remove(&name);
        let (balances, multicast) = (all.balances.remove(&name), all.multicast.remove(&name));
        Ok(Some(Self {
            table_modes: all.table_modes.remove(&name),
            name,
            has_failed_open,
            number,
            pipeline,
            details,
            addresses,
            balances,
            multicast,
        }))
    }

    /// Without `with_traffic`, its counters start from zero.
    pub(super) fn restore(
        mut self,
        switch: &Switch,
        with_traffic: bool,
    ) -> Result<(BridgeId, Rules), RestoreError> {
        let id = switch.read(|state| {
            let bridge = state.named(&self.name)?;
            details::check_fit(&self.details, bridge).map(|()| bridge.id)
        })?;
        if !with_traffic {
            self.pipeline.forget_traffic();
        }
        let rules = self.pipeline.restore(switch, id)?;
        details::restore(switch, id, &self.details);
        if with_traffic {
            details::credit(switch, id, &self.details);
        }
        self.addresses.iter().for_each(|it| details::restore_addresses(switch, id, it));
        self.balances.iter().for_each(|it| details::restore_balances(switch, id, it));
        self.table_modes.iter().for_each(|it| details::restore_table_modes(switch, id, it));
        self.multicast.iter().for_each(|it| details::restore_multicast(switch, id, it));
        if self.details.has_forwarded {
            switch.expect_incoming(id);
        }
        Ok((id, rules))
    }
}

/// Gives a bridge that has just been configured all of its saved state, or none of it. Returns
/// the number of flows. Call [`Switch::expire`] before any packet is forwarded.
pub fn restore(switch: &Switch, saved: SavedBridge) -> Result<usize, RestoreError> {
    saved.restore(switch, true).map(|(_, rules)| rules.len())
}

pub(super) fn gather(bytes: &[u8]) -> Result<Gathered<'_>, InvalidState> {
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| damaged("it lacks the signature"))?;
    let (&version, body) = rest.split_first_chunk().ok_or_else(|| damaged("it is cut short"))?;
    match u16::from_be_bytes(version) {
        0 => Err(damaged("there is no format version 0")),
        1 => version_1::gather(bytes, body),
        VERSION => Gathered::of(body),
        newer => Err(InvalidState::Newer(newer)),
    }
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
