//! Where NORMAL has seen each Ethernet address.
//!
//! A port that sprays source addresses changes this table with every packet, and so stamps every
//! hashed dependency slot many times a second. What is cached for a known station therefore depends
//! on its entry's own number, which no other entry shares.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use slab::Slab;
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

#[derive(Clone, Debug)]
pub struct Location {
    /// A bond goes by the number of its first member.
    pub port: OfPort,
    /// Static entries neither move nor age.
    pub is_static: bool,
    /// Whether it has just sent a gratuitous ARP.
    pub has_just_announced: bool,
    pub activity: Arc<Counters>,
    serial: u64,
    number: usize,
}

/// What has become of entries, since the counts were last cleared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turnover {
    pub learned: u64,
    pub expired: u64,
    pub evicted: u64,
    pub moved: u64,
}

/// Each method that changes the table returns the facts that no longer hold. Those that go through
/// all of it hold its lock for a slice at a time.
#[derive(Debug, Default)]
pub struct MacTable(RwLock<Entries>);

#[derive(Debug, Default)]
struct Entries {
    /// A hash table would stop a poll thread for as long as it takes to grow.
    stations: BTreeMap<StationKey, Location>,
    by_number: Slab<StationKey>,
    /// Each port's dynamic entries, oldest first.
    by_port: HashMap<OfPort, BTreeMap<u64, StationKey>>,
    next_serial: u64,
    /// Until when each station counts as having just announced itself.
    announcements: BTreeMap<StationKey, Time>,
    /// No dynamic entry has been silent since before this.
    quiet_since: Time,
    turnover: Turnover,
}

impl MacTable {
    /// Where the station is, and what stays true for as long as it is there.
    pub fn locate(&self, key: StationKey) -> (Option<Location>, Fact) {
        let found = self.0.read().stations.get(&key).cloned();
        let fact = found.as_ref().map_or(Fact::Unknown(key), |at| Fact::Entry(at.number));
        (found, fact)
    }

    pub fn count(&self) -> usize {
        self.0.read().stations.len()
    }

    pub fn static_count(&self) -> usize {
        let entries = self.0.read();
        entries.stations.len() - entries.by_port.values().map(BTreeMap::len).sum::<usize>()
    }

    pub fn turnover(&self) -> Turnover {
        self.0.read().turnover
    }

    pub fn clear_turnover(&self) {
        self.0.write().turnover = Turnover::default();
    }

    /// Changes whenever an address is learned, moves or goes.
    pub fn version(&self) -> (u64, usize) {
        let entries = self.0.read();
        (entries.next_serial, entries.stations.len())
    }

    /// At the `limit`, the port with the most entries loses one, so that a port that sprays source
    /// addresses pushes out only its own.
    pub fn learn(
        &self,
        key: StationKey,
        port: OfPort,
        is_static: bool,
        limit: usize,
        now: Time,
    ) -> Vec<Fact> {
        let mut entries = self.0.write();
        if !is_static && entries.stations.get(&key).is_some_and(|old| old.is_static) {
            return Vec::new();
        }
        let old_port = entries.stations.get(&key).map(|old| old.port);
        let mut changed = vec![entries.remove(key)];
        if entries.stations.len() >= limit {
            let Some(evicted) = entries.evict(Some(port)) else { return changed };
            changed.push(evicted);
        }
        entries.turnover.learned += u64::from(old_port.is_none());
        entries.turnover.moved += u64::from(old_port.is_some_and(|old| old != port));
        entries.next_serial += 1;
        entries.quiet_since = entries.quiet_since.min(now);
        let (serial, activity) = (entries.next_serial, Arc::new(Counters::new(now)));
        if !is_static {
            entries.by_port.entry(port).or_default().insert(serial, key);
        }
        let number = entries.by_number.insert(key);
        let at = Location { port, is_static, has_just_announced: false, activity, serial, number };
        entries.stations.insert(key, at);
        changed
    }

    pub fn note_announcement(&self, key: StationKey, until: Time) -> Option<Fact> {
        let entries = &mut *self.0.write();
        let at = entries.stations.get_mut(&key)?;
        at.has_just_announced = true;
        entries.announcements.insert(key, until).is_none().then_some(Fact::Entry(at.number))
    }

