//! The `group` action.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, DropReason, Edit};
use vswitch_openflow::message::{Bucket, GroupType, Selection};
use vswitch_openflow::{GroupId, OfPort};
use vswitch_packet::key;
use vswitch_tables::groups::{GroupEntry, selector};

use super::continuation::ChosenFrom;
use super::fork::Until;
use super::{Context, Halt, Note, ResumeAt, Step, Translator, action_set, hash};
use crate::Controllers;
use crate::model::{Interface, Part};

/// How long a chain of groups that watch groups may be.
const MAX_WATCH_DEPTH: u32 = 32;

impl<'a> Translator<'a, '_> {
    pub(super) fn group(&mut self, id: GroupId) -> Step {
        let Some(entry) = self.find_group(id) else { return Ok(()) };
        let buckets = &entry.group.buckets;
        let chosen = match entry.group.kind {
            GroupType::All | GroupType::Indirect => {
                self.credit(&entry.counters);
                return (0..buckets.len()).try_for_each(|index| self.run_bucket(entry, index));
            }
            GroupType::FastFailover => buckets.iter().position(|bucket| self.is_live(bucket, 0)),
            GroupType::Select => self.select(entry)?,
        };
        self.run_only(entry, chosen)
    }

    /// Goes on after the data plane has chosen.
    pub(super) fn run_chosen_bucket(&mut self, ChosenFrom(entry): &ChosenFrom) -> Step {
        let index = self.flow.read(key::BRANCH) as usize;
        self.run_only(entry, Some(index))
    }

    /// The controller is live until the bridge has given up on it.
    pub(super) fn is_port_live(&mut self, port: OfPort) -> bool {
        match port {
            OfPort::CONTROLLER => self.at.bridge.spec.controllers == Controllers::Expected,
            port => self.interface(port).is_some_and(Interface::is_live),
        }
    }

    fn find_group(&mut self, id: GroupId) -> Option<&'a Arc<GroupEntry>> {
        self.depend_on(Part::Group(self.at.bridge.id, id));
        self.staged_here().map_or(&self.at.bridge.tables.groups, |staged| staged.groups).get(&id)
    }

    /// The bucket, if it is known without hashing the packet's connection.
    fn select(&mut self, entry: &Arc<GroupEntry>) -> Result<Option<usize>, Halt> {
        let buckets = &entry.group.buckets;
        let selector = match entry.watches {
            true => {
                selector(&entry.group, (0..buckets.len()).filter(|&i| self.is_live(&buckets[i], 0)))
            }
            false => Arc::clone(&entry.selector),
        };
        let mut candidates = selector.buckets().map(|index| index as usize);
        if candidates.len() <= 1 {
            return Ok(candidates.next());
        }
        if let Selection::Hash { basis, fields } = &entry.group.selection
            && !fields.is_empty()
        {
            let hash = self.hash_chosen_fields(*basis, fields);
            let score =
                |&index: &usize| hash::score(hash, buckets[index].id, buckets[index].weight);
            return Ok(candidates.max_by_key(score));
        }
        self.emit(DpAction::Edit(Edit::Select(Arc::clone(&selector))));
        // The bucket belongs to this flow, even if the flow has no more to do.
        Err(Halt::freeze_in(
            &self.at,
            Until::NextPass(ResumeAt::Bucket(ChosenFrom(Arc::clone(entry)))),
        ))
    }

    fn run_only(&mut self, entry: &GroupEntry, bucket: Option<usize>) -> Step {
        let Some(index) = bucket else { return self.drop_because(DropReason::NoLiveBucket) };
        self.credit(&entry.counters);
        self.run_bucket(entry, index)
    }

    fn run_bucket(&mut self, entry: &GroupEntry, index: usize) -> Step {
        self.step()?;
        let bucket = &entry.group.buckets[index];
        self.note(Note::Remark(format_args!("using bucket {}", bucket.id)));
        self.credit(&entry.bucket_counters[index]);
        let actions = action_set::to_list(&bucket.actions);
        let mut kept = None;
        let result = self.fork(|this| {
            let result = this
                .nested(Context { in_bucket: true, ..this.at }, true, |this| this.run(&actions));
            // Asking for a length only pauses the bucket, whose end is not the pipeline's.
            if result.as_ref().is_err_and(Halt::awaits_length) {
                kept = Some(std::mem::take(&mut this.action_set));
            }
            result
        });
        kept.into_iter().for_each(|action_set| self.action_set = action_set);
        result
    }

    /// A bucket is live if it watches nothing, or anything that it watches is.
    fn is_live(&mut self, bucket: &Bucket, depth: u32) -> bool {
        if depth > MAX_WATCH_DEPTH || self.step().is_err() {
            return false;
        }
        !bucket.watches()
            || bucket.watch_port.is_some_and(|port| self.is_port_live(port))
            || bucket.watch_group.and_then(|id| self.find_group(id)).is_some_and(|watched| {
                watched.group.buckets.iter().any(|bucket| self.is_live(bucket, depth + 1))
            })
    }
}
