//! Group mods.

use std::sync::Arc;

use vswitch_openflow::message::{Group, GroupMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, GroupId};

use super::{Transaction, check};
use crate::flow_tables::Tag;
use crate::groups::{GroupEntry, MAX_GROUPS};

impl Transaction<'_> {
    pub fn group_mod(&mut self, change: GroupMod) -> Result<(), Error> {
        match change {
            GroupMod::Add(group) if self.group(group.id).is_some() => {
                let detail = format!("group {} exists already", group.id.0);
                Err(ErrorCode::OFPGMFC_GROUP_EXISTS.because(detail))
            }
            GroupMod::Add(group) | GroupMod::AddOrModify(group) => self.put_group(group),
            GroupMod::Modify(group) => {
                self.existing_group(group.id).and_then(|_| self.put_group(group))
            }
            GroupMod::InsertBuckets { group, at, buckets } => {
                self.put_group(self.existing_group(group)?.with_inserted(at, buckets)?)
            }
            GroupMod::RemoveBuckets { group, at } => {
                self.put_group(self.existing_group(group)?.with_removed(at)?)
            }
            GroupMod::Delete(one) => {
                let all =
                    || self.read(|b| b.groups.keys().chain(self.groups.keys()).copied().collect());
                for id in one.map_or_else(all, |id| vec![id]) {
                    self.groups.insert(id, None);
                    self.delete(self.tagged(Tag::Group(id)), RemovalReason::GroupDelete);
                }
                Ok(())
            }
        }
    }

    /// The group as it will be after the changes so far.
    fn group(&self, id: GroupId) -> Option<Arc<GroupEntry>> {
        let live = || self.read(|bridge| bridge.groups.get(&id).cloned());
        self.groups.get(&id).cloned().unwrap_or_else(live)
    }

    fn existing_group(&self, id: GroupId) -> Result<Arc<GroupEntry>, Error> {
        let unknown =
            || ErrorCode::OFPGMFC_UNKNOWN_GROUP.because(format!("there is no group {}", id.0));
        self.group(id).ok_or_else(unknown)
    }

    fn put_group(&mut self, mut group: Group) -> Result<(), Error> {
        let old = self.group(group.id);
        self.read(|bridge| {
            if old.is_none() && bridge.groups.len() + self.groups.len() >= MAX_GROUPS {
                let detail = format!("a bridge has at most {MAX_GROUPS} groups");
                return Err(ErrorCode::OFPGMFC_OUT_OF_GROUPS.because(detail));
            }
            group
                .buckets
                .iter_mut()
                .try_for_each(|b| check::supported(&mut b.actions, &bridge.flows.tlv))
        })?;
        let entry = GroupEntry::new(group, old.map_or(self.now, |old| old.created))?;
        self.groups.insert(entry.group.id, Some(Arc::new(entry)));
        Ok(())
    }
}
