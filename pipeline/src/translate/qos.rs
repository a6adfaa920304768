//! Policers, and the choice of a queue.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, Meter};
use vswitch_openflow::{OfPort, Prerequisite, layout};
use vswitch_packet::key;

use super::{Continuation, ResumeAt, Step, Translator};
use crate::model::Interface;

/// The kernel has no class for a higher one, and OVS ignores it.
const MAX_QUEUE: u32 = 0xefff;

impl Translator<'_, '_> {
    pub(super) fn set_queue(&mut self, queue: u32) {
        if queue <= MAX_QUEUE {
            self.flow.write_queue(queue as u16 + 1);
        }
    }

    pub(super) fn enqueue(&mut self, port: OfPort, queue: u32) -> Step {
        let before = self.flow.read(layout::QUEUE) as u16;
        self.set_queue(queue);
        let result = self.output(port);
        self.flow.write_queue(before);
        result
    }

    /// Returns whether the packet has been left to a later pass, in which its flows will count it.
    pub(super) fn police_arrival(&mut self) -> bool {
        let policers = self.input_interface().map_or(&[][..], |own| &own.policers.input);
        if !policers.is_empty() {
            self.police(policers);
            let next = self.continuation(ResumeAt::Admission, Vec::new());
            self.start_pass(Continuation { tables: None, ..next });
        }
        !policers.is_empty()
    }

    /// Runs `send` with what the QoS of `interface` does to the packet.
    pub(super) fn with_qos(
        &mut self,
        interface: &Interface,
        send: impl FnOnce(&mut Self) -> Step,
    ) -> Step {
        let queue = (self.flow.read(layout::QUEUE) as u32).checked_sub(1);
        let dscp = queue.and_then(|queue| interface.spec.qos.queue_dscps.get(&queue).copied());
        let dscp = dscp.filter(|_| self.holds(Prerequisite::Ip));
        if dscp.is_none() && interface.policers.output.is_empty() {
            return send(self);
        }
        self.fork(|this| {
            this.police(&interface.policers.output);
            dscp.into_iter().for_each(|dscp| this.flow.write(key::IP_DSCP, dscp.into()));
            send(this)
        })
    }

    fn police(&mut self, policers: &[Arc<Meter>]) {
        self.actions.extend(policers.iter().cloned().map(DpAction::Police));
    }
}
