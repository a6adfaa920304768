//! Keeping restored tables that a controller has begun to install again, and deleting what it has not.

use std::sync::Arc;
use std::time::Duration;

use vswitch_openflow::message::{Group, RemovalReason, TableMiss};
use vswitch_openflow::{Error, ErrorCode, GroupId, MeterId};
use vswitch_pipeline::model::{Bridge, Leftovers};
use vswitch_tables::groups::Groups;
use vswitch_tables::meters::Meters;
use vswitch_tables::rule::Rule;

use super::Transaction;

/// How long after `flow-restore-wait` a controller has, to install again what is to stay.
const GRACE: Duration = Duration::from_secs(30);

fn differs(how: impl Into<String>) -> Error {
    ErrorCode::OFPBRC_EPERM.because(how)
}

impl Transaction<'_> {
    /// Takes on the cookies and timeouts of `rules`, which are those of the incoming tables. Fails if
    /// those tables have anything that these lack.
    pub fn merge_incoming(&mut self, rules: &[Arc<Rule>]) -> Result<(), Error> {
        let (new_groups, new_meters) = self.read(|bridge, _| check_settings(bridge))?;
        let (mut groups, mut meters) = (self.groups.clone(), self.meters.clone());
        self.for_each(&new_groups, |this, (id, new)| {
            groups.remove_mut(id);
            let is_same = this.groups.get(id).is_some_and(|old| old.group == new.group);
            is_same.then_some(()).ok_or_else(|| differs(format!("group {} differs", id.0)))
        })?;
        self.for_each(&new_meters, |this, (id, new)| {
            meters.remove_mut(id);
            let is_same = this.meters.get(id).is_some_and(|old| old.meter == new.meter);
            is_same.then_some(()).ok_or_else(|| differs(format!("meter {} differs", id.0)))
        })?;
        let mut restored = self.search(self.read(|_, it| it.flows.search_all(self.version)))?;
        self.for_each(rules, |this, new| {
            let flow = new.to_flow_mod();
            let old = this.read(|_, tables| tables.flows.find_same(&flow, this.version).cloned());
            let old = old.filter(|old| old.actions == new.actions);
            let old =
                old.ok_or_else(|| differs(format!("a flow in table {} differs", new.table.0)))?;
            let mut merged = old.successor(&flow, true, this.version, this.now);
            merged.author.clone_from(&new.author);
            let merged = this.add(merged);
            this.retire(old, &merged, true);
            Ok(())
        })?;
        // Flows that expire, as learned ones do, are left to that.
        self.unlocked(|| restored.retain(|rule| rule.is_current() && rule.deadline().is_none()))?;
        let leftovers = Leftovers { until: self.now + GRACE, rules: restored, groups, meters };
        self.write_bridge(|bridge| bridge.leftovers = Some(leftovers));
        Ok(())
    }

    pub fn delete_leftovers(&mut self) -> Result<(), Error> {
        let kept = self.read(|bridge, _| {
            bridge.leftovers.as_ref().map(|it| (it.groups.clone(), it.meters.clone()))
        });
        let Some((groups, meters)) = kept else { return Ok(()) };
        self.sign_as_switch();
        self.for_each(groups.keys(), |this, &id| {
            if this.is_leftover_group(id) { this.delete_group(id) } else { Ok(()) }
        })?;
        self.for_each(meters.keys(), |this, &id| {
            if this.is_leftover_meter(id) { this.delete_meter(id) } else { Ok(()) }
        })?;
        let rules = self.write_bridge(|bridge| bridge.leftovers.take()).map(|it| it.rules);
        self.delete(
            rules.into_iter().flatten().filter(|rule| rule.is_current()),
            RemovalReason::Delete,
        )
    }

    /// The controller does not know of such a group, and may add one with its id.
    pub(super) fn is_leftover_group(&self, id: GroupId) -> bool {
        self.read(|bridge, _| {
            let old = bridge.leftovers.as_ref().and_then(|it| it.groups.get(&id));
            old.zip(self.groups.get(&id)).is_some_and(|(old, now)| Arc::ptr_eq(old, now))
        })
    }

    pub(super) fn is_leftover_meter(&self, id: MeterId) -> bool {
        self.read(|bridge, _| {
            let old = bridge.leftovers.as_ref().and_then(|it| it.meters.get(&id));
            old.zip(self.meters.get(&id))
                .is_some_and(|(old, now)| Arc::ptr_eq(&old.buckets, &now.buckets))
        })
    }

    /// Adds a group in the place of a leftover. If that is another group, its flows go with it.
    pub(super) fn renew_group(&mut self, group: Group) -> Result<(), Error> {
        if self.group(group.id).is_some_and(|old| old.group != group) {
            self.delete_group(group.id)?;
        }
        self.put_group(group)
    }
}

/// Compares all of the incoming tables that is no flow, group or meter. Returns their groups and meters.
fn check_settings(bridge: &Bridge) -> Result<(Groups, Meters), Error> {
    if bridge.incoming.as_ref().is_some_and(|incoming| incoming.deletes_restored) {
        return Err(differs("some of those were deleted"));
    }
    let (old, new) = (&bridge.tables.flows, bridge.programmed());
    let known = old.tlv.mappings();
    if !new.flows.tlv.mappings().iter().all(|mapping| known.contains(mapping)) {
        return Err(differs("the TLV table differs"));
    }
    for ((id, old), (_, new)) in old.iter().zip(new.flows.iter()) {
        if !new.name.is_empty() && new.name != old.name
            || new.config.eviction && !old.config.eviction
            || new.config.vacancy.is_some() && new.config.vacancy != old.config.vacancy
            || new.miss != TableMiss::default() && new.miss != old.miss
        {
            return Err(differs(format!("table {} has another name or setting", id.0)));
        }
    }
    Ok((new.groups.clone(), new.meters.clone()))
}
