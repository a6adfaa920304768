//! Shows connections in the kernel's table, and lets deletions there take effect in ours.
//!
//! OVS's kernel datapath keeps its connections there. Antrea deletes them to move UDP clients off a
//! dead backend, and Neutron to lift a block. So each connection in a [`Scope`] gets a mirror there,
//! and is flushed when a program deletes that. A mirror is leased, so that it lapses if the daemon dies.
//!
//! All is done by [`Mirrors::settle`], which compares one connection with its mirror and may be
//! called at any time. A renewal also finds a mirror that went unreported, so the cure for any lost
//! news is to settle everything. That can take long, hence a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use tokio::sync::{Notify, oneshot};
use tracing::warn;
use vswitch_conntrack::{Connection, ConnectionId, Scope};
use vswitch_dataplane::Dataplane;
use vswitch_netdev::host::{KernelConntrack, Removal};

const LEASE: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(20);
/// The kernel's clock is coarse, so a lease may end a little before we think.
const SAFE_LEASE: Duration = Duration::from_secs(55);
/// Also no more than a quarter of the kernel's table, which alone limits [`Scope::All`].
const MAX_MIRRORS: usize = 65_536;
/// The changes of marked connections that are followed in a round. Some pipelines mark every
/// connection, and must not keep this thread busy.
const MARKED_BATCH: usize = 4;
/// Renewals between two looks at the news.
const BATCH: usize = 256;
/// Between rounds, so that poll threads seldom have to wake this one.
const PAUSE: Duration = Duration::from_millis(2);

/// Starts and stops the mirroring. Dropping it removes the mirrors.
#[derive(Default)]
pub struct KernelConntrackSync {
    scope: Option<Scope>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl KernelConntrackSync {
    /// A failure is logged, and stands until the scope changes.
    pub fn set(&mut self, scope: Option<Scope>, dataplane: &Arc<Dataplane>) {
        if mem::replace(&mut self.scope, scope) == scope {
            return;
        }
        self.stop();
        if let Some(scope) = scope {
            let ((stop, stopped), dataplane) = (oneshot::channel(), Arc::clone(dataplane));
            let work = move || serve(&dataplane, scope, stopped).unwrap_or_else(give_up);
            let thread = thread::Builder::new().name("ct-mirror".into()).spawn(work);
            self.thread = thread.map(|thread| (stop, thread)).map_err(|e| give_up(e.into())).ok();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.scope.is_some() && self.thread.as_ref().is_none_or(|(_, it)| it.is_finished())
    }

    fn stop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().expect("the mirroring thread does not panic");
        }
    }
}

impl Drop for KernelConntrackSync {
    fn drop(&mut self) {
        self.stop();
    }
}

fn give_up(error: anyhow::Error) {
    warn!("deleting a connection in the kernel will not delete it in the switch: {error}");
}

fn serve(
    dataplane: &Dataplane,
    scope: Scope,
    stopped: oneshot::Receiver<()>,
) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut mirrors = Mirrors {
            dataplane,
            scope,
            kernel: KernelConntrack::open()?,
            leased_at: HashMap::new(),
            backlog: Vec::new(),
            limit: 0,
            some_lack_mirrors: true,
            has_complained: false,
        };
        if !KernelConntrack::reports_removals() {
            warn!(
                "net.netfilter.nf_conntrack_events is off, so a connection that is deleted in the \
                 kernel stays in the switch for up to {RENEWAL:?}"
            );
        }
        tokio::select! {
            result = mirrors.run() => Ok(result?),
            _ = stopped => Ok(()),
        }
    })
}

struct Mirrors<'a> {
    dataplane: &'a Dataplane,
    scope: Scope,
    kernel: KernelConntrack,
    leased_at: HashMap<ConnectionId, Instant>,
    /// To be settled, from the end, when nothing is more urgent.
    backlog: Vec<ConnectionId>,
    limit: usize,
    /// Only a walk of our table can find them.
    some_lack_mirrors: bool,
    has_complained: bool,
}

