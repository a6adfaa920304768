//! Telling sessions what a transaction has done to flows, and to the room in tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use vswitch_openflow::message::{Event, FlowEvent, FlowFilter, TableStatus, VacancyEvent};
use vswitch_openflow::{Error, TableId};
use vswitch_pipeline::model::{Bridge, FlowChange, FlowChanges, Milestone};
use vswitch_tables::Tables;
use vswitch_tables::rule::Rule;

use super::Transaction;

impl Transaction<'_> {
    /// As it will be if it commits now.
    pub fn milestone(&self) -> Milestone {
        Milestone {
            version: self.version,
            next_serial: self.read(|_, tables| tables.flows.next_serial),
        }
    }

    /// The rules that `filter` selects, after cutting its tunnel options to size.
    pub fn select(&mut self, filter: &mut FlowFilter) -> Result<Vec<Arc<Rule>>, Error> {
        self.search(self.read(|_, tables| {
            tables.flows.tlv.fit(&mut filter.matches)?;
            tables.flows.search(filter.clone(), self.version)
        })?)
    }

    pub(super) fn report(
        &mut self,
        event: FlowEvent,
        rule: &Arc<Rule>,
        replaced: Option<&Arc<Rule>>,
    ) {
        self.log_flow(event, rule, replaced);
        if let Some(changes) = &mut self.watched {
            changes.push(FlowChange { event, rule: Arc::clone(rule), replaced: replaced.cloned() });
        }
    }

    pub(super) fn post_flow_changes(&mut self) {
        if let Some(list) = self.watched.take() {
            let listeners = self.read(|bridge, _| Arc::clone(&bridge.listeners));
            listeners.post_flows(FlowChanges { after: self.milestone(), list });
        }
    }

    pub(super) fn post_vacancies(&self, changed: &BTreeSet<TableId>) {
        let statuses = self.read(|bridge, tables| {
            Vec::from_iter(changed.iter().filter_map(|&id| vacancy(bridge, tables, id)))
        });
        for status in statuses {
            self.write(|tables| {
                let table = tables.flows.get_mut(status.desc.table).expect("a rule is in a table");
                table.is_running_out = status.reason == VacancyEvent::Down;
            });
            self.read(|bridge, _| bridge.listeners.post(Event::TableStatus(status)));
        }
    }
}

fn vacancy(bridge: &Bridge, tables: &Tables, id: TableId) -> Option<TableStatus> {
    let table = tables.flows.get(id)?;
    let (thresholds, desc) = (table.config.vacancy?, bridge.table_desc(id, table));
    let reason = match table.is_running_out {
        true => (desc.percent_free > thresholds.up).then_some(VacancyEvent::Up),
        false => (desc.percent_free < thresholds.down).then_some(VacancyEvent::Down),
    };
    Some(TableStatus { reason: reason?, desc })
}
