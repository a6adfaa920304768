//! Lets deletions in the kernel's connection table take effect in ours.
//!
//! Antrea moves UDP clients off a dead backend by deleting their connections in the kernel, where
//! OVS's kernel datapath keeps them. So each [`UdpDnat`] gets a mirror there, and is flushed
//! when a program deletes that. A mirror is leased, so that it lapses if the daemon dies.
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
use vswitch_conntrack::UdpDnat;
use vswitch_dataplane::Dataplane;
use vswitch_netdev::host::{KernelConntrack, Removal};

const LEASE: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(20);
/// The kernel's clock is coarse, so a lease may end a little before we think.
const SAFE_LEASE: Duration = Duration::from_secs(55);
/// Also no more than a quarter of the kernel's table.
const MAX_MIRRORS: usize = 65_536;
/// Renewals between two looks at the news.
const BATCH: usize = 256;
/// Between rounds, so that poll threads seldom have to wake this one.
const PAUSE: Duration = Duration::from_millis(2);

/// Starts and stops the mirroring. Dropping it removes the mirrors.
#[derive(Default)]
pub struct KernelConntrackSync(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl KernelConntrackSync {
    /// A failure is logged, and stands until mirroring has been turned off and on.
    pub fn set(&mut self, enabled: bool, dataplane: &Arc<Dataplane>) {
        if !enabled {
            self.stop();
        } else if self.0.is_none() {
            let ((stop, stopped), dataplane) = (oneshot::channel(), Arc::clone(dataplane));
            let thread = thread::Builder::new().name("ct-mirror".into());
            let thread = thread.spawn(move || serve(&dataplane, stopped).unwrap_or_else(give_up));
            self.0 = thread.map(|thread| (stop, thread)).map_err(|e| give_up(e.into())).ok();
        }
    }

    fn stop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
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

fn serve(dataplane: &Dataplane, stopped: oneshot::Receiver<()>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut mirrors = Mirrors {
            dataplane,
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
    kernel: KernelConntrack,
    leased_at: HashMap<UdpDnat, Instant>,
    /// To be settled, from the end, when nothing is more urgent.
    backlog: Vec<UdpDnat>,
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
        conntrack.subscribe(move || waker.notify_one());
        let (mut renew_at, mut has_lost_changes) = (Instant::now(), false);
        loop {
            // A round is finished before the next begins, so that no mirror's turn is put off.
            if self.backlog.is_empty() && (has_lost_changes || renew_at <= Instant::now()) {
                self.some_lack_mirrors |= mem::take(&mut has_lost_changes);
                self.plan_round();
                renew_at = Instant::now() + RENEWAL;
            }
            self.follow_removals()?;
            let changes = conntrack.take_changes();
            has_lost_changes |= changes.overflowed;
            let batch = self.backlog.split_off(self.backlog.len().saturating_sub(BATCH));
            for redirection in changes.redirections.into_iter().chain(batch.into_iter().rev()) {
                self.settle(redirection)?;
            }
            tokio::time::sleep(PAUSE).await;
            if self.backlog.is_empty() && !has_lost_changes {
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
        self.limit =
            KernelConntrack::capacity().map_or(MAX_MIRRORS, |all| MAX_MIRRORS.min(all / 4));
        if mem::take(&mut self.some_lack_mirrors) {
            // One more than fits keeps the flag set for as long as there are too many.
            self.backlog = self.dataplane.conntrack.redirections(self.limit + 1);
            self.backlog.retain(|redirection| !self.leased_at.contains_key(redirection));
        }
        self.backlog.extend(self.leased_at.keys());
    }

    fn follow_removals(&mut self) -> io::Result<()> {
        while let Some(removal) = self.kernel.next_removal()? {
            match removal {
                Removal::Deleted(mirror) if self.leased_at.remove(&mirror).is_some() => {
                    self.dataplane.conntrack.flush_redirection(&mirror);
                }
                Removal::Lapsed(mirror) if self.leased_at.remove(&mirror).is_some() => {
                    self.backlog.push(mirror);
                }
                Removal::Overrun => {
                    self.backlog.retain(|redirection| !self.leased_at.contains_key(redirection));
                    self.backlog.extend(self.leased_at.keys());
                }
                Removal::Deleted(_) | Removal::Lapsed(_) => {}
            }
        }
        Ok(())
    }

    fn settle(&mut self, redirection: UdpDnat) -> io::Result<()> {
        let mark = self.dataplane.conntrack.mark_of(&redirection, self.dataplane.clock.now());
        match (mark, self.leased_at.contains_key(&redirection)) {
            (Some(mark), true) => self.renew(redirection, mark)?,
            (Some(mark), false) => self.create(redirection, mark),
            (None, true) => {
                self.leased_at.remove(&redirection);
                self.kernel.delete(&redirection)?;
            }
            (None, false) => {}
        }
        Ok(())
    }

    fn create(&mut self, redirection: UdpDnat, mark: u32) {
        let now = Instant::now();
        let result = if self.leased_at.len() < self.limit {
            self.kernel.create(&redirection, mark, LEASE)
        } else {
            Err(io::Error::other(format!("the limit of {} is reached", self.limit)))
        };
        match result {
            Ok(()) => drop(self.leased_at.insert(redirection, now)),
            Err(error) => {
                self.some_lack_mirrors = true;
                if !mem::replace(&mut self.has_complained, true) {
                    warn!("some UDP connections are not mirrored in the kernel's table: {error}");
                }
            }
        }
    }

    fn renew(&mut self, redirection: UdpDnat, mark: u32) -> io::Result<()> {
        let now = Instant::now();
        if self.kernel.renew(&redirection, mark, LEASE)? {
            self.leased_at.insert(redirection, now);
            return Ok(());
        }
        // The news tells why it went. Failing that: it is never evicted, so the lease tells.
        self.follow_removals()?;
        match self.leased_at.remove(&redirection) {
            Some(since) if since.elapsed() < SAFE_LEASE => {
                self.dataplane.conntrack.flush_redirection(&redirection);
            }
            Some(_) => self.create(redirection, mark),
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
