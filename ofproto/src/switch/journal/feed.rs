//! Copying the switch's state while it changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use vswitch_openflow::message::FlowFilter;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_tables::rule::Rule;
use vswitch_tables::{Tables, TablesId};

use super::{Checkpoints, Journal, JournalUse, Outputs, Recorder};
use crate::records::{encode, format, sections};
use crate::switch::{Switch, Target};

/// How many flows, groups or meters of a copy make one section.
const SLICE: usize = 1024;

/// Collects every change from its making on.
pub struct Feed<'a> {
    switch: &'a Switch,
    collected: Arc<Mutex<Vec<u8>>>,
    held: Option<(MutexGuard<'a, Checkpoints>, MutexGuard<'a, Outputs>)>,
    used: JournalUse,
}

impl Feed<'_> {
    /// Gives `write` the start of a state, in pieces. With what [`Self::take`] gives next, it is whole,
    /// but for most connections. Returns how many flows OpenFlow cannot say, which are left out.
    pub fn copy<E>(&mut self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<usize, E> {
        let (switch, mut left_out) = (self.switch, 0);
        write(&sections::opening())?;
        let mut emit = |change: format::Change, rules: &[Arc<Rule>]| {
            let mut bytes = Vec::new();
            sections::append(&change, &mut bytes);
            let authors = encode::authors(change.pipeline, rules);
            authors.iter().for_each(|authors| sections::append(authors, &mut bytes));
            self.used.bytes += bytes.len();
            self.used.entries += change.flows.len() + change.groups.len() + change.meters.len();
            write(&bytes)
        };
        for (bridge, id) in switch.all_tables() {
            let target = Target::Tables(id);
            let parts = |it: &Tables| {
                (it.groups.clone(), it.meters.clone(), it.flows.tlv.clone(), Arc::clone(&it.writer))
            };
            let parts = switch.read(|state| target.find(state, bridge).map(parts));
            let rules = switch.select(bridge, target, &FlowFilter::default());
            // They fail only if the tables have gone.
            let (Ok((groups, meters, tlv, writer)), Ok(rules)) = (parts, rules) else { continue };
            // A transaction that those have seen may have yet to leave its section.
            drop(writer.lock());

            let empty = || format::Change::new(id.0, switch.now().0);
            emit(format::Change { tlv_table: Some(encode::tlv_table(&tlv)), ..empty() }, &[])?;
            for meters in Vec::from_iter(&meters).chunks(SLICE) {
                let meters = meters.iter().map(|(id, it)| (id.0, Some(encode::meter(it))));
                emit(format::Change { meters: meters.collect(), ..empty() }, &[])?;
            }
            for groups in Vec::from_iter(&groups).chunks(SLICE) {
                let groups = groups.iter().map(|(id, it)| (id.0, Some(encode::group(it, &tlv))));
                emit(format::Change { groups: groups.collect(), ..empty() }, &[])?;
            }
            for rules in rules.chunks(SLICE) {
                let mut change = empty();
                change.flows = encode::flows(rules, &tlv, Time(change.at));
                left_out += rules.len() - change.flows.len();
                emit(change, rules)?;
            }
        }
        match &mut self.held {
            Some((checkpoints, _)) => switch.refresh(checkpoints),
            None => switch.refresh(&mut switch.recorder.checkpoints.lock()),
        }
        Ok(left_out)
    }

    /// The sections of all that has changed since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        match &mut self.held {
            Some((checkpoints, outputs)) => {
                self.switch.flush(outputs, self.switch.record_unpromised(checkpoints))
            }
            None => self.switch.checkpoint(),
        }
        let bytes = std::mem::take(&mut *self.collected.lock());
        self.used.bytes += bytes.len();
        bytes
    }

    /// From now on nothing is acknowledged, until this is dropped.
    pub fn hold_acknowledgements(&mut self) {
        let Recorder { checkpoints, outputs, .. } = &self.switch.recorder;
        self.held.get_or_insert_with(|| (checkpoints.lock(), outputs.lock()));
    }

    /// Has `finish` complete a journal that has got all else from this feed. It takes the place of the last.
    pub fn into_journal<E>(
        mut self,
        finish: impl FnOnce(&[u8]) -> Result<Box<dyn Journal>, E>,
    ) -> Result<(), E> {
        self.hold_acknowledgements();
        let journal = finish(&self.take())?;
        let (_checkpoints, mut outputs) = self.held.take().expect("it has just been taken");
        let _old = outputs.journal.replace((journal, self.used));
        drop(outputs);
        Ok(())
    }
}

impl Switch {
    pub fn feed(&self) -> Feed<'_> {
        let (collected, mut outputs) = (Arc::default(), self.recorder.outputs.lock());
        outputs.feeds.push(Arc::downgrade(&collected));
        self.recorder.is_on.store(true, Relaxed);
        Feed { switch: self, collected, held: None, used: JournalUse::default() }
    }

    fn all_tables(&self) -> Vec<(BridgeId, TablesId)> {
        self.read(|state| {
            let of_bridges = state.bridges.values().flat_map(|bridge| {
                let incoming = bridge.incoming.as_ref().map(|it| it.tables.id);
                [bridge.tables.id].into_iter().chain(incoming).map(|id| (bridge.id, id))
            });
            of_bridges.collect()
        })
    }
}
