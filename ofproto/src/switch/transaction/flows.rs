//! Flow mods.

use std::collections::BTreeSet;
use std::sync::Arc;

use vswitch_openflow::message::{FlowCommand, FlowFlags, FlowMod, RemovalReason};
use vswitch_openflow::{Error, ErrorCode, TableId};
use vswitch_tables::flow_tables::Tag;
use vswitch_tables::rule::Rule;

use super::Transaction;

impl Transaction<'_> {
    pub fn flow_mod(&mut self, mut flow: FlowMod) -> Result<(), Error> {
        if flow.filter.table == Some(TableId::HIDDEN) {
            let detail = format!("table {} is reserved", TableId::HIDDEN.0);
            return Err(ErrorCode::OFPBRC_EPERM.because(detail));
        }
        self.read(|bridge| bridge.flows.tlv.fit(&mut flow.filter.matches))?;
        if !flow.command.is_delete() {
            self.check_actions(&mut flow.actions)?;
        }
        if flow.command == FlowCommand::Add {
            return self.add_flow(&flow);
        }
        let priority = flow.command.is_strict().then_some(flow.priority);
        let rules =
            self.read(|bridge| bridge.flows.select(&flow.filter, priority, self.version))?;
        if flow.command.is_delete() {
            self.delete(rules, RemovalReason::Delete);
        } else if rules.is_empty() && flow.adds_if_missing() {
            self.add_flow(&flow)?;
        } else {
            rules.into_iter().for_each(|old| self.replace_rule(old, &flow, false));
        }
        Ok(())
    }

    /// Adds or updates a learned flow, unless `limit` flows have its cookie already.
    pub fn learn(&mut self, mut flow: FlowMod, limit: u32) -> Result<(), Error> {
        // The TLV table may have changed since the packet was translated.
        self.read(|bridge| bridge.flows.tlv.fit(&mut flow.filter.matches))?;
        match self.read(|bridge| bridge.flows.may_learn(&flow, limit, self.version)) {
            true => self.flow_mod(flow),
            false => Ok(()),
        }
    }

    pub fn delete_expired(&mut self) {
        let mut expired: Vec<_> = self.read(|bridge| {
            let with_timeout = bridge
                .flows
                .iter()
                .flat_map(|(id, _)| bridge.flows.tagged(Tag::HasTimeout(id), self.version));
            with_timeout
                .filter_map(|rule| rule.expiry(self.now).map(|why| (Arc::clone(rule), why)))
                .collect()
        });
        expired.sort_unstable_by_key(|(rule, _)| rule.serial);
        expired.into_iter().for_each(|(rule, reason)| self.remove(rule, Some(reason)));
        self.evict_excess();
    }

    pub(super) fn tagged(&self, tag: Tag) -> Vec<Arc<Rule>> {
        let mut rules: Vec<_> =
            self.read(|bridge| bridge.flows.tagged(tag, self.version).cloned().collect());
        rules.sort_unstable_by_key(|rule| rule.serial);
        rules
    }

    pub(super) fn delete(&mut self, rules: Vec<Arc<Rule>>, reason: RemovalReason) {
        rules.into_iter().for_each(|rule| self.remove(rule, Some(reason)));
    }

    /// Deletes the flows whose last `learn(delete_learned)` has gone.
    pub(super) fn delete_flows_of_removed_learners(&mut self) {
        let tags = self.removed.iter().flat_map(|(rule, _)| Tag::all_of(rule));
        for tag in tags.filter(|tag| matches!(tag, Tag::LearnsInto(..))).collect::<BTreeSet<_>>() {
            if let Tag::LearnsInto(table, cookie) = tag
                && self.read(|bridge| bridge.flows.tagged(tag, self.version).next().is_none())
            {
                self.delete(self.tagged(Tag::Cookie(table, cookie)), RemovalReason::Delete);
            }
        }
    }

    fn add_flow(&mut self, flow: &FlowMod) -> Result<(), Error> {
        let (old, serial, is_full) = self.read(|bridge| {
            let Some(table) = bridge.flows.get(flow.table()) else {
                let detail = format!("there is no table {}", flow.table().0);
                return Err(ErrorCode::OFPBRC_BAD_TABLE_ID.because(detail));
            };
            let old = bridge.flows.find_same(flow, self.version).cloned();
            let overlaps = |rule: &Arc<Rule>| {
                rule.is_visible(self.version)
                    && rule.matches.unpack().overlaps(&flow.filter.matches)
            };
            if old.is_none()
                && flow.flags.contains(FlowFlags::CHECK_OVERLAP)
                && table.classifier.with_priority(flow.priority).any(overlaps)
            {
                let detail =
                    format!("a packet could match another flow of priority {}", flow.priority);
                return Err(ErrorCode::OFPFMFC_OVERLAP.because(detail));
            }
            Ok((old, bridge.flows.next_serial, table.active >= bridge.flow_limit(flow.table())))
        })?;
        if let Some(old) = old {
            self.replace_rule(old, flow, true);
            return Ok(());
        }
        if is_full {
            self.evict(flow.table())?;
        }
        self.add(Rule::new(flow, serial, self.version, self.now));
        Ok(())
    }

    fn replace_rule(&mut self, old: Arc<Rule>, flow: &FlowMod, replace: bool) {
        self.add(old.successor(flow, replace, self.version, self.now));
        self.remove(old, None);
    }
}
