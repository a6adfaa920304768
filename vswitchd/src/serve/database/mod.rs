//! The database, shared between its clients' tasks and the control thread.

mod client;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;
use tracing::warn;
use vswitch_config::ConfigFile;
use vswitch_ovsdb::{ClientId, Database, Server};

pub use self::client::{serve_client, serve_stream};
use crate::process::threads::blocking;

pub struct SharedDatabase {
    served: Mutex<Served>,
    /// Clients queue for this first, so that only one at a time takes up a thread.
    turn: tokio::sync::Mutex<()>,
    edits: Mutex<Edits>,
    edited: Notify,
    /// Whether it had no bridge when it was opened, as when it has just been created.
    pub began_empty: bool,
}

struct Served {
    server: Server,
    /// Rung when the client has output.
    bells: HashMap<ClientId, Arc<Notify>>,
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
        if let Some(file) = file {
            let plan = file.plan(server.database())?;
            let applied = server.transact(&plan.transaction, Instant::now());
            applied.context("cannot apply the configuration file")?;
            plan.warnings.iter().for_each(|warning| warn!("{warning}"));
        }
        let served = Served { server, bells: HashMap::new() }.into();
        let (turn, edited) = Default::default();
        Ok(Arc::new(Self { served, turn, edits: Edits::Settings.into(), edited, began_empty }))
    }

    /// Waits for any transaction that is running. No other runs until the result is dropped.
    pub fn read(&self) -> MappedMutexGuard<'_, Server> {
        MutexGuard::map(self.served.lock(), |served| &mut served.server)
    }

    /// If clients have changed anything that concerns the switch since the last call, has `read` see the result.
    pub fn read_edits(&self, read: impl FnOnce(&Database, Edits)) {
        if *self.edits.lock() != Edits::Nothing {
            let server = self.read();
            let edits = std::mem::take(&mut *self.edits.lock());
            read(server.database(), edits);
        }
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
        let Served { server, bells } = &mut *served;
        let result = act(server, Instant::now());
        server.ready_clients().filter_map(|it| bells.get(&it)).for_each(|bell| bell.notify_one());
        if let Some(new) = server.take_edited_columns().iter().map(|it| Edits::of_column(it)).max()
        {
            let mut edits = self.edits.lock();
            *edits = new.max(*edits);
            self.edited.notify_one();
        }
        MutexGuard::unlock_fair(served);
        result
    }

    /// [`Self::with`], for a client's task.
    async fn in_turn<T>(&self, act: impl FnOnce(&Self) -> T) -> T {
        let _turn = self.turn.lock().await;
        blocking(|| act(self))
    }
}
