//! The switch as the data plane sees it.

use std::sync::atomic::{AtomicU64, Ordering};

use vswitch_dataplane::{Action, DpPort, DropReason, SlowPath, Tally, Translation, Usage};
use vswitch_packet::{Packet, Time};

use crate::Switch;
use crate::inspect::Cause;
use crate::state::Part;
use crate::translate::{Credit, Effect, Frozen, Outcome, Record, Upcall, translate};

const TCP_FIN_OR_RST: u16 = 0x05;

impl SlowPath for Switch {
    type Frozen = Frozen;
    type Record = Record;

    fn translate(
        &self,
        input: DpPort,
        frozen: Option<&Frozen>,
        packet: &Packet,
        now: Time,
    ) -> Translation<Self> {
        let outcome =
            translate((&self.state.read(), &self.neighbours.read()), input, frozen, packet, None);
        self.accept(outcome, now)
    }

    fn credit(&self, record: &Record, usage: &Usage) {
        let Tally { packets, bytes } = usage.tally;
        for credit in &record.credits {
            match credit {
                Credit::Traffic(counters, overhead) => {
                    let bytes = bytes + packets * u64::from(*overhead);
                    counters.credit(Tally { packets, bytes }, usage.last);
                }
                Credit::Relearn(rule) => rule.modified.advance(usage.last),
                Credit::FinTimeout { rule, idle, hard }
                    if usage.tcp_flags & TCP_FIN_OR_RST != 0 =>
                {
                    rule.shorten_timeouts(*idle, *hard);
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
                self.charge(record, Cause::Upcall(index), reason, packet, now);
            }),
            Upcall::Bfd(interface) => {
                self.receive_bfd(interface, packet, now);
                Ok(())
            }
            Upcall::Hold(plan) => self.hold(plan, packet, now),
            Upcall::Capture(tap, direction) => {
                tap.record(packet.bytes(), *direction, self.dataplane.clock.real());
                Ok(())
            }
        }
    }

    fn blame(&self, record: &Record, action: &Action, why: DropReason, packet: &Packet, now: Time) {
        if let Some(cause) = Cause::of(action) {
            self.charge(record, cause, why, packet, now);
        }
    }
}

impl Switch {
    /// Lets a translation have its effects.
    pub(crate) fn accept(&self, outcome: Outcome, now: Time) -> Translation<Self> {
        let Outcome { translation, effects, limit } = outcome;
        limit.into_iter().for_each(|limit| warn_of_limit(limit, now));
        effects.into_iter().for_each(|effect| self.apply(effect, now));
        translation
    }

    fn apply(&self, effect: Effect, now: Time) {
        match effect {
            Effect::Flow { bridge, flow, limit } => {
                match self.transact_only(bridge, |transaction| transaction.learn(*flow, limit)) {
                    Ok(aftermath) => self.conclude(bridge, aftermath),
                    Err(error) => tracing::debug!("cannot learn a flow: {error}"),
                }
            }
            Effect::Station { bridge: id, station, port } => {
                let Ok(bridge) = self.bridge(id) else { return };
                let changed =
                    bridge.macs.write().learn(station, port, false, bridge.spec.mac_limit, now);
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
