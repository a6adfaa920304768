//! Group mods.

use std::collections::HashMap;
use std::sync::Arc;

use vswitch_openflow::message::{Group, GroupMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, GroupId};
use vswitch_pipeline::model::Part;
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::groups::{GroupEntry, MAX_GROUPS};

use super::{Transaction, check};
use crate::history::{Object, Verb};

impl Transaction<'_> {
    pub fn group_mod(&mut self, change: GroupMod) -> Result<(), Error> {
        match change {
            GroupMod::Add(group) if self.is_leftover_group(group.id) => self.renew_group(group),
            GroupMod::Add(group) if self.group(group.id).is_some() => {
                let detail = format!("group {} exists already", group.id.0);
                Err(ErrorCode::OFPGMFC_GROUP_EXISTS.because(detail))
            }
            GroupMod::Add(group) | GroupMod::AddOrModify(group) => self.put_group(group),
            GroupMod::Modify(group) => {
                self.existing_group(group.id).and_then(|_| self.put_group(group))
            }
            GroupMod::InsertBuckets { group, at, buckets } => {
                self.edit_buckets(group, |old| old.with_inserted(at, buckets))
            }
            GroupMod::RemoveBuckets { group, at } => {
                self.edit_buckets(group, |old| old.with_removed(at))
            }
            GroupMod::Delete(Some(id)) => self.delete_group(id),
            GroupMod::Delete(None) => {
                let all = self.groups.clone();
                self.for_each(all.keys(), |this, &id| this.delete_group(id))
            }
        }
    }

    pub(super) fn delete_group(&mut self, id: GroupId) -> Result<(), Error> {
        self.group(id).into_iter().for_each(|old| self.log(Verb::Deleted, Object::Group(old)));
        self.groups.remove_mut(&id);
        self.changed_groups.insert(id);
        self.stale.push(Part::Group(self.bridge, id).into());
        self.delete_tagged(Tag::Group(id), RemovalReason::GroupDelete)
    }

    /// The group as it will be after the changes so far.
    pub fn group(&self, id: GroupId) -> Option<Arc<GroupEntry>> {
        self.groups.get(&id).cloned()
    }

    pub(super) fn stage_group(&mut self, entry: GroupEntry) {
        self.stale.push(Part::Group(self.bridge, entry.group.id).into());
        self.changed_groups.insert(entry.group.id);
        let (id, entry) = (entry.group.id, Arc::new(entry));
        let verb = if self.groups.contains_key(&id) { Verb::Modified } else { Verb::Added };
        self.log(verb, Object::Group(Arc::clone(&entry)));
        self.groups.insert_mut(id, entry);
    }

    fn existing_group(&self, id: GroupId) -> Result<Arc<GroupEntry>, Error> {
        let unknown =
            || ErrorCode::OFPGMFC_UNKNOWN_GROUP.because(format!("there is no group {}", id.0));
        self.group(id).ok_or_else(unknown)
    }

    /// The buckets that stay keep their counters.
    fn edit_buckets(
        &mut self,
        id: GroupId,
        edit: impl FnOnce(&GroupEntry) -> Result<Group, Error>,
    ) -> Result<(), Error> {
        let old = self.existing_group(id)?;
        let mut new = self.entry_for(edit(&old)?)?;
        let ids = old.group.buckets.iter().map(|bucket| bucket.id);
        let kept: HashMap<_, _> = ids.zip(&old.bucket_counters).collect();
        for (bucket, counters) in new.group.buckets.iter().zip(&mut new.bucket_counters) {
            if let Some(&old) = kept.get(&bucket.id) {
                *counters = Arc::clone(old);
            }
        }
        self.stage_group(new);
        Ok(())
    }

    pub(super) fn put_group(&mut self, group: Group) -> Result<(), Error> {
        self.stage_group(self.entry_for(group)?);
        Ok(())
    }

    fn entry_for(&self, mut group: Group) -> Result<GroupEntry, Error> {
        let old = self.group(group.id);
        self.read(|_, tables| {
            if old.is_none() && self.groups.size() >= MAX_GROUPS {
                let detail = format!("a bridge has at most {MAX_GROUPS} groups");
                return Err(ErrorCode::OFPGMFC_OUT_OF_GROUPS.because(detail));
            }
            group
                .buckets
                .iter_mut()
                .try_for_each(|b| check::supported(&mut b.actions, &tables.flows.tlv))
        })?;
        GroupEntry::new(group, old.map_or(self.now, |old| old.created))
    }
}
