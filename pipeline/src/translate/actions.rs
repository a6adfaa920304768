//! Running a list of actions.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, DropReason, Edit};
use vswitch_openflow::{Action, Field, MeterId, OfPort, Prerequisite, layout};
use vswitch_packet::Bits;
use vswitch_packet::key::{self, VLAN_PRESENT};

use super::fork::Until;
use super::table::Jump;
use super::{Credit, Halt, Note, ResumeAt, Step, Translator};
use crate::model::{Cause, Part};

impl Translator<'_, '_> {
    pub(super) fn run(&mut self, mut actions: &[Action]) -> Step {
        while let [action, rest @ ..] = actions {
            (actions, self.is_last) = (rest, rest.is_empty());
            self.note(Note::Action(action));
            self.step()?;
            // An expired TTL ends this list only: the lists that called it go on.
            match action {
                Action::DecTtl(ids) if !self.decrement(Prerequisite::Ip, key::IP_TTL) => {
                    return self.report_expired_ttl(ids);
                }
                Action::DecMplsTtl if !self.decrement(Prerequisite::Mpls, key::MPLS_TTL) => {
                    return self.report_expired_ttl(&[]);
                }
                _ => self.perform(action).map_err(|halt| halt.leaving(&self.at, rest))?,
            }
            self.note(Note::Done);
        }
        Ok(())
    }

    fn perform(&mut self, action: &Action) -> Step {
        match *action {
            Action::Output { port, .. } => self.output(port)?,
            Action::Enqueue { port, queue } => self.enqueue(port, queue)?,
            Action::OutputField { src, .. } => self.output_by_field(src)?,
            Action::OutputTruncated { port, max_len } => {
                self.truncating(Some(max_len), |this| this.output(port))?;
            }
            Action::Controller(ref controller) => self.controller(controller)?,
            Action::Group(id) => self.group(id)?,
            Action::Bundle(ref bundle) => self.bundle(bundle)?,
            Action::Multipath(ref multipath) => self.multipath(multipath),

            Action::SetField(ref set) if matches!(set.field, Field::EthType | Field::IpProto) => {
                self.retype(set)?
            }
            Action::SetField(ref set) => self.write_field(set.field, &set.value, &set.mask),
            Action::DeleteField(field) => self.delete_field(field),
            Action::Move { src, dst, .. } => self.copy(src, dst),
            Action::Push(src) => self.push(src)?,
            Action::Pop(dst) => self.pop(dst),
            Action::ModTpSrc { port, .. } => self.set_transport_port(key::TP_SRC, port),
            Action::ModTpDst { port, .. } => self.set_transport_port(key::TP_DST, port),
            Action::WriteMetadata { value, mask } => {
                self.flow.write_masked(layout::METADATA, value.into(), mask.into());
            }

            Action::ModVlanVid { vid, push, .. } => self.modify_tag(vid, VLAN_PRESENT - 1, push),
            Action::ModVlanPcp { pcp, push, .. } => {
                self.modify_tag(u16::from(pcp) << 13, 7 << 13, push)
            }
            Action::PushVlan(tpid) => self.push_vlan(tpid, 0),
            Action::PopVlan | Action::StripVlan => self.pop_vlan(),
            Action::PushMpls(eth_type) => self.push_mpls(eth_type),
            Action::PopMpls(eth_type) => self.pop_mpls(eth_type)?,
            Action::CopyTtlIn => self.emit(DpAction::Edit(Edit::CopyTtlIn)),
            Action::CopyTtlOut => self.copy_ttl_out()?,
            Action::PushPbb => self.push_pbb()?,
            Action::PopPbb => self.pop_pbb()?,
            Action::Encap(header) => self.encap(header)?,
            Action::Decap(inner) => self.decap(inner)?,

            Action::Resubmit { port, table, ct } => {
                let in_port = Some(port).filter(|&port| port != OfPort::IN_PORT);
                let jump = Jump { in_port, original_tuple: ct, may_miss: true };
                self.resubmit(table.unwrap_or(self.at.table), jump)?;
            }
            Action::GotoTable(table) => self.resubmit(table, Jump::default())?,
            Action::Clone(ref actions) => self.clone_action(actions)?,
            Action::Exit => return Err(Halt::Exit),
            Action::ClearActions => self.clear_actions(),
            Action::WriteActions(ref actions) => self.write_actions(actions)?,
            Action::CheckPktLarger { len, dst } => {
                self.emit(DpAction::Edit(Edit::CheckLength(len)));
                return Err(Halt::freeze(Until::NextPass(ResumeAt::Length(dst))));
            }

            Action::Ct(ref ct) => self.ct(ct),
            Action::CtClear => self.untrack(),
            Action::Learn(ref learn) => self.learn(learn),
            Action::FinTimeout { idle, hard } => self.fin_timeout(idle, hard),
            Action::Meter(id) => self.meter_action(id)?,
            Action::SetQueue(queue) => self.set_queue(queue),
            Action::PopQueue => self.flow.write_queue(0),
            Action::Sample(ref sample) => self.sample_action(sample),

            // `run` has done these.
            Action::DecTtl(_) | Action::DecMplsTtl => {}
            // These mean something only to the classifier, to `ct`, or to people.
            Action::Conjunction { .. } | Action::Nat(_) | Action::Note(_) => {}
        }
        Ok(())
    }

    /// Returns whether the packet lives on.
    fn decrement(&mut self, header: Prerequisite, ttl: Bits) -> bool {
        if !self.holds(header) {
            return true;
        }
        let left = self.flow.read(ttl).saturating_sub(1);
        if left == 0 {
            self.note_possible_drop(DropReason::TtlExpired);
        } else {
            self.flow.write(ttl, left);
        }
        left > 0
    }

    /// Only the data plane knows whether a band has remarked the packet, so the rest then needs another pass.
    fn meter_action(&mut self, id: MeterId) -> Step {
        let remarks = self.at.bridge.tables.meters.get(&id).is_some_and(|meter| meter.remarks());
        if remarks {
            self.commit();
        }
        self.meter(id);
        if remarks { Err(Halt::freeze(Until::NextPass(ResumeAt::Nothing))) } else { Ok(()) }
    }

    pub(super) fn meter(&mut self, id: MeterId) {
        self.depend_on(Part::Meter(self.at.bridge.id, id));
        if let Some(meter) = self.at.bridge.tables.meters.get(&id) {
            self.actions.push(DpAction::Meter(Arc::clone(&meter.buckets)));
            self.add_drop_site(Cause::Meter(meter.buckets.id));
        }
    }

    fn fin_timeout(&mut self, idle: u16, hard: u16) {
        if let Some(rule) = self.at.rule {
            let (rule, deadlines) =
                (Arc::clone(rule), Arc::downgrade(&self.at.bridge.tables.flows.deadlines));
            self.record.credits.push(Credit::FinTimeout { rule, deadlines, idle, hard });
        }
    }
}
