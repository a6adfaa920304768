//! The next hops of tunnels that are routed through a bridge.

use std::net::IpAddr;
use std::sync::Arc;

use dashmap::DashMap;
use vswitch_packet::{Mac, Time};
use vswitch_tables::counters::Counters;

use crate::BridgeId;

const MAX_KNOWN: usize = 16_384;

pub type NeighbourKey = (BridgeId, IpAddr);

/// Poll threads read and change it while they share the state's lock. The methods that change it
/// return the entries whose users must be translated again.
#[derive(Default)]
pub struct Neighbours(DashMap<NeighbourKey, Neighbour>);

#[derive(Clone)]
pub struct Neighbour {
    pub mac: Mac,
    /// Credited when it is heard from, not when it is sent to.
    pub activity: Arc<Counters>,
}

impl Neighbour {
    pub fn last_heard(&self) -> Time {
        self.activity.used.get()
    }
}

impl Neighbours {
    pub fn get(&self, bridge: BridgeId, address: IpAddr) -> Option<Neighbour> {
        self.0.get(&(bridge, address)).map(|entry| entry.clone())
    }

    pub fn all(&self) -> Vec<(NeighbourKey, Neighbour)> {
        self.0.iter().map(|entry| (*entry.key(), entry.clone())).collect()
    }

    /// A full table takes only a neighbour that a tunnel needs, in the place of the one that has
    /// been silent longest. So strangers cannot keep that one out.
    pub fn learn(
        &self,
        key: NeighbourKey,
        mac: Mac,
        heard: Time,
        is_needed: bool,
    ) -> Vec<NeighbourKey> {
        let mut changed = vec![key];
        if self.0.len() >= MAX_KNOWN && !self.0.contains_key(&key) {
            let quietest = || self.0.iter().map(|it| (it.last_heard(), *it.key())).min();
            let Some((_, evicted)) = is_needed.then(quietest).flatten() else { return Vec::new() };
            self.0.remove(&evicted);
            changed.push(evicted);
        }
        self.0.insert(key, Neighbour { mac, activity: Arc::new(Counters::new(heard)) });
        changed
    }

    pub fn forget(&self, is_unwanted: impl Fn(&Neighbour) -> bool) -> Vec<NeighbourKey> {
        let mut forgotten = Vec::new();
        self.0.retain(|&key, neighbour| {
            let goes = is_unwanted(neighbour);
            forgotten.extend(goes.then_some(key));
            !goes
        });
        forgotten
    }
}
