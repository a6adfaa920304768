//! The OVSDB server, as a state machine that owns no socket and reads no clock.

mod locks;
mod methods;
mod monitor;
mod session;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use locks::Locks;
use serde_json::Value;
use session::{Blocked, Session};
use store::{Outcome, Store};
use uuid::Uuid;

use crate::database::Database;
use crate::edit::Changes;
use crate::error::Error;
use crate::jsonrpc::ProtocolError;
use crate::row::Row;
use crate::schema::Schema;
use crate::storage::{FileError, Storage};
use crate::transaction::Transaction;

/// The position of the served database in `Server::stores`. `_Server` follows it.
const MAIN: usize = 0;

/// What the requests of all clients may keep in memory: while they arrive, wait or stand as
/// monitors and locks.
const MAX_FOOTPRINT: usize = 32 << 20;

/// Names a connection, from [`Server::connect`] until [`Server::disconnect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(u64);

impl Display for ClientId {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// What a client's transaction has changed.
#[derive(Debug)]
pub struct Commit {
    pub client: ClientId,
    /// Each as it was and as it became.
    pub rows: Vec<(Option<Row>, Option<Row>)>,
}

/// Serves one database file, and `_Server`.
///
/// For each connection call [`connect`](Self::connect), pass what arrives to
/// [`handle_input`](Self::handle_input), and send what [`take_output`](Self::take_output) returns.
/// Take more only once that is sent: this is how the server notices a client that does not read.
/// A call serves one request at most, so that clients can take turns; see [`has_requests`](Self::has_requests).
///
/// Any `&mut self` call may leave output for any client, change the
/// [`generation`](Self::generation), leave [commits](Self::take_commits) to be taken, and move the
/// [`deadline`](Self::deadline).
#[derive(Debug)]
pub struct Server {
    id: Uuid,
    stores: [Store; 2],
    sessions: BTreeMap<ClientId, Session>,
    last_client: u64,
    locks: Locks,
    commits: Vec<Commit>,
}

impl Server {
    /// Opens and locks the file at `path`, or creates it. If the file has another version of
    /// `schema`, the database gets the tables and columns of both.
    pub fn open(path: &Path, schema: Schema) -> Result<Self, FileError> {
        Storage::open(path, schema).map(Self::of)
    }

    /// The same for a file that another process has open, and has given its [lock](Self::lock_file) for.
    /// Nothing is written before the first transaction, so until then that process can go on instead.
    pub fn inherit(path: &Path, schema: Schema, lock: File) -> Result<Self, FileError> {
        Storage::inherit(path, schema, lock).map(Self::of)
    }

    pub fn lock_file(&self) -> &File {
        &self.stores[MAIN].storage.as_ref().expect("the served database has a file").lock
    }

    fn of((storage, db): (Storage, Database)) -> Self {
        let description = Store::describing(db.schema());
        Self {
            id: crate::random_uuid(),
            stores: [Store { db, storage: Some(storage), generation: 0 }, description],
            sessions: BTreeMap::new(),
            last_client: 0,
            locks: Locks::default(),
            commits: Vec::new(),
        }
    }

    pub fn database(&self) -> &Database {
        &self.stores[MAIN].db
    }

    /// Grows with each change to the database, except those to ephemeral columns alone.
    pub fn generation(&self) -> u64 {
        self.stores[MAIN].generation
    }

    /// Those of clients since the last call.
    pub fn take_commits(&mut self) -> Vec<Commit> {
        std::mem::take(&mut self.commits)
    }

    /// Runs a transaction for the process itself, and returns the result of each operation.
    /// A `wait` that is not satisfied fails at once.
    pub fn transact(
        &mut self,
        transaction: &Transaction,
        now: Instant,
    ) -> Result<Vec<Value>, Error> {
        match self.stores[MAIN].transact(&transaction.to_json(), Duration::ZERO, &|_| false) {
            Outcome::Blocked { .. } => Err(Error::timed_out()),
            Outcome::Done(results, changes) => {
                let changed = self.publish(&changes);
                self.retry_blocked(now, changed);
                transaction.outcome(results)
            }
        }
    }

    /// Rewrites the file without its history. This also happens by itself as the file grows.
    pub fn compact(&mut self) -> Result<(), FileError> {
        let Store { db, storage, .. } = &mut self.stores[MAIN];
        storage.as_mut().expect("the served database has a file").compact(db)
    }

    pub fn connect(&mut self) -> ClientId {
        self.last_client += 1;
        let client = ClientId(self.last_client);
        self.sessions.insert(client, Session::new());
        client
    }

    /// Forgets a client, with its monitors, locks and blocked transactions.
    pub fn disconnect(&mut self, client: ClientId) {
        for name in self.sessions.remove(&client).into_iter().flat_map(|session| session.locks) {
            self.release_lock(client, &name);
        }
    }

    /// Takes `bytes`, which may be none, and serves the next request. Bad input is reported by `take_output`.
    pub fn handle_input(&mut self, client: ClientId, bytes: &[u8], now: Instant) {
        if let Some(session) = self.sessions.get_mut(&client) {
            session.feed(bytes);
            self.serve(client, now);
        }
    }

    /// Whether another call of `handle_input` may serve a request, without more bytes.
    pub fn has_requests(&self, client: ClientId) -> bool {
        self.sessions.get(&client).is_some_and(Session::has_requests)
    }

    /// Whether the server holds no bytes from the client, and none for it.
    pub fn is_idle(&self, client: ClientId) -> bool {
        self.sessions.get(&client).is_some_and(Session::is_idle)
    }

