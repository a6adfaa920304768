//! What the daemon reports of the bridges, and the operator's hand on their MAC tables.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use vswitch_dataplane::{DropReason, Tally};
use vswitch_openflow::message::{EthernetErrors, PortDesc, PortStats, Traffic};
use vswitch_pipeline::model::{
    Bridge, Interface, MacTable, NoSuchBridge, Part, Station, StationKey,
};

use super::{QueueCounts, Switch};

#[derive(Debug)]
pub struct BridgeStatus {
    pub name: String,
    pub interfaces: Vec<InterfaceStatus>,
    /// What each mirror has copied.
    pub mirrors: Vec<(String, Tally)>,
}

#[derive(Debug)]
pub struct InterfaceStatus {
    pub desc: PortDesc,
    pub stats: PortStats,
    /// For a member of a bond, whether it is the one in use.
    pub bond_active: Option<bool>,
}

/// How much the bridges hold, all together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub sessions: usize,
    pub interfaces: usize,
    pub flows: usize,
}

impl Switch {
    /// The counters are as of the data plane's last sync.
    pub fn status(&self) -> Vec<BridgeStatus> {
        let describe = |bridge: &Bridge| {
            let interface_status = |interface: &Interface| {
                let number = interface.spec.number;
                let bond = bridge.ports.port_of(number).filter(|port| port.is_bond());
                let bond_active = bond.map(|bond| bond.active == Some(number));
                InterfaceStatus {
                    desc: interface.desc(),
                    stats: self.port_stats(interface),
                    bond_active,
                }
            };
            let mirrors = bridge.spec.mirrors.iter().zip(&bridge.mirrored);
            BridgeStatus {
                name: bridge.spec.name.clone(),
                interfaces: bridge.ports.interfaces().map(interface_status).collect(),
                mirrors: mirrors
                    .map(|(spec, copied)| (spec.name.clone(), copied.tally()))
                    .collect(),
            }
        };
        self.read(|state| state.bridges.values().map(describe).collect())
    }

    /// Those of every interface that has queues, with its name.
    pub fn all_queue_counts(&self) -> Vec<(String, QueueCounts)> {
        let shaped: Vec<_> = self.read(|state| {
            let all = state
                .bridges
                .values()
                .flat_map(|bridge| bridge.ports.interfaces())
                .map(|it| &it.spec);
            all.filter(|spec| spec.qos.is_shaped)
                .map(|spec| (spec.name.clone(), spec.ifindex))
                .collect()
        });
        let counts = |(name, ifindex): (String, _)| {
            self.queue_counts(ifindex).into_iter().map(move |it| (name.clone(), it))
        };
        shaped.into_iter().flat_map(counts).collect()
    }

    pub fn stations(&self, bridge: &str) -> Result<Vec<Station>, NoSuchBridge> {
        self.dataplane.sync();
        let macs = Arc::clone(&self.state.read().named(bridge)?.macs);
        Ok(macs.stations(self.now()))
    }

    /// The tables of addresses of one bridge or of all, each with its limit.
    pub fn mac_tables(
        &self,
        bridge: Option<&str>,
    ) -> Result<Vec<(Arc<MacTable>, usize)>, NoSuchBridge> {
        let state = self.state.read();
        let only = bridge.map(|name| state.named(name).map(|it| it.id)).transpose()?;
        let chosen = state.bridges.values().filter(|it| only.is_none_or(|id| id == it.id));
        Ok(chosen.map(|it| (Arc::clone(&it.macs), it.spec.mac_limit)).collect())
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        self.read(|state| {
            for bridge in state.bridges.values() {
                census.sessions += bridge.listeners.count();
                census.interfaces += bridge.ports.interfaces().count();
                census.flows += bridge
                    .tables
                    .flows
                    .iter()
                    .map(|(_, table)| table.active as usize)
                    .sum::<usize>();
            }
        });
        census
    }

    /// Has every packet translated afresh.
    pub fn purge_cache(&self) {
        self.changed(
            self.read(|state| Vec::from_iter(state.bridges.keys().map(|&id| Part::Bridge(id)))),
        );
        self.dataplane.sweep();
    }

    /// Forgets the addresses of one bridge, or of all.
    pub fn flush_stations(&self, bridge: Option<&str>) -> Result<(), NoSuchBridge> {
        let only = bridge.map(|name| self.state.read().named(name).map(|it| it.id)).transpose()?;
        self.edit_stations(only, |macs| macs.forget(|_, at| !at.is_static));
        Ok(())
    }

    /// Returns whether the bridge has such a port.
    pub fn add_static_station(
        &self,
        bridge: &str,
        port: &str,
        station: StationKey,
    ) -> Result<bool, NoSuchBridge> {
        self.read(|state| {
            let bridge = state.named(bridge)?;
            let port = bridge.ports.ports().find(|own| own.spec.name == port);
            let Some(port) = port else { return Ok(false) };
            let changed =
                bridge.macs.learn(station, port.id(), true, bridge.spec.mac_limit, self.now());
            self.changed(changed.into_iter().map(|fact| Part::Station(bridge.id, fact)));
            Ok(true)
        })
    }

    /// Returns whether the bridge had such a station.
    pub fn remove_station(&self, bridge: &str, station: StationKey) -> Result<bool, NoSuchBridge> {
        self.read(|state| {
            let bridge = state.named(bridge)?;
            let removed = bridge.macs.remove(station);
            self.changed(removed.map(|fact| Part::Station(bridge.id, fact)));
            Ok(removed.is_some())
        })
    }

    pub(crate) fn port_stats(&self, interface: &Interface) -> PortStats {
        let traffic = |tally: Tally, dropped, errors| Traffic {
            packets: Some(tally.packets),
            bytes: Some(tally.bytes),
            dropped,
            errors,
        };
        let (rx, tx) = match interface.device().and_then(|number| self.dataplane.port(number)) {
            None => (
                traffic(interface.received.tally(), None, None),
                traffic(interface.sent.tally(), None, None),
            ),
            Some(port) => {
                use DropReason::*;
                let sum = |reasons: &[DropReason]| {
                    reasons.iter().map(|&r| port.drops.get(r)).sum::<u64>()
                };
                let malformed =
                    sum(&[Malformed, RxTooLong]) + port.malformed.load(Ordering::Relaxed);
                let rx = traffic(
                    port.received.get(),
                    Some(sum(&[RxOverflow, RxDriver])),
                    Some(malformed),
                );
                (
                    rx,
                    traffic(
                        port.sent.get(),
                        Some(sum(&[TxFull, TxRefused, OverMtu])),
                        Some(sum(&[TxFailed, BadOffload])),
                    ),
                )
            }
        };
        PortStats {
            port: interface.spec.number,
            rx,
            tx,
            ethernet: EthernetErrors::default(),
            duration: Some(self.now() - interface.added),
            custom: Vec::new(),
        }
    }
}
