//! Running BFD on the interfaces that ask for it.

use std::collections::{BTreeMap, HashSet};

use tokio::time::Instant;
use tracing::info;
use vswitch_config::{Bfd, Interface};
use vswitch_ofproto::{BfdSpec, BfdStatus};
use vswitch_packet::Mac;

use super::{Reconciled, interfaces};
use crate::daemon::Daemon;

/// The maps are by the name of the interface.
#[derive(Default)]
pub struct BfdSessions {
    pub specs: BTreeMap<String, BfdSpec>,
    pub statuses: BTreeMap<String, BfdStatus>,
    /// When to call [`Daemon::run_bfd`]; never, without a session.
    pub due: Option<Instant>,
}

impl Daemon {
    pub fn run_bfd(&mut self) {
        if self.advance_bfd() {
            self.write_back(false);
        }
    }

    /// `switch_changed` says that the switch has been configured since the last call.
    pub(super) fn configure_bfd(&mut self, switch_changed: bool) {
        let specs = self.reconciled.wanted_bfd();
        if switch_changed || specs != self.reconciled.bfd.specs {
            self.switch.configure_bfd(&specs);
            self.reconciled.bfd.specs = specs;
            self.advance_bfd();
        }
    }

    /// Returns whether any status has changed.
    fn advance_bfd(&mut self) -> bool {
        let bfd = &mut self.reconciled.bfd;
        bfd.due = self.switch.run_bfd().map(|pause| Instant::now() + pause);
        let before = std::mem::replace(&mut bfd.statuses, self.switch.bfd_status());
        for (name, BfdStatus { state, diagnostic, .. }) in &bfd.statuses {
            if before.get(name).is_some_and(|before| before.state != *state) {
                info!("interface {name:?}: BFD is {state} ({diagnostic})");
            }
        }
        before != bfd.statuses
    }
}

impl Reconciled {
    fn wanted_bfd(&self) -> BTreeMap<String, BfdSpec> {
        let ports = self.spec.bridges.iter().flat_map(|bridge| &bridge.ports);
        let running: HashSet<_> = ports.flat_map(|it| &it.interfaces).map(|it| &it.name).collect();
        let session = |it: &Interface| it.bfd.map(|bfd| (it.name.clone(), spec(bfd)));
        let all = self.wanted.config.bridges.iter().flat_map(interfaces);
        all.filter_map(session).filter(|(name, _)| running.contains(name)).collect()
    }
}

fn spec(bfd: Bfd) -> BfdSpec {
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

/// The `bfd_status` column.
pub(super) fn describe(status: &BfdStatus) -> [(&'static str, String); 6] {
    [
        ("state", status.state.to_owned()),
        ("forwarding", status.forwarding.to_string()),
        ("diagnostic", status.diagnostic.to_owned()),
        ("remote_state", status.remote_state.to_owned()),
        ("remote_diagnostic", status.remote_diagnostic.to_owned()),
        ("flap_count", status.flap_count.to_string()),
    ]
}
