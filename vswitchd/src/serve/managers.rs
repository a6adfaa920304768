//! The database's connections beyond its socket in the run directory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;
use vswitch_config::Manager;
use vswitch_ofproto::history::Author;
use vswitch_openflow::message::Role;

use crate::net::endpoint::{ConnectedPeer, EndpointContext, Running, Service, Status};
use crate::net::stream::Stream;
use crate::serve::database::{self, SharedDatabase};

pub struct Managers {
    endpoints: EndpointContext,
    database: Arc<SharedDatabase>,
    /// By target.
    running: BTreeMap<String, Running<Ovsdb>>,
}

impl Managers {
    pub fn new(endpoints: EndpointContext, database: Arc<SharedDatabase>) -> Self {
        Self { endpoints, database, running: BTreeMap::new() }
    }

    pub fn converge(&mut self, managers: &[Manager]) {
        self.running.retain(|target, _| managers.iter().any(|it| it.target == *target));
        for &Manager { ref target, max_backoff, inactivity_probe, .. } in managers {
            let running = self.running.entry(target.clone()).or_insert_with(|| {
                let service = Ovsdb {
                    database: Arc::clone(&self.database),
                    max_backoff: max_backoff.into(),
                    inactivity_probe: watch::Sender::new(inactivity_probe),
                };
                self.endpoints.start(format!("manager {}", target.escape_debug()), target, service)
            });
            *running.service().max_backoff.lock() = max_backoff;
            let probe = &running.service().inactivity_probe;
            probe.send_if_modified(|old| {
                std::mem::replace(old, inactivity_probe) != inactivity_probe
            });
        }
    }

    pub fn status(&self, target: &str) -> Option<Status> {
        self.running.get(target).map(Running::status)
    }
}

/// Its settings change without a new connection.
struct Ovsdb {
    database: Arc<SharedDatabase>,
    max_backoff: Mutex<Duration>,
    inactivity_probe: watch::Sender<Option<Duration>>,
}

impl Service for Ovsdb {
    const DEFAULT_PORT: u16 = 6640;

    fn max_backoff(&self) -> Duration {
        *self.max_backoff.lock()
    }

    async fn carry(
        &self,
        stream: Stream,
        client: Author,
        mut peer: ConnectedPeer<'_>,
    ) -> Result<()> {
        peer.set_role(Some(Role::Equal));
        database::serve_stream(&self.database, stream, client, self.inactivity_probe.subscribe())
            .await
    }
}
