//! The next hops of tunnels that are routed through a bridge, and the packets that wait for them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::DropReason;
use vswitch_packet::{Mac, Packet, Pool, Time, neighbour};

use crate::Switch;
use crate::bridge::BridgeId;
use crate::counters::Counters;
use crate::state::Part;
use crate::translate::{First, Frozen, HoldPlan};

const MAX_KNOWN: usize = 16_384;
const MAX_AGE: Duration = Duration::from_secs(900);
/// The packets that may wait for one next hop, and for all of them.
const MAX_HELD: usize = 64;
const MAX_HELD_IN_ALL: usize = 1024;
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

type Key = (BridgeId, IpAddr);

#[derive(Default)]
pub(crate) struct Neighbours {
    known: HashMap<Key, Neighbour>,
    awaited: HashMap<Key, Awaited>,
}

pub(crate) struct Neighbour {
    pub mac: Mac,
    /// Credited when it is heard from, not when it is sent to.
    pub activity: Arc<Counters>,
}

struct Awaited {
    since: Time,
    asked: Time,
    /// Not empty.
    held: Vec<(Arc<HoldPlan>, Box<Packet>)>,
}

impl Neighbours {
    pub fn get(&self, bridge: BridgeId, address: IpAddr) -> Option<&Neighbour> {
        self.known.get(&(bridge, address))
    }

    /// A bridge's neighbours, and when each was last heard from.
    pub fn on(&self, bridge: BridgeId) -> impl Iterator<Item = (IpAddr, Mac, Time)> {
        let own = self.known.iter().filter(move |(key, _)| key.0 == bridge);
        own.map(|(key, known)| (key.1, known.mac, known.activity.used.get()))
    }

    pub fn restore(&mut self, bridge: BridgeId, address: IpAddr, mac: Mac, heard: Time) {
        if self.known.len() < MAX_KNOWN {
            let activity = Arc::new(Counters::new(heard));
            self.known.entry((bridge, address)).or_insert(Neighbour { mac, activity });
        }
    }
}

impl Switch {
    /// Each neighbour's addresses and bridge.
    pub fn neighbours(&self) -> Vec<(IpAddr, Mac, String)> {
        let (state, neighbours) = (self.state.read(), self.neighbours.read());
        let describe = |(&(bridge, address), known): (&Key, &Neighbour)| {
            Some((address, known.mac, state.bridges.get(&bridge)?.spec.name.clone()))
        };
        let mut all: Vec<_> = neighbours.known.iter().filter_map(describe).collect();
        all.sort();
        all
    }

    pub fn flush_neighbours(&self) {
        self.forget_neighbours(|_| true);
    }

    pub(crate) fn learn_neighbour(&self, bridge: BridgeId, address: IpAddr, mac: Mac) {
        let key = (bridge, address);
        let mut neighbours = self.neighbours.write();
        let awaited = neighbours.awaited.remove(&key);
        if neighbours.known.len() >= MAX_KNOWN && !neighbours.known.contains_key(&key) {
            // Strangers cannot fill the table against one that a tunnel needs.
            let quietest =
                || neighbours.known.iter().min_by_key(|(_, own)| own.activity.used.get());
            let Some((&gone, _)) = awaited.as_ref().and_then(|_| quietest()) else { return };
            neighbours.known.remove(&gone);
            self.changed([Part::Neighbour(gone.0, gone.1)]);
        }
        neighbours
            .known
            .insert(key, Neighbour { mac, activity: Arc::new(Counters::new(self.now())) });
        drop(neighbours);
        self.changed([Part::Neighbour(bridge, address)]);
        for (plan, packet) in awaited.into_iter().flat_map(|awaited| awaited.held) {
            self.forward(plan.input, &plan.resume, packet);
        }
    }

    /// Keeps a copy of `packet` until its next hop is known, and asks for that.
    pub(crate) fn hold(
        &self,
        plan: &Arc<HoldPlan>,
        packet: &Packet,
        now: Time,
    ) -> Result<(), DropReason> {
        let (key, packet) = ((plan.via.0, plan.next_hop), Pool::default().duplicate(packet));
        let mut neighbours = self.neighbours.write();
        if neighbours.known.contains_key(&key) {
            drop(neighbours);
            self.forward(plan.input, &plan.resume, packet);
            return Ok(());
        }
        let waiting = |awaited: &Awaited| awaited.held.len();
        let own = neighbours.awaited.get(&key).map_or(0, waiting);
        if own >= MAX_HELD
            || neighbours.awaited.values().map(waiting).sum::<usize>() >= MAX_HELD_IN_ALL
        {
            return Err(DropReason::NoNeighbour);
        }
        let awaited = neighbours.awaited.entry(key);
        let awaited = awaited.or_insert(Awaited { since: now, asked: now, held: Vec::new() });
        awaited.held.push((Arc::clone(plan), packet));
        drop(neighbours);
        if own == 0 {
            self.ask_for_next_hop(plan);
        }
        Ok(())
    }

    pub(crate) fn expire_neighbours(&self, now: Time) {
        self.forget_neighbours(|known| now - known.activity.used.get() > MAX_AGE);
        let mut unanswered = Vec::new();
        self.neighbours.write().awaited.retain(|_, awaited| {
            if now - awaited.since > PATIENCE {
                let inputs = awaited.held.iter().map(|(plan, _)| plan.input);
                inputs.for_each(|input| {
                    self.dataplane.count_drops(input, DropReason::NoNeighbour, 1)
                });
                return false;
            }
            if now - awaited.asked >= ASK_INTERVAL {
                awaited.asked = now;
                unanswered.push(Arc::clone(&awaited.held[0].0));
            }
            true
        });
        unanswered.iter().for_each(|plan| self.ask_for_next_hop(plan));
    }

    fn forget_neighbours(&self, doomed: impl Fn(&Neighbour) -> bool) {
        let gone: Vec<_> =
            self.neighbours.write().known.extract_if(|_, known| doomed(known)).collect();
        self.changed(
            gone.into_iter().map(|((bridge, address), _)| Part::Neighbour(bridge, address)),
        );
    }

    fn ask_for_next_hop(&self, plan: &HoldPlan) {
        let frame = match (plan.source, plan.next_hop) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                neighbour::arp_request(plan.mac, source, target)
            }
            (IpAddr::V6(source), IpAddr::V6(target)) => {
                neighbour::solicitation(plan.mac, source, target)
            }
            _ => return,
        };
        let (bridge, port) = plan.via;
        self.originate(&Frozen::arriving(bridge, port, First::Arrival), &frame);
    }
}
