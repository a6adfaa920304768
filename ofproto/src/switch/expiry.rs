//! What goes with time: flows, learned addresses, neighbours and connections.

use std::time::Duration;

use vswitch_dataplane::{DpPort, DropReason};
use vswitch_openflow::Error;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Location, Part};

use crate::Switch;

impl Switch {
    /// How often [`Self::expire`] should be called.
    pub const EXPIRY_INTERVAL: Duration = Duration::from_millis(500);
    /// How often [`Self::sweep_connections`] should be called.
    pub const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

    /// Removes all flows and learned addresses whose time is up.
    pub fn expire(&self) {
        let now = self.now();
        // Packets that have not been credited yet may prolong a flow's life, or shorten it.
        self.dataplane.sync();
        let bridges: Vec<BridgeId> = self.state.read().bridges.keys().copied().collect();
        for id in bridges {
            // The only failure is that the bridge has gone since.
            let _ = self.expire_in(id, now);
        }
        self.expire_neighbours(now);
    }

    /// Frees some of the connections and fragments that have expired.
    pub fn sweep_connections(&self) {
        let swept = self.dataplane.conntrack.sweep(self.now());
        self.dataplane.count_drops(DpPort::NONE, DropReason::Reassembly, swept.fragments_expired);
    }

    fn expire_in(&self, id: BridgeId, now: Time) -> Result<(), Error> {
        let bridge = self.bridge(id)?;
        let aged = bridge.macs.write().forget(|_, at| has_aged(&bridge, at, now));
        drop(bridge);
        self.changed(aged.into_iter().map(|key| Part::Station(id, key)));
        self.transact(id, |transaction| {
            transaction.delete_expired();
            Ok(())
        })
    }
}

fn has_aged(bridge: &Bridge, location: &Location, now: Time) -> bool {
    location.age(now).is_some_and(|age| age >= bridge.spec.mac_ageing)
}