    pub fn end_announcements(&self, now: Time) -> Vec<Fact> {
        let Entries { stations, announcements, .. } = &mut *self.0.write();
        let end = |(key, _)| {
            let at = stations.get_mut(&key)?;
            at.has_just_announced = false;
            Some(Fact::Entry(at.number))
        };
        announcements.extract_if(.., |_, until| *until <= now).filter_map(end).collect()
    }

    /// Evicts what is beyond a limit that has been lowered.
    pub fn shrink_to(&self, limit: usize) -> Vec<Fact> {
        let evict = || Some(self.0.write()).filter(|it| it.stations.len() > limit)?.evict(None);
        std::iter::from_fn(evict).collect()
    }

    /// `None` if there was no such entry.
    pub fn remove(&self, key: StationKey) -> Option<Fact> {
        Some(self.0.write().remove(key)).filter(|fact| matches!(fact, Fact::Entry(_)))
    }

    pub fn forget(&self, mut is_unwanted: impl FnMut(StationKey, &Location) -> bool) -> Vec<Fact> {
        let mut unwanted = Vec::new();
        self.for_each(|key, at| unwanted.extend(is_unwanted(key, at).then_some((key, at.serial))));
        let remove = |(key, serial)| {
            let mut entries = self.0.write();
            let is_same = entries.stations.get(&key).is_some_and(|at| at.serial == serial);
            is_same.then(|| entries.remove(key))
        };
        unwanted.into_iter().filter_map(remove).collect()
    }

    /// Forgets the entries that have been silent for `ageing`.
    pub fn age(&self, ageing: Duration, now: Time) -> Vec<Fact> {
        if now - self.0.read().quiet_since < ageing {
            return Vec::new();
        }
        self.0.write().quiet_since = now;
        let mut quiet_since = now;
        let aged = self.forget(|_, at| match at.age(now) {
            Some(age) if age < ageing => {
                quiet_since = quiet_since.min(at.activity.used.get());
                false
            }
            age => age.is_some(),
        });
        let mut entries = self.0.write();
        entries.quiet_since = entries.quiet_since.min(quiet_since);
        entries.turnover.expired += aged.len() as u64;
        aged
    }

    /// The longest silent first.
    pub fn stations(&self, now: Time) -> Vec<Station> {
        let mut all = Vec::new();
        self.for_each(|(vlan, mac), at| {
            let station = Station { port: at.port, vlan, mac, age: at.age(now) };
            all.push(((at.activity.used.get(), at.serial), station));
        });
        all.sort_unstable_by_key(|&(order, _)| order);
        all.into_iter().map(|(_, station)| station).collect()
    }

    fn for_each(&self, mut visit: impl FnMut(StationKey, &Location)) {
        const SLICE: usize = 256;
        let mut entries = self.0.read();
        for number in 0..entries.by_number.capacity() {
            entries
                .by_number
                .get(number)
                .into_iter()
                .for_each(|&it| visit(it, &entries.stations[&it]));
            if number.is_multiple_of(SLICE) {
                RwLockReadGuard::bump(&mut entries);
            }
        }
    }
}

impl Entries {
    /// Removes the oldest entry of the port with the most; of equals, of the one that is `asking`.
    fn evict(&mut self, asking: Option<OfPort>) -> Option<Fact> {
        let largest = self.by_port.iter().max_by_key(|&(&at, own)| (own.len(), Some(at) == asking));
        let &oldest = largest?.1.values().next()?;
        self.turnover.evicted += 1;
        Some(self.remove(oldest))
    }

    /// Returns what held of `key` until now.
    fn remove(&mut self, key: StationKey) -> Fact {
        let Some(old) = self.stations.remove(&key) else { return Fact::Unknown(key) };
        if let Some(entries) = self.by_port.get_mut(&old.port) {
            entries.remove(&old.serial);
        }
        self.by_number.remove(old.number);
        self.announcements.remove(&key);
        Fact::Entry(old.number)
    }
}

impl Location {
    pub fn age(&self, now: Time) -> Option<Duration> {
        (!self.is_static).then(|| now - self.activity.used.get())
    }
}
