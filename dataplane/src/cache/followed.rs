//! Entries whose packets are forwarded elsewhere. Their holder keeps the program, since an entry's
//! number is used again once it has gone.

use std::rc::Rc;

use vswitch_packet::{Key, Packet, Time};

use super::{Cache, Entry, EntryId, Epoch, Program, SlowPath, TableId, Usage};

impl<S: SlowPath> Cache<'_, S> {
    pub fn program_and_mask(&self, id: EntryId) -> (Rc<Program<S>>, Key) {
        let entry = &self.entries[id.0];
        (Rc::clone(&entry.program), entry.pattern.expand().1)
    }

    /// Makes the entry that `packet` would, but counts nothing, and does not make room in a full cache.
    pub fn foresee(
        &mut self,
        table: TableId,
        packet: &Packet,
        epoch: Epoch,
        now: Time,
    ) -> Option<EntryId> {
        (self.shares.total() < self.limit).then_some(())?;
        let (input, ref continuation) = **self.origin(table);
        let translation = self.slow_path.foresee(input, continuation.as_ref(), packet)?;
        let usage = Usage { last: now, ..Usage::default() };
        self.insert(input, translation, Some((table, epoch)), packet, usage);
        self.lookup(table, packet, epoch)
    }

    /// Whether the entry is still there, and valid in `epoch`. A stale one is removed.
    pub fn still_has(&mut self, id: EntryId, program: &Rc<Program<S>>, epoch: Epoch) -> bool {
        let (slow_path, epochs) = (self.slow_path, self.epochs);
        let is_valid = self.entry_of(id, program).map(|it| it.revalidate(slow_path, epochs, epoch));
        if is_valid == Some(false) {
            self.remove(id);
        }
        is_valid == Some(true)
    }

    /// Accounts for packets that followed the entry, even if it has gone since.
    pub fn credit(&mut self, id: EntryId, program: &Rc<Program<S>>, usage: &Usage) {
        self.slow_path.credit(&program.record, usage);
        if let Some(entry) = self.entry_of(id, program) {
            entry.credited += usage.tally;
            entry.uncredited.last = entry.uncredited.last.max(usage.last);
        }
    }

    fn entry_of(&mut self, id: EntryId, program: &Rc<Program<S>>) -> Option<&mut Entry<S>> {
        self.entries.get_mut(id.0).filter(|entry| Rc::ptr_eq(&entry.program, program))
    }
}
