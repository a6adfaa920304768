//! Running link protocols on the interfaces that ask for them. A new one gets its entries here.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::{io, thread};

use tracing::info;
use vswitch_config::{Bfd, Config, Interface};
use vswitch_ofproto::Switch;
use vswitch_ovsdb::Datum;
use vswitch_packet::Mac;
use vswitch_pipeline::SwitchSpec;
use vswitch_protocols::{BfdSpec, BfdStatus, Settings, Status};

use super::wanted::interfaces;
use crate::threads::STACK_SIZE;

pub(super) struct LinkProtocols {
    /// Both are by the name of the interface.
    settings: Vec<(String, Settings)>,
    statuses: BTreeMap<String, Vec<Status>>,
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
        Ok(Self { settings: Vec::new(), statuses: BTreeMap::new() })
    }

    /// `spec_changed` says that the switch has been configured since the last call.
    pub fn configure(
        &mut self,
        switch: &Switch,
        config: &Config,
        spec: &SwitchSpec,
        spec_changed: bool,
    ) {
        let all = config.bridges.iter().flat_map(interfaces);
        let mut wanted: Vec<_> =
            all.flat_map(|it| settings(it).map(|own| (it.name.clone(), own))).collect();
        if wanted.is_empty() && self.settings.is_empty() {
            return;
        }
        let ports = spec.bridges.iter().flat_map(|bridge| &bridge.ports);
        let running: HashSet<_> = ports.flat_map(|it| &it.interfaces).map(|it| &it.name).collect();
        wanted.retain(|(name, _)| running.contains(name));
        if spec_changed || wanted != self.settings {
            switch.configure_link_protocols(&wanted);
            self.settings = wanted;
        }
        self.refresh(switch);
    }

    /// Returns whether any status has changed.
    pub fn refresh(&mut self, switch: &Switch) -> bool {
        let before = std::mem::replace(&mut self.statuses, switch.link_protocol_status());
        for (name, statuses) in &self.statuses {
            let pairs = before.get(name).into_iter().flatten().zip(statuses);
            pairs.for_each(|(before, now)| log_change(name, before, now));
        }
        before != self.statuses
    }

    pub fn statuses(&self, interface: &str) -> &[Status] {
        self.statuses.get(interface).map_or(&[], Vec::as_slice)
    }
}

/// The status columns of an interface. That of a protocol which it does not run is empty.
pub(super) fn columns(statuses: &[Status]) -> Vec<(&'static str, Datum)> {
    let mut bfd = Vec::new();
    for status in statuses {
        match status {
            Status::Bfd(status) => bfd.extend(describe_bfd(status)),
        }
    }
    vec![("bfd_status", Datum::map(bfd))]
}

fn settings(interface: &Interface) -> impl Iterator<Item = Settings> {
    interface.bfd.map(bfd_spec).map(Settings::Bfd).into_iter()
}

fn log_change(name: &str, before: &Status, now: &Status) {
    let (Status::Bfd(before), Status::Bfd(BfdStatus { state, diagnostic, .. })) = (before, now);
    if before.state != *state {
        info!("interface {name:?}: BFD is {state} ({diagnostic})");
    }
}

fn bfd_spec(bfd: Bfd) -> BfdSpec {
    let default = BfdSpec::default();
    BfdSpec {
        min_tx: bfd.min_tx.unwrap_or(default.min_tx),
        min_rx: bfd.min_rx.unwrap_or(default.min_rx),
        multiplier: bfd.mult.unwrap_or(default.multiplier),
        path_down: bfd.cpath_down,
        check_tunnel_key: bfd.check_tnl_key,
        source_mac: bfd.local_src_mac.map(Mac),
        destination_mac: bfd.local_dst_mac.map_or(default.destination_mac, Mac),
        expected_mac: bfd.remote_dst_mac.map(Mac),
        source: bfd.src_ip.unwrap_or(default.source),
        destination: bfd.dst_ip.unwrap_or(default.destination),
    }
}

fn describe_bfd(status: &BfdStatus) -> [(&'static str, String); 6] {
    [
        ("state", status.state.to_owned()),
        ("forwarding", status.forwarding.to_string()),
        ("diagnostic", status.diagnostic.to_owned()),
        ("remote_state", status.remote_state.to_owned()),
        ("remote_diagnostic", status.remote_diagnostic.to_owned()),
        ("flap_count", status.flap_count.to_string()),
    ]
}
