//! Each bridge's OpenFlow connections: its management socket and its controllers.

mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use session::{OpenFlow, Settings};
use tokio::sync::watch;
use vswitch_config::{Bridge, Controller, ControllerType};
use vswitch_ofproto::SessionKind;
use vswitch_packet::Time;
use vswitch_pipeline::Controllers;

use crate::net::endpoint::{EndpointContext, Running, Service, Status, Target};

const PROBES_UNTIL_LOST: u32 = 3;

/// Stands for the probe interval of controllers that are not probed.
const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(5);

const MANAGEMENT: Settings = Settings {
    probe_interval: None,
    async_messages: true,
    max_backoff: Duration::from_secs(8),
    packet_in_limit: None,
};

pub struct Connections {
    endpoints: EndpointContext,
    bridges: BTreeMap<String, BridgeConnections>,
}

#[derive(Default)]
struct BridgeConnections {
    management: Option<Running<OpenFlow>>,
    snoop: Option<Running<OpenFlow>>,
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

    /// Ends the connections that `bridges` do not ask for. While `held`, that is all but their
    /// management sockets.
    pub fn stop_unwanted(&mut self, bridges: &[&Bridge], held: bool, now: Time) {
        self.bridges.retain(|name, _| bridges.iter().any(|bridge| bridge.name == *name));
        for bridge in bridges {
            let connections = self.bridges.entry(bridge.name.clone()).or_default();
            connections.controllers.retain(|target, running| {
                let wanted = bridge.controllers.iter().find(|it| it.target == *target);
                !held && wanted.map(kind) == Some(running.service().kind)
            });
            connections.note_primaries(bridge, held, now);
        }
    }

    /// Starts the rest, for those of `bridges` that [`Self::stop_unwanted`] was given. They must be in
    /// the switch by now.
    pub fn start_wanted(&mut self, bridges: &[Bridge], held: bool) {
        for Bridge { name, controllers, .. } in bridges {
            let Some(connections) = self.bridges.get_mut(name) else { continue };
            connections.management.get_or_insert_with(|| start_management(&self.endpoints, name));
            connections.snoop.get_or_insert_with(|| start_snoop(&self.endpoints, name));
            for controller in controllers.iter().filter(|_| !held) {
                let entry = connections.controllers.entry(controller.target.clone());
                let running =
                    entry.or_insert_with(|| start_controller(&self.endpoints, name, controller));
                running.service().reconfigure(settings(controller));
            }
        }
    }

    /// Whether a bridge's own socket has yet to listen, or to fail.
    pub fn is_starting(&self) -> bool {
        let is_settled = |status: Status| status.listening || status.last_error.is_some();
        let mut sockets = self.bridges.values().flat_map(|it| [&it.management, &it.snoop]);
        !sockets.all(|it| it.as_ref().map(Running::status).is_some_and(is_settled))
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
        self.bridges.get(bridge)?.management.as_ref()?.status().last_error
    }
}

impl BridgeConnections {
    fn note_primaries(&mut self, bridge: &Bridge, held: bool, now: Time) {
        let primaries = bridge.controllers.iter().filter(|it| it.kind == ControllerType::Primary);
        let probe = primaries.map(|it| it.inactivity_probe.unwrap_or(DEFAULT_PROBE_INTERVAL)).max();
        self.give_up_after = probe.map(|probe| probe * PROBES_UNTIL_LOST);

        let mut endpoints = self.controllers.values();
        let attended = endpoints
            .any(|it| it.service().kind == SessionKind::Primary && !it.status().peers.is_empty());
        let waiting = self.give_up_after.is_some() && !attended && !held;
        self.alone_since = waiting.then(|| self.alone_since.unwrap_or(now));
    }
}

fn start_management(endpoints: &EndpointContext, bridge: &str) -> Running<OpenFlow> {
    endpoints.start_parsed(
        format!("{}.mgmt", bridge.escape_debug()),
        Ok(Target::ListenUnix(endpoints.dir.mgmt_socket(bridge))),
        service(endpoints, bridge, None),
    )
}

fn start_snoop(endpoints: &EndpointContext, bridge: &str) -> Running<OpenFlow> {
    endpoints.start_parsed(
        format!("{}.snoop", bridge.escape_debug()),
        Ok(Target::ListenUnix(endpoints.dir.snoop_socket(bridge))),
        OpenFlow { kind: SessionKind::Snooper, ..service(endpoints, bridge, None) },
    )
}

fn start_controller(
    endpoints: &EndpointContext,
    bridge: &str,
    controller: &Controller,
) -> Running<OpenFlow> {
    let name = format!("{}<->{}", bridge.escape_debug(), controller.target.escape_debug());
    let rundir = endpoints.dir.path();
    let target = Target::parse(&controller.target, OpenFlow::DEFAULT_PORT, rundir);
    let target = target.and_then(|target| target.confine(rundir));
    endpoints.start_parsed(name, target, service(endpoints, bridge, Some(controller)))
}

/// For a controller, or without one for the management socket.
fn service(endpoints: &EndpointContext, bridge: &str, controller: Option<&Controller>) -> OpenFlow {
    OpenFlow {
        switch: Arc::clone(&endpoints.switch),
        bridge: bridge.to_owned(),
        kind: controller.map_or(SessionKind::Service, kind),
        watched: controller.is_some(),
        settings: watch::Sender::new(controller.map_or(MANAGEMENT, settings)),
    }
}

fn kind(controller: &Controller) -> SessionKind {
    match controller.kind {
        ControllerType::Primary => SessionKind::Primary,
        ControllerType::Service => SessionKind::Service,
    }
}

fn settings(controller: &Controller) -> Settings {
    Settings {
        probe_interval: controller.inactivity_probe,
        async_messages: controller.enable_async_messages,
        max_backoff: controller.max_backoff,
        packet_in_limit: controller.packet_in_limit,
    }
}
