//! Following the host as it changes.
//!
//! Notifications are incomplete: they are lost in an overrun, and IPv4 routes vanish with their
//! link or address unannounced. So a notification only says what to read again. A task does the
//! reading and publishes the latest state, and a slow reader gets the difference, never a backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use rtnetlink::MulticastGroup as Group;
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use tokio::sync::watch;

use super::{Address, Link, Neighbour, Netlink, Route};
use crate::error::{During, Error};

/// The rest after each reading, which bounds the cost of a storm of changes.
const PAUSE: Duration = Duration::from_millis(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

const GROUPS: &[Group] = &[
    Group::Link,
    Group::Tc,
    Group::Neigh,
    Group::Ipv4Ifaddr,
    Group::Ipv6Ifaddr,
    Group::Ipv4Route,
    Group::Ipv6Route,
];

/// The host at one moment. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// By index.
    pub links: Arc<BTreeMap<u32, Link>>,
    pub addresses: Arc<[Address]>,
    pub routes: Arc<[Route]>,
    pub neighbours: Arc<[Neighbour]>,
}

/// How a snapshot differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// In links, addresses or routes, and perhaps in neighbours.
    Topology,
    /// Only in neighbours, which is by far the most common.
    Neighbours,
}

impl Snapshot {
    pub fn link_named(&self, name: &str) -> Option<&Link> {
        self.links.values().find(|link| link.name == name)
    }

    fn change_since(&self, old: &Self) -> Change {
        let same =
            self.links == old.links && self.addresses == old.addresses && self.routes == old.routes;
        if same { Change::Neighbours } else { Change::Topology }
    }

    async fn refresh(&mut self, netlink: &Netlink, stale: &Stale) -> Result<(), Error> {
        if stale.all_links {
            let links = netlink.links().await?;
            self.links = Arc::new(links.into_iter().map(|link| (link.index, link)).collect());
        }
        for &index in stale.links.iter().filter(|_| !stale.all_links) {
            match netlink.link(index).await? {
                Some(link) => Arc::make_mut(&mut self.links).insert(index, link),
                None => Arc::make_mut(&mut self.links).remove(&index),
            };
        }
        if stale.addresses {
            let request = Message::GetAddress(Default::default());
            self.addresses = netlink.dump(request, Address::parse).await?.into();
        }
        if stale.routes {
            let request = Message::GetRoute(Default::default());
            self.routes = netlink.dump(request, Route::parse).await?.into();
        }
        if stale.neighbours {
            let request = Message::GetNeighbour(Default::default());
            self.neighbours = netlink.dump(request, Neighbour::parse).await?.into();
        }
        Ok(())
    }
}

/// What must be read again.
#[derive(Default)]
struct Stale {
    all_links: bool,
    links: BTreeSet<u32>,
    addresses: bool,
    routes: bool,
    neighbours: bool,
}

impl Stale {
    const EVERYTHING: Self = Self {
        all_links: true,
        links: BTreeSet::new(),
        addresses: true,
        routes: true,
        neighbours: true,
    };

    fn note(&mut self, notification: NetlinkPayload<Message>) {
        let NetlinkPayload::InnerMessage(message) = notification else {
            return *self = Self::EVERYTHING;
        };
        match message {
            Message::NewLink(link) | Message::DelLink(link) => {
                self.links.insert(link.header.index);
                self.routes = true;
            }
            Message::NewQueueDiscipline(tc)
            | Message::DelQueueDiscipline(tc)
            | Message::NewTrafficFilter(tc)
            | Message::DelTrafficFilter(tc) => {
                self.links.insert(tc.header.index as u32);
            }
            Message::NewAddress(_) | Message::DelAddress(_) => {
                (self.addresses, self.routes) = (true, true);
            }
            Message::NewRoute(_) | Message::DelRoute(_) => self.routes = true,
            Message::NewNeighbour(_) | Message::DelNeighbour(_) => self.neighbours = true,
            _ => {}
        }
    }
}

pub struct Watcher {
    latest: watch::Receiver<Snapshot>,
    seen: Snapshot,
}

impl Watcher {
    /// Reads the host, and follows it until the watcher is dropped.
    pub async fn start() -> Result<Self, Error> {
        let (connection, _, notifications) =
            rtnetlink::new_multicast_connection(GROUPS).during("open netlink")?;
        let netlink = Netlink::connect()?;
        let mut seen = Snapshot::default();
        seen.refresh(&netlink, &Stale::EVERYTHING).await?;
        let (publisher, latest) = watch::channel(seen.clone());
        tokio::spawn(async move {
            let notifications = notifications.map(|(message, _)| message.payload);
            tokio::select! {
                () = connection => {}
                () = follow(&netlink, notifications, &publisher) => {}
                () = publisher.closed() => {}
            }
        });
        Ok(Self { latest, seen })
    }

    /// The host as of the start, or of the last change returned.
    pub fn snapshot(&self) -> &Snapshot {
        &self.seen
    }

    /// Waits until the host differs from [`Self::snapshot`], and moves that on. Nothing is lost if
    /// the wait is cancelled. `None` means that the kernel has closed the connection.
    pub async fn change(&mut self) -> Option<Change> {
        let latest = self.latest.wait_for(|latest| *latest != self.seen).await.ok()?.clone();
        let change = latest.change_since(&self.seen);
        self.seen = latest;
        Some(change)
    }
}

async fn follow(
    netlink: &Netlink,
    mut notifications: impl Stream<Item = NetlinkPayload<Message>> + Unpin,
    publisher: &watch::Sender<Snapshot>,
) {
    let mut snapshot = publisher.borrow().clone();
    while let Some(first) = notifications.next().await {
        let mut stale = Stale::default();
        stale.note(first);
        loop {
            while let Some(Some(notification)) = notifications.next().now_or_never() {
                stale.note(notification);
            }
            let Err(error) = snapshot.refresh(netlink, &stale).await else { break };
            tracing::warn!("{error}; trying again");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        publisher.send_replace(snapshot.clone());
        tokio::time::sleep(PAUSE).await;
    }
}
