//! What the poll threads and the control plane share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use vswitch_conntrack::Conntrack;
use vswitch_packet::{Clock, VlanLimit};

use crate::cache::Epochs;
use crate::ports::Snapshot;
use crate::shortcut::{Exit, Table};
use crate::{Dependency, DpPort, DropReason, Port};

pub struct SharedState {
    pub clock: Arc<Clock>,
    pub conntrack: Conntrack,
    pub(crate) epochs: Epochs,
    snapshot: ArcSwap<Snapshot>,
    /// Held while the next snapshot is made.
    publishing: Mutex<()>,
    /// How many slots of the shortcut may be on.
    pub(crate) shortcut_flows: AtomicUsize,
    /// How often an exit that flows may have been using has changed.
    pub(crate) exit_changes: AtomicU64,
}

impl SharedState {
    pub(crate) fn new(clock: Arc<Clock>) -> Self {
        let ports = vec![Some(Arc::new(Port::new(DpPort::NONE, "controller")))];
        let snapshot = Snapshot { ports, vlan_limit: VlanLimit::default(), shortcut: None };
        Self {
            clock,
            conntrack: Conntrack::default(),
            epochs: Epochs::default(),
            snapshot: ArcSwap::from_pointee(snapshot),
            publishing: Mutex::default(),
            shortcut_flows: AtomicUsize::new(0),
            exit_changes: AtomicU64::new(0),
        }
    }

    /// Adds a port that drops what is sent to it until it is opened.
    pub fn add_port(&self, name: &str) -> Arc<Port> {
        self.publish(|Snapshot { ports, .. }| {
            let index = ports.iter().position(Option::is_none).unwrap_or(ports.len());
            ports.resize(ports.len().max(index + 1), None);
            Arc::clone(ports[index].insert(Arc::new(Port::new(DpPort(index as u32), name))))
        })
    }

    /// Every port, [`DpPort::NONE`] first.
    pub fn ports(&self) -> Vec<Arc<Port>> {
        self.snapshot().ports.iter().flatten().cloned().collect()
    }

    pub fn port(&self, number: DpPort) -> Option<Arc<Port>> {
        self.snapshot().port(number).cloned()
    }

    /// Counts packets that came in by `input` and were dropped outside a poll thread's loop.
    pub fn count_drops(&self, input: DpPort, reason: DropReason, packets: u64) {
        if let Some(port) = self.port(input) {
            port.drops.add(reason, packets);
        }
    }

    pub fn vlan_limit(&self) -> VlanLimit {
        self.snapshot().vlan_limit
    }

    pub fn set_vlan_limit(&self, limit: VlanLimit) {
        self.publish(|snapshot| snapshot.vlan_limit = limit);
    }

    pub fn shortcut(&self) -> Option<Arc<Table>> {
        self.snapshot().shortcut.clone()
    }

    /// The table that busy flows are put in from now on.
    pub fn set_shortcut(&self, table: Option<Arc<Table>>) {
        self.publish(|snapshot| snapshot.shortcut = table);
    }

    /// Says how the shortcut can send on `port`, if it can at all.
    pub fn set_exit(&self, port: &Port, exit: Option<Exit>) {
        let old = std::mem::replace(&mut *port.exit.lock(), exit);
        if old.is_some() && old != exit {
            self.exit_changes.fetch_add(1, Ordering::SeqCst);
            self.invalidate([]);
        }
    }

    /// Call after a change: no packet that a poll thread receives from now on follows an earlier
    /// translation that named one of `changed`. The shortcut [follows](crate::Dataplane::settle).
    pub fn invalidate(&self, changed: impl IntoIterator<Item = Dependency>) {
        self.epochs.invalidate(changed);
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub(crate) fn publish<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        let _publishing = self.publishing.lock();
        let mut next = Snapshot::clone(&self.snapshot());
        let result = change(&mut next);
        self.snapshot.store(Arc::new(next));
        self.epochs.invalidate([]);
        result
    }
}
