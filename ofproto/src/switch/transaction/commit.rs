//! The two ends of a transaction.

use std::collections::HashMap;
use std::mem::take;

use parking_lot::MutexGuard;
use vswitch_dataplane::Dependency;
use vswitch_openflow::Error;
use vswitch_openflow::message::{PortConfig, PortMod};
use vswitch_pipeline::model::{Bridge, Part, Ports, State};

use super::{AfterCommit, Pace, SLICE, Transaction};

/// A transaction with more rules does not list them for the cache, which translates their tables again.
const MAX_LISTED: usize = 1024;

impl Transaction<'_> {
    pub(super) fn commit(mut self) -> AfterCommit {
        let (switch, id, tables) = (self.switch, self.bridge, take(&mut self.changed_tables));
        let (added, removed, port_mods) =
            (take(&mut self.added), take(&mut self.removed), take(&mut self.port_mods));
        let is_listed = added.len() + removed.len() <= MAX_LISTED;
        let swap = |state: &mut State| {
            let bridge = state.bridges.get_mut(&id).expect("bridges go only in a pause");
            if let Some(incoming) =
                bridge.incoming.as_mut().filter(|it| it.tables.id == self.tables)
            {
                incoming.deletes_restored |= self.deletes_restored;
                incoming.is_touched |=
                    self.deletes_restored || !tables.is_empty() || !self.stale.is_empty();
            }
            let live = bridge.tables_with_mut(self.tables).expect("tables go only in a pause");
            live.version = self.version;
            std::mem::swap(&mut live.groups, &mut self.groups);
            std::mem::swap(&mut live.meters, &mut self.meters);
            for &id in &tables {
                let table = live.flows.get_mut(id).expect("a rule is in a table");
                table.active = table.staged;
                if !is_listed {
                    table.recent.note_unknown();
                }
            }
            for rule in added.iter().chain(&removed).take_while(|_| is_listed) {
                live.flows.table_of(rule).recent.note(rule);
            }
            live.flows.keep_removed(self.version, removed);
        };
        let port_changes = match port_mods.is_empty() {
            true => {
                switch.write(swap);
                None
            }
            false => switch.change_ports(id, |bridge| modified_ports(bridge, &port_mods), swap),
        };
        self.post_vacancies(&tables);
        self.post_flow_changes();
        self.tell_history();
        self.stale.extend(tables.into_iter().map(|table| Dependency::from(Part::Table(id, table))));
        switch.changed(take(&mut self.stale));
        port_mods.iter().for_each(|change| self.pass_on_admin_state(change));

        // What is left stays for the next transaction.
        let _ = self.unlink_removed(false);
        let flow_removed = take(&mut self.flow_removed);
        MutexGuard::unlock_fair(self.control);
        AfterCommit { flow_removed, port_changes }
    }

    pub(super) fn undo(mut self) {
        if self.check_in_place().is_err() {
            return;
        }
        let (switch, id, tables) = (self.switch, self.bridge, take(&mut self.changed_tables));
        let (added, removed) = (take(&mut self.added), take(&mut self.removed));
        self.pace = Pace::MayWait;
        // It fails only if the tables go meanwhile.
        let _ = self
            .for_each(removed, |this, rule| {
                this.write(|tables| tables.flows.unhide(&rule));
                Ok(())
            })
            .and_then(|()| {
                self.for_each(added.into_iter().rev().filter(|it| it.is_current()), |this, rule| {
                    this.remove(rule, None);
                    Ok(())
                })
            });
        // A `learn` may have found its table full meanwhile.
        switch.changed(tables.into_iter().map(|table| Part::Table(id, table)));
    }

    /// Unlinks the rules that commits have removed. With `force`, also those that a dump may still want.
    pub(super) fn unlink_removed(&mut self, force: bool) -> Result<(), Error> {
        let limit = if self.pace == Pace::MayWait { usize::MAX } else { SLICE };
        let mut rules = Vec::new();
        self.in_slices(|this| {
            if rules.is_empty() && !this.read(|_, tables| tables.flows.has_removed()) {
                return Ok(false);
            }
            Ok(this.write(|tables| {
                if rules.is_empty() {
                    rules = tables.flows.take_removed(limit, force).unwrap_or_default();
                }
                let slice = rules.drain(rules.len().saturating_sub(SLICE)..);
                let count = slice.map(|rule| tables.flows.unlink(&rule)).count();
                !rules.is_empty() || count > 0 && tables.flows.has_removed()
            }))
        })
    }

    fn pass_on_admin_state(&self, PortMod { port, config, mask, .. }: &PortMod) {
        let name =
            self.read(|bridge, _| bridge.ports.interface(*port).map(|it| it.spec.name.clone()));
        if let Some(name) = name.filter(|_| mask.contains(PortConfig::PORT_DOWN)) {
            self.switch.host.set_admin_state(&name, !config.contains(PortConfig::PORT_DOWN));
        }
    }
}

fn modified_ports(bridge: &Bridge, port_mods: &[PortMod]) -> Ports {
    let mut configs = HashMap::new();
    for &PortMod { port, config, mask, .. } in port_mods {
        let Some(interface) = bridge.ports.interface(port) else { continue };
        let own = configs.entry(port).or_insert(interface.config);
        *own = (*own - mask) | (config & mask);
    }
    bridge
        .ports
        .changed(|own| own.config = configs.get(&own.spec.number).copied().unwrap_or(own.config))
}
