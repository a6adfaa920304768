//! The threads that keep the run directory's files up to date, and the shortcut's permit fresh.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tracing::{info, warn};
use vswitch_config::RunDir;
use vswitch_dataplane::shortcut::Table;
use vswitch_ofproto::Switch;
use vswitch_protocols::Protocol;

use super::connections::ConnectionFile;
use super::journal;
use crate::threads::STACK_SIZE;

const CONNECTIONS_INTERVAL: Duration = Duration::from_millis(50);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// After three missed hellos, other bridges open their blocked ports. Forwarding here must have ended by then.
const UNATTENDED_TIME_IN_TREE: Duration = Duration::from_secs(3);

pub struct Keeper {
    stop: Sender<()>,
    threads: Vec<JoinHandle<()>>,
}

impl Keeper {
    /// Its threads wait for the two halves, which are sent to what this also returns. So a take-over has
    /// nothing left that can fail once it has begun to forward.
    pub fn start() -> io::Result<(Self, Sender<ConnectionKeeper>, Sender<JournalKeeper>)> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let (connections, first) =
            spawn("connections", &stopped, CONNECTIONS_INTERVAL, ConnectionKeeper::keep_up)?;
        let (journal, second) =
            spawn("journal", &stopped, CHECKPOINT_INTERVAL, JournalKeeper::keep_up)?;
        Ok((Self { stop, threads: vec![first, second] }, connections, journal))
    }

    pub fn stop(self) {
        drop(self.stop);
        self.threads.into_iter().for_each(|it| it.join().expect("they do not panic"));
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    stopped: &Receiver<()>,
    interval: Duration,
    keep_up: fn(&mut T),
) -> io::Result<(Sender<T>, JoinHandle<()>)> {
    let ((sender, given), stopped) = (crossbeam_channel::bounded(1), stopped.clone());
    let thread =
        thread::Builder::new().name(name.into()).stack_size(STACK_SIZE).spawn(move || {
            let Ok(mut half) = given.recv() else { return };
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                keep_up(&mut half);
            }
        })?;
    Ok((sender, thread))
}

pub struct ConnectionKeeper {
    switch: Arc<Switch>,
    path: PathBuf,
    file: Option<Arc<ConnectionFile>>,
    is_published: bool,
    is_failing: bool,
}

impl ConnectionKeeper {
    /// Records the connections that there are, in a file that does not count yet.
    pub fn new(switch: Arc<Switch>, dir: &RunDir) -> Self {
        let (path, file) = (dir.connections_file(), None);
        let mut keeper = Self { switch, path, file, is_published: false, is_failing: false };
        let outcome = keeper.make_room();
        keeper.report(outcome);
        keeper
    }

    /// Call before the first packet.
    pub fn publish(&mut self) {
        let outcome = self.file.as_ref().map(|it| it.file.publish());
        self.is_published = outcome.is_some_and(|it| it.is_ok());
        if !self.is_published {
            let _ = fs::remove_file(&self.path);
        }
    }

    fn keep_up(&mut self) {
        let has_tree = self.switch.runs_link_protocol(Protocol::SpanningTree);
        let time = if has_tree { UNATTENDED_TIME_IN_TREE } else { Table::UNATTENDED_TIME };
        self.switch.dataplane().shortcut().into_iter().for_each(|table| table.renew(time));
        let outcome = self.make_room();
        self.report(outcome);
        if !self.is_published && self.file.is_some() {
            self.publish();
        }
    }

    fn make_room(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| ConnectionFile::create(&self.path), Ok)?;
        self.file.insert(file).keep_ahead_of(&self.switch.dataplane().conntrack)
    }

    fn report(&mut self, outcome: io::Result<()>) {
        let path = self.path.display();
        match (std::mem::replace(&mut self.is_failing, outcome.is_err()), outcome) {
            (false, Err(error)) => {
                warn!("a crash would now lose connections: cannot write {path}: {error}")
            }
            (true, Ok(())) => info!("{path} has every connection again"),
            _ => {}
        }
    }
}

pub struct JournalKeeper {
    switch: Arc<Switch>,
    path: PathBuf,
    first_len: usize,
    retry_at: Instant,
}

impl JournalKeeper {
    /// Writes the journal. Call before anything is acknowledged.
    pub fn new(switch: Arc<Switch>, dir: &RunDir) -> Self {
        let mut keeper =
            Self { switch, path: dir.journal_file(), first_len: 0, retry_at: Instant::now() };
        if let Err(error) = keeper.rewrite() {
            let _ = fs::remove_file(&keeper.path);
            journal::warn_of_failure(&keeper.path, &error);
        }
        keeper
    }

    fn keep_up(&mut self) {
        self.switch.checkpoint();
        let used = self.switch.journal_use();
        let is_due = used.is_none_or(|used| journal::is_wasteful(used, self.first_len));
        if is_due && self.retry_at <= Instant::now() && self.rewrite().is_ok() && used.is_none() {
            info!("{} has every flow again", self.path.display());
        }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let start = Instant::now();
        let rewritten = journal::rewrite(&self.switch, &self.path).map(|len| self.first_len = len);
        rewritten.inspect_err(|_| {
            self.retry_at = Instant::now() + RETRY_INTERVAL.max(10 * start.elapsed())
        })
    }
}
