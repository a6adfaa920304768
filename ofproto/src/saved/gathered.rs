//! What a run of sections comes to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use vswitch_tables::rule::Author;

use super::invalid::{InvalidState, damaged};
use crate::records::format::{self, Moment};
use crate::records::sections::{self, Section};

#[derive(Default)]
pub struct Gathered<'a> {
    pub clock: Option<format::Clock>,
    pub surroundings: Option<format::Surroundings>,
    pub bridges: HashMap<String, format::Bridge>,
    pub addresses: HashMap<String, format::Addresses>,
    pub balances: HashMap<String, format::Balances>,
    pub multicast: HashMap<String, format::Multicast>,
    pub table_modes: HashMap<String, format::TableModes>,
    pub links: Option<format::Links>,
    pub pipelines: HashMap<u64, Pipeline>,
    pub connections: Option<&'a [u8]>,
    pub has_end: bool,
    /// So that a client's flows share one.
    pub authors: HashSet<Arc<Author>>,
}

/// `None` stands for an entry that has been deleted.
#[derive(Default)]
pub struct Pipeline {
    pub tlv_table: Option<Vec<format::TlvMapping>>,
    pub meters: BTreeMap<u32, Option<format::Meter>>,
    pub groups: BTreeMap<u32, Option<format::Group>>,
    pub flows: BTreeMap<u64, Flow>,
    /// Those that were there before these sections.
    pub removed_flows: Vec<u64>,
}

pub struct Flow {
    /// From when its ages count back.
    pub at: Moment,
    pub record: format::NumberedFlow,
    pub author: Option<Arc<Author>>,
}

impl<'a> Gathered<'a> {
    pub fn of(mut bytes: &'a [u8]) -> Result<Self, InvalidState> {
        let mut all = Self::default();
        while !bytes.is_empty() {
            if all.has_end {
                return Err(damaged("it goes on after its end"));
            }
            let (tag, record) = sections::take(&mut bytes).map_err(damaged)?;
            all.add(tag, record)?;
        }
        Ok(all)
    }

    fn add(&mut self, tag: u16, record: &'a [u8]) -> Result<(), InvalidState> {
        match tag {
            format::Clock::TAG => self.clock = Some(read(record)?),
            format::Surroundings::TAG => self.surroundings = Some(read(record)?),
            format::Bridge::TAG => {
                let bridge: format::Bridge = read(record)?;
                self.bridges.insert(bridge.name.clone(), bridge);
            }
            format::Addresses::TAG => {
                let addresses: format::Addresses = read(record)?;
                self.addresses.insert(addresses.name.clone(), addresses);
            }
            format::Balances::TAG => {
                let balances: format::Balances = read(record)?;
                self.balances.insert(balances.name.clone(), balances);
            }
            format::Multicast::TAG => {
                let multicast: format::Multicast = read(record)?;
                self.multicast.insert(multicast.name.clone(), multicast);
            }
            format::TableModes::TAG => {
                let modes: format::TableModes = read(record)?;
                self.table_modes.insert(modes.name.clone(), modes);
            }
            format::Links::TAG => self.links = Some(read(record)?),
            <format::Change>::TAG => {
                let change: format::Change = read(record)?;
                self.pipelines.entry(change.pipeline).or_default().apply(change);
            }
            format::Authors::TAG => self.add_authors(read(record)?),
            sections::CONNECTIONS => self.connections = Some(record),
            sections::END => self.has_end = true,
            optional if optional >= sections::OPTIONAL => {}
            unknown => return Err(InvalidState::NewerSection(unknown)),
        }
        Ok(())
    }

    fn add_authors(&mut self, format::Authors { pipeline, flows }: format::Authors) {
        let Some(pipeline) = self.pipelines.get_mut(&pipeline) else { return };
        for (client, numbers) in flows {
            let author = Author(client);
            let author = self.authors.get(&author).cloned().unwrap_or_else(|| Arc::new(author));
            for number in numbers {
                pipeline.flows.entry(number).and_modify(|it| it.author = Some(Arc::clone(&author)));
            }
            self.authors.insert(author);
        }
    }
}

impl Pipeline {
    pub fn apply(&mut self, change: format::Change) {
        self.tlv_table = change.tlv_table.or(self.tlv_table.take());
        self.meters.extend(change.meters);
        self.groups.extend(change.groups);
        for number in change.removed_flows {
            self.removed_flows.extend(self.flows.remove(&number).is_none().then_some(number));
        }
        for record in change.flows {
            self.flows.insert(record.number, Flow { at: change.at, record, author: None });
        }
    }
}

fn read<T: DeserializeOwned>(record: &[u8]) -> Result<T, InvalidState> {
    postcard::from_bytes(record).map_err(damaged)
}
