//! What an operator sets of a BFD session, and reads back.

use std::net::Ipv4Addr;
use std::time::Duration;

use vswitch_packet::Mac;

/// The defaults are OVS's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    pub min_tx: Duration,
    pub min_rx: Duration,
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
}
