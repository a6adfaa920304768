//! Following the connections that other programs expect to find in the kernel's table.
//!
//! A subscriber is told which of them were created, changed or deleted, and then asks how each
//! stands. So it acts on their current state, however late it is.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use vswitch_packet::Time;
use vswitch_packet::key::ip_proto;

use crate::entry::{Entry, Side};
use crate::{Connection, Conntrack, Flow, Zone};

/// For each of the two queues.
const MAX_QUEUED: usize = 16_384;

/// Which connections a subscriber follows. Those of zone 0 are never among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those that go on until somebody deletes them. A load balancer's UDP connection stays with
    /// its backend while the client keeps sending, and a firewall blocks one by marking it.
    Deletable,
    All,
}

impl Scope {
    #[inline]
    fn covers(self, entry: &Entry) -> bool {
        let is_marked = || entry.mark != 0 && !entry.tcp.is_over();
        (self == Self::All || is_redirected(entry) || is_marked())
            && entry.original().zone() != Zone(0)
    }
}

#[inline]
fn is_redirected(entry: &Entry) -> bool {
    entry.nat == Some(Side::Destination) && entry.original().protocol() == ip_proto::UDP
}

/// What stays the same for as long as a connection lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    pub zone: Zone,
    pub protocol: u8,
    pub original: Flow,
    pub reply: Flow,
}

impl ConnectionId {
    fn of(entry: &Entry) -> Self {
        let (zone, protocol) = (entry.original().zone(), entry.original().protocol());
        let [original, reply] = entry.tuples.each_ref().map(Flow::new);
        Self { zone, protocol, original, reply }
    }

    pub fn is_translated(&self) -> bool {
        let [original, reply] =
            [self.original, self.reply].map(|it| it.tuple(self.zone, self.protocol));
        original.reversed() != reply
    }

    /// Whether it is UDP with destination NAT.
    pub fn is_redirected(&self) -> bool {
        self.protocol == ip_proto::UDP && self.original.ends()[1] != self.reply.ends()[0]
    }
}

/// What has happened since a subscriber last asked.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Each was created, changed or deleted.
    pub connections: Vec<ConnectionId>,
    /// More are waiting to be taken.
    pub has_more: bool,
    /// There were more redirected connections than the queue holds.
    pub lost_redirected: bool,
    pub lost_others: bool,
}

struct Subscriber {
    /// These have a queue of their own, so that a rush of others cannot hide them.
    redirected: Queue,
    others: Queue,
    wake: Box<dyn Fn() + Send>,
}

#[derive(Default)]
struct Queue {
    connections: VecDeque<ConnectionId>,
    overflowed: bool,
}

#[derive(Default)]
pub struct ChangeQueue {
    /// These two avoid taking the lock for a change that nobody follows.
    is_wanted: AtomicBool,
    wants_all: AtomicBool,
    subscriber: Mutex<Option<Subscriber>>,
}

impl ChangeQueue {
    /// The caller must hold the connection's lock, which keeps its changes in order.
    #[inline]
    pub fn record(&self, entry: &Entry) {
        if self.scope().is_some_and(|scope| scope.covers(entry)) {
            self.push(entry);
        }
    }

    /// As [`Self::record`], for a new state, or a new mark or label if it `is_amended`.
    #[inline]
    pub fn record_change(&self, entry: &Entry, is_amended: bool) {
        if is_amended || self.wants_all.load(Relaxed) {
            self.record(entry);
        }
    }

    #[inline]
    fn scope(&self) -> Option<Scope> {
        let scope = || if self.wants_all.load(Relaxed) { Scope::All } else { Scope::Deletable };
        self.is_wanted.load(Relaxed).then(scope)
    }

    #[inline(never)]
    fn push(&self, entry: &Entry) {
        let Some(Subscriber { redirected, others, wake }) = &mut *self.subscriber.lock() else {
            return;
        };
        let queue = if is_redirected(entry) { redirected } else { others };
        match queue.connections.len() {
            MAX_QUEUED => return queue.overflowed = true,
            0 => wake(),
            _ => {}
        }
        let id = ConnectionId::of(entry);
        // A commit that sets a mark is two changes.
        if queue.connections.back() != Some(&id) {
            queue.connections.push_back(id);
        }
    }

    fn set(&self, scope: Option<Scope>, subscriber: Option<Subscriber>) {
        let mut current = self.subscriber.lock();
        self.is_wanted.store(scope.is_some(), Relaxed);
        self.wants_all.store(scope == Some(Scope::All), Relaxed);
        *current = subscriber;
    }
}

impl Conntrack {
    /// Starts to queue [`Changes`], for one subscriber at a time. `wake` is called when a queue
    /// stops being empty, perhaps by a poll thread: it must be quick, and leave `self` alone.
    pub fn subscribe(&self, scope: Scope, wake: impl Fn() + Send + 'static) {
        let (redirected, others) = Default::default();
        let subscriber = Subscriber { redirected, others, wake: Box::new(wake) };
        self.table.changes.set(Some(scope), Some(subscriber));
    }

    pub fn unsubscribe(&self) {
        self.table.changes.set(None, None);
    }

    /// The changes of all redirected connections, and the oldest `most` of the others.
    pub fn take_changes(&self, most: usize) -> Changes {
        let mut subscriber = self.table.changes.subscriber.lock();
        let Some(Subscriber { redirected, others, .. }) = &mut *subscriber else {
            return Changes::default();
        };
        let Queue { connections, overflowed: lost_redirected } = std::mem::take(redirected);
        let mut connections = Vec::from(connections);
        connections.extend(others.connections.drain(..most.min(others.connections.len())));
        let has_more = !others.connections.is_empty();
        let lost_others = std::mem::take(&mut others.overflowed);
        Changes { connections, has_more, lost_redirected, lost_others }
    }

    /// Up to `most` of the redirected connections in `scope`, after as many of the others. They
    /// may have expired.
    pub fn connections_in(&self, scope: Scope, most: usize) -> Vec<ConnectionId> {
        let mut found = [Vec::new(), Vec::new()];
        self.table.retain(None, |entry| {
            let kind = &mut found[usize::from(is_redirected(entry))];
            if scope.covers(entry) && kind.len() < most {
                kind.push(ConnectionId::of(entry));
            }
            true
        });
        found.concat()
    }

    /// The connection, if it still exists and is in `scope`.
    pub fn connection(&self, id: &ConnectionId, scope: Scope, now: Time) -> Option<Connection> {
        let (entry, _) = self.table.find(&id.original.tuple(id.zone, id.protocol), now.into())?;
        let is_same = ConnectionId::of(&entry) == *id;
        (is_same && scope.covers(&entry)).then(|| Connection::new(&entry, now.into()))
    }

    /// Forgets the connection, unless it has since been sent elsewhere.
    pub fn flush_connection(&self, id: &ConnectionId) {
        let tuple = id.original.tuple(id.zone, id.protocol);
        self.table.remove_if(&tuple, |entry| ConnectionId::of(entry) == *id);
    }
}
