//! Where a packet's way divides or stops: copies, and the passes that follow this one.

use vswitch_dataplane::{Action as DpAction, DropReason, Edit};
use vswitch_openflow::action::Controller;
use vswitch_openflow::{Action, Value};
use vswitch_packet::{Reframing, key};

use super::continuation::{Continuation, Frame, ResumeAt};
use super::{Context, Halt, Note, Step, Translator};

/// A pass that is ending early, and gathers what is left of each action list as it unwinds.
pub(super) struct Freeze {
    until: Until,
    frames: Vec<Frame>,
}

pub(super) enum Until {
    NextPass(ResumeAt),
    /// The next pass, of each frame that the packet stands for, after this change.
    Reframed(Reframing),
    Resumed(Controller),
}

impl Context<'_> {
    fn frame(&self, actions: &[Action]) -> Frame {
        let Self { table, cookie, in_bucket, .. } = *self;
        Frame { table, cookie, in_bucket, actions: actions.into() }
    }
}

impl Halt {
    pub fn freeze(until: Until) -> Self {
        Self::Freeze(Box::new(Freeze { until, frames: Vec::new() }))
    }

    /// [`Self::freeze`], for a pass that must know the flow in which this one stopped.
    pub fn freeze_in(at: &Context, until: Until) -> Self {
        let frame = at.frame(&[]);
        Self::Freeze(Box::new(Freeze { until, frames: vec![frame] }))
    }

    pub fn awaits_length(&self) -> bool {
        matches!(self, Self::Freeze(freeze) if matches!(freeze.until, Until::NextPass(ResumeAt::Length(_))))
    }

    /// Notes that `rest` of a list from `at` has not been run.
    pub fn leaving(mut self, at: &Context, rest: &[Action]) -> Self {
        if let Self::Freeze(freeze) = &mut self
            && !rest.is_empty()
        {
            freeze.frames.push(at.frame(rest));
        }
        self
    }
}

impl Translator<'_, '_> {
    /// Runs `body` on a copy of the packet and its flow.
    pub(super) fn fork(&mut self, body: impl FnOnce(&mut Self) -> Step) -> Step {
        let (mut actions, result) = self.isolated(body);
        match &actions[..] {
            [] => {}
            [only] if only.makes_its_own_copy() => self.actions.append(&mut actions),
            _ => self.actions.push(DpAction::Clone(actions)),
        }
        result
    }

    /// Runs `body`, returns its actions instead of keeping them, and puts the flow back.
    pub(super) fn isolated(
        &mut self,
        body: impl FnOnce(&mut Self) -> Step,
    ) -> (Vec<DpAction>, Step) {
        self.commit();
        let (flow, outer) = (self.flow.save(), std::mem::take(&mut self.actions));
        let result = body(self);
        let result = self.settle(result);
        self.flow.restore(flow);
        let mut actions = std::mem::replace(&mut self.actions, outer);
        simplify(&mut actions);
        (actions, result)
    }

    /// The `clone` action, whose copy has a stack and an action set of its own.
    pub(super) fn clone_action(&mut self, actions: &[Action]) -> Step {
        let saved = self.copy_state();
        let mut exits = false;
        let result = self.fork(|this| {
            this.nested(this.at, true, |this| {
                let result = this.run(actions);
                exits = matches!(result, Err(Halt::Exit));
                this.end_pipeline(result)
            })
        });
        (self.stack, self.action_set) = saved;
        // Unlike a bucket, a clone does not contain an `exit`.
        if exits { Err(Halt::Exit) } else { result }
    }

    /// Ends a pipeline whose tables gave `result`.
    pub(super) fn end_pipeline(&mut self, result: Step) -> Step {
        let result = result.and_then(|()| self.run_action_set());
        self.settle(result)
    }

    /// Has a copy of the packet start another pass.
    pub(super) fn recirculate(&mut self, resume_at: ResumeAt, frames: Vec<Frame>) {
        let child = self.continuation(resume_at, frames);
        self.start_pass(child);
    }

