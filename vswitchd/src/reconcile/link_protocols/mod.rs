//! Running link protocols on the interfaces, ports and bridges that ask for them.

pub mod columns;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;
use std::{io, thread};

use tracing::info;
use vswitch_config::Config;
use vswitch_ofproto::{LinkStatuses, Switch};
use vswitch_pipeline::SwitchSpec;
use vswitch_protocols::Settings;

use crate::host::devices::Devices;
use crate::threads::STACK_SIZE;

pub(super) struct LinkProtocols {
    /// Each with its owner.
    settings: Vec<(String, Settings)>,
    pub statuses: LinkStatuses,
}

impl LinkProtocols {
    /// Starts the thread that runs the protocols' timers, for as long as the process lives. It does
    /// nothing else, so nothing that a client asks makes a protocol late.
    pub fn start(switch: Arc<Switch>) -> io::Result<Self> {
        thread::Builder::new().name("links".into()).stack_size(STACK_SIZE).spawn(move || {
            loop {
                switch.await_link_protocols();
                switch.run_link_protocols();
            }
        })?;
        Ok(Self { settings: Vec::new(), statuses: LinkStatuses::default() })
    }

    /// `spec_changed` says that the switch has been configured since the last call.
    pub fn configure(
        &mut self,
        switch: &Switch,
        (config, spec, devices): (&Config, &SwitchSpec, &Devices),
        spec_changed: bool,
    ) {
        let wanted = settings::all(config, spec, devices);
        if wanted.is_empty() && self.settings.is_empty() {
            return;
        }
        if spec_changed || wanted != self.settings {
            switch.configure_link_protocols(&wanted);
            self.settings = wanted;
        }
        self.refresh(switch);
    }

    /// Returns whether any status has changed.
    pub fn refresh(&mut self, switch: &Switch) -> bool {
        let before = std::mem::replace(&mut self.statuses, switch.link_protocol_status());
        log_changes(&before, &self.statuses);
        before != self.statuses
    }
}

fn log_changes(before: &LinkStatuses, now: &LinkStatuses) {
    for (name, now) in &now.bfd {
        if before.bfd.get(name).is_some_and(|before| before.state != now.state) {
            info!("interface {name:?}: BFD is {} ({})", now.state, now.diagnostic);
        }
    }
    for (name, bond) in &now.bonds {
        for member in &bond.members {
            let earlier = before.bonds.get(name).and_then(|it| it.member(&member.link));
            if earlier.is_some_and(|earlier| earlier.is_enabled != member.is_enabled) {
                let state = if member.is_enabled { "enabled" } else { "disabled" };
                info!("bond {name:?}: member {:?} is {state}", member.link);
            }
        }
    }
    for (name, tree) in &now.trees {
        let earlier = before.trees.get(name).into_iter().flat_map(|it| &it.ports);
        let known: HashMap<_, _> =
            earlier.map(|port| (&port.spec.link, (port.role, port.state))).collect();
        for port in
            tree.ports.iter().filter(|it| known.get(&it.spec.link) != Some(&(it.role, it.state)))
        {
            let (role, state) = tree.words_for(port);
            info!(
                "bridge {name:?}: in the spanning tree, {:?} is {role} and {state}",
                port.spec.link
            );
        }
    }
}
