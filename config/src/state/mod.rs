//! What the database asks of the switch, as typed values with OVS's defaults filled in.
//!
//! Reading never fails. Each value keeps its row's `uuid`, for writing status back, and lists in
//! `unsupported` one sentence for each setting of the row that is invalid, contradicts another, or will be
//! missed.

mod absent;
mod bfd;
mod bond;
mod bridge;
mod cache;
mod connection;
mod datapath;
mod export;
mod interface;
mod polling;
mod port;
mod qos;
mod reader;
mod spanning_tree;
mod tunnel;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

pub use absent::Absence;
pub use bfd::Bfd;
pub use bond::{Bond, Lacp, LacpMember};
pub use bridge::{Bridge, FlowTable, Mirror, Snooping};
pub use cache::PortCache;
pub use connection::{Controller, Manager, RateLimit, Ssl};
pub use datapath::{Datapath, Zone};
pub use export::{FlowExport, Ipfix, Netflow, Sflow};
pub use interface::{DummyOptions, Interface, InterfaceKind, Stream};
pub use polling::SleepLimits;
pub use port::Port;
pub(crate) use qos::MAX_QUEUE;
pub use qos::{Discipline, Limit, Policing, Qos, Queue};
use reader::Reader;
pub use reader::is_setting;
pub(crate) use reader::{Keys, NOT_SETTINGS};
pub use spanning_tree::{SpanningTree, TreePort};
pub use tunnel::{Inheritable, Tunnel, TunnelField};
use vswitch_ovsdb::{Database, Row, Uuid};

use crate::value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The root row; `None` if a client has deleted it.
    pub uuid: Option<Uuid>,
    /// To be copied to `cur_cfg` once this configuration is in effect.
    pub next_cfg: i64,
    /// Forward nothing until a controller has restored the flows.
    pub flow_restore_wait: bool,
    /// The CPUs of `pmd-cpu-mask`, one for each poll thread; empty for as many as the load needs.
    pub pmd_cpus: Vec<usize>,
    /// Zero keeps idle poll threads spinning.
    pub pmd_sleep_max: SleepLimits,
    /// Whether a thread that a queue is pinned to serves no other.
    pub pmd_rxq_isolate: bool,
    /// Where in the run directory the sockets of `dpdkvhostuser` ports are.
    pub vhost_sock_dir: PathBuf,
    /// How many VLAN headers can be matched: 1 or 2.
    pub vlan_limit: u8,
    /// The most cache entries that each poll thread keeps.
    pub flow_limit: Option<usize>,
    /// How often counters are written to the database.
    pub stats_update_interval: Duration,
    /// How long an OpenFlow bundle may stay open without a message.
    pub bundle_idle_timeout: Duration,
    /// Show connections in the kernel's table, and follow deletions there.
    pub kernel_conntrack_mirror: bool,
    /// Not only those that programs are known to delete.
    pub kernel_conntrack_mirror_all: bool,
    /// Let the kernel forward established flows.
    pub shortcut: bool,
    /// `None` stands for every zone that has no limit of its own.
    pub zone_limits: BTreeMap<Option<u16>, u32>,
    pub managers: Vec<Manager>,
    pub ssl: Option<Ssl>,
    /// In order of name.
    pub bridges: Vec<Bridge>,
    pub datapaths: Vec<Datapath>,
    pub unsupported: Vec<String>,
}

const MAX_VLAN_HEADERS: u8 = 2;
const BUNDLE_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The default and, as in OVS, also the minimum.
const STATS_UPDATE_INTERVAL: Duration = Duration::from_secs(5);

impl Default for Config {
    fn default() -> Self {
        Self {
            uuid: None,
            next_cfg: 0,
            flow_restore_wait: false,
            pmd_cpus: Vec::new(),
            pmd_sleep_max: SleepLimits::default(),
            pmd_rxq_isolate: true,
            vhost_sock_dir: PathBuf::new(),
            vlan_limit: 1,
            flow_limit: None,
            stats_update_interval: STATS_UPDATE_INTERVAL,
            bundle_idle_timeout: BUNDLE_IDLE_TIMEOUT,
            kernel_conntrack_mirror: true,
            kernel_conntrack_mirror_all: false,
            shortcut: true,
            zone_limits: BTreeMap::new(),
            managers: Vec::new(),
            ssl: None,
            bridges: Vec::new(),
            datapaths: Vec::new(),
            unsupported: Vec::new(),
        }
    }
}

impl Config {
    pub fn read(db: &Database) -> Self {
        Self::read_with(db, &mut PortCache::default())
    }

