//! Flow mods, and the flows that come and go without one.

use std::collections::HashSet;
use std::sync::Arc;

use vswitch_openflow::message::{
    FlowCommand, FlowEvent, FlowFlags, FlowMod, RemovalReason, TlvMod,
};
use vswitch_openflow::{Error, ErrorCode, TableId};
use vswitch_pipeline::model::Bridge;
use vswitch_pipeline::translate::LearnedFlow;
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::rule::Rule;

use super::{SLICE, Target, Transaction};

impl Transaction<'_> {
    pub fn flow_mod(&mut self, mut flow: FlowMod) -> Result<(), Error> {
        check_table(&flow)?;
        self.read(|_, tables| tables.flows.tlv.fit(&mut flow.filter.matches))?;
        if !flow.command.is_delete() {
            self.check_actions(&mut flow.actions)?;
        }
        if flow.command == FlowCommand::Add {
            return self.add_flow(&flow);
        }
        let (filter, version) = (&flow.filter, self.version);
        let rules = match flow.command.is_strict() {
            true => self.read(|_, it| it.flows.find_strictly(filter, flow.priority, version))?,
            false => self.search(self.read(|_, it| it.flows.search(filter.clone(), version))?)?,
        };
        if flow.command.is_delete() {
            self.note_deletion_of_restored(&flow)?;
            self.delete(rules, RemovalReason::Delete)
        } else if rules.is_empty() && flow.adds_if_missing() {
            self.add_flow(&flow)
        } else {
            self.for_each(rules, |this, old| {
                this.replace_rule(old, &flow, false);
                Ok(())
            })
        }
    }

    /// Adds a flow, unless the table has it as it is. Returns its serial number.
    pub fn ensure_flow(&mut self, mut flow: FlowMod) -> Result<u64, Error> {
        self.read(|_, tables| tables.flows.tlv.fit(&mut flow.filter.matches))?;
        let find =
            |this: &Self| this.read(|_, it| it.flows.find_same(&flow, this.version).cloned());
        let settings = |it: &FlowMod| (it.cookie, it.idle_timeout, it.hard_timeout, it.importance);
        let is_same =
            |old: FlowMod| old.actions == flow.actions && settings(&old) == settings(&flow);
        if !find(self).is_some_and(|old| is_same(old.to_flow_mod())) {
            self.flow_mod(flow.clone())?;
        }
        Ok(find(self).expect("it has been added").serial)
    }

    /// Spares learned flows too.
    pub fn delete_flows_except(&mut self, serials: &HashSet<u64>) -> Result<(), Error> {
        let all = self.search(self.read(|_, tables| tables.flows.search_all(self.version)))?;
        let others = all.into_iter().filter(|it| !it.is_learned && !serials.contains(&it.serial));
        self.delete(others, RemovalReason::Delete)
    }

    pub fn tlv_mod(&mut self, change: &TlvMod) -> Result<(), Error> {
        // A rule can be unlinked only while its options are mapped.
        self.unlink_removed(true)?;
        let tlv = self.read(|_, it| {
            it.flows.tlv.changed(change, |n| it.flows.uses(Tag::TunnelOption(n)) > 0)
        })?;
        self.log_tlv_mod(change, &self.read(|_, tables| tables.flows.tlv.mappings()));
        self.edit(|tables| tables.flows.tlv = tlv);
        Ok(())
    }

    /// Adds or updates a learned flow, unless its limit is reached or its learner has gone.
    pub fn learn(&mut self, learned: &LearnedFlow) -> Result<(), Error> {
        let mut flow = learned.flow.clone();
        let may_learn = self.read(|_, tables| {
            // The TLV table may have changed since the packet was translated.
            tables.flows.tlv.fit(&mut flow.filter.matches)?;
            let learners = Tag::LearnsInto(flow.table(), flow.cookie.unwrap_or(0));
            let is_orphan = learned.needs_learner && tables.flows.uses(learners) == 0;
            Ok::<_, Error>(!is_orphan && tables.flows.may_learn(&flow, learned.limit, self.version))
        })?;
        self.is_learning = true;
        if may_learn { self.flow_mod(flow) } else { Ok(()) }
    }

    /// The same for flows that have waited. The transaction that they waited for may have removed what
    /// learned them, and then they would come after it.
    pub fn learn_late(&mut self, flows: &[LearnedFlow]) -> Result<(), Error> {
        self.for_each(flows, |this, learned| {
            let has_learner = learned.learner.as_ref().is_none_or(|rule| rule.is_current());
            if has_learner
                && learned.tables == this.tables
                && let Err(error) = this.learn(learned)
            {
                tracing::debug!("cannot learn a flow: {error}");
            }
            this.check_in_place()
        })
    }

    pub fn delete_expired(&mut self) -> Result<(), Error> {
        self.sign_as_switch();
        let (deadlines, mut expired) =
            (self.read(|_, it| Arc::clone(&it.flows.deadlines)), Vec::new());
        self.review_for_eviction(deadlines.take_shortened())?;
        self.in_slices(|this| Ok(deadlines.take_expired(this.now, SLICE, &mut expired)))?;
        self.unlocked(|| expired.sort_by_cached_key(|(rule, _)| rule.serial))?;
        self.for_each(expired, |this, (rule, reason)| {
            // A FIN may have filed it again after it was taken, and then it is here twice.
            if rule.is_current() {
                this.remove(rule, Some(reason));
            }
            Ok(())
        })
    }

    pub(super) fn delete_tagged(&mut self, tag: Tag, reason: RemovalReason) -> Result<(), Error> {
        if self.read(|_, tables| tables.flows.uses(tag)) == 0 {
            return Ok(());
        }
        let rules =
            self.search(self.read(|_, tables| tables.flows.search_tag(tag, self.version)))?;
        self.delete(rules, reason)
    }

    pub(super) fn delete(
        &mut self,
        rules: impl IntoIterator<Item = Arc<Rule>>,
        reason: RemovalReason,
    ) -> Result<(), Error> {
        self.for_each(rules, |this, rule| {
            this.remove(rule, Some(reason));
            Ok(())
        })
    }

    /// Deletes the flows whose last `learn(delete_learned)` has gone, and then those of their own.
    pub(super) fn delete_orphaned_learned_flows(&mut self) -> Result<(), Error> {
        self.in_slices(|this| {
            if let Some(tag @ Tag::LearnsInto(table, cookie)) = this.removed_learners.pop_first()
                && this.read(|_, tables| tables.flows.uses(tag)) == 0
            {
                this.delete_tagged(Tag::Cookie(table, cookie), RemovalReason::Delete)?;
            }
            Ok(!this.removed_learners.is_empty())
        })
    }

    fn replace_rule(&mut self, old: Arc<Rule>, flow: &FlowMod, replace: bool) {
        let new = self.add(old.successor(flow, replace, self.version, self.now));
        self.retire(old, &new, replace);
    }

    /// Removes a rule whose successor has been added.
    pub(super) fn retire(&mut self, old: Arc<Rule>, new: &Arc<Rule>, replace: bool) {
        if replace || (&new.actions, new.cookie) != (&old.actions, old.cookie) {
            self.report(
                if replace { FlowEvent::Added } else { FlowEvent::Modified },
                new,
                Some(&old),
            );
        }
        self.remove(old, None);
    }

    fn add_flow(&mut self, flow: &FlowMod) -> Result<(), Error> {
        let (old, serial, is_full) = self.read(|bridge, tables| {
            let Some(table) = tables.flows.get(flow.table()) else {
                let detail = format!("there is no table {}", flow.table().0);
                return Err(ErrorCode::OFPBRC_BAD_TABLE_ID.because(detail));
            };
            let old = tables.flows.find_same(flow, self.version).cloned();
            Ok((old, tables.flows.next_serial, table.staged >= bridge.flow_limit(flow.table())))
        })?;
        if let Some(old) = old {
            self.replace_rule(old, flow, true);
            return Ok(());
        }
        if flow.flags.contains(FlowFlags::CHECK_OVERLAP) {
            let search = self.read(|_, tables| tables.flows.search_overlaps(flow, self.version));
            if !self.search(search)?.is_empty() {
                let detail =
                    format!("a packet could match another flow of priority {}", flow.priority);
                return Err(ErrorCode::OFPFMFC_OVERLAP.because(detail));
            }
        }
        if is_full {
            self.evict(flow.table())?;
        }
        let rule = self.add(Rule::new(flow, serial, self.version, self.now));
        self.report(FlowEvent::Added, &rule, None);
        Ok(())
    }

    /// A controller that fills incoming tables must not get back what it has asked to delete.
    fn note_deletion_of_restored(&mut self, flow: &FlowMod) -> Result<(), Error> {
        if self.deletes_restored || self.read(|bridge, _| bridge.tables.id == self.tables) {
            return Ok(());
        }
        let (switch, bridge, mut filter) = (self.switch, self.bridge, flow.filter.clone());
        let restored = match flow.command.is_strict() {
            true => self.read(|Bridge { tables, .. }, _| {
                tables.flows.tlv.fit(&mut filter.matches)?;
                tables.flows.find_strictly(&filter, flow.priority, tables.version)
            }),
            false => self.unlocked(|| switch.select(bridge, Target::Live, &filter))?,
        };
        self.deletes_restored = restored.is_ok_and(|rules| !rules.is_empty());
        Ok(())
    }
}

pub(crate) fn check_table(flow: &FlowMod) -> Result<(), Error> {
    if flow.filter.table == Some(TableId::HIDDEN) {
        return Err(
            ErrorCode::OFPBRC_EPERM.because(format!("table {} is reserved", TableId::HIDDEN.0))
        );
    }
    Ok(())
}
