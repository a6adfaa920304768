//! Where NORMAL has seen each Ethernet address.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::Dependency;
use vswitch_openflow::OfPort;
use vswitch_packet::{Mac, Time};

use crate::bridge::BridgeId;
use crate::counters::Counters;

/// A VLAN and an address in it.
pub(crate) type StationKey = (u16, Mac);

/// What a translation can depend on.
pub(crate) type Fact = StationKey;

pub(crate) fn dependency(bridge: BridgeId, fact: Fact) -> Dependency {
    Dependency::on((bridge, fact))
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
pub(crate) struct Location {
    /// A bond goes by the number of its first member.
    pub port: OfPort,
    /// Static entries neither move nor age.
    pub is_static: bool,
    pub activity: Arc<Counters>,
    serial: u64,
}

/// Each method that changes the table returns the keys whose answer has changed.
#[derive(Debug, Default)]
pub(crate) struct MacTable {
    stations: HashMap<StationKey, Location>,
    /// Each port's dynamic entries, oldest first.
    by_port: HashMap<OfPort, BTreeMap<u64, StationKey>>,
    next_serial: u64,
}

impl MacTable {
    pub fn get(&self, key: StationKey) -> Option<&Location> {
        self.stations.get(&key)
    }

    /// What stays true for as long as [`Self::get`] gives the same answer.
    pub fn fact(&self, key: StationKey) -> Fact {
        key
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
    ) -> Vec<StationKey> {
        if !is_static && self.get(key).is_some_and(|old| old.is_static) {
            return Vec::new();
        }
        self.remove(key);
        let mut changed = vec![key];
        while self.stations.len() >= limit {
            let greediest = self.by_port.values().max_by_key(|entries| entries.len());
            let Some((_, &oldest)) = greediest.and_then(BTreeMap::first_key_value) else {
                return changed;
            };
            self.remove(oldest);
            changed.push(oldest);
        }
        self.next_serial += 1;
        let (serial, activity) = (self.next_serial, Arc::new(Counters::new(now)));
        if !is_static {
            self.by_port.entry(port).or_default().insert(serial, key);
        }
        self.stations.insert(key, Location { port, is_static, activity, serial });
        changed
    }

    pub fn matching(&self, wanted: impl Fn(StationKey, &Location) -> bool) -> Vec<StationKey> {
        self.stations.iter().filter(|&(&key, at)| wanted(key, at)).map(|(&key, _)| key).collect()
    }

    pub fn forget(&mut self, doomed: impl Fn(StationKey, &Location) -> bool) -> Vec<StationKey> {
        let keys = self.matching(doomed);
        keys.iter().for_each(|&key| self.remove(key));
        keys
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

    fn remove(&mut self, key: StationKey) {
        if let Some(old) = self.stations.remove(&key)
            && let Some(entries) = self.by_port.get_mut(&old.port)
        {
            entries.remove(&old.serial);
        }
    }
}

impl Location {
    pub fn age(&self, now: Time) -> Option<Duration> {
        (!self.is_static).then(|| now - self.activity.used.get())
    }
}
