//! Each bridge's OpenFlow connections: its management socket and its controllers.

mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use session::{OpenFlow, Settings};
use tokio::sync::watch;
use vswitch_config::{Bridge, Controller, ControllerType};
use vswitch_packet::Time;
use vswitch_pipeline::Controllers;

use crate::net::endpoint::{EndpointContext, Running, Status, Target};

const PROBES_UNTIL_LOST: u32 = 3;

/// Stands for the probe interval of controllers that are not probed.
const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(5);

const MANAGEMENT: Settings = Settings {
    primary: false,
    probe_interval: None,
    async_messages: true,
    max_backoff: Duration::from_secs(8),
    watched: false,
};

pub struct Connections {
    endpoints: EndpointContext,
    bridges: BTreeMap<String, BridgeConnections>,
}

struct BridgeConnections {
    management: Running<OpenFlow>,
    /// By target.
    controllers: BTreeMap<String, Running<OpenFlow>>,
    /// How long the bridge waits for a primary controller, if it has one.
    give_up_after: Option<Duration>,
    /// Since when it has been waiting.
    alone_since: Option<Time>,
}

impl Connections {
    pub fn new(endpoints: EndpointContext) -> Self {
        Self { endpoints, bridges: BTreeMap::new() }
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
                !held && wanted.map(settings) == Some(running.service().settings)
            });
        }
        for bridge in bridges {
            let entry = self.bridges.entry(bridge.name.clone());
            let connections = entry.or_insert_with(|| start_bridge(&self.endpoints, &bridge.name));
            for controller in bridge.controllers.iter().filter(|_| !held) {
                let entry = connections.controllers.entry(controller.target.clone());
                let running = entry
                    .or_insert_with(|| start_controller(&self.endpoints, &bridge.name, controller));
                running.service().limit_packet_ins(controller.packet_in_limit);
            }
            connections.note_primaries(bridge, held, now);
        }
    }

    pub fn controllers(&self, bridge: &str, now: Time) -> Controllers {
        match self.bridges.get(bridge).map(|it| (it.give_up_after, it.alone_since)) {
            None | Some((None, _)) => Controllers::None,
            Some((Some(give_up_after), Some(since))) if now - since >= give_up_after => {
                Controllers::Lost
            }
            Some(_) => Controllers::Expected,
        }
    }

    /// Gives up at once on the controllers of a bridge that had done so before a restart.
    pub fn stop_waiting(&mut self, bridge: &str) {
        if let Some(BridgeConnections { alone_since: Some(since), .. }) =
            self.bridges.get_mut(bridge)
        {
            *since = Time(0);
        }
    }

    pub fn status(&self, bridge: &str, target: &str) -> Option<Status> {
        Some(self.bridges.get(bridge)?.controllers.get(target)?.status())
    }

    /// Why the bridge has no management socket.
    pub fn management_fault(&self, bridge: &str) -> Option<String> {
        self.bridges.get(bridge)?.management.status().last_error
    }
}

impl BridgeConnections {
    fn note_primaries(&mut self, bridge: &Bridge, held: bool, now: Time) {
        let primaries = bridge.controllers.iter().filter(|it| it.kind == ControllerType::Primary);
        let probe = primaries.map(|it| it.inactivity_probe.unwrap_or(DEFAULT_PROBE_INTERVAL)).max();
        self.give_up_after = probe.map(|probe| probe * PROBES_UNTIL_LOST);

        let mut endpoints = self.controllers.values();
        let attended =
            endpoints.any(|it| it.service().settings.primary && !it.status().peers.is_empty());
        let waiting = self.give_up_after.is_some() && !attended && !held;
        self.alone_since = waiting.then(|| self.alone_since.unwrap_or(now));
    }
}

fn start_bridge(endpoints: &EndpointContext, bridge: &str) -> BridgeConnections {
    let management = endpoints.start_parsed(
        format!("{}.mgmt", bridge.escape_debug()),
        Ok(Target::ListenUnix(endpoints.dir.mgmt_socket(bridge))),
        service(endpoints, bridge, MANAGEMENT),
    );
    BridgeConnections {
        management,
        controllers: BTreeMap::new(),
        give_up_after: None,
        alone_since: None,
    }
}

fn start_controller(
    endpoints: &EndpointContext,
    bridge: &str,
    controller: &Controller,
) -> Running<OpenFlow> {
    let name = format!("{}<->{}", bridge.escape_debug(), controller.target.escape_debug());
    endpoints.start(name, &controller.target, service(endpoints, bridge, settings(controller)))
}

fn service(endpoints: &EndpointContext, bridge: &str, settings: Settings) -> OpenFlow {
    OpenFlow {
        switch: Arc::clone(&endpoints.switch),
        bridge: bridge.to_owned(),
        settings,
        packet_in_limit: watch::Sender::new(None),
    }
}

fn settings(controller: &Controller) -> Settings {
    Settings {
        primary: controller.kind == ControllerType::Primary,
        probe_interval: controller.inactivity_probe,
        async_messages: controller.enable_async_messages,
        max_backoff: controller.max_backoff,
        watched: true,
    }
}
