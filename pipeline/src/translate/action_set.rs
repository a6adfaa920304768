//! Action sets, in which the kind of an action decides when it runs. A bucket is one too.

use vswitch_openflow::{Action, OfPort, PacketInReason, layout};

use super::{Context, Step, Translator};

/// The places in an action set, in the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    CopyTtlIn,
    PopVlan,
    PopMpls,
    PopPbb,
    Decap,
    Encap,
    PushMpls,
    PushPbb,
    PushVlan,
    CopyTtlOut,
    DecTtl,
    DecMplsTtl,
    /// The only place that holds more than one.
    Fields,
    Queue,
    // Of those that follow, only the last that is filled runs.
    Ct,
    CtClear,
    Resubmit,
    Output,
    Group,
}

impl Slot {
    fn of(action: &Action) -> Option<Self> {
        Some(match action {
            Action::PopVlan | Action::StripVlan => Self::PopVlan,
            Action::PopMpls(_) => Self::PopMpls,
            Action::PushMpls(_) => Self::PushMpls,
            Action::PushVlan(_) => Self::PushVlan,
            Action::PopPbb => Self::PopPbb,
            Action::PushPbb => Self::PushPbb,
            Action::Decap(_) => Self::Decap,
            Action::Encap(_) => Self::Encap,
            Action::CopyTtlIn => Self::CopyTtlIn,
            Action::CopyTtlOut => Self::CopyTtlOut,
            Action::DecTtl(_) => Self::DecTtl,
            Action::DecMplsTtl => Self::DecMplsTtl,
            Action::SetField(_)
            | Action::Move { .. }
            | Action::ModTpSrc { .. }
            | Action::ModTpDst { .. }
            | Action::ModVlanVid { .. }
            | Action::ModVlanPcp { .. } => Self::Fields,
            Action::SetQueue(_) => Self::Queue,
            Action::Ct(_) => Self::Ct,
            Action::CtClear => Self::CtClear,
            Action::Resubmit { .. } => Self::Resubmit,
            Action::Output { .. } => Self::Output,
            Action::Group(_) => Self::Group,
            _ => return None,
        })
    }
}

/// The list that a set stands for, given its actions in the order in which they were written.
pub(super) fn to_list(set: &[Action]) -> Vec<Action> {
    let mut placed: Vec<_> = set.iter().filter_map(|a| Some((Slot::of(a)?, a))).collect();
    placed.sort_by_key(|&(slot, _)| slot);
    let Some(&(_, last)) = placed.last().filter(|&&(slot, _)| slot >= Slot::Ct) else {
        return Vec::new();
    };
    let runs = |slot, next| slot < Slot::Ct && (slot == Slot::Fields || slot != next);
    let earlier = placed.array_windows().filter(|[(slot, _), (next, _)]| runs(*slot, *next));
    earlier.map(|[(_, action), _]| *action).chain([last]).cloned().collect()
}

impl Translator<'_, '_> {
    pub(super) fn write_actions(&mut self, actions: &[Action]) -> Step {
        actions.iter().try_for_each(|_| self.step())?;
        self.action_set.extend_from_slice(actions);
        self.action_set_writer = Some(self.at);
        self.update_actset_output();
        Ok(())
    }

    pub(super) fn clear_actions(&mut self) {
        self.action_set.clear();
        self.update_actset_output();
    }

    pub(super) fn run_action_set(&mut self) -> Step {
        if self.action_set.is_empty() {
            return Ok(());
        }
        let actions = to_list(&std::mem::take(&mut self.action_set));
        let reason = match self.at.reason {
            PacketInReason::Action => PacketInReason::ActionSet,
            other => other,
        };
        let (writer, before) = (self.action_set_writer.take(), self.drop_candidate.reason);
        let result = self.nested(Context { reason, ..self.at }, false, |this| this.run(&actions));
        // The set runs in the first flow's name, but a fault in it is that of the flow that wrote it.
        if let Some(writer) = writer.filter(|_| self.drop_candidate.reason != before) {
            self.drop_candidate.move_from(&self.at, &writer);
        }
        result
    }

    fn update_actset_output(&mut self) {
        let last = self.action_set.iter().max_by_key(|action| Slot::of(action));
        let port = if let Some(&Action::Output { port, .. }) = last { port } else { OfPort::UNSET };
        self.flow.write(layout::ACTSET_OUTPUT, port.0.into());
    }
}