    /// Every setting that has no effect: its table, its row's name or target, and a sentence.
    pub fn warnings(&self) -> impl Iterator<Item = (&'static str, &str, &str)> {
        let mut rows = vec![(crate::DATABASE, "", &self.unsupported)];
        rows.extend(self.ssl.iter().map(|it| (crate::DATABASE, "", &it.unsupported)));
        rows.extend(self.datapaths.iter().map(|it| (crate::DATABASE, "", &it.unsupported)));
        rows.extend(self.managers.iter().map(|it| ("Manager", &*it.target, &it.unsupported)));
        for bridge in &self.bridges {
            rows.push(("Bridge", &bridge.name, &bridge.unsupported));
            rows.extend(
                bridge.controllers.iter().map(|it| ("Controller", &*it.target, &it.unsupported)),
            );
            for port in &bridge.ports {
                rows.push(("Port", &port.name, &port.unsupported));
                rows.extend(
                    port.interfaces.iter().map(|it| ("Interface", &*it.name, &it.unsupported)),
                );
            }
        }
        rows.into_iter()
            .flat_map(|(table, name, texts)| texts.iter().map(move |it| (table, name, &**it)))
    }

    /// The same as [`Self::read`], but the ports that `cache` has seen as they are now are not read again.
    pub fn read_with(db: &Database, cache: &mut PortCache) -> Self {
        let Some(root) = crate::root(db) else { return Self::default() };
        let mut row = Reader::new(db, root);
        let count = |text: &str| value::number(text, 0, u32::MAX);
        let stats_millis = row.other("stats-update-interval", count).unwrap_or_default();
        Self {
            uuid: Some(root.uuid()),
            next_cfg: row.number("next_cfg").unwrap_or_default(),
            flow_restore_wait: row.other_flag("flow-restore-wait"),
            pmd_cpus: row.other("pmd-cpu-mask", value::cpu_mask).unwrap_or_default(),
            // OVS 3.1 has the second name.
            pmd_sleep_max: (row.other("pmd-sleep-max", SleepLimits::parse))
                .or(row.other("pmd-maxsleep", SleepLimits::parse))
                .unwrap_or_default(),
            pmd_rxq_isolate: row.other_unless_false("pmd-rxq-isolate"),
            vhost_sock_dir: row.other("vhost-sock-dir", value::subfolder).unwrap_or_default(),
            vlan_limit: match row.other("vlan-limit", count) {
                None | Some(1) => Self::default().vlan_limit,
                Some(_) => MAX_VLAN_HEADERS,
            },
            flow_limit: row.other("flow-limit", count).map(|limit| limit as usize),
            stats_update_interval: Duration::from_millis(stats_millis.into())
                .max(STATS_UPDATE_INTERVAL),
            bundle_idle_timeout: row
                .other("bundle-idle-timeout", count)
                .filter(|&seconds| seconds > 0)
                .map_or(BUNDLE_IDLE_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
            kernel_conntrack_mirror: row.other_unless_false("kernel-conntrack-mirror"),
            kernel_conntrack_mirror_all: row.other_flag("kernel-conntrack-mirror-all"),
            shortcut: row.other_unless_false("shortcut"),
            zone_limits: row.other("ct-zone-limits", value::zone_limits).unwrap_or_default(),
            managers: row.children("manager_options").map(|it| Manager::read(db, it)).collect(),
            ssl: row.children("ssl").next().map(|it| Ssl::read(db, it)),
            bridges: read_bridges(db, &mut row, cache),
            datapaths: row.children("datapaths").map(|it| Datapath::read(db, it)).collect(),
            unsupported: row.finish(),
        }
    }
}

fn read_bridges(db: &Database, root: &mut Reader, cache: &mut PortCache) -> Vec<Bridge> {
    let mut claimed = Claimed::default();
    let mut bridges = Vec::new();
    for row in claimed.take(root, "bridges") {
        match value::check_bridge_name(row.name()) {
            Ok(()) => bridges.push(Bridge::read(db, row, &mut claimed, cache)),
            Err(fault) => root.report(fault),
        }
    }
    cache.retain(&claimed);
    bridges
}

/// The schema lets two bridges share a port, or two ports an interface. The first by name gets it.
#[derive(Default)]
struct Claimed(HashSet<Uuid>);

impl Claimed {
    /// The rows in `column` that no other parent has, in order of name.
    fn take<'a>(&mut self, parent: &mut Reader<'a>, column: &'static str) -> Vec<&'a Row> {
        let (mut free, taken): (Vec<_>, _) =
            parent.children(column).partition(|row| self.0.insert(row.uuid()));
        for row in taken {
            parent.report(format!(
                "{} is left out of {column}: it is in use elsewhere",
                row.get("name")
            ));
        }
        free.sort_by_cached_key(|row| row.name());
        free
    }
}
