//! A tracked connection.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Connection {
    pub zone: u16,
    /// The IP protocol's number.
    pub protocol: u8,
    pub original: Tuple,
    pub reply: Tuple,
    pub mark: u32,
    /// In hexadecimal, since it has 128 bits.
    pub label: String,
    pub timeout_seconds: u64,
    /// The state of the end that opened it, then of the other.
    pub tcp_states: Option<[String; 2]>,
    pub helper: Option<String>,
}

/// One direction of a connection, as its packets arrive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Tuple {
    Ports { src: IpAddr, dst: IpAddr, src_port: u16, dst_port: u16 },
    Icmp { src: IpAddr, dst: IpAddr, icmp_id: u16, icmp_type: u8, icmp_code: u8 },
}
