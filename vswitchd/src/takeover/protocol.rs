//! What the two processes of a take-over say to each other.
//!
//! ```text
//! successor                    running daemon
//! Hello                   ->
//!                         <-   Result<Offer>, and its descriptors
//! Request::Copy           ->
//!                         <-   pieces of state, of which the last is empty
//! Request::Changes        ->   (a few times)
//!                         <-   Changes
//! Request::Hold           ->   acknowledges nothing more
//!                         <-   Changes
//! Request::Pause          ->   stops reading
//!                         <-   Changes, Paused
//! Request::Go             ->
//!                         <-   Go; pieces of state again, for their counters; exits
//! ```
//!
//! Each message is a length of four bytes and a record in Postcard's encoding.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vswitch_config::RunDir;
use vswitch_dataplane::Positions;
use vswitch_dataplane::shortcut::Loan;
use vswitch_ofproto::SavedLinks;

/// Changes with any message but [`Hello`] and a refusal.
pub const VERSION: u32 = 1;

pub fn socket_path(dir: &RunDir) -> PathBuf {
    dir.path().join("vswitch.sock")
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub versions: [u32; 2],
    pub network_namespace: u64,
}

impl Hello {
    pub fn own() -> io::Result<Self> {
        let network_namespace = std::fs::metadata("/proc/thread-self/ns/net")?.ino();
        Ok(Self { versions: [VERSION, vswitch_netdev::IO_VERSION], network_namespace })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub pid: u32,
    /// Whose each descriptor is, and its name there.
    pub descriptors: Vec<(Holder, String)>,
    pub loan: Option<Loan>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Holder {
    Database,
    Listeners,
    Shortcut,
    Port(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Copy,
    Changes,
    Hold,
    Pause,
    Go,
    /// With the reason in the successor's own log.
    GiveUp,
}

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub sections: Vec<u8>,
    pub connections: Vec<u8>,
    pub links: SavedLinks,
}

#[derive(Serialize, Deserialize)]
pub struct Paused {
    pub since: SystemTime,
    pub positions: Positions,
}

#[derive(Serialize, Deserialize)]
pub struct Go;

pub struct Channel(pub UnixStream);

impl Channel {
    /// The process at the other end, if it is root's or of our own user.
    pub fn trusted_peer(&self) -> Result<i32> {
        let peer = getsockopt(&self.0, PeerCredentials)?;
        let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid());
        is_trusted.then(|| peer.pid()).ok_or_else(|| anyhow!("it belongs to user {}", peer.uid()))
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_read_timeout(Some(timeout)).and(self.0.set_write_timeout(Some(timeout)))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 4])?;
        let len = u32::try_from(bytes.len() - 4)?;
        bytes[..4].copy_from_slice(&len.to_be_bytes());
        (&self.0).write_all(&bytes).map_err(explain)
    }

    pub fn receive<T: DeserializeOwned>(&self, max_len: usize) -> Result<T> {
        let mut len = [0; 4];
        (&self.0).read_exact(&mut len).map_err(explain)?;
        let len = u32::from_be_bytes(len) as usize;
        anyhow::ensure!(len <= max_len, "it has sent a message of {len} bytes");
        let mut bytes = vec![0; len];
        (&self.0).read_exact(&mut bytes).map_err(explain)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    use io::ErrorKind::*;
    match error.kind() {
        WouldBlock | TimedOut => anyhow!("it has not answered in time"),
        UnexpectedEof | BrokenPipe | ConnectionReset => anyhow!("it has closed the connection"),
        _ => error.into(),
    }
}
