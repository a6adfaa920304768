//! The switch, and how its state is shared.
//!
//! Translation holds the state's lock for reading. A change first takes the writer's turn, which
//! orders whole changes, and then holds the state's lock for writing only in short slices, so a
//! miss never waits for long. Poll threads take the turn too, to learn flows, so nobody may wait
//! for them ([`Dataplane::sync`]) while holding either lock.

use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use vswitch_dataplane::Dataplane;
use vswitch_openflow::Error;
use vswitch_packet::Time;

use crate::bfd;
use crate::bridge::{Bridge, BridgeId};
use crate::neighbours::Neighbours;
use crate::state::{Part, State, deleted};

#[derive(Debug, thiserror::Error)]
#[error("there is no bridge named {0:?}")]
pub struct NoSuchBridge(pub(crate) String);

pub struct Switch {
    pub dataplane: Arc<Dataplane>,
    pub(crate) state: RwLock<State>,
    pub(crate) writer: Mutex<()>,
    pub(crate) neighbours: RwLock<Neighbours>,
    pub(crate) bfd: Mutex<bfd::Sessions>,
    pub(crate) set_admin_state: Box<SetAdminState>,
}

type SetAdminState = dyn Fn(&str, bool) + Send + Sync;

impl Switch {
    /// `set_admin_state` is given the name of an interface that a controller brings up or down.
    /// It must not call back into the switch.
    pub fn new(
        dataplane: Arc<Dataplane>,
        set_admin_state: impl Fn(&str, bool) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (state, writer, neighbours, bfd) = Default::default();
        let set_admin_state = Box::new(set_admin_state);
        Arc::new(Self { dataplane, state, writer, neighbours, bfd, set_admin_state })
    }

    pub(crate) fn now(&self) -> Time {
        self.dataplane.clock.now()
    }

    /// Call after changing `parts`.
    pub(crate) fn changed(&self, parts: impl IntoIterator<Item = Part>) {
        let mut parts = parts.into_iter().peekable();
        if parts.peek().is_some() {
            self.dataplane.invalidate(parts.map(Into::into));
        }
    }

    /// Changes a bridge, if it still exists, outside any transaction.
    pub(crate) fn edit_bridge(&self, id: BridgeId, edit: impl FnOnce(&mut Bridge)) {
        let _writer = self.writer.lock();
        self.state.write().bridges.get_mut(&id).map(edit);
    }

    pub(crate) fn bridge(&self, id: BridgeId) -> Result<MappedRwLockReadGuard<'_, Bridge>, Error> {
        RwLockReadGuard::try_map(self.state.read(), |state| state.bridges.get(&id))
            .map_err(|_| deleted())
    }
}