    pub(super) fn start_pass(&mut self, child: Continuation) {
        self.flow.commit_untracked(&mut self.actions);
        self.deliver(DpAction::Recirculate(self.children.len() as u32));
        self.children.push(child);
    }

    pub(super) fn continuation(&mut self, resume_at: ResumeAt, frames: Vec<Frame>) -> Continuation {
        self.count_work(frames.iter().map(|frame| size_of_val(&*frame.actions)).sum());
        let (stack, action_set) = self.copy_state();
        Continuation {
            bridge: self.at.bridge.id,
            tables: Some(self.at.bridge.tables.id),
            pipeline: self.flow.pipeline(),
            stack,
            action_set,
            mirrored: self.mirrored,
            resume_at,
            frames,
        }
    }

    pub(super) fn resume(&mut self, continuation: &Continuation) -> Step {
        match continuation.resume_at {
            ResumeAt::Arrival if self.divert_control() => return Ok(()),
            ResumeAt::Arrival => return self.receive(),
            ResumeAt::Admission => return self.receive_admitted(),
            _ => {}
        }
        self.note(Note::Bridge);
        if let Some(frame) = continuation.frames.first() {
            (self.at.table, self.at.cookie) = (frame.table, frame.cookie);
        }
        let mut result = match continuation.resume_at {
            ResumeAt::Nothing | ResumeAt::Arrival | ResumeAt::Admission => Ok(()),
            ResumeAt::PacketOut if !self.may_receive() => {
                return self.drop_because(DropReason::PortBlocked);
            }
            ResumeAt::PacketOut => self.mirror_arrival(),
            ResumeAt::Table(table) => self.start_in(table),
            ResumeAt::Bucket(ref group) => self.run_chosen_bucket(group),
            ResumeAt::BondMember(bond) => self.output_to_chosen_member(bond),
            ResumeAt::Link(interface) => self.output_on_link(interface),
            ResumeAt::Length(dst) => {
                let larger = self.flow.read(key::BRANCH);
                self.write_subfield(dst, &Value::from_u128(larger, 1));
                Ok(())
            }
        };
        for frame in &continuation.frames {
            let &Frame { table, cookie, in_bucket, .. } = frame;
            let at = Context { table, cookie, in_bucket, rule: None, ..self.at };
            result = match result {
                Ok(()) => {
                    self.at = at;
                    self.run(&frame.actions)
                }
                Err(halt) => Err(halt.leaving(&at, &frame.actions)),
            };
        }
        self.end_pipeline(result)
    }

    /// Lets an exit or a freeze go no further out.
    fn settle(&mut self, result: Step) -> Step {
        match result {
            Err(Halt::Limit(_)) => return result,
            Ok(()) | Err(Halt::Exit) => {}
            Err(Halt::Freeze(freeze)) => match freeze.until {
                Until::NextPass(resume_at) => self.recirculate(resume_at, freeze.frames),
                Until::Reframed(change) => {
                    self.recirculate(ResumeAt::Nothing, freeze.frames);
                    let actions = [DpAction::Edit(Edit::Reframe(change))]
                        .into_iter()
                        .chain(self.actions.pop());
                    self.actions.push(DpAction::Truncate(DpAction::WHOLE, actions.collect()));
                }
                Until::Resumed(controller) => {
                    let continuation = self.continuation(ResumeAt::Nothing, freeze.frames).encode();
                    self.send_to_controller(&controller, continuation)?;
                }
            },
        }
        Ok(())
    }
}

/// Drops work that nobody would see, and a last copy whose original nobody needs.
pub(super) fn simplify(actions: &mut Vec<DpAction>) {
    let useful = actions.iter().rposition(DpAction::has_effect).map_or(0, |last| last + 1);
    actions.truncate(useful);
    if let Some(DpAction::Clone(last)) = actions.pop_if(|last| matches!(last, DpAction::Clone(_))) {
        actions.extend(last);
    }
}
