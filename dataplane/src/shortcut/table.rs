//! The table's memory: slots, and an index of buckets that leads from a flow's hash to its slot.
//!
//! The kernel reads both without a lock. So a slot is filled before it is turned on, and once it is off
//! its holder must let the packets that were on their way finish before it gives the slot back.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vswitch_conntrack::Watcher;

use super::headers::Headers;
use super::recipe::Recipe;

const SLOT_BITS: u32 = 17;
const BUCKET_BITS: u32 = 16;
const BUCKET_LEN: usize = 8;
const SLOT_WORDS: usize = RECIPE + size_of::<Recipe>() / 8;

/// The words of a slot. The first has the entrance, which is 0 while the slot is off, and two numbers
/// of the kernel's.
const STATE: usize = 0;
const TICKET: usize = 1;
const PACKETS: usize = 2;
const BYTES: usize = 3;
const REFUSED: usize = 4;
const USED: usize = 5;
const RECIPE: usize = 6;

/// The ticket of a slot that no packet has found yet.
const UNSEEN: u64 = u64::MAX;
/// Refused frames are counted above this bit, and their bytes below.
const REFUSED_FRAME_SHIFT: u32 = 40;

/// Zeroed memory for a [`Table`], which something else reads and forwards by.
pub trait Memory: Send + Sync {
    /// [`Table::BUCKET_ENTRIES`] of them.
    fn buckets(&self) -> &[AtomicU32];
    /// [`Table::SLOT_SIZE`] bytes for each slot.
    fn slots(&self) -> &[AtomicU64];
    /// The clock by which slots say when they were last used.
    fn now(&self) -> Duration;
    /// Lets the slots be used until then, even if this process has gone.
    fn permit_until(&self, _end: Duration) {}
}

/// Names an open port in the table. No other has the name later, so what is left of it does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entrance(pub u32);

static NEXT_ENTRANCE: AtomicU32 = AtomicU32::new(1);

impl Entrance {
    pub fn unique() -> Self {
        Self(NEXT_ENTRANCE.fetch_add(1, Relaxed))
    }
}

/// What a process that takes over may use of the table, while this one still has flows in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Loan {
    seed: u64,
    next_entrance: u32,
    slots: Vec<u32>,
}

pub struct Table {
    memory: Box<dyn Memory>,
    /// Keys the hash, since traffic chooses the flows.
    pub seed: u64,
    /// How many packets of a flow the engine forwards before the flow gets a slot.
    pub(crate) threshold: u8,
    /// Also held while the index changes.
    free: Mutex<Vec<u32>>,
    /// Whether slots stay on when their leases end, for the time after this process.
    is_left_on: AtomicBool,
}

/// What the kernel has counted in a slot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// The bytes are without VLAN tags.
    pub packets: u64,
    pub bytes: u64,
    refused: u64,
    pub overtakings: u16,
}

impl Counts {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            packets: self.packets - earlier.packets,
            bytes: self.bytes - earlier.bytes,
            refused: self.refused.wrapping_sub(earlier.refused),
            overtakings: self.overtakings.wrapping_sub(earlier.overtakings),
        }
    }

    /// The packets and bytes among them that could not be sent.
    pub fn refused(self) -> (u64, u64) {
        (self.refused >> REFUSED_FRAME_SHIFT, self.refused % (1 << REFUSED_FRAME_SHIFT))
    }
}

impl Table {
    /// How long the slots usually go on without a daemon.
    pub const UNATTENDED_TIME: Duration = Duration::from_secs(60);
    pub const SLOT_SIZE: usize = SLOT_WORDS * 8;
    pub const MAX_SLOTS: usize = 1 << SLOT_BITS;
    pub const BUCKET_ENTRIES: usize = BUCKET_LEN << BUCKET_BITS;

    pub fn new(memory: impl Memory + 'static, threshold: u8) -> Arc<Self> {
        let slots = (0..(memory.slots().len() / SLOT_WORDS) as u32).rev().collect();
        Self::borrowed(memory, threshold, Loan { seed: rand::random(), next_entrance: 1, slots })
    }

