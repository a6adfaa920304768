//! The database, shared between the thread that serves its clients and the control thread.

mod client;
mod history;
mod turns;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::Context;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;
use tracing::{debug, warn};
use vswitch_config::ConfigFile;
use vswitch_ofproto::Switch;
use vswitch_ofproto::history::Author;
use vswitch_ovsdb::{ClientId, Database, Row, Server};

pub use self::client::{serve_client, serve_stream};
use self::turns::Turns;

pub struct SharedDatabase {
    served: Mutex<Served>,
    turns: Turns,
    edits: Mutex<Edits>,
    edited: Notify,
    /// Whether it had no bridge when it was opened, as when it has just been created.
    pub began_empty: bool,
}

struct Served {
    server: Server,
    clients: HashMap<ClientId, Client>,
    /// Whose history is told of commits.
    switch: Weak<Switch>,
    bridges: BTreeSet<String>,
    /// The bridges that some commit has been without, since the edits were last read.
    deleted_bridges: BTreeSet<String>,
}

struct Client {
    author: Arc<Author>,
    /// Rung when it has output.
    bell: Arc<Notify>,
}

fn bridge_names(database: &Database) -> BTreeSet<String> {
    database.rows("Bridge").filter_map(|row| row.get("name").as_str()).map(String::from).collect()
}

fn apply(server: &mut Server, file: &ConfigFile) -> anyhow::Result<()> {
    let plan = file.plan(server.database())?;
    let applied = server.transact(&plan.transaction, Instant::now());
    applied.context("cannot apply the configuration file")?;
    plan.warnings.iter().for_each(|warning| warn!("{warning}"));
    Ok(())
}

/// How much of what clients have changed concerns the switch.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edits {
    #[default]
    Nothing,
    /// A client waits for `cur_cfg`.
    NextCfg,
    Settings,
}

impl Edits {
    /// `None` if only ephemeral columns have changed.
    fn of_row((old, new): &(Option<Row>, Option<Row>)) -> Option<Self> {
        let (Some(old), Some(new)) = (old, new) else { return Some(Self::Settings) };
        let durable = old.differences(new).filter(|column| !column.ephemeral);
        durable.map(|column| Self::of_column(&column.name)).max()
    }

    fn of_column(name: &str) -> Self {
        match name {
            "next_cfg" | "cur_cfg" => Self::NextCfg,
            _ if vswitch_config::is_setting(name) => Self::Settings,
            _ => Self::Nothing,
        }
    }
}

impl SharedDatabase {
    /// Opens the database, and makes it agree with `file`.
    pub fn open(path: &Path, file: Option<&ConfigFile>) -> anyhow::Result<Arc<Self>> {
        let mut server = vswitch_config::open_database(path, Instant::now())?;
        let began_empty = server.database().rows("Bridge").next().is_none();
        file.iter().try_for_each(|file| apply(&mut server, file))?;
        Self::new(server, began_empty)
    }

    /// Reads the database of a running daemon, which has given its `lock`, and checks `file` against it.
    /// Nothing may be written before [`Self::start_writing`].
    pub fn inherit(
        path: &Path,
        lock: File,
        file: Option<&ConfigFile>,
    ) -> anyhow::Result<Arc<Self>> {
        let server = Server::inherit(path, vswitch_config::schema(), lock)?;
        file.map(|file| file.plan(server.database())).transpose()?;
        let began_empty = server.database().rows("Bridge").next().is_none();
        Self::new(server, began_empty)
    }

    /// Does the rest of what [`Self::open`] does.
    pub fn start_writing(&self, file: Option<&ConfigFile>) -> anyhow::Result<()> {
        let started = self.with(|server, now| {
            vswitch_config::prepare_database(server, now)?;
            file.iter().try_for_each(|file| apply(server, file))
        });
        *self.edits.lock() = Edits::Settings;
        started
    }

    /// As [`Self::read`], unless there are settings that [`Self::read_edits`] has yet to give.
    pub fn freeze(&self) -> Option<MappedMutexGuard<'_, Server>> {
        Some(self.read()).filter(|_| *self.edits.lock() != Edits::Settings)
    }

    fn new(server: Server, began_empty: bool) -> anyhow::Result<Arc<Self>> {
        let (edited, clients, switch, deleted_bridges) = Default::default();
        let bridges = bridge_names(server.database());
        let served = Served { server, clients, switch, bridges, deleted_bridges }.into();
        let turns = Turns::start().context("cannot start a thread")?;
        Ok(Arc::new(Self { served, turns, edits: Edits::Settings.into(), edited, began_empty }))
    }

    pub fn keep_history_in(&self, switch: &Arc<Switch>) {
        self.served.lock().switch = Arc::downgrade(switch);
    }

    /// Waits for any transaction that is running. No other runs until the result is dropped.
    pub fn read(&self) -> MappedMutexGuard<'_, Server> {
        MutexGuard::map(self.served.lock(), |served| &mut served.server)
    }

    /// If clients have changed anything that concerns the switch since the last call, has `read` see the
    /// result. Returns the bridges that were deleted meanwhile, of which some may have been made again.
    pub fn read_edits(&self, read: impl FnOnce(&Database, Edits)) -> BTreeSet<String> {
        if *self.edits.lock() == Edits::Nothing {
            return BTreeSet::new();
        }
        let mut served = self.served.lock();
        let edits = std::mem::take(&mut *self.edits.lock());
        read(served.server.database(), edits);
        std::mem::take(&mut served.deleted_bridges)
    }

    /// Waits until [`Self::read_edits`] has something.
    pub async fn edited(&self) {
        while *self.edits.lock() == Edits::Nothing {
            self.edited.notified().await;
        }
    }

    /// Acts on the server, and wakes those whom that concerns.
    pub fn with<T>(&self, act: impl FnOnce(&mut Server, Instant) -> T) -> T {
        let mut served = self.served.lock();
        let Served { server, clients, switch, bridges, deleted_bridges } = &mut *served;
        let result = act(server, Instant::now());
        let ready = server.ready_clients().filter_map(|id| clients.get(&id));
        ready.for_each(|client| client.bell.notify_one());
        let commits = server.take_commits();
        for commit in &commits {
            if let Some((switch, client)) = switch.upgrade().zip(clients.get(&commit.client)) {
                switch.note_changes(history::of(commit, &client.author, server.database()), None);
            }
        }
        let rows = || commits.iter().flat_map(|commit| &commit.rows);
        if rows().any(|(old, new)| {
            old.as_ref().xor(new.as_ref()).is_some_and(|it| it.table().name == "Bridge")
        }) {
            let before = std::mem::replace(bridges, bridge_names(server.database()));
            deleted_bridges.extend(before.difference(bridges).cloned());
        }
        if let Some(new) = rows().filter_map(Edits::of_row).max() {
            let mut edits = self.edits.lock();
            *edits = new.max(*edits);
            self.edited.notify_one();
        }
        MutexGuard::unlock_fair(served);
        result
    }

    fn is_busy(&self) -> bool {
        self.served.is_locked() || self.turns.are_waiting()
    }

    /// `bell` is rung when the new client has output.
    fn connect(&self, author: &Arc<Author>, bell: &Arc<Notify>) -> ClientId {
        let mut served = self.served.lock();
        let id = served.server.connect();
        debug!(target: "vswitch_ovsdb", "client {id} is {}", author.0);
        served.clients.insert(id, Client { author: Arc::clone(author), bell: Arc::clone(bell) });
        id
    }

    fn disconnect(&self, id: ClientId) {
        self.with(|server, _| server.disconnect(id));
        self.served.lock().clients.remove(&id);
    }
}
