//! Following the UDP connections that a load balancer has sent to a backend.
//!
//! Such a connection never ends while its client keeps sending, so when the backend goes, somebody
//! has to remove it. A subscriber is told which of them were created or deleted, and then asks how
//! each stands. So it acts on their current state, however late it is.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use vswitch_packet::Time;
use vswitch_packet::key::ip_proto;

use crate::entry::{Entry, Side};
use crate::tuple::Tuple;
use crate::{Conntrack, Zone};

const MAX_QUEUED: usize = 16_384;

/// A UDP connection with destination NAT, in any zone but 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UdpDnat {
    pub zone: Zone,
    /// The source and destination of the client's packets, as they arrive.
    pub original: [SocketAddr; 2],
    /// The same for the backend's packets.
    pub reply: [SocketAddr; 2],
}

impl UdpDnat {
    #[inline]
    fn of(entry: &Entry) -> Option<Self> {
        let zone = entry.original().zone();
        let is_udp = entry.original().protocol() == ip_proto::UDP;
        (entry.nat == Some(Side::Destination) && is_udp && zone != Zone(0)).then(|| {
            let [original, reply] = entry.tuples.map(|tuple| tuple.ends());
            Self { zone, original, reply }
        })
    }

    fn tuple(&self) -> Tuple {
        let [src, dst] = self.original;
        Tuple::new(self.zone, src.is_ipv6(), ip_proto::UDP, src.ip().into(), dst.ip().into())
            .with_ports(src.port(), dst.port())
    }
}

/// What has happened since a subscriber last asked.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Each was created or deleted, in this order.
    pub redirections: Vec<UdpDnat>,
    /// There were more than the queue holds. [`Conntrack::redirections`] lists those that exist.
    pub overflowed: bool,
}

struct Subscriber {
    changes: Changes,
    wake: Box<dyn Fn() + Send>,
}

#[derive(Default)]
pub struct ChangeQueue {
    /// Avoids taking the lock while there is no subscriber.
    is_wanted: AtomicBool,
    subscriber: Mutex<Option<Subscriber>>,
}

impl ChangeQueue {
    /// The caller must hold the connection's lock, which keeps its changes in order.
    #[inline]
    pub fn record(&self, entry: &Entry) {
        if self.is_wanted.load(Relaxed)
            && let Some(redirection) = UdpDnat::of(entry)
            && let Some(Subscriber { changes, wake }) = &mut *self.subscriber.lock()
        {
            match changes.redirections.len() {
                MAX_QUEUED => return changes.overflowed = true,
                0 => wake(),
                _ => {}
            }
            changes.redirections.push(redirection);
        }
    }

    fn set(&self, subscriber: Option<Subscriber>) {
        let mut current = self.subscriber.lock();
        self.is_wanted.store(subscriber.is_some(), Relaxed);
        *current = subscriber;
    }
}

impl Conntrack {
    /// Starts to queue [`Changes`], for one subscriber at a time. `wake` is called when the queue
    /// stops being empty, perhaps by a poll thread: it must be quick, and leave `self` alone.
    pub fn subscribe(&self, wake: impl Fn() + Send + 'static) {
        self.table
            .changes
            .set(Some(Subscriber { changes: Changes::default(), wake: Box::new(wake) }));
    }

    pub fn unsubscribe(&self) {
        self.table.changes.set(None);
    }

    pub fn take_changes(&self) -> Changes {
        let mut subscriber = self.table.changes.subscriber.lock();
        subscriber.as_mut().map(|it| std::mem::take(&mut it.changes)).unwrap_or_default()
    }

    /// Up to `most` of those in the table, which may have expired.
    pub fn redirections(&self, most: usize) -> Vec<UdpDnat> {
        let mut found = Vec::new();
        self.table.retain(None, |entry| {
            found.extend(UdpDnat::of(entry).filter(|_| found.len() < most));
            true
        });
        found
    }

    /// The connection's mark, if it still exists.
    pub fn mark_of(&self, redirection: &UdpDnat, now: Time) -> Option<u32> {
        let (entry, _) = self.table.find(&redirection.tuple(), now.into())?;
        (UdpDnat::of(&entry) == Some(*redirection)).then_some(entry.mark)
    }

    /// Forgets the connection, unless it has since been sent elsewhere.
    pub fn flush_redirection(&self, redirection: &UdpDnat) {
        let is_same = |entry: &Entry| UdpDnat::of(entry) == Some(*redirection);
        self.table.remove_if(&redirection.tuple(), is_same);
    }
}
