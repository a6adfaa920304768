//! The database, shared between its clients' tasks and the daemon.

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tracing::{debug, warn};
use vswitch_config::ConfigFile;
use vswitch_ovsdb::{ClientId, Database, Error, FileError, Server, Transaction};

use crate::net::listener::sleep_for;
use crate::net::stream::{READ_SIZE, Stream, finish, receive, send};

const PROBE: &[u8] = br#"{"id":"echo","method":"echo","params":[]}"#;

pub struct SharedDatabase {
    server: RefCell<Server>,
    /// Rung when the client has output.
    bells: RefCell<HashMap<ClientId, Rc<Notify>>>,
    changed: Notify,
    /// Whether it had no bridge when it was opened, as when it has just been created.
    pub began_empty: bool,
}

impl SharedDatabase {
    /// Opens the database, and makes it agree with `file`.
    pub fn open(path: &Path, file: Option<&ConfigFile>) -> anyhow::Result<Rc<Self>> {
        let mut server = vswitch_config::open_database(path, Instant::now())?;
        let began_empty = server.database().rows("Bridge").next().is_none();
        if let Some(file) = file {
            let plan = file.plan(server.database())?;
            let applied = server.transact(&plan.transaction, Instant::now());
            applied.context("cannot apply the configuration file")?;
            plan.warnings.iter().for_each(|warning| warn!("{warning}"));
        }
        Ok(Rc::new(Self {
            server: server.into(),
            bells: RefCell::default(),
            changed: Notify::new(),
            began_empty,
        }))
    }

    pub fn read(&self) -> Ref<'_, Database> {
        Ref::map(self.server.borrow(), Server::database)
    }

    /// The number of changes that have reached the file.
    pub fn generation(&self) -> u64 {
        self.server.borrow().generation()
    }

    /// Waits until the generation is not `seen`.
    pub async fn changed_since(&self, seen: u64) {
        while self.generation() == seen {
            self.changed.notified().await;
        }
    }

    pub fn transact(&self, transaction: &Transaction) -> Result<(), Error> {
        if transaction.is_empty() {
            return Ok(());
        }
        self.with(|server, now| server.transact(transaction, now)).map(drop)
    }

    pub fn compact(&self) -> Result<(), FileError> {
        self.with(|server, _| server.compact())
    }

    pub async fn serve_client(self: Rc<Self>, stream: UnixStream) {
        match self.serve_stream(Box::new(stream), None).await {
            Ok(()) => {}
            Err(error) if error.is::<std::io::Error>() => debug!("database client: {error}"),
            Err(error) => warn!("dropping a database client: {error}"),
        }
    }

    /// Serves a client. One that is silent for `probe_interval` is probed, and has as long again.
    pub async fn serve_stream(
        &self,
        stream: Stream,
        probe_interval: Option<Duration>,
    ) -> anyhow::Result<()> {
        let client = Client::connect(self);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let take_output = || self.with(|server, now| server.take_output(client.id, now));
        let (mut input, mut output, mut sent) = (vec![0; READ_SIZE], Vec::new(), 0);
        let (mut quiet_since, mut probed) = (Instant::now(), false);
        let until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        loop {
            self.server.borrow().check(client.id)?;
            if sent == output.len() {
                (output, sent) = (take_output()?, 0);
            }
            let timeout = self.server.borrow().deadline().map(until);
            tokio::select! {
                written = send(&mut writer, &output[sent..]) => {
                    sent += written?;
                    // A probe cannot overtake a long reply, so taking the reply counts as life.
                    if sent < output.len() {
                        (quiet_since, probed) = (Instant::now(), false);
                    }
                }
                read = receive(&mut reader, &mut input) => {
                    let len @ 1.. = read? else { break };
                    self.with(|server, now| server.handle_input(client.id, &input[..len], now));
                    (quiet_since, probed) = (Instant::now(), false);
                }
                () = client.bell.notified() => {}
                () = sleep_for(timeout) => self.with(Server::handle_timeout),
                () = sleep_for(probe_interval.map(|it| until(quiet_since + it))) => {
                    ensure!(!probed, "no response to an inactivity probe");
                    output.extend(PROBE);
                    (quiet_since, probed) = (Instant::now(), true);
                }
            }
        }
        // The client may have closed only its own direction.
        output.extend(take_output()?);
        finish(writer, &output[sent..]).await;
        Ok(())
    }

    /// Acts on the server, and wakes those whom that concerns.
    fn with<T>(&self, act: impl FnOnce(&mut Server, Instant) -> T) -> T {
        let mut server = self.server.borrow_mut();
        let generation = server.generation();
        let result = act(&mut server, Instant::now());
        let bells = self.bells.borrow();
        server.ready_clients().filter_map(|it| bells.get(&it)).for_each(|bell| bell.notify_one());
        if server.generation() != generation {
            self.changed.notify_one();
        }
        result
    }
}

/// A client's place in the server, which it loses with its locks however its task ends.
struct Client<'a> {
    database: &'a SharedDatabase,
    id: ClientId,
    bell: Rc<Notify>,
}

impl<'a> Client<'a> {
    fn connect(database: &'a SharedDatabase) -> Self {
        let (id, bell) = (database.with(|server, _| server.connect()), Rc::new(Notify::new()));
        database.bells.borrow_mut().insert(id, Rc::clone(&bell));
        Self { database, id, bell }
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.database.bells.borrow_mut().remove(&self.id);
        self.database.with(|server, _| server.disconnect(self.id));
    }
}
