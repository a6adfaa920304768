//! STP and RSTP. OVS gives each its own keys, on bridges and on ports.

use std::time::Duration;

use super::Reader;
use crate::value::{self, Mac};

const PRIORITY: u16 = 0x8000;
const PORT_PRIORITY: u8 = 0x80;
const HELLO_SECS: u64 = 2;
const MAX_AGE_SECS: u64 = 20;
const FORWARD_DELAY_SECS: u64 = 15;
const HOLD_COUNT: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanningTree {
    pub is_rapid: bool,
    /// Whether RSTP sends only the frames of STP.
    pub speaks_stp: bool,
    /// By default the bridge's address.
    pub address: Option<Mac>,
    pub priority: u16,
    pub hello: Duration,
    pub max_age: Duration,
    pub forward_delay: Duration,
    pub hold_count: u8,
}

/// A port's part in one of the two protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreePort {
    /// Without this it forwards always, and the protocol knows nothing of it.
    pub takes_part: bool,
    /// Without this it counts as a port that has no link.
    pub is_up: bool,
    pub number: Option<u16>,
    pub priority: u8,
    /// By default it follows from the link's speed.
    pub cost: Option<u32>,
    pub is_edge: bool,
    pub may_become_edge: bool,
    pub checks_protocol: bool,
}

impl SpanningTree {
    pub(super) fn read(row: &mut Reader) -> Option<Self> {
        let (stp, rstp) = (Self::read_stp(row), Self::read_rstp(row));
        let tree = match (row.flag("stp_enable"), row.flag("rstp_enable")) {
            (false, false) => return None,
            (true, false) => stp,
            (false, true) => rstp,
            (true, true) => {
                row.report("stp_enable and rstp_enable are both set, so it runs RSTP".to_owned());
                rstp
            }
        };
        // The standard's bounds, without which a port could forward before old news has died out.
        let second = Duration::from_secs(1);
        let max_age = tree.max_age.max(2 * (tree.hello + second));
        let forward_delay =
            tree.forward_delay.max(Duration::from_secs(max_age.as_secs().div_ceil(2) + 1));
        if (max_age, forward_delay) != (tree.max_age, tree.forward_delay) {
            row.report(format!(
                "the spanning tree's times do not fit together, so the maximum age is {max_age:?} \
                 and the forward delay {forward_delay:?}"
            ));
        }
        Some(Self { max_age, forward_delay, ..tree })
    }

    pub fn name(&self) -> &'static str {
        if self.is_rapid { "rstp" } else { "stp" }
    }

    pub fn max_port_number(&self) -> u16 {
        if self.is_rapid { 0xfff } else { 0xff }
    }

    fn read_stp(row: &mut Reader) -> Self {
        Self {
            is_rapid: false,
            speaks_stp: true,
            address: row.other("stp-system-id", value::system_id),
            priority: row.other_number("stp-priority", 0..=u16::MAX).unwrap_or(PRIORITY),
            hello: row.other_seconds("stp-hello-time", 1..=10, HELLO_SECS),
            max_age: row.other_seconds("stp-max-age", 6..=40, MAX_AGE_SECS),
            forward_delay: row.other_seconds("stp-forward-delay", 4..=30, FORWARD_DELAY_SECS),
            hold_count: HOLD_COUNT,
        }
    }

    fn read_rstp(row: &mut Reader) -> Self {
        let priority = row.other_number("rstp-priority", 0..=0xf000).unwrap_or(PRIORITY);
        Self {
            is_rapid: true,
            speaks_stp: row.other_number("rstp-force-protocol-version", 0..=2) == Some(0),
            address: row.other("rstp-address", value::system_id),
            priority: priority & 0xf000,
            hello: Duration::from_secs(HELLO_SECS),
            max_age: row.other_seconds("rstp-max-age", 6..=40, MAX_AGE_SECS),
            forward_delay: row.other_seconds("rstp-forward-delay", 4..=30, FORWARD_DELAY_SECS),
            hold_count: row.other_number("rstp-transmit-hold-count", 1..=10).unwrap_or(HOLD_COUNT),
        }
    }
}

impl Default for TreePort {
    fn default() -> Self {
        Self {
            takes_part: true,
            is_up: true,
            number: None,
            priority: PORT_PRIORITY,
            cost: None,
            is_edge: false,
            may_become_edge: false,
            checks_protocol: false,
        }
    }
}

impl TreePort {
    pub(super) fn read_stp(row: &mut Reader) -> Self {
        Self {
            takes_part: row.other_unless_false("stp-enable"),
            number: row.other_number("stp-port-num", 1..=0xff),
            priority: row.other_number("stp-port-priority", 0..=u8::MAX).unwrap_or(PORT_PRIORITY),
            cost: row.other_number("stp-path-cost", 0..=0xffff),
            ..Self::default()
        }
    }

    pub(super) fn read_rstp(row: &mut Reader) -> Self {
        let priority = row.other_number("rstp-port-priority", 0..=0xf0).unwrap_or(PORT_PRIORITY);
        Self {
            takes_part: row.other_unless_false("rstp-enable"),
            is_up: row.other_unless_false("rstp-admin-port-state"),
            number: row.other_number("rstp-port-num", 1..=0xfff),
            priority: priority & 0xf0,
            cost: row.other_number("rstp-path-cost", 1..=200_000_000),
            is_edge: row.other_flag("rstp-port-admin-edge"),
            may_become_edge: row.other_unless_false("rstp-port-auto-edge"),
            checks_protocol: row.other_flag("rstp-port-mcheck"),
        }
    }
}
