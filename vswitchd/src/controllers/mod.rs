//! Each bridge's OpenFlow connections: its management socket and its controllers.

mod backoff;
mod endpoint;
mod target;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use endpoint::Status;
use endpoint::{Endpoint, Settings};
use target::Target;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};
use vswitch_config::{Bridge, Controller, ControllerType, RunDir};
use vswitch_ofproto::{Controllers, Switch};
use vswitch_packet::Time;

const PROBES_UNTIL_LOST: u32 = 3;

/// Stands for the probe interval of controllers that are not probed.
const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(5);

const MANAGEMENT: Settings = Settings {
    primary: false,
    probe_interval: None,
    async_messages: true,
    max_backoff: Duration::from_secs(8),
};

pub struct Connections {
    starter: Starter,
    bridges: BTreeMap<String, BridgeConnections>,
}

struct BridgeConnections {
    management: Running,
    /// By target.
    controllers: BTreeMap<String, Running>,
    /// How long the bridge waits for a primary controller, if it has one.
    patience: Option<Duration>,
    /// Since when it has been waiting.
    alone_since: Option<Time>,
}

struct Starter {
    switch: Arc<Switch>,
    dir: RunDir,
    status_changed: Arc<Notify>,
}

/// An endpoint, which ends with its connections when this is dropped.
struct Running {
    endpoint: Rc<Endpoint>,
    task: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

impl Connections {
    pub fn new(switch: Arc<Switch>, dir: RunDir, status_changed: Arc<Notify>) -> Self {
        Self { starter: Starter { switch, dir, status_changed }, bridges: BTreeMap::new() }
    }

    /// Serves just `bridges`, which must exist in the switch before any task runs again.
    /// While `held`, only their management sockets are served.
    pub fn converge(&mut self, bridges: &[&Bridge], held: bool, now: Time) {
        self.bridges.retain(|name, _| bridges.iter().any(|bridge| bridge.name == *name));
        // All that ends does so first, because its address may be wanted by what starts.
        for bridge in bridges {
            let Some(connections) = self.bridges.get_mut(&bridge.name) else { continue };
            connections.controllers.retain(|target, running| {
                let wanted = bridge.controllers.iter().find(|it| it.target == *target);
                !held && wanted.map(settings) == Some(running.endpoint.settings)
            });
        }
        for bridge in bridges {
            let entry = self.bridges.entry(bridge.name.clone());
            let connections = entry.or_insert_with(|| self.starter.start_bridge(&bridge.name));
            for controller in bridge.controllers.iter().filter(|_| !held) {
                let entry = connections.controllers.entry(controller.target.clone());
                entry.or_insert_with(|| self.starter.start_controller(&bridge.name, controller));
            }
            connections.note_primaries(bridge, held, now);
        }
    }

    pub fn controllers(&self, bridge: &str, now: Time) -> Controllers {
        match self.bridges.get(bridge).map(|it| (it.patience, it.alone_since)) {
            None | Some((None, _)) => Controllers::None,
            Some((Some(patience), Some(since))) if now - since >= patience => Controllers::Lost,
            Some(_) => Controllers::Expected,
        }
    }

    pub fn status(&self, bridge: &str, target: &str) -> Option<Status> {
        Some(self.bridges.get(bridge)?.controllers.get(target)?.endpoint.status.borrow().clone())
    }

    /// Why the bridge has no management socket.
    pub fn management_fault(&self, bridge: &str) -> Option<String> {
        self.bridges.get(bridge)?.management.endpoint.status.borrow().last_error.clone()
    }
}

impl BridgeConnections {
    fn note_primaries(&mut self, bridge: &Bridge, held: bool, now: Time) {
        let primaries = bridge.controllers.iter().filter(|it| it.kind == ControllerType::Primary);
        let probe = primaries.map(|it| it.inactivity_probe.unwrap_or(DEFAULT_PROBE_INTERVAL)).max();
        self.patience = probe.map(|probe| probe * PROBES_UNTIL_LOST);

        let mut endpoints = self.controllers.values().map(|running| &running.endpoint);
        let attended =
            endpoints.any(|it| it.settings.primary && !it.status.borrow().sessions.is_empty());
        let waiting = self.patience.is_some() && !attended && !held;
        self.alone_since = waiting.then(|| self.alone_since.unwrap_or(now));
    }
}

impl Starter {
    fn start_bridge(&self, bridge: &str) -> BridgeConnections {
        let name = format!("{}.mgmt", bridge.escape_debug());
        let endpoint = Endpoint { watched: false, ..self.endpoint(bridge, name, MANAGEMENT) };
        let management = start(endpoint, Ok(Target::ListenUnix(self.dir.mgmt_socket(bridge))));
        let controllers = BTreeMap::new();
        BridgeConnections { management, controllers, patience: None, alone_since: None }
    }

    fn start_controller(&self, bridge: &str, controller: &Controller) -> Running {
        let name = format!("{}<->{}", bridge.escape_debug(), controller.target.escape_debug());
        let target = Target::parse(&controller.target, self.dir.path());
        start(self.endpoint(bridge, name, settings(controller)), target)
    }

    fn endpoint(&self, bridge: &str, name: String, settings: Settings) -> Endpoint {
        Endpoint {
            switch: Arc::clone(&self.switch),
            bridge: bridge.to_owned(),
            name,
            settings,
            watched: true,
            status: Default::default(),
            status_changed: Arc::clone(&self.status_changed),
        }
    }
}

fn start(endpoint: Endpoint, target: Result<Target, String>) -> Running {
    let endpoint = Rc::new(endpoint);
    let target = target.map_err(|error| endpoint.fail(error)).ok();
    let task = target.map(|target| spawn_local(Rc::clone(&endpoint).run(target)));
    Running { endpoint, task }
}

fn settings(controller: &Controller) -> Settings {
    Settings {
        primary: controller.kind == ControllerType::Primary,
        probe_interval: controller.inactivity_probe,
        async_messages: controller.enable_async_messages,
        max_backoff: controller.max_backoff,
    }
}
