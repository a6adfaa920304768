//! The switch, and the only module that locks its state.
//!
//! Other modules have three ways in: [`Switch::read`], [`Switch::edit`] and [`Switch::transact`].
//!
//! Locks are taken in this order, and any may be left out:
//!
//! 0. The journal's outputs, which a flush holds; `expiring`; or `links_sending`.
//! 1. The `writer` of a bridge's tables, which a transaction holds from its start to its end. That of
//!    incoming tables comes before that of the live ones.
//! 2. `control`, which every thread takes before `state` unless it only forwards a packet. So nobody
//!    waits to write `state` behind a long reader, which would stop all other readers too. Long work
//!    gives it up between slices.
//! 3. `state`. It is held for writing only to swap in what has been prepared, or for a few rules.
//! 4. `awaited_hops` and then the neighbours, or `links`, `deferred`, a bridge's learned addresses,
//!    the log of drops, an exporter's own, the history or the journal's queue.
//! 5. A bridge's list of sessions, and then the queue of one session's events.
//!
//! A poll thread never waits long for the first three. It waits for the others, so nobody may wait for a
//! poll thread ([`Dataplane::sync`]) while holding one of those.

mod bonds;
mod configure;
mod expiry;
mod export;
mod file_flows;
mod host;
mod incoming;
mod journal;
mod learning;
mod link_protocols;
mod next_hops;
mod packet_io;
mod ports;
mod search;
mod slow_path;
mod snooping;
mod status;
mod target;
mod transaction;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{
    Condvar, MappedRwLockReadGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
use vswitch_dataplane::{Dataplane, Dependency};
use vswitch_openflow::Error;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Part, State, Tap, deleted};

pub(crate) use self::configure::Mode;
pub use self::export::NamedExporter;
pub use self::host::{Host, QueueCounts};
pub use self::journal::{BridgeIdentity, Feed, Journal, JournalUse, Surroundings};
pub use self::link_protocols::{LinkStatuses, SavedLinks};
pub(crate) use self::packet_io::apply_fields;
pub use self::status::{BridgeStatus, Census, InterfaceStatus};
pub(crate) use self::target::Target;
pub(crate) use self::transaction::{Past, PastFlow, Transaction, check_table};
use crate::history::{Batch, History};

pub struct Switch {
    this: Weak<Self>,
    dataplane: Arc<Dataplane>,
    host: Box<dyn Host>,
    control: Mutex<()>,
    state: RwLock<State>,
    awaited_hops: Mutex<next_hops::AwaitedHops>,
    links: Mutex<link_protocols::Links>,
    links_changed: Condvar,
    /// Held while link protocols send, so that their frames keep their order.
    links_sending: Mutex<()>,
    bundle_timeout: Mutex<Duration>,
    deferred: Mutex<learning::Deferred>,
    recorder: journal::Recorder,
    pub(crate) history: History,
    /// Held while flows expire.
    expiring: Mutex<()>,
}

impl Switch {
    pub fn new(dataplane: Arc<Dataplane>, host: impl Host) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            dataplane,
            host: Box::new(host),
            control: Mutex::default(),
            state: RwLock::default(),
            awaited_hops: Mutex::default(),
            links: Mutex::default(),
            links_changed: Condvar::new(),
            links_sending: Mutex::default(),
            bundle_timeout: Mutex::new(Duration::MAX),
            deferred: Mutex::default(),
            recorder: journal::Recorder::default(),
            history: History::default(),
            expiring: Mutex::default(),
        })
    }

    pub fn dataplane(&self) -> &Arc<Dataplane> {
        &self.dataplane
    }

    /// How long an open bundle may go without a message.
    pub fn set_bundle_timeout(&self, timeout: Duration) {
        *self.bundle_timeout.lock() = timeout;
    }

    /// Has every session look at its timers. For a clock that has been moved.
    pub fn wake_sessions(&self) {
        self.read(|state| state.bridges.values().for_each(|bridge| bridge.listeners.wake_all()));
    }

    pub(crate) fn bundle_timeout(&self) -> Duration {
        *self.bundle_timeout.lock()
    }

    /// The time by the switch's clock, which tests can stop and move.
    pub fn now(&self) -> Time {
        self.dataplane.clock.now()
    }

    /// Adds changes to the history that no transaction on a bridge's tables has made.
    pub fn note_changes(&self, changes: Batch, bridge: Option<&str>) {
        self.history.record(changes, bridge.map(Into::into), self.now());
    }

    /// Runs `read` while no change is made. It must not come back in through any of the three ways.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        let control = self.lock(&self.control);
        let result = read(&self.state.read());
        MutexGuard::unlock_fair(control);
        result
    }

    /// Changes a bridge's settings, if it still exists, and has its packets translated again.
    pub(crate) fn edit(&self, id: BridgeId, edit: impl FnOnce(&mut Bridge)) {
        let _control = self.lock(&self.control);
        self.write(|state| state.bridges.get_mut(&id).map(edit));
        self.changed([Part::Bridge(id)]);
        self.recorder.note_new_settings();
    }

    /// [`Self::edit`] for the captures of one interface.
    pub(crate) fn edit_taps<T>(
        &self,
        interface: &str,
        edit: impl FnOnce(&mut Vec<Arc<Tap>>) -> T,
    ) -> T {
        let _control = self.lock(&self.control);
        let (result, place) = self.write(|state| {
            (edit(&mut state.taps), state.directory.by_name.get(interface).copied())
        });
        self.changed(place.map(|(bridge, number)| Part::Interface(bridge, number)));
        result
    }

    /// Call after changing `parts`.
    pub(crate) fn changed(&self, parts: impl IntoIterator<Item: Into<Dependency>>) {
        /// Poll threads publish changes too, and must not wait for a long list.
        const SLICE: usize = 4096;
        let mut parts = parts.into_iter().peekable();
        while parts.peek().is_some() {
            self.dataplane.invalidate(parts.by_ref().take(SLICE).map(Into::into));
        }
    }

    /// Call before promising that the changes so far outlast a crash, and that no packet meets the state
    /// before them. No lock may be held.
    pub fn settle(&self) {
        self.flush_journal();
        if !self.dataplane.is_settled() {
            self.blocking(|| self.dataplane.settle());
        }
    }

    /// Runs `work`, which may take long, without holding up what else this thread serves.
    pub(crate) fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.host.run_blocking(&mut || result = work.take().map(|work| work()));
        result.expect("the host runs the work once")
    }

    /// Those of the device with this index. No lock may be held.
    pub fn queue_counts(&self, ifindex: u32) -> Vec<QueueCounts> {
        self.blocking(|| self.host.queue_counts(ifindex))
    }

    /// Runs `job` in the background. The caller must hold no lock.
    fn spawn(&self, job: impl FnOnce(&Self) + Send + 'static) {
        if let Some(this) = self.this.upgrade() {
            self.host.spawn(Box::new(move || job(&this)));
        }
    }

    fn lock<'a>(&self, lock: &'a Mutex<()>) -> MutexGuard<'a, ()> {
        lock.try_lock().unwrap_or_else(|| self.blocking(|| lock.lock()))
    }

    /// The caller must hold `control`.
    fn write<T>(&self, write: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.write();
        let result = write(&mut state);
        // Or a writer that comes straight back would keep a poll thread out.
        RwLockWriteGuard::unlock_fair(state);
        result
    }

    /// For a short look.
    fn bridge(&self, id: BridgeId) -> Result<MappedRwLockReadGuard<'_, Bridge>, Error> {
        RwLockReadGuard::try_map(self.state.read(), |state| state.bridges.get(&id))
            .map_err(|_| deleted())
    }
}