    /// The clients for which `take_output` has bytes or an error.
    pub fn ready_clients(&self) -> impl Iterator<Item = ClientId> {
        self.sessions.iter().filter(|(_, session)| session.has_output()).map(|(&client, _)| client)
    }

    /// The bytes to send next, possibly none. On an error the client has been disconnected.
    pub fn take_output(
        &mut self,
        client: ClientId,
        now: Instant,
    ) -> Result<Vec<u8>, ProtocolError> {
        let Some(session) = self.sessions.get_mut(&client) else { return Ok(Vec::new()) };
        let output = session.take_output().inspect_err(|_| self.disconnect(client))?;
        self.sessions.get_mut(&client).expect("it did not fail").send_updates(&self.stores);
        self.serve(client, now);
        Ok(output)
    }

    /// Fails if the client must be disconnected at once, though it has output still to read.
    pub fn check(&self, client: ClientId) -> Result<(), ProtocolError> {
        match self.sessions.get(&client).is_some_and(Session::is_cut_off) {
            true => Err(ProtocolError::Backlog),
            false => Ok(()),
        }
    }

    /// When to call `handle_timeout`.
    pub fn deadline(&self) -> Option<Instant> {
        let blocked = self.sessions.values().flat_map(|session| &session.blocked);
        blocked.filter_map(|job| job.deadline).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let jobs = self.take_blocked(|job| job.deadline.is_some_and(|deadline| deadline <= now));
        let changed = self.attempt_all(jobs, now);
        self.retry_blocked(now, changed);
    }

    fn session(&mut self, client: ClientId) -> &mut Session {
        self.sessions.get_mut(&client).expect("the client is connected")
    }

    fn serve(&mut self, client: ClientId, now: Instant) {
        if let Some(message) = self.session(client).next_message() {
            self.handle_message(client, message, now);
        }
        self.enforce_memory_limit();
    }

    /// Disconnects the clients that use the most memory, until the rest fit `MAX_FOOTPRINT`.
    fn enforce_memory_limit(&mut self) {
        while self.sessions.values().map(Session::footprint).sum::<usize>() > MAX_FOOTPRINT {
            let costliest = self.sessions.values_mut().max_by_key(|session| session.footprint());
            costliest.expect("the footprint is somebody's").fail(ProtocolError::Backlog);
        }
    }

    fn reply(&mut self, client: ClientId, id: Value, result: Result<Value, Value>) {
        let session = self.sessions.get_mut(&client).expect("the client is connected");
        session.reply(&self.stores, id, result);
    }

    /// Runs a client's transaction, and answers it or sets it aside. Returns the tables that changed.
    fn attempt(&mut self, client: ClientId, job: Blocked, now: Instant) -> BTreeSet<usize> {
        let owns_lock = |name: &str| self.locks.owner(name) == Some(client);
        let waited = now.saturating_duration_since(job.since);
        match self.stores[job.database].transact(&job.operations, waited, &owns_lock) {
            Outcome::Done(results, changes) => {
                let changed = self.publish(&changes);
                self.note_commit(client, changes);
                self.reply(client, job.id, Ok(results.into()));
                changed
            }
            Outcome::Blocked { timeout } => {
                let deadline = timeout.and_then(|timeout| job.since.checked_add(timeout));
                let schema = self.stores[job.database].db.schema();
                let table = |operation: &Value| schema.resolve(operation["table"].as_str()?).ok();
                let tables = job.operations.iter().filter_map(table).collect();
                let blocked = &mut self.session(client).blocked;
                match session::check_room(blocked.len(), "blocked transactions") {
                    Ok(()) => blocked.push(Blocked { deadline, tables, ..job }),
                    Err(error) => self.reply(client, job.id, Err(error.into())),
                }
                BTreeSet::new()
            }
        }
    }

    /// Runs the blocked transactions again that name the `changed` tables, or any that they change.
    fn retry_blocked(&mut self, now: Instant, mut changed: BTreeSet<usize>) {
        while !changed.is_empty() {
            let jobs = self.take_blocked(|job| !job.tables.is_disjoint(&changed));
            changed = self.attempt_all(jobs, now);
        }
    }

    /// The oldest first.
    fn take_blocked(&mut self, is_due: impl Fn(&Blocked) -> bool) -> Vec<(ClientId, Blocked)> {
        let mut jobs = Vec::new();
        for (&client, session) in &mut self.sessions {
            jobs.extend(session.blocked.extract_if(.., |job| is_due(job)).map(|job| (client, job)));
        }
        jobs.sort_by_key(|(_, job)| job.since);
        jobs
    }

    fn attempt_all(&mut self, jobs: Vec<(ClientId, Blocked)>, now: Instant) -> BTreeSet<usize> {
        jobs.into_iter().flat_map(|(client, job)| self.attempt(client, job, now)).collect()
    }

    fn note_commit(&mut self, client: ClientId, changes: Changes) {
        let rows =
            changes.into_iter().map(|(id, old)| (old, self.stores[MAIN].db.get(id).cloned()));
        let rows = Vec::from_iter(rows);
        self.commits.extend((!rows.is_empty()).then_some(Commit { client, rows }));
    }

    /// Tells the monitors of `changes`. Returns their tables.
    fn publish(&mut self, changes: &Changes) -> BTreeSet<usize> {
        if changes.is_empty() {
            return BTreeSet::new();
        }
        for session in self.sessions.values_mut() {
            for monitor in session.monitors.iter_mut().filter(|monitor| monitor.database == MAIN) {
                monitor.record(&self.stores[MAIN].db, changes);
            }
            session.send_updates(&self.stores);
        }
        changes.keys().map(|id| id.table).collect()
    }
}