impl Mirrors<'_> {
    async fn run(&mut self) -> io::Result<()> {
        let conntrack = &self.dataplane.conntrack;
        let changed = Arc::new(Notify::new());
        let waker = Arc::clone(&changed);
        conntrack.subscribe(self.scope, move || waker.notify_one());
        let (mut renew_at, mut has_lost_changes) = (Instant::now(), false);
        loop {
            // A round is finished before the next begins, so that no mirror's turn is put off.
            if self.backlog.is_empty() && (has_lost_changes || renew_at <= Instant::now()) {
                self.some_lack_mirrors |= mem::take(&mut has_lost_changes);
                self.plan_round();
                renew_at = Instant::now() + RENEWAL;
            }
            self.follow_removals()?;
            let most = if self.scope == Scope::All { usize::MAX } else { MARKED_BATCH };
            let changes = conntrack.take_changes(most);
            has_lost_changes |= changes.lost_redirected;
            self.some_lack_mirrors |= changes.lost_others;
            let batch = self.backlog.split_off(self.backlog.len().saturating_sub(BATCH));
            for id in changes.connections.into_iter().chain(batch.into_iter().rev()) {
                self.settle(id)?;
            }
            tokio::time::sleep(PAUSE).await;
            if self.backlog.is_empty() && !has_lost_changes && !changes.has_more {
                tokio::select! {
                    () = changed.notified() => {}
                    () = tokio::time::sleep_until(renew_at.into()) => {}
                    result = self.kernel.await_removals() => result?,
                }
            }
        }
    }

    /// The mirrors come first, since those that are stale make room.
    fn plan_round(&mut self) {
        let share = KernelConntrack::capacity().map_or(MAX_MIRRORS, |all| all / 4);
        self.limit = if self.scope == Scope::All { share } else { share.min(MAX_MIRRORS) };
        if mem::take(&mut self.some_lack_mirrors) {
            // One more than fits keeps the flag set for as long as there are too many.
            self.backlog = self.dataplane.conntrack.connections_in(self.scope, self.limit + 1);
            self.backlog.retain(|id| !self.leased_at.contains_key(id));
        }
        self.backlog.extend(self.leased_at.keys());
    }

    /// An entry that an earlier daemon has left counts too, since it keeps ours from being made.
    fn follow_removals(&mut self) -> io::Result<()> {
        while let Some(removal) = self.kernel.next_removal()? {
            match removal {
                Removal::Deleted(id) => {
                    self.leased_at.remove(&id);
                    self.dataplane.conntrack.flush_connection(&id);
                }
                Removal::Lapsed(id) if self.leased_at.remove(&id).is_some() => {
                    self.backlog.push(id)
                }
                Removal::Lapsed(id) => self.settle(id)?,
                Removal::Overrun => {
                    self.backlog.retain(|id| !self.leased_at.contains_key(id));
                    self.backlog.extend(self.leased_at.keys());
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, id: ConnectionId) -> io::Result<()> {
        let connection =
            self.dataplane.conntrack.connection(&id, self.scope, self.dataplane.clock.now());
        match (connection, self.leased_at.contains_key(&id)) {
            (Some(connection), true) => self.renew(id, &connection)?,
            (Some(connection), false) => self.create(id, &connection),
            (None, true) => {
                self.leased_at.remove(&id);
                self.kernel.delete(&id)?;
            }
            (None, false) => {}
        }
        Ok(())
    }

    fn create(&mut self, id: ConnectionId, connection: &Connection) {
        let now = Instant::now();
        // The others leave room for the redirected connections.
        let limit = if id.is_redirected() { self.limit } else { self.limit / 4 * 3 };
        let result = if self.leased_at.len() < limit {
            self.kernel.create(connection, LEASE)
        } else {
            Err(io::Error::other(format!("the limit of {limit} is reached")))
        };
        match result {
            Ok(()) => drop(self.leased_at.insert(id, now)),
            Err(error) => {
                self.some_lack_mirrors = true;
                let is_there = error.kind() == io::ErrorKind::AlreadyExists && !id.is_translated();
                if !is_there && !mem::replace(&mut self.has_complained, true) {
                    warn!("some connections are not mirrored in the kernel's table: {error}");
                }
            }
        }
    }

    fn renew(&mut self, id: ConnectionId, connection: &Connection) -> io::Result<()> {
        let now = Instant::now();
        if self.kernel.renew(connection, LEASE)? {
            self.leased_at.insert(id, now);
            return Ok(());
        }
        // The news tells why it went. Failing that: it is never evicted, so the lease tells.
        self.follow_removals()?;
        match self.leased_at.remove(&id) {
            Some(since) if since.elapsed() < SAFE_LEASE => {
                self.dataplane.conntrack.flush_connection(&id);
            }
            Some(_) => self.create(id, connection),
            None => {}
        }
        Ok(())
    }
}

impl Drop for Mirrors<'_> {
    fn drop(&mut self) {
        self.dataplane.conntrack.unsubscribe();
        if let Err(error) = self.leased_at.keys().try_for_each(|it| self.kernel.delete(it)) {
            warn!("mirrored connections are left to expire in the kernel's table: {error}");
        }
    }
}