    /// A table whose memory another process has filled.
    pub fn borrowed(memory: impl Memory + 'static, threshold: u8, loan: Loan) -> Arc<Self> {
        let Loan { seed, next_entrance, mut slots } = loan;
        NEXT_ENTRANCE.fetch_max(next_entrance, Relaxed);
        slots.retain(|&number| (number as usize) < memory.slots().len() / SLOT_WORDS);
        let (memory, free, is_left_on) = (Box::new(memory), Mutex::new(slots), false.into());
        Arc::new(Self { memory, seed, threshold, free, is_left_on })
    }

    /// Gives up half of the free slots.
    pub fn lend(&self) -> Loan {
        let mut free = self.free.lock();
        let half = free.len() / 2;
        let slots = free.drain(..half).collect();
        Loan { seed: self.seed, next_entrance: NEXT_ENTRANCE.load(Relaxed), slots }
    }

    /// For a loan that was never used.
    pub fn take_back(&self, loan: Loan) {
        self.free.lock().splice(..0, loan.slots);
    }

    /// For a table that was [borrowed](Self::borrowed), once the lender has stopped or died.
    pub fn take_the_rest(&self, loan: &Loan) {
        let lent: HashSet<_> = loan.slots.iter().copied().collect();
        for entry in self.memory.buckets() {
            let old = entry.load(Relaxed);
            let number = old % (1 << SLOT_BITS);
            if old != 0 && !lent.contains(&number) {
                self.slot(number).turn_off();
                let _ = entry.compare_exchange(old, 0, SeqCst, Relaxed);
            }
        }
        // They are used last, long after any packet that had found one.
        let rest: Vec<_> =
            (0..self.capacity() as u32).rev().filter(|it| !lent.contains(it)).collect();
        self.free.lock().splice(..0, rest);
    }

    /// Lets the slots go on for so long, with or without a daemon. Should be called every second at least.
    pub fn renew(&self, time: Duration) {
        self.memory.permit_until(self.memory.now() + time);
    }

    /// No slot is turned off from now on. Nothing that the flows rely on may change any more.
    pub fn leave_on(&self) {
        self.is_left_on.store(true, SeqCst);
    }

    pub fn capacity(&self) -> usize {
        self.memory.slots().len() / SLOT_WORDS
    }

    /// A slot for a port that has `held` of them. A port gets no more than it leaves to the others.
    pub(crate) fn lease(self: &Arc<Self>, held: usize) -> Option<Arc<Lease>> {
        let mut free = self.free.lock();
        let number = (held < free.len()).then(|| free.pop())??;
        Some(Arc::new(Lease { table: Arc::clone(self), number, state: Mutex::new(State::Unused) }))
    }

    /// The slot that is on for the flow of `headers`, or for one that hashes alike.
    pub(crate) fn find(&self, entrance: Entrance, headers: &Headers) -> Option<Slot<'_>> {
        let place = self.place(entrance, headers);
        let slot = self.slot(place.number_in(&self.bucket(place)[self.position(place)?])?);
        (slot.state().0 == entrance.0).then_some(slot)
    }

    fn slot(&self, number: u32) -> Slot<'_> {
        let words = &self.memory.slots()[number as usize * SLOT_WORDS..][..SLOT_WORDS];
        Slot { words, memory: &*self.memory }
    }

    fn place(&self, entrance: Entrance, headers: &Headers) -> Place {
        let start = self.seed ^ u64::from(entrance.0) ^ u64::from(headers.tunnel.id) << 32;
        let mix =
            |hash: u64, word: u64| (hash ^ hash >> 32 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = bytemuck::cast::<_, [u64; 7]>(headers.flow).into_iter().fold(start, mix);
        let tag = ((hash >> 33) as u32 | 1) << SLOT_BITS;
        Place { bucket: (hash >> (u64::BITS - BUCKET_BITS)) as u32, tag }
    }

    fn bucket(&self, place: Place) -> &[AtomicU32] {
        &self.memory.buckets()[place.bucket as usize * BUCKET_LEN..][..BUCKET_LEN]
    }

    fn position(&self, place: Place) -> Option<usize> {
        self.bucket(place).iter().position(|entry| place.number_in(entry).is_some())
    }
}

/// Where the index has a flow. An entry is the tag, which is never 0, above the slot's number.
#[derive(Clone, Copy)]
struct Place {
    bucket: u32,
    tag: u32,
}

