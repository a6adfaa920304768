//! Where NORMAL has seen each Ethernet address.
//!
//! A port that sprays source addresses changes this table with every packet, and so stamps every
//! hashed dependency slot many times a second. What is cached for a known station therefore depends
//! on its entry's own number, which no other entry shares.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::Dependency;
use vswitch_openflow::OfPort;
use vswitch_packet::{Mac, Time};
use vswitch_tables::counters::Counters;

use crate::BridgeId;

/// A VLAN and an address in it.
pub type StationKey = (u16, Mac);

/// Banks of dependency slots.
const UNKNOWN_STATIONS: u8 = 1;
const STATIONS: u8 = 2;
/// How far apart the bridges' numbers start in their bank: the default size of a table.
const BRIDGE_STRIDE: usize = 8192;

/// What a translation can depend on.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Fact {
    Unknown(StationKey),
    /// The entry with this number stays where it is.
    Entry(usize),
}

pub fn dependency(bridge: BridgeId, fact: Fact) -> Dependency {
    match fact {
        // Traffic cannot teach such an address.
        Fact::Unknown((_, mac)) if mac.is_multicast() => Dependency::on((bridge, fact)),
        Fact::Unknown(_) => Dependency::on((bridge, fact)).in_bank(UNKNOWN_STATIONS),
        Fact::Entry(number) => {
            Dependency::numbered(STATIONS, (bridge.0 as usize * BRIDGE_STRIDE + number) as u16)
        }
    }
}

/// A learned address, for display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub port: OfPort,
    pub vlan: u16,
    pub mac: Mac,
    /// Since it last sent a packet; `None` if it is static.
    pub age: Option<Duration>,
}

#[derive(Debug)]
pub struct Location {
    /// A bond goes by the number of its first member.
    pub port: OfPort,
    /// Static entries neither move nor age.
    pub is_static: bool,
    pub activity: Arc<Counters>,
    serial: u64,
    number: usize,
}

/// Each method that changes the table returns the facts that no longer hold.
#[derive(Debug, Default)]
pub struct MacTable {
    stations: HashMap<StationKey, Location>,
    /// Each port's dynamic entries, oldest first.
    by_port: HashMap<OfPort, BTreeMap<u64, StationKey>>,
    next_serial: u64,
    /// The numbers that entries had and none has now. The others count up from 0.
    spare_numbers: Vec<usize>,
}

impl MacTable {
    pub fn get(&self, key: StationKey) -> Option<&Location> {
        self.stations.get(&key)
    }

    pub fn len(&self) -> usize {
        self.stations.len()
    }

    /// What stays true for as long as [`Self::get`] gives the same answer.
    pub fn fact(&self, key: StationKey) -> Fact {
        self.get(key).map_or(Fact::Unknown(key), |at| Fact::Entry(at.number))
    }

    /// At the `limit`, the port with the most entries loses one, so that a port that sprays source
    /// addresses pushes out only its own.
    pub fn learn(
        &mut self,
        key: StationKey,
        port: OfPort,
        is_static: bool,
        limit: usize,
        now: Time,
    ) -> Vec<Fact> {
        if !is_static && self.get(key).is_some_and(|old| old.is_static) {
            return Vec::new();
        }
        let mut changed = vec![self.remove(key)];
        while self.stations.len() >= limit {
            let largest = self.by_port.iter().max_by_key(|&(&at, own)| (own.len(), at == port));
            let Some((_, &oldest)) = largest.and_then(|(_, own)| own.first_key_value()) else {
                return changed;
            };
            changed.push(self.remove(oldest));
        }
        self.next_serial += 1;
        let (serial, activity) = (self.next_serial, Arc::new(Counters::new(now)));
        if !is_static {
            self.by_port.entry(port).or_default().insert(serial, key);
        }
        let number = self.spare_numbers.pop().unwrap_or(self.stations.len());
        self.stations.insert(key, Location { port, is_static, activity, serial, number });
        changed
    }

    pub fn matching(&self, wanted: impl Fn(StationKey, &Location) -> bool) -> Vec<StationKey> {
        self.stations.iter().filter(|&(&key, at)| wanted(key, at)).map(|(&key, _)| key).collect()
    }

    pub fn forget(&mut self, is_unwanted: impl Fn(StationKey, &Location) -> bool) -> Vec<Fact> {
        self.matching(is_unwanted).into_iter().map(|key| self.remove(key)).collect()
    }

    /// The longest silent first.
    pub fn stations(&self, now: Time) -> Vec<Station> {
        let mut entries: Vec<_> = self.stations.iter().collect();
        entries.sort_by_key(|(_, at)| (at.activity.used.get(), at.serial));
        let describe = |(&(vlan, mac), at): (&StationKey, &Location)| Station {
            port: at.port,
            vlan,
            mac,
            age: at.age(now),
        };
        entries.into_iter().map(describe).collect()
    }

    /// Returns what held of `key` until now.
    fn remove(&mut self, key: StationKey) -> Fact {
        let Some(old) = self.stations.remove(&key) else { return Fact::Unknown(key) };
        if let Some(entries) = self.by_port.get_mut(&old.port) {
            entries.remove(&old.serial);
        }
        self.spare_numbers.push(old.number);
        Fact::Entry(old.number)
    }
}

impl Location {
    pub fn age(&self, now: Time) -> Option<Duration> {
        (!self.is_static).then(|| now - self.activity.used.get())
    }
}
