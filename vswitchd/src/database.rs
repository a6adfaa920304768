//! The database, shared between its clients' tasks and the daemon.

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tracing::{debug, warn};
use vswitch_config::ConfigFile;
use vswitch_ovsdb::{ClientId, Database, Error, FileError, Server, Transaction};

use crate::listener::{LINGER, sleep_for};

const READ_SIZE: usize = 64 << 10;

pub struct SharedDatabase {
    server: RefCell<Server>,
    /// Rung when the client has output.
    bells: RefCell<HashMap<ClientId, Rc<Notify>>>,
    changed: Notify,
}

impl SharedDatabase {
    /// Opens the database, and makes it agree with `file`.
    pub fn open(path: &Path, file: Option<&ConfigFile>) -> anyhow::Result<Rc<Self>> {
        let mut server = vswitch_config::open_database(path, Instant::now())?;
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
        let (client, bell) = (self.with(|server, _| server.connect()), Rc::new(Notify::new()));
        self.bells.borrow_mut().insert(client, Rc::clone(&bell));
        match self.converse(client, &bell, stream).await {
            Ok(()) => {}
            Err(error) if error.is::<std::io::Error>() => debug!("database client: {error}"),
            Err(error) => warn!("dropping a database client: {error}"),
        }
        self.bells.borrow_mut().remove(&client);
        self.with(|server, _| server.disconnect(client));
    }

    async fn converse(
        &self,
        client: ClientId,
        bell: &Notify,
        mut stream: UnixStream,
    ) -> anyhow::Result<()> {
        let (mut reader, mut writer) = stream.split();
        let take_output = || self.with(|server, now| server.take_output(client, now));
        let (mut input, mut output, mut sent) = (vec![0; READ_SIZE], Vec::new(), 0);
        loop {
            if sent == output.len() {
                (output, sent) = (take_output()?, 0);
            }
            let deadline = self.server.borrow().deadline();
            let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            tokio::select! {
                written = writer.write(&output[sent..]), if !output.is_empty() => sent += written?,
                read = reader.read(&mut input) => match read? {
                    0 => break,
                    len => self.with(|server, now| server.handle_input(client, &input[..len], now)),
                },
                () = bell.notified() => {}
                () = sleep_for(timeout) => self.with(Server::handle_timeout),
            }
        }
        // The client may have closed only its own direction.
        output.extend(take_output()?);
        Ok(tokio::time::timeout(LINGER, writer.write_all(&output[sent..])).await??)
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
