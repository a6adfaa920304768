//! Sending packets to controllers.

use vswitch_dataplane::Action as DpAction;
use vswitch_openflow::action::Controller;
use vswitch_openflow::message::PortConfig;
use vswitch_openflow::{MeterId, PacketInReason, TableId};

use super::fork::Until;
use super::{Halt, PacketInPlan, Step, Translator, Upcall};
use crate::model::{Cause, Part};

impl Translator<'_, '_> {
    pub(super) fn controller(&mut self, controller: &Controller) -> Step {
        match controller.pause {
            true => Err(Halt::freeze(Until::Resumed(controller.clone()))),
            false => self.send_to_controller(controller, Vec::new()),
        }
    }

    pub(super) fn output_to_controller(&mut self) -> Step {
        let by_group = self.at.in_bucket && self.at.reason != PacketInReason::PacketOut;
        let reason = if by_group { PacketInReason::Group } else { self.at.reason };
        self.controller(&Controller { reason, ..Controller::default() })
    }

    pub(super) fn send_to_controller(
        &mut self,
        controller: &Controller,
        continuation: Vec<u8>,
    ) -> Step {
        self.delivered = true;
        self.packet_in(controller, continuation)
    }

    /// Tells the controllers with `ids`, or with none listed those that have no id.
    pub(super) fn report_expired_ttl(&mut self, ids: &[u16]) -> Step {
        let reason = PacketInReason::InvalidTtl;
        let mut ids = if ids.is_empty() { &[0] } else { ids }.iter();
        ids.try_for_each(|&id| {
            self.packet_in(&Controller { id, reason, ..Controller::default() }, vec![])
        })
    }

    pub(super) fn report_miss(&mut self) -> Step {
        let bridge = self.at.bridge;
        self.depend_on(Part::MissListeners(bridge.id));
        let interface = self.input_interface();
        let muted = interface.is_some_and(|own| own.config.contains(PortConfig::NO_PACKET_IN));
        if muted || !bridge.listeners.want_misses() {
            return Ok(());
        }
        self.at.cookie = Some(0);
        let reason = PacketInReason::ImplicitMiss;
        self.send_to_controller(&Controller { reason, ..Controller::default() }, Vec::new())
    }

    fn packet_in(&mut self, controller: &Controller, continuation: Vec<u8>) -> Step {
        self.step()?;
        let from_miss_flow = self.at.rule.is_some_and(|rule| rule.is_table_miss());
        let reason = match controller.reason {
            PacketInReason::Action if from_miss_flow && !controller.pause => {
                PacketInReason::ExplicitMiss
            }
            reason => reason,
        };
        let plan = PacketInPlan {
            bridge: self.at.bridge.id,
            controller_id: controller.id,
            reason,
            // As in OVS, a paused packet names no table.
            table: if controller.pause { TableId(0) } else { self.at.table },
            cookie: self.at.cookie,
            pipeline: self.flow.pipeline(),
            userdata: controller.userdata.clone(),
            continuation,
        };
        // A meter that drops the controller's copy leaves the packet alone.
        self.fork(|this| {
            this.meter(controller.meter.unwrap_or(MeterId::CONTROLLER));
            this.add_drop_site(Cause::Upcall(this.record.upcalls.len() as u32));
            this.upcall(Upcall::PacketIn(Box::new(plan)));
            Ok(())
        })
    }

    pub(super) fn upcall(&mut self, upcall: Upcall) {
        self.flow.commit_untracked(&mut self.actions);
        self.emit(DpAction::Upcall(self.record.upcalls.len() as u32));
        self.record.upcalls.push(upcall);
    }
}
