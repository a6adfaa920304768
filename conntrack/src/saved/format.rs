//! Connections in the saved state.
//!
//! These records are the file's format, in Postcard's encoding. Released files hold them, so no
//! field or variant may be added, removed, retyped or moved: that takes a new version.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub max_connections: u32,
    pub default_zone_limit: u32,
    pub zone_limits: Vec<(u16, u32)>,
    pub check_sequence: bool,
}

/// Pairs hold the original direction and then the reply's.
#[derive(Serialize, Deserialize)]
pub struct Connection {
    pub zone: u16,
    pub protocol: u8,
    pub ends: [Ends; 2],
    pub nat: Option<Side>,
    pub replied: bool,
    pub mark: u32,
    pub label: u128,
    /// Milliseconds on the switch's clock.
    pub expires: u64,
    pub tcp: Option<Tcp>,
    pub role: Option<Role>,
}

/// An ICMP query has its id as its source port, and its type and code as its destination port.
#[derive(Serialize, Deserialize)]
pub struct Ends {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub src_port: u16,
    pub dst_port: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Serialize, Deserialize)]
pub struct Tcp {
    /// From 0: closed, SYN sent, established, closing, FIN acknowledged, reset.
    pub states: [u8; 2],
    pub window_scales: [Option<u8>; 2],
    /// If a SYN was sent into the open connection, whether in the reply direction.
    pub stray_syn: Option<bool>,
    pub windows: Option<[Window; 2]>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    pub end: u32,
    pub limit: u32,
    pub largest: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// FTP's control connection if it is TCP, and TFTP's if it is UDP.
    Control {
        expectation: Option<Expectation>,
        streams: [Stream; 2],
    },
    Related {
        parent: Ends,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Expectation {
    pub first_packet: Ends,
    pub translated: Ends,
    pub expires: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stream {
    pub end: Option<u32>,
    pub is_mid_line: bool,
    pub shift: u32,
    pub edits: Vec<Edit>,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub start: u32,
    pub old_len: u16,
    pub text: String,
}
