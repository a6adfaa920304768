//! How a port uses its interfaces together: its bond settings, and LACP.

use std::time::Duration;

use super::Reader;
use crate::keyword::{BondMode, LacpMode, LacpTime};
use crate::value::{self, Mac};

const REBALANCE_MILLIS: u32 = 10_000;
const MIN_REBALANCE_MILLIS: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bond {
    pub mode: BondMode,
    /// The member that is active whenever it is enabled.
    pub primary: Option<String>,
    pub hash_basis: u32,
    pub rebalance_interval: Option<Duration>,
    pub all_members_active: bool,
    pub up_delay: Duration,
    pub down_delay: Duration,
    /// A port with one interface may have this too.
    pub lacp: Option<Lacp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lacp {
    pub is_active: bool,
    pub is_fast: bool,
    pub falls_back: bool,
    /// By default the bridge's address.
    pub system_id: Option<Mac>,
    pub system_priority: u16,
}

/// An interface's part in LACP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LacpMember {
    /// By default its OpenFlow port.
    pub port_id: Option<u16>,
    pub priority: Option<u16>,
    pub key: Option<u16>,
}

impl Default for Bond {
    fn default() -> Self {
        Self {
            mode: BondMode::ActiveBackup,
            primary: None,
            hash_basis: 0,
            rebalance_interval: Some(Duration::from_millis(REBALANCE_MILLIS.into())),
            all_members_active: false,
            up_delay: Duration::ZERO,
            down_delay: Duration::ZERO,
            lacp: None,
        }
    }
}

impl Bond {
    pub(super) fn read(row: &mut Reader, members: &[&str]) -> Self {
        let millis = |millis: u32| Duration::from_millis(millis.into());
        let rebalance = row.other_number("bond-rebalance-interval", 0..=u32::MAX);
        let bond = Self {
            mode: row.keyword("bond_mode").unwrap_or(BondMode::ActiveBackup),
            primary: row.other_text("bond-primary"),
            hash_basis: row.other_number("bond-hash-basis", 0..=u32::MAX).unwrap_or(0),
            rebalance_interval: Some(rebalance.unwrap_or(REBALANCE_MILLIS))
                .filter(|&interval| interval > 0)
                .map(|interval| millis(interval.max(MIN_REBALANCE_MILLIS))),
            all_members_active: row.other_flag("all-members-active"),
            up_delay: millis(row.number("bond_updelay").unwrap_or(0)),
            down_delay: millis(row.number("bond_downdelay").unwrap_or(0)),
            lacp: Lacp::read(row, members.len() > 1),
        };
        if let Some(primary) = bond.primary.as_deref().filter(|name| !members.contains(name)) {
            row.report(format!("other_config:bond-primary={primary:?} names no member"));
        }
        if bond.mode == BondMode::BalanceTcp && bond.lacp.is_none() && members.len() > 1 {
            row.report("bond_mode=balance-tcp needs lacp, so the bond is active-backup".to_owned());
        }
        bond
    }
}

impl Lacp {
    fn read(row: &mut Reader, is_bond: bool) -> Option<Self> {
        let mode = row.keyword("lacp").unwrap_or(LacpMode::Off);
        let priority = row.other_number("lacp-system-priority", 1..=u16::MAX);
        let lacp = Self {
            is_active: mode == LacpMode::Active,
            is_fast: row.other("lacp-time", str::parse) == Some(LacpTime::Fast),
            falls_back: row.other_flag("lacp-fallback-ab"),
            system_id: row.other("lacp-system-id", value::system_id),
            // As in OVS, the end that has a bond decides, rather than one with a single link.
            system_priority: priority.unwrap_or(u16::MAX - u16::from(is_bond)),
        };
        (mode != LacpMode::Off).then_some(lacp)
    }
}

impl LacpMember {
    pub(super) fn read(row: &mut Reader) -> Self {
        let mut number = |key| row.other_number(key, 1..=u16::MAX);
        Self {
            port_id: number("lacp-port-id"),
            priority: number("lacp-port-priority"),
            key: number("lacp-aggregation-key"),
        }
    }
}
