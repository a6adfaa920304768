//! Sampling and counting packets for collectors.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, Chance};
use vswitch_export::ipfix::{Ipfix, Probe};
use vswitch_export::{Output, Passage, netflow};
use vswitch_openflow::action::{Sample, SampleDirection};
use vswitch_openflow::{OfPort, Prerequisite};
use vswitch_packet::key::{self, ip_proto};

use super::{Credit, SamplePlan, Sampler, Translator};
use crate::BridgeId;
use crate::model::Interface;

/// A packet that was sampled or counted as it came in, before it was known where it goes.
pub(super) struct Arrival {
    bridge: BridgeId,
    passage: Passage,
    /// How many of the translation's samples are of that moment.
    samples: usize,
    flow: Option<(Arc<netflow::Netflow>, netflow::Flow)>,
}

impl Translator<'_, '_> {
    /// As in OVS, only the bridge by which a packet enters the switch does this.
    pub(super) fn export_arrival(&mut self) {
        let (bridge, exporters) = (self.at.bridge.id, &self.at.bridge.exporters);
        let ipfix = exporters.ipfix.as_ref().filter(|ipfix| ipfix.spec.samples_input);
        if self.at.nesting > 0
            || exporters.sflow.is_none() && exporters.netflow.is_none() && ipfix.is_none()
        {
            return;
        }
        let passage = Passage { output: Output::Dropped, ..self.passage(None) };
        if let Some(sflow) = &exporters.sflow {
            self.sample(
                Chance::new(1, sflow.spec.sampling),
                Sampler::Sflow(Arc::clone(sflow)),
                &passage,
            );
        }
        ipfix.into_iter().for_each(|ipfix| self.sample_for_bridge(ipfix, false, &passage));
        let flow =
            exporters.netflow.clone().and_then(|netflow| Some((netflow, self.netflow_flow()?)));
        self.arrival = Some(Arrival { bridge, passage, samples: self.record.samples.len(), flow });
    }

    /// Notes that the packet leaves by `interface`.
    pub(super) fn export_departure(&mut self, interface: &Interface) {
        let bridge = self.at.bridge;
        if let Some(mut arrival) =
            self.arrival.take_if(|it| it.bridge == bridge.id && !self.is_mirroring)
        {
            arrival
                .passage
                .add_output(interface.spec.as_link(), self.flow.read(key::VLAN_TCI) as u16);
            self.arrival = Some(arrival);
        }
    }

    pub(super) fn sample_departure(&mut self, interface: &Interface) {
        if let Some(ipfix) =
            self.at.bridge.exporters.ipfix.as_ref().filter(|it| it.spec.samples_output)
        {
            let passage = self.passage(Some(interface));
            self.sample_for_bridge(ipfix, true, &passage);
        }
    }

    /// Tells what was set up on arrival where the packet has gone.
    pub(super) fn finish_export(&mut self) {
        let Some(Arrival { mut passage, samples, flow, .. }) = self.arrival.take() else { return };
        if passage.output == Output::Dropped && self.delivered {
            passage.output = Output::Unknown;
        }
        self.record.samples[..samples].iter_mut().for_each(|plan| plan.passage = passage.clone());
        self.record.credits.extend(
            flow.map(|(netflow, flow)| Credit::Netflow(Box::new((netflow, flow, passage)))),
        );
    }

    /// The `sample` action. Without its collector set it does nothing.
    pub(super) fn sample_action(&mut self, sample: &Sample) {
        let collectors = self.at.bridge.exporters.collector_sets.get(&sample.collector_set);
        let Some(ipfix) = collectors.filter(|_| sample.probability > 0) else { return };
        let chance = Chance::new(sample.probability.into(), u16::MAX.into());
        let port =
            Some(sample.port).filter(|&port| port != OfPort::ANY && port != self.flow.in_port());
        let is_egress = match sample.direction {
            SampleDirection::Default => port.is_some(),
            direction => direction == SampleDirection::Egress,
        };
        let output = port.and_then(|port| self.interface(port));
        let (domain, point, weight) =
            (sample.obs_domain, sample.obs_point, chance.as_fraction().recip());
        let sampler = Sampler::Ipfix(Arc::clone(ipfix), Probe { domain, point, is_egress, weight });
        let passage = self.passage(output);
        self.sample(chance, sampler, &passage);
    }

    fn sample_for_bridge(&mut self, ipfix: &Arc<Ipfix>, is_egress: bool, passage: &Passage) {
        let spec = &ipfix.spec;
        let probe = Probe {
            domain: spec.domain,
            point: spec.point,
            is_egress,
            weight: spec.sampling.into(),
        };
        self.sample(
            Chance::new(1, spec.sampling),
            Sampler::Ipfix(Arc::clone(ipfix), probe),
            passage,
        );
    }

    fn sample(&mut self, chance: Chance, sampler: Sampler, passage: &Passage) {
        self.emit(DpAction::Sample(chance, self.record.samples.len() as u32));
        self.record.samples.push(SamplePlan { sampler, passage: passage.clone() });
    }

    fn passage(&mut self, output: Option<&Interface>) -> Passage {
        let input = self.input_interface().map(|input| input.spec.as_link()).unwrap_or_default();
        let output = output.map_or(Output::Unknown, |output| Output::One(output.spec.as_link()));
        Passage { input, output, output_tci: 0 }
    }

    /// Reading it gives each flow a megaflow of its own, whose counters are then the flow's.
    fn netflow_flow(&mut self) -> Option<netflow::Flow> {
        self.holds(Prerequisite::Ipv4).then_some(())?;
        let protocol = self.flow.read(key::IP_PROTO) as u8;
        let [source, destination] =
            [key::TP_SRC, key::TP_DST].map(|port| self.flow.read(port) as u16);
        Some(netflow::Flow {
            addresses: [key::IPV4_SRC, key::IPV4_DST].map(|address| self.flow.read(address) as u32),
            ports: if protocol == ip_proto::ICMP {
                [0, source << 8 | destination]
            } else {
                [source, destination]
            },
            protocol,
            tos: (self.flow.read(key::IP_DSCP) as u8) << 2,
        })
    }
}
