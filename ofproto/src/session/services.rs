//! Answering requests about queues and exporters.

use std::sync::atomic::Ordering::Relaxed;

use vswitch_export::Exporter;
use vswitch_export::ipfix::Ipfix;
use vswitch_openflow::message::{IpfixStats, Queue, QueueUsage, Reply};
use vswitch_openflow::{Error, ErrorCode, OfPort};
use vswitch_pipeline::model::{Bridge, Interface};

use super::Session;
use crate::switch::QueueCounts;

impl Session {
    pub(super) fn queues(&self, port: Option<OfPort>, id: Option<u32>) -> Result<Reply, Error> {
        let interfaces: Vec<Interface> = self.switch.read(|state| {
            let ports = &state.bridge(self.bridge)?.ports;
            if let Some(port) = port.filter(|&port| ports.interface(port).is_none()) {
                return Err(
                    ErrorCode::OFPQOFC_BAD_PORT.because(format!("there is no port {}", port.0))
                );
            }
            let named =
                ports.interfaces().filter(|own| port.is_none_or(|port| port == own.spec.number));
            Ok(named.cloned().collect())
        })?;
        let all = interfaces.iter().flat_map(|own| self.queues_of(own));
        let queues = Vec::from_iter(all.filter(|it| id.is_none_or(|id| id == it.id)));
        match id.filter(|_| queues.is_empty()) {
            Some(id) => {
                Err(ErrorCode::OFPQOFC_BAD_QUEUE.because(format!("there is no queue {id}")))
            }
            None => Ok(Reply::Queues { port, queues }),
        }
    }

    /// An interface that is not shaped has only queue 0, which counts nothing of its own.
    fn queues_of(&self, interface: &Interface) -> Vec<Queue> {
        let port = interface.spec.number;
        if !interface.spec.qos.is_shaped {
            return vec![Queue { port, id: 0, usage: None }];
        }
        let duration = self.switch.now() - interface.added;
        let counted = self.switch.queue_counts(interface.spec.ifindex).into_iter();
        Vec::from_iter(counted.map(|QueueCounts { queue: id, sent, dropped: errors }| {
            let usage = QueueUsage { bytes: sent.bytes, packets: sent.packets, errors, duration };
            Queue { port, id, usage: Some(usage) }
        }))
    }
}

/// Those of the bridge's own exporter, or else of its collector sets.
pub(super) fn ipfix_stats(bridge: &Bridge, of_bridge: bool) -> Result<Reply, Error> {
    let exporters = &bridge.exporters;
    let all: Vec<_> = match of_bridge {
        true => exporters.ipfix.iter().map(|ipfix| statistics(0, ipfix)).collect(),
        false => {
            exporters.collector_sets.iter().map(|(&id, ipfix)| statistics(id, ipfix)).collect()
        }
    };
    match all.is_empty() {
        true => {
            Err(ErrorCode::NXST_NOT_CONFIGURED.because("the bridge has no such IPFIX exporter"))
        }
        false => Ok(Reply::IpfixStats(all)),
    }
}

fn statistics(collector_set: u32, ipfix: &Ipfix) -> IpfixStats {
    let (own, counts) = (ipfix.statistics(), ipfix.counts());
    IpfixStats {
        collector_set,
        total_flows: counts.records.load(Relaxed) + own.current_flows,
        current_flows: own.current_flows,
        packets: [own.samples, own.ipv4_samples, own.ipv6_samples],
        lost_packets: counts.lost.load(Relaxed),
        sent_datagrams: counts.datagrams.load(Relaxed),
        failed_datagrams: counts.send_failures.load(Relaxed),
    }
}
