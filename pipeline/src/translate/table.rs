//! Looking a flow up in a table.

use std::sync::Arc;

use vswitch_dataplane::DropReason;
use vswitch_openflow::message::{FragmentHandling, TABLE_COUNT, TableMiss};
use vswitch_openflow::{OfPort, Prerequisite, TableId, layout};
use vswitch_packet::{Bits, key};
use vswitch_tables::rule::Rule;

use super::{Context, Halt, Limit, MAX_RESUBMITS, Note, Step, Translator, tuple_fields};
use crate::model::Part;

/// How a table is entered.
#[derive(Clone, Copy, Default)]
pub(super) struct Jump {
    /// Look up as if the packet came from this port.
    pub in_port: Option<OfPort>,
    /// Look up with the addresses and ports of the connection's first packet.
    pub original_tuple: bool,
    /// A miss is nothing special, as in `resubmit`; otherwise a controller may want to hear of it.
    pub may_miss: bool,
}

impl<'a> Translator<'a, '_> {
    /// Starts a pass in `table`. Its rule stays the context for the action set and for a pause.
    pub(super) fn start_in(&mut self, table: TableId) -> Step {
        if table == TableId(0) && self.at.bridge.has_failed_open() {
            return self.normal();
        }
        self.enter_table(table, Jump::default())
    }

    pub(super) fn resubmit(&mut self, table: TableId, jump: Jump) -> Step {
        self.resubmits += 1;
        if self.resubmits > MAX_RESUBMITS {
            return Err(Halt::Limit(Limit::RESUBMITS));
        }
        let goes_back = table <= self.at.table;
        self.nested(self.at, goes_back, |this| this.enter_table(table, jump))
    }

    fn enter_table(&mut self, mut table: TableId, jump: Jump) -> Step {
        if self.at.bridge.fragments == FragmentHandling::Drop && self.flow.read(key::IP_FRAG) != 0 {
            self.note(Note::Fragment(table));
            return self.drop_because(DropReason::FragmentPolicy);
        }
        loop {
            let rule = self.lookup(table, jump);
            self.note(Note::Lookup(table, rule.map(|rule| &**rule), self.is_last));
            let cookie = rule.map(|rule| rule.cookie);
            self.at = Context { table, cookie, rule, in_bucket: false, ..self.at };
            self.note_lookup_end();
            if let Some(rule) = rule {
                return self.run(&rule.actions);
            }
            match self.at.bridge.tables.flows.get(table).map(|own| own.miss).unwrap_or_default() {
                _ if jump.may_miss => return Ok(()),
                TableMiss::Drop => return Ok(()),
                TableMiss::Continue if table.0 + 1 < TABLE_COUNT => table.0 += 1,
                TableMiss::Continue | TableMiss::Controller => return self.report_miss(),
            }
        }
    }

    /// Finds the rule for the flow, and counts the packet.
    pub(super) fn lookup(&mut self, id: TableId, jump: Jump) -> Option<&'a Arc<Rule>> {
        let (bridge, version) = (self.at.bridge, self.version());
        let table = bridge.tables.flows.get(id)?;

        let mut substitutes = if jump.original_tuple { self.original_tuple()? } else { Vec::new() };
        substitutes.extend(jump.in_port.map(|port| (layout::IN_PORT, port.0.into())));
        let hides_ports = bridge.fragments == FragmentHandling::Normal;
        let rule = self.flow.search(|flow, consulted| {
            // OpenFlow has every fragment match with ports of zero, even the first.
            if hides_ports && flow.get(key::IP_FRAG) != 0 {
                substitutes.extend([(key::TP_SRC, 0), (key::TP_DST, 0)]);
            }
            let rule = if substitutes.is_empty() {
                table.classifier.lookup(flow, version, consulted)
            } else {
                let mut flow = *flow;
                substitutes.iter().for_each(|&(bits, value)| flow.set(bits, value));
                table.classifier.lookup(&flow, version, consulted)
            };
            if hides_ports && consulted.0[key::TP_DST.word()] != 0 {
                consulted.set(key::IP_FRAG, u128::MAX);
            }
            rule
        });
        let (place, found) = ((bridge.id, id, table), rule.map(|rule| &**rule));
        match self.record.lookups.add(&mut self.flow, place, found, !substitutes.is_empty()) {
            true => self.rechecked.push(Part::Table(bridge.id, id).into()),
            false => self.depend_on(Part::Table(bridge.id, id)),
        }
        self.credit(if rule.is_some() { &table.matched } else { &table.missed });
        rule.inspect(|rule| self.credit(&rule.counters))
    }

    /// The fields of the connection's first packet, if the packet has a connection.
    fn original_tuple(&mut self) -> Option<Vec<(Bits, u128)>> {
        self.holds(Prerequisite::Connection).then_some(())?;
        let fields = tuple_fields(self.flow.read(key::ETH_TYPE) as u16)?;
        Some(fields.map(|(own, original)| (own, self.flow.read(original))).into())
    }
}
