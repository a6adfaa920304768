//! What goes with time: flows, learned addresses, neighbours and connections.

use std::time::Duration;

use vswitch_dataplane::{DpPort, DropReason};
use vswitch_openflow::Error;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_tables::Tables;

use super::{Switch, Target};

impl Switch {
    /// How often [`Self::expire`] should be called.
    pub const EXPIRY_INTERVAL: Duration = Duration::from_millis(500);
    /// How often [`Self::sweep_connections`] should be called.
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

    /// Removes all flows and learned addresses whose time is up.
    pub fn expire(&self) {
        // A caller that has moved the clock must not find the work half done by another.
        let _expiring = self.expiring.lock();
        let now = self.now();
        // Packets that have not been credited yet may prolong a flow's life, or shorten it.
        self.dataplane.sync();
        let bridges: Vec<BridgeId> = self.state.read().bridges.keys().copied().collect();
        for id in bridges {
            // The only failure is that the bridge has gone since.
            let _ = self.expire_in(id, now);
        }
        self.expire_neighbours(now);
        self.show_traffic_to_link_protocols(now);
    }

    /// Frees some of the connections and fragments that have expired.
    pub fn sweep_connections(&self) {
        let swept = self.dataplane.conntrack.sweep(self.now());
        self.dataplane.count_drops(DpPort::NONE, DropReason::Reassembly, swept.fragments_expired);
    }

    fn expire_in(&self, id: BridgeId, now: Time) -> Result<(), Error> {
        let bridge = self.bridge(id)?;
        let all = [&bridge.tables].into_iter().chain(bridge.incoming.as_ref().map(|it| &it.tables));
        let has_leftovers = bridge.leftovers.as_ref().is_some_and(|it| it.until < now);
        let is_due =
            |it: &&Tables| it.flows.deadlines.need_attention(now) || it.flows.has_removed();
        let (due, ageing) =
            (Vec::from_iter(all.filter(is_due).map(|it| it.id)), bridge.spec.mac_ageing);
        drop(bridge);
        self.edit_stations(Some(id), |macs| {
            [macs.age(ageing, now), macs.end_announcements(now)].concat()
        });
        self.age_multicast_listeners(id, now);
        self.rebalance(id, now);
        self.export_counters(id, now);
        if has_leftovers {
            self.transact(id, Target::Live, |transaction| transaction.delete_leftovers())?;
        }
        due.into_iter().try_for_each(|tables| {
            self.transact(id, Target::Tables(tables), |transaction| transaction.delete_expired())
        })
    }
}
