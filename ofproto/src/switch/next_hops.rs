//! Finding the next hops of tunnels, and holding their packets meanwhile.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::DropReason;
use vswitch_packet::{Mac, Packet, Pool, Time, neighbour};
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Neighbour, NeighbourKey, Part};
use vswitch_pipeline::translate::{Continuation, HoldPlan, ResumeAt};

use super::Switch;

const MAX_AGE: Duration = Duration::from_secs(900);
/// The packets that may wait for one next hop, and for all of them.
const MAX_HELD: usize = 64;
const MAX_HELD_IN_ALL: usize = 1024;
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const NEXT_HOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A neighbour is learned only under this table's lock, so no packet waits for one that is known.
pub(super) type AwaitedHops = HashMap<NeighbourKey, Awaited>;

pub(super) struct Awaited {
    since: Time,
    asked: Time,
    /// Not empty.
    held: Vec<(Arc<HoldPlan>, Box<Packet>)>,
}

impl Switch {
    /// Each neighbour's addresses and bridge.
    pub fn neighbours(&self) -> Vec<(IpAddr, Mac, String)> {
        let state = self.state.read();
        let describe = |((bridge, address), known): (NeighbourKey, Neighbour)| {
            Some((address, known.mac, state.bridges.get(&bridge)?.spec.name.clone()))
        };
        let mut all: Vec<_> = state.neighbours.all().into_iter().filter_map(describe).collect();
        all.sort();
        all
    }

    pub fn flush_neighbours(&self) {
        self.forget_neighbours(|_| true);
    }

    pub(super) fn learn_neighbour(&self, bridge: BridgeId, address: IpAddr, mac: Mac) {
        let key = (bridge, address);
        let (state, mut hops) = (self.state.read(), self.awaited_hops.lock());
        let awaited = hops.remove(&key);
        self.neighbours_changed(state.neighbours.learn(key, mac, self.now(), awaited.is_some()));
        drop((hops, state));
        for (plan, packet) in awaited.into_iter().flat_map(|awaited| awaited.held) {
            self.forward(plan.input, &plan.resume, packet);
        }
    }

    /// Keeps a copy of `packet` until its next hop is known, and asks for that.
    pub(super) fn hold(
        &self,
        plan: &Arc<HoldPlan>,
        packet: &Packet,
        now: Time,
    ) -> Result<(), DropReason> {
        let (key, packet) = ((plan.via.0, plan.next_hop), Pool::default().duplicate(packet));
        let (state, mut hops) = (self.state.read(), self.awaited_hops.lock());
        if state.neighbours.get(key.0, key.1).is_some() {
            drop((hops, state));
            self.forward(plan.input, &plan.resume, packet);
            return Ok(());
        }
        let waiting = |awaited: &Awaited| awaited.held.len();
        let own = hops.get(&key).map_or(0, waiting);
        if own >= MAX_HELD || hops.values().map(waiting).sum::<usize>() >= MAX_HELD_IN_ALL {
            return Err(DropReason::NoNeighbour);
        }
        let awaited =
            hops.entry(key).or_insert(Awaited { since: now, asked: now, held: Vec::new() });
        awaited.held.push((Arc::clone(plan), packet));
        drop((hops, state));
        if own == 0 {
            self.ask_for_next_hop(plan);
        }
        Ok(())
    }

    pub(super) fn expire_neighbours(&self, now: Time) {
        self.forget_neighbours(|known| now - known.last_heard() > MAX_AGE);
        let mut unanswered = Vec::new();
        self.awaited_hops.lock().retain(|_, awaited| {
            if now - awaited.since > NEXT_HOP_TIMEOUT {
                for (plan, _) in &awaited.held {
                    self.dataplane.count_drops(plan.input, DropReason::NoNeighbour, 1);
                }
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

    fn forget_neighbours(&self, is_unwanted: impl Fn(&Neighbour) -> bool) {
        self.neighbours_changed(self.state.read().neighbours.forget(is_unwanted));
    }

    fn neighbours_changed(&self, keys: Vec<NeighbourKey>) {
        self.changed(keys.into_iter().map(|(bridge, address)| Part::Neighbour(bridge, address)));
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
        self.originate(&Continuation::arriving(bridge, port, ResumeAt::Arrival), &frame);
    }
}
