//! The `learn` action.

use std::sync::Arc;

use vswitch_openflow::action::{Learn, LearnSource, LearnTarget, SetField};
use vswitch_openflow::message::{FlowCommand, FlowFlags, FlowMod};
use vswitch_openflow::{Action, OfPort, Value};

use super::{Credit, Effect, LearnedFlow, Translator};
use crate::model::Part;

impl Translator<'_, '_> {
    /// Learning what the table has already only refreshes it, so such packets stay in the cache.
    pub(super) fn learn(&mut self, learn: &Learn) {
        let (bridge, version) = (self.at.bridge, self.version());
        let (table, mut refreshes) = (Part::Table(bridge.id, learn.table), false);
        let mut flow = self.learned_flow(learn);
        let fits = bridge.tables.flows.tlv.fit(&mut flow.filter.matches).is_ok();
        let has_room = bridge.tables.flows.get(learn.table).is_some_and(|table| {
            table.staged < bridge.flow_limit(learn.table) || bridge.evicts(learn.table, table)
        });
        let learned = match fits.then(|| bridge.tables.flows.find_same(&flow, version)) {
            None => false,
            Some(Some(old)) if old.cookie == learn.cookie && old.actions == flow.actions => {
                self.record.credits.push(Credit::Relearn(Arc::clone(old)));
                refreshes = true;
                true
            }
            Some(None)
                if !has_room || !bridge.tables.flows.may_learn(&flow, learn.limit, version) =>
            {
                false
            }
            Some(_) => {
                let is_of_a_flow = self.at.cookie.is_some() && !self.at.in_bucket;
                self.effects.push(Effect::Flow(Box::new(LearnedFlow {
                    bridge: bridge.id,
                    tables: bridge.tables.id,
                    flow,
                    limit: learn.limit,
                    needs_learner: learn.delete_learned && is_of_a_flow,
                    learner: self.at.rule.cloned(),
                })));
                true
            }
        };
        if refreshes {
            self.rechecked.push(table.into())
        } else {
            self.depend_on(table)
        }
        if let Some(result) = learn.result {
            self.write_subfield(result, &Value::from_u128(learned.into(), 1));
        }
    }

    fn learned_flow(&mut self, learn: &Learn) -> FlowMod {
        let mut flow = FlowMod {
            priority: learn.priority,
            cookie: Some(learn.cookie),
            idle_timeout: learn.idle_timeout,
            hard_timeout: learn.hard_timeout,
            ..FlowMod::new(FlowCommand::ModifyStrict)
        };
        flow.filter.table = Some(learn.table);
        flow.flags.set(FlowFlags::SEND_FLOW_REM, learn.send_flow_rem);

        let (idle, hard) = (learn.fin_idle_timeout, learn.fin_hard_timeout);
        let mut actions =
            Vec::from_iter((idle | hard != 0).then_some(Action::FinTimeout { idle, hard }));
        for spec in &learn.specs {
            let value = match &spec.source {
                LearnSource::Field(src) => self.read_subfield(*src),
                LearnSource::Constant(value) => value.clone(),
            };
            match spec.target {
                LearnTarget::Match(dst) => {
                    let SetField { field, value, mask, .. } = SetField::load(dst, &value);
                    flow.filter.matches.set_field(field, &value, &mask);
                }
                LearnTarget::Load(dst) => actions.push(SetField::load(dst, &value).into()),
                LearnTarget::Output => actions.extend(learnable_port(&value).map(Action::output)),
            }
        }
        FlowMod { actions: actions.into(), ..flow }
    }
}

fn learnable_port(value: &Value) -> Option<OfPort> {
    let port = OfPort::from_u16(value.to_u128().try_into().ok()?);
    let allowed = [OfPort::IN_PORT, OfPort::FLOOD, OfPort::LOCAL, OfPort::ALL];
    (!port.is_reserved() || allowed.contains(&port)).then_some(port)
}
