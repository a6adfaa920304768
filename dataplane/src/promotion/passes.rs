//! The megaflows that promoted flows follow. Many flows share each, so a change is checked against
//! these and not against every flow.

use std::collections::HashMap;
use std::rc::Rc;

use slab::Slab;
use vswitch_packet::Time;

use crate::cache::{Cache, EntryId, Epoch, Program};
use crate::{SlowPath, Tally, Usage};

#[derive(Clone, Copy)]
pub(super) struct PassId(usize);

pub(super) struct Passes<S: SlowPath> {
    all: Slab<Pass<S>>,
    /// By the address of the program, which names a megaflow for as long as the program is held.
    by_program: HashMap<usize, PassId, foldhash::fast::RandomState>,
}

struct Pass<S: SlowPath> {
    entry: EntryId,
    program: Rc<Program<S>>,
    followers: usize,
    uncredited: Usage,
    is_stale: bool,
}

impl<S: SlowPath> Passes<S> {
    pub fn new() -> Self {
        Self { all: Slab::new(), by_program: HashMap::default() }
    }

    /// The places that [`Self::check`] and [`Self::credit`] can visit. Some are empty.
    pub fn places(&self) -> usize {
        self.all.capacity()
    }

    pub fn follow(&mut self, entry: EntryId, program: Rc<Program<S>>) -> PassId {
        let id = *self.by_program.entry(Rc::as_ptr(&program).addr()).or_insert_with(|| {
            let uncredited = Usage::default();
            PassId(self.all.insert(Pass {
                entry,
                program,
                followers: 0,
                uncredited,
                is_stale: false,
            }))
        });
        self.all[id.0].followers += 1;
        id
    }

    pub fn leave(&mut self, id: PassId) {
        self.all[id.0].followers -= 1;
    }

    pub fn is_stale(&self, id: PassId) -> bool {
        self.all[id.0].is_stale
    }

    pub fn count(&mut self, id: PassId, tally: Tally, last: Time) {
        let usage = &mut self.all[id.0].uncredited;
        usage.tally += tally;
        usage.last = usage.last.max(last);
    }

    /// Returns whether the megaflow at `place` has just been found not to hold.
    pub fn check(&mut self, place: usize, cache: &mut Cache<S>, epoch: Epoch) -> bool {
        let Some(pass) = self.all.get_mut(place).filter(|pass| !pass.is_stale) else {
            return false;
        };
        pass.is_stale = !cache.still_has(pass.entry, &pass.program, epoch);
        pass.is_stale
    }

    /// Hands on what was counted at `place`, and forgets a megaflow that no flow follows.
    pub fn credit(&mut self, place: usize, cache: &mut Cache<S>) {
        let Some(pass) = self.all.get_mut(place) else { return };
        if pass.uncredited.tally.packets > 0 {
            cache.credit(pass.entry, &pass.program, &std::mem::take(&mut pass.uncredited));
        }
        if pass.followers == 0 {
            self.by_program.remove(&Rc::as_ptr(&self.all.remove(place).program).addr());
        }
    }

    pub fn shrink(&mut self) {
        self.all.shrink_to_fit();
    }
}