impl Place {
    fn number_in(self, entry: &AtomicU32) -> Option<u32> {
        Some(entry.load(Acquire) ^ self.tag).filter(|number| number >> SLOT_BITS == 0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    words: &'a [AtomicU64],
    memory: &'a dyn Memory,
}

impl Slot<'_> {
    pub fn recipe(self) -> Recipe {
        let word = |index: usize| self.words[RECIPE + index].load(Relaxed);
        bytemuck::cast::<[u64; SLOT_WORDS - RECIPE], _>(std::array::from_fn(word))
    }

    pub fn is_on(self) -> bool {
        self.state().0 != 0
    }

    pub fn counts(self) -> Counts {
        let [packets, bytes, refused] =
            [PACKETS, BYTES, REFUSED].map(|it| self.words[it].load(Relaxed));
        Counts { packets, bytes, refused, overtakings: self.state().1 }
    }

    /// The time since it was turned on or had a packet.
    pub fn idle_time(self) -> Duration {
        self.memory.now().saturating_sub(Duration::from_nanos(self.words[USED].load(Relaxed)))
    }

    /// What the kernel does for a packet that it forwards.
    pub(super) fn count(self, len: usize) {
        self.words[PACKETS].fetch_add(1, Relaxed);
        self.words[BYTES].fetch_add(len as u64, Relaxed);
        self.touch();
    }

    /// No packet that the kernel receives from now on follows the slot.
    pub fn turn_off(self) {
        self.words[STATE].fetch_and(bytemuck::cast([0, u32::MAX]), SeqCst);
    }

    fn turn_on(self, entrance: Entrance, recipe: &Recipe) {
        let recipe: [u64; SLOT_WORDS - RECIPE] = bytemuck::cast(*recipe);
        self.words[RECIPE..].iter().zip(recipe).for_each(|(word, new)| word.store(new, Relaxed));
        self.words[TICKET].store(UNSEEN, Relaxed);
        self.words[PACKETS..=REFUSED].iter().for_each(|count| count.store(0, Relaxed));
        self.touch();
        self.words[STATE].store(bytemuck::cast([entrance.0, 0]), SeqCst);
    }

    fn touch(self) {
        self.words[USED].store(self.memory.now().as_nanos() as u64, Relaxed);
    }

    /// The entrance, and how often the flow has overtaken itself.
    fn state(self) -> (u32, u16) {
        let [entrance, kernel]: [u32; 2] = bytemuck::cast(self.words[STATE].load(Acquire));
        let [_waiting_since, overtakings]: [u16; 2] = bytemuck::cast(kernel);
        (entrance, overtakings)
    }
}

/// The right to one slot. It is turned on at most once, and given back when this is dropped.
pub(crate) struct Lease {
    table: Arc<Table>,
    number: u32,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    Unused,
    Started(Place),
    Ended,
}

impl Lease {
    pub fn slot(&self) -> Slot<'_> {
        self.table.slot(self.number)
    }

    /// Turns the slot on, in place of any that the flow had. Fails if the lease has been ended
    /// meanwhile, or if the index has no room there.
    #[must_use]
    pub fn start(&self, entrance: Entrance, recipe: &Recipe) -> bool {
        let (mut state, table) = (self.state.lock(), &self.table);
        let (place, _index) = (table.place(entrance, &recipe.witness()), table.free.lock());
        let bucket = table.bucket(place);
        let vacant = || bucket.iter().position(|entry| entry.load(Relaxed) == 0);
        let (State::Unused, Some(position)) = (*state, table.position(place).or_else(vacant))
        else {
            return false;
        };
        place.number_in(&bucket[position]).into_iter().for_each(|old| table.slot(old).turn_off());
        self.slot().turn_on(entrance, recipe);
        bucket[position].store(place.tag | self.number, SeqCst);
        *state = State::Started(place);
        true
    }

    pub fn end(&self) {
        let mut state = self.state.lock();
        if let State::Started(place) = std::mem::replace(&mut *state, State::Ended)
            && !self.table.is_left_on.load(SeqCst)
        {
            self.slot().turn_off();
            let _index = self.table.free.lock();
            let is_ours = |entry: &&AtomicU32| place.number_in(entry) == Some(self.number);
            self.table.bucket(place).iter().filter(is_ours).for_each(|it| it.store(0, Relaxed));
        }
    }
}

impl Watcher for Lease {
    fn connection_changed(&self) {
        self.end();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
        self.table.free.lock().push(self.number);
    }
}

const _: () = assert!(Table::SLOT_SIZE == 256, "the kernel's slots have this size");
