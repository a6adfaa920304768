//! Moving traffic between the members of bonds, and telling other switches of that.

use std::sync::Arc;
use std::time::Duration;

use vswitch_openflow::{Action, OfPort};
use vswitch_packet::Time;
use vswitch_packet::neighbour::reverse_arp;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Balance, Bridge, Part, Port, PortRef, StationKey};
use vswitch_pipeline::translate::Continuation;

use super::Switch;

/// How long after its gratuitous ARP a station is not believed to be beyond a bond.
const ANNOUNCEMENT_TIME: Duration = Duration::from_secs(5);

impl Switch {
    /// The port that an interface is part of.
    pub fn port_with(&self, interface: &str) -> Option<(BridgeId, Port)> {
        let state = self.state.read();
        let (bridge, own) = state.interface_named(interface)?;
        Some((bridge.id, bridge.ports.port_of(own.spec.number)?.clone()))
    }

    /// Changes the bond that has this `member`. A choice of a member that is not enabled has no effect.
    pub fn edit_bond(&self, (bridge, member): PortRef, edit: impl FnOnce(&mut Port)) {
        self.edit_ports(bridge, |bridge| bridge.ports.with_port(member, edit));
    }

    pub(super) fn rebalance(&self, id: BridgeId, now: Time) {
        let Ok(bridge) = self.bridge(id) else { return };
        let moves = |port: &Port| {
            let (balance, interval) =
                port.balance.as_ref().zip(port.spec.bond.rebalance_interval)?;
            let moves = (balance.next_rebalance(interval) <= now).then(|| balance.reckon(now));
            Some((port.id(), moves.filter(|moves| !moves.is_empty())?))
        };
        let all: Vec<_> = bridge.ports.ports().filter_map(moves).collect();
        drop(bridge);
        for (bond, moves) in all {
            self.edit_bond((id, bond), |bond| bond.assign(moves));
        }
    }

    /// Tells the switch beyond a bond by which member each of the bridge's stations is now reached.
    pub(super) fn announce_stations(&self, (id, bond): PortRef) {
        let parts = |it: &Bridge| Some((Arc::clone(&it.macs), it.ports.port_of(bond)?.clone()));
        let Some((macs, bond)) = self.bridge(id).ok().and_then(|it| parts(&it)) else { return };
        let (vlans, stations) = (&bond.spec.vlans, macs.stations(self.now()).into_iter());
        for station in stations.filter(|at| at.port != bond.id() && vlans.carries(at.vlan)) {
            let vid = vlans.egress_vid(station.vlan);
            let bucket = Balance::bucket_of(station.mac, vid, bond.spec.bond.basis);
            let outputs = bond.member_for(bucket).map(Action::output).into_iter().collect();
            let start = Continuation::performing(id, OfPort::ANY, outputs);
            self.originate(&start, &reverse_arp(station.mac, vid));
        }
    }

    pub(super) fn note_announcement(&self, id: BridgeId, station: StationKey, now: Time) {
        let until = now + ANNOUNCEMENT_TIME;
        let changed = self.bridge(id).ok().and_then(|it| it.macs.note_announcement(station, until));
        self.changed(changed.map(|fact| Part::Station(id, fact)));
    }
}
