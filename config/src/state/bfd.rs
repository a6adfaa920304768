//! An interface's `bfd` column.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::Reader;
use crate::value::{self, Mac};

const COLUMN: &str = "bfd";

/// `None` leaves a setting to the protocol's default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfd {
    pub min_tx: Option<Duration>,
    pub min_rx: Option<Duration>,
    pub decay_min_rx: Option<Duration>,
    pub forwarding_if_rx: bool,
    pub oam: bool,
    pub mult: Option<u8>,
    pub cpath_down: bool,
    pub check_tnl_key: bool,
    pub local_src_mac: Option<Mac>,
    pub local_dst_mac: Option<Mac>,
    pub remote_dst_mac: Option<Mac>,
    pub src_ip: Option<Ipv4Addr>,
    pub dst_ip: Option<Ipv4Addr>,
}

impl Bfd {
    /// `None` unless it is enabled.
    pub(super) fn read(row: &mut Reader) -> Option<Self> {
        // A control packet carries its intervals as 32 bits of microseconds.
        let millis = |text: &str, least| {
            value::number(text, least, u64::from(u32::MAX) / 1000).map(Duration::from_millis)
        };
        let interval = |text: &str| millis(text, 1);
        let ip = |text: &str| text.parse().map_err(|_| "expected an IPv4 address".to_owned());
        let bfd = Self {
            min_tx: row.key(COLUMN, "min_tx", interval),
            min_rx: row.key(COLUMN, "min_rx", interval),
            decay_min_rx: row
                .key(COLUMN, "decay_min_rx", |text| millis(text, 0))
                .filter(|it| !it.is_zero()),
            forwarding_if_rx: row.key_flag(COLUMN, "forwarding_if_rx"),
            oam: row.key_flag(COLUMN, "oam"),
            mult: row.key(COLUMN, "mult", |text| value::number(text, 1, u8::MAX)),
            cpath_down: row.key_flag(COLUMN, "cpath_down"),
            check_tnl_key: row.key_flag(COLUMN, "check_tnl_key"),
            local_src_mac: row.key(COLUMN, "bfd_local_src_mac", value::mac),
            local_dst_mac: row.key(COLUMN, "bfd_local_dst_mac", value::any_mac),
            remote_dst_mac: row.key(COLUMN, "bfd_remote_dst_mac", value::any_mac),
            src_ip: row.key(COLUMN, "bfd_src_ip", ip),
            dst_ip: row.key(COLUMN, "bfd_dst_ip", ip),
        };
        row.key_flag(COLUMN, "enable").then_some(bfd)
    }
}
