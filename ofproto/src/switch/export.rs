//! The bridges' exporters, for whoever sends their datagrams or asks how they do.

use std::sync::Arc;

use vswitch_export::Exporter;
use vswitch_export::sflow::{InterfaceCounters, Traffic};
use vswitch_openflow::message;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Interface};

use super::Switch;

pub struct NamedExporter {
    pub bridge: String,
    pub name: String,
    pub exporter: Arc<dyn Exporter>,
}

impl Switch {
    pub fn exporters(&self) -> Vec<NamedExporter> {
        let mut all = Vec::new();
        for bridge in self.state.read().bridges.values() {
            let named = |(name, exporter)| NamedExporter {
                bridge: bridge.spec.name.clone(),
                name,
                exporter,
            };
            all.extend(bridge.exporters.named().into_iter().map(named));
        }
        all
    }

    /// Gives sFlow the counters of the interfaces that the host has a number for, if they are due.
    pub(super) fn export_counters(&self, id: BridgeId, now: Time) {
        let Some(sflow) = self.bridge(id).ok().and_then(|it| it.exporters.sflow.clone()) else {
            return;
        };
        let all = |bridge: &Bridge| {
            let numbered = bridge.ports.interfaces().filter(|own| own.spec.ifindex != 0);
            numbered.map(|own| self.interface_counters(bridge, own)).collect()
        };
        sflow.poll(now, || self.read(|state| state.bridge(id).map(all).unwrap_or_default()));
    }

    fn interface_counters(&self, bridge: &Bridge, interface: &Interface) -> InterfaceCounters {
        let traffic = |it: message::Traffic| {
            let [bytes, packets, dropped, errors] =
                [it.bytes, it.packets, it.dropped, it.errors].map(Option::unwrap_or_default);
            Traffic { bytes, packets, dropped, errors }
        };
        let (spec, stats) = (&interface.spec, self.port_stats(interface));
        InterfaceCounters {
            link: spec.as_link(),
            datapath_id: bridge.spec.datapath_id,
            bits_per_second: u64::from(spec.link.current_kbps) * 1000,
            is_admin_up: spec.admin_up,
            has_carrier: spec.carrier,
            received: traffic(stats.rx),
            sent: traffic(stats.tx),
        }
    }
}
