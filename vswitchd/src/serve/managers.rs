//! The database's connections beyond its socket in the run directory.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use vswitch_config::Manager;
use vswitch_openflow::message::Role;

use crate::net::endpoint::{ConnectedPeer, EndpointContext, Running, Service, Status};
use crate::net::stream::Stream;
use crate::serve::database::SharedDatabase;

pub struct Managers {
    endpoints: EndpointContext,
    database: Rc<SharedDatabase>,
    /// By target.
    running: BTreeMap<String, Running<Ovsdb>>,
}

impl Managers {
    pub fn new(endpoints: EndpointContext, database: Rc<SharedDatabase>) -> Self {
        Self { endpoints, database, running: BTreeMap::new() }
    }

    pub fn converge(&mut self, managers: &[Manager]) {
        self.running.retain(|target, running| {
            managers.iter().any(|it| it.target == *target && running.service().suits(it))
        });
        for &Manager { ref target, max_backoff, inactivity_probe, .. } in managers {
            self.running.entry(target.clone()).or_insert_with(|| {
                let database = Rc::clone(&self.database);
                let service = Ovsdb { database, max_backoff, inactivity_probe };
                self.endpoints.start(format!("manager {}", target.escape_debug()), target, service)
            });
        }
    }

    pub fn status(&self, target: &str) -> Option<Status> {
        self.running.get(target).map(Running::status)
    }
}

struct Ovsdb {
    database: Rc<SharedDatabase>,
    max_backoff: Duration,
    inactivity_probe: Option<Duration>,
}

impl Ovsdb {
    fn suits(&self, manager: &Manager) -> bool {
        self.max_backoff == manager.max_backoff && self.inactivity_probe == manager.inactivity_probe
    }
}

impl Service for Ovsdb {
    const DEFAULT_PORT: u16 = 6640;

    fn max_backoff(&self) -> Duration {
        self.max_backoff
    }

    async fn carry(&self, stream: Stream, mut presence: ConnectedPeer<'_>) -> Result<()> {
        presence.set_role(Some(Role::Equal));
        self.database.serve_stream(stream, self.inactivity_probe).await
    }
}
