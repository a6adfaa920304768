//! What the history is told of a transaction.

use std::sync::Arc;

use vswitch_openflow::message::{FlowEvent, RemovalReason, TlvMapping, TlvMod};
use vswitch_tables::rule::{Author, Rule};

use super::Transaction;
use crate::history::{Batch, Object, Subject, Verb};

impl Transaction<'_> {
    /// Makes `author` that of the flows that it adds, and has the history told of its changes.
    pub fn sign(&mut self, author: &Arc<Author>) {
        self.signed = Some(Batch::new(Arc::clone(author)));
    }

    /// Has the history told of what the switch removes by itself.
    pub(super) fn sign_as_switch(&mut self) {
        self.signed = Some(Batch::of_switch());
    }

    pub(super) fn log(&mut self, verb: Verb, object: Object) {
        self.signed.iter_mut().for_each(|it| it.add(verb, object.subject(), || object.clone()));
    }

    pub(super) fn log_flow(&mut self, event: FlowEvent, rule: &Arc<Rule>, old: Option<&Arc<Rule>>) {
        let Some(batch) = &mut self.signed else { return };
        let (verb, reason) = match event {
            FlowEvent::Removed(reason) => (Verb::Deleted, Some(reason)),
            _ if old.is_some() => (Verb::Modified, None),
            _ => (Verb::Added, None),
        };
        // Traffic decides how many of those come and go.
        if rule.is_learned && reason.is_some_and(|reason| reason != RemovalReason::Delete) {
            return;
        }
        batch.add(verb, Subject::Flow, || {
            let old_actions = old.map(|old| Arc::clone(&old.actions));
            let old_actions = old_actions.filter(|old| *old != rule.actions);
            Object::Flow { rule: Arc::clone(rule), old_actions, reason }
        });
    }

    pub(super) fn log_tlv_mod(&mut self, change: &TlvMod, old: &[TlvMapping]) {
        let (verb, mappings) = match change {
            TlvMod::Add(mappings) => (Verb::Added, &mappings[..]),
            TlvMod::Delete(mappings) => (Verb::Deleted, &mappings[..]),
            TlvMod::Clear => (Verb::Deleted, old),
        };
        for mapping in mappings {
            self.log(verb, Object::Text(Subject::Flow, format!("TLV map {mapping}")));
        }
    }

    /// Call at the commit.
    pub(super) fn tell_history(&mut self) {
        if let Some(batch) = self.signed.take() {
            let bridge = self.read(|bridge, _| bridge.spec.name.as_str().into());
            self.switch.history.record(batch, Some(bridge), self.now);
        }
    }
}
