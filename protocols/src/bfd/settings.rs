//! What an operator sets of a BFD session, and reads back.

use std::net::Ipv4Addr;
use std::time::Duration;

use vswitch_packet::{Mac, Time};

/// The defaults are OVS's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    pub min_tx: Duration,
    pub min_rx: Duration,
    /// What takes the place of a shorter `min_rx` while the link carries nothing else.
    pub idle_min_rx: Option<Duration>,
    /// Any packet that comes in shows that the link forwards, for as long as the peer is heard now and then.
    pub trusts_traffic: bool,
    /// Whether a tunnel marks its packets as control packets.
    pub is_oam: bool,
    pub multiplier: u8,
    /// Tell the peer that what lies beyond this end is down.
    pub path_down: bool,
    /// Take only packets whose tunnel key is zero.
    pub check_tunnel_key: bool,
    /// `None` is the interface's own.
    pub source_mac: Option<Mac>,
    pub destination_mac: Mac,
    /// Take only packets that are sent to this address.
    pub expected_mac: Option<Mac>,
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            min_tx: Duration::from_millis(100),
            min_rx: Duration::from_secs(1),
            idle_min_rx: None,
            trusts_traffic: false,
            is_oam: false,
            multiplier: 3,
            path_down: false,
            check_tunnel_key: false,
            source_mac: None,
            destination_mac: Mac([0x00, 0x23, 0x20, 0, 0, 1]),
            expected_mac: None,
            source: Ipv4Addr::new(169, 254, 1, 1),
            destination: Ipv4Addr::new(169, 254, 1, 0),
        }
    }
}

/// Named and worded as in `Interface.bfd_status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub spec: Spec,
    pub forwarding: bool,
    pub state: &'static str,
    pub diagnostic: &'static str,
    pub remote_state: &'static str,
    pub remote_diagnostic: &'static str,
    pub flap_count: u64,
    pub details: Details,
}

/// What only `bfd/show` tells. A change to it is no news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub tx_interval: Duration,
    pub rx_interval: Duration,
    pub detection: Option<Time>,
    pub next_tx: Option<Time>,
    pub last_tx: Option<Time>,
    pub local: End,
    pub remote: End,
}

/// What one end says in its packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub flags: u8,
    pub discriminator: u32,
    pub min_tx: Duration,
    pub min_rx: Duration,
    pub multiplier: u8,
}

impl End {
    pub fn flag_names(&self) -> impl Iterator<Item = &'static str> {
        let names = [(0x02, "demand"), (0x08, "ctl"), (0x10, "final"), (0x20, "poll")];
        names.into_iter().filter(|(bit, _)| self.flags & bit != 0).map(|(_, name)| name)
    }
}
