//! The switch, and the only module that locks its state.
//!
//! Other modules have three ways in: [`Switch::read`], [`Switch::edit`] and [`Switch::transact`].
//!
//! Locks are taken in this order, and any may be left out:
//!
//! 1. `writer`, which orders whole changes.
//! 2. `state`. Translation holds it for reading. A change holds it for writing only in short
//!    slices, so a miss never waits for long.
//! 3. `awaited_hops` and then the neighbours, or a bridge's MAC table, or the log of drops.
//! 4. A bridge's list of sessions, and then the queue of one session's events.
//!
//! `link_sessions` is held alone. Poll threads take all of these, so nobody may wait for a poll
//! thread ([`Dataplane::sync`]) while holding one.

mod configure;
mod expiry;
mod link_protocols;
mod next_hops;
mod packet_io;
mod slow_path;
mod status;
mod transaction;

use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use vswitch_dataplane::Dataplane;
use vswitch_openflow::Error;
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Bridge, Part, State, Tap, deleted};
use vswitch_tables::rule::TablesVersion;

pub(crate) use self::configure::Mode;
pub(crate) use self::packet_io::apply_fields;
pub use self::status::{BridgeStatus, InterfaceStatus};
pub(crate) use self::transaction::History;

pub struct Switch {
    dataplane: Arc<Dataplane>,
    writer: Mutex<()>,
    state: RwLock<State>,
    awaited_hops: Mutex<next_hops::AwaitedHops>,
    link_sessions: Mutex<link_protocols::Sessions>,
    set_admin_state: Box<SetAdminState>,
}

type SetAdminState = dyn Fn(&str, bool) + Send + Sync;

impl Switch {
    /// `set_admin_state` is given the name of an interface that a controller brings up or down.
    /// It must not call back into the switch.
    pub fn new(
        dataplane: Arc<Dataplane>,
        set_admin_state: impl Fn(&str, bool) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (writer, state, awaited_hops, link_sessions) = Default::default();
        let set_admin_state = Box::new(set_admin_state);
        Arc::new(Self { dataplane, writer, state, awaited_hops, link_sessions, set_admin_state })
    }

    pub fn dataplane(&self) -> &Arc<Dataplane> {
        &self.dataplane
    }

    /// The time by the switch's clock, which tests can stop and move.
    pub fn now(&self) -> Time {
        self.dataplane.clock.now()
    }

    /// Runs `read` while no change is made. It must not come back in through any of the three ways.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.read())
    }

    /// Changes a bridge's settings, if it still exists, and has every packet translated again.
    /// `edit` is given the version of the tables, and must change all or nothing.
    pub(crate) fn edit(
        &self,
        id: BridgeId,
        edit: impl FnOnce(&mut Bridge, TablesVersion) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _writer = self.writer.lock();
        let mut state = self.state.write();
        let version = state.version;
        state.bridges.get_mut(&id).map_or(Ok(()), |bridge| edit(bridge, version))?;
        self.changed([Part::Topology]);
        Ok(())
    }

    /// [`Self::edit`] for the captures, which belong to no bridge.
    pub(crate) fn edit_taps(&self, edit: impl FnOnce(&mut Vec<Arc<Tap>>)) {
        edit(&mut self.state.write().taps);
        self.changed([Part::Topology]);
    }

    /// Call after changing `parts`.
    pub(crate) fn changed(&self, parts: impl IntoIterator<Item = Part>) {
        let mut parts = parts.into_iter().peekable();
        if parts.peek().is_some() {
            self.dataplane.invalidate(parts.map(Into::into));
        }
    }

    fn bridge(&self, id: BridgeId) -> Result<MappedRwLockReadGuard<'_, Bridge>, Error> {
        RwLockReadGuard::try_map(self.state.read(), |state| state.bridges.get(&id))
            .map_err(|_| deleted())
    }
}
