//! The switch as the data plane sees it. All that a poll thread can call starts here.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use vswitch_dataplane::{Action, DpPort, DropReason, SlowPath, Tally, Usage};
use vswitch_export::netflow::Traffic;
use vswitch_openflow::{Names, OfPort, layout};
use vswitch_packet::{Key, Packet, Time, key};
use vswitch_pipeline::model::{Cause, DropSite, Part};
use vswitch_pipeline::translate::{
    Continuation, Credit, Effect, Outcome, Record, SamplePlan, Sampler, Translation, Upcall,
    translate,
};

use crate::Switch;
use crate::text::datapath::Printer;
use crate::text::describe::describe;

const TCP_FIN_OR_RST: u16 = 0x05;

impl SlowPath for Switch {
    type Continuation = Continuation;
    type Record = Record;

    fn translate(
        &self,
        input: DpPort,
        continuation: Option<&Continuation>,
        packet: &Packet,
        now: Time,
    ) -> Translation {
        let outcome = translate(&self.state.read(), input, continuation, packet, None);
        // With the cache, as in OVS, where `dpif` logs upcalls.
        tracing::debug!(target: "vswitch_dataplane", "miss: {}", self.describe_miss(input, packet, &outcome));
        self.accept(outcome, now)
    }

    fn foresee(
        &self,
        input: DpPort,
        continuation: Option<&Continuation>,
        packet: &Packet,
    ) -> Option<Translation> {
        let outcome = translate(&self.state.read(), input, continuation, packet, None);
        outcome.effects.is_empty().then_some(outcome.translation)
    }

    fn still_holds(&self, record: &Record, key: &Key, mask: &Key) -> bool {
        record.still_holds(&self.state.read(), key, mask)
    }

    fn record_size(record: &Record) -> usize {
        record.lookups.heap_size()
    }

    fn credit(&self, record: &Record, usage: &Usage) {
        let Tally { packets, bytes } = usage.tally;
        for credit in &record.credits {
            match credit {
                Credit::Traffic(counters, overhead) => {
                    let bytes = bytes + packets * u64::from(*overhead);
                    counters.credit(Tally { packets, bytes }, usage.last);
                }
                Credit::Netflow(plan) => {
                    let ((netflow, flow, passage), Usage { tcp_flags, last, .. }) =
                        (&**plan, *usage);
                    netflow.count(*flow, passage, Traffic { packets, bytes, tcp_flags, last });
                }
                Credit::Relearn(rule) => rule.modified.advance(usage.last),
                Credit::FinTimeout { rule, deadlines, idle, hard }
                    if usage.tcp_flags & TCP_FIN_OR_RST != 0 =>
                {
                    deadlines.upgrade().into_iter().for_each(|it| it.shorten(rule, *idle, *hard));
                }
                Credit::FinTimeout { .. } => {}
            }
        }
    }

    fn upcall(
        &self,
        record: &Record,
        index: u32,
        packet: &Packet,
        now: Time,
    ) -> Result<(), DropReason> {
        match &record.upcalls[index as usize] {
            Upcall::PacketIn(plan) => self.packet_in(plan, packet, now).inspect_err(|&reason| {
                self.log_drop(record.drop_sites(Cause::Upcall(index)).next(), reason, packet, now);
            }),
            Upcall::Control(session, interface) => {
                self.receive_control(*session, interface, packet, now);
                Ok(())
            }
            &Upcall::Snoop { bridge, port, vlan } => {
                self.snoop((bridge, port), vlan, packet, now);
                Ok(())
            }
            &Upcall::Announcement(bridge, station) => {
                self.note_announcement(bridge, station, now);
                Ok(())
            }
            Upcall::Hold(plan) => self.hold(plan, packet, now),
            Upcall::Capture(tap, direction) => {
                tap.record(packet.bytes(), *direction, self.dataplane.clock.real());
                Ok(())
            }
        }
    }

    fn sample(&self, record: &Record, index: u32, packet: &Packet, now: Time) {
        let SamplePlan { sampler, passage } = &record.samples[index as usize];
        match sampler {
            Sampler::Sflow(sflow) => sflow.sample(packet, passage),
            Sampler::Ipfix(ipfix, probe) => ipfix.sample(packet, passage, *probe, now),
        }
    }

    fn note_drop(
        &self,
        record: &Record,
        actions: &[Action],
        action: &Action,
        why: DropReason,
        packet: &Packet,
        now: Time,
    ) {
        if Cause::of(action).is_some() {
            self.log_drop(record.drop_site_of(action, actions), why, packet, now);
        }
    }
}

impl Switch {
    /// Lets a translation have its effects.
    pub(crate) fn accept(&self, outcome: Outcome, now: Time) -> Translation {
        let Outcome { translation, effects, limit } = outcome;
        limit.into_iter().for_each(|limit| warn_of_limit(limit.detail, now));
        effects.into_iter().for_each(|effect| self.apply(effect, now));
        translation
    }

    fn describe_miss(&self, input: DpPort, packet: &Packet, outcome: &Outcome) -> String {
        let (Translation { actions, children, .. }, mut flow) =
            (&outcome.translation, layout::Flow::ZERO);
        flow.0[..key::WORDS].copy_from_slice(&packet.key.0);
        flow.set(layout::ACTSET_OUTPUT, OfPort::UNSET.0.into());
        let children = &Vec::from_iter(1..=children.len());
        let printer = Printer { names: Some(&self.dataplane), children };
        let fields = describe(&flow, &Names::default());
        let (port, actions) = (printer.port(input), printer.actions(actions, &packet.key));
        format!("in_port={port},{} actions={actions}", fields.replacen("in_port=0,", "", 1))
    }

    fn log_drop(&self, site: Option<&DropSite>, reason: DropReason, packet: &Packet, now: Time) {
        let Some(site) = site else { return };
        site.count(reason, now, || {
            let port = self.dataplane.port(site.input);
            let port = port.as_ref().map_or_else(Weak::new, Arc::downgrade);
            self.state.read().drop_log.counter(port, &site.location, reason, &packet.key)
        });
    }

    fn apply(&self, effect: Effect, now: Time) {
        match effect {
            Effect::Flow(learned) => self.learn(*learned),
            Effect::Station { bridge: id, station, port } => {
                // The port may have gone since the packet was translated.
                let bridge = self.bridge(id).ok().filter(|it| it.ports.port_of(port).is_some());
                let Some(bridge) = bridge else { return };
                let changed = bridge.macs.learn(station, port, false, bridge.spec.mac_limit, now);
                self.changed(changed.into_iter().map(|station| Part::Station(id, station)));
            }
            Effect::Neighbour { bridge, address, mac } => {
                self.learn_neighbour(bridge, address, mac)
            }
        }
    }
}

/// Logs at most once a minute, since traffic decides how often this happens.
fn warn_of_limit(limit: &str, now: Time) {
    static LAST_MINUTE: AtomicU64 = AtomicU64::new(u64::MAX);
    let minute = (now - Time(0)).as_secs() / 60;
    if LAST_MINUTE.swap(minute, Ordering::Relaxed) != minute {
        tracing::warn!("dropped a packet: {limit}; ofproto/trace shows the loop");
    }
}
