//! What the data plane asks when its cache has no answer.

use std::hash::Hash;

use vswitch_packet::{Key, Packet, Time};

use crate::{Action, Dependency, DpPort, DropReason, Tally};

/// Decides what happens to packets. It is called on the poll threads.
pub trait SlowPath: Send + Sync + 'static {
    /// All that a later pass needs in order to go on where an earlier one stopped.
    type Continuation: Eq + Hash;
    /// What the slow path keeps with a cached translation: whom to credit, what upcalls mean.
    type Record;

    /// Translates a packet's first pass, or with `continuation` a later one.
    fn translate(
        &self,
        input: DpPort,
        continuation: Option<&Self::Continuation>,
        packet: &Packet,
        now: Time,
    ) -> Translation<Self::Continuation, Self::Record>;

    /// [`Self::translate`] for a packet that has not come. `None` if it would teach the switch anything.
    fn foresee(
        &self,
        _input: DpPort,
        _: Option<&Self::Continuation>,
        _: &Packet,
    ) -> Option<Translation<Self::Continuation, Self::Record>> {
        None
    }

    /// Whether a translation still holds for every key that agrees with `key` on `mask`, though some
    /// of what it lists as `rechecked` has changed. After a no, it is not asked again.
    fn still_holds(&self, _: &Self::Record, _key: &Key, _mask: &Key) -> bool {
        false
    }

    /// The memory that a record takes, beyond what goes with the number of actions and dependencies.
    fn record_size(_: &Self::Record) -> usize {
        0
    }

    /// Accounts for packets that followed a translation.
    fn credit(&self, record: &Self::Record, usage: &Usage);

    /// Carries out [`Action::Upcall`], for one frame as it would appear on a wire.
    fn upcall(
        &self,
        record: &Self::Record,
        index: u32,
        packet: &Packet,
        now: Time,
    ) -> Result<(), DropReason>;

    /// Is given each frame that [`Action::Sample`] has chosen.
    fn sample(&self, _: &Self::Record, _index: u32, _packet: &Packet, _: Time) {}

    /// Is told that `action`, which lies somewhere in `actions`, has dropped `packet`. A flood calls it for each one.
    fn note_drop(
        &self,
        _: &Self::Record,
        _actions: &[Action],
        _action: &Action,
        _: DropReason,
        _packet: &Packet,
        _: Time,
    ) {
    }
}

/// The answer for every packet that agrees with the translated one on `mask`, for as long as
/// none of `dependencies` changes.
pub struct Translation<Continuation, Record> {
    pub actions: Vec<Action>,
    /// Where [`Action::Recirculate`] leads.
    pub children: Vec<Continuation>,
    pub mask: Key,
    pub dependencies: Vec<Dependency>,
    /// More dependencies, after whose change [`SlowPath::still_holds`] is asked.
    pub rechecked: Vec<Dependency>,
    pub record: Record,
}

/// The packets that followed a translation since it was last credited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub tally: Tally,
    pub last: Time,
    /// Every TCP flag that was seen.
    pub tcp_flags: u16,
}

impl Usage {
    #[inline]
    pub(crate) fn count(&mut self, packet: &Packet, now: Time) {
        self.tally.count(packet);
        self.last = now;
        self.tcp_flags |= packet.key.get(vswitch_packet::key::TCP_FLAGS) as u16;
    }
}
