//! The run directory, where the daemon and its clients find each other.

use std::env;
use std::path::{Path, PathBuf};

/// The directory that holds the switch's sockets and pid files, under the names that OVS uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunDir(PathBuf);

impl RunDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The directory that the user chose, else `$OVS_RUNDIR`, else `/var/run/openvswitch`.
    pub fn resolve(chosen: Option<PathBuf>) -> Self {
        let from_env = || env::var_os("OVS_RUNDIR").filter(|dir| !dir.is_empty());
        Self(chosen.unwrap_or_else(|| from_env().unwrap_or("/var/run/openvswitch".into()).into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where the database is kept unless the user names a lasting path.
    pub fn db_file(&self) -> PathBuf {
        self.0.join("conf.db")
    }

    pub fn db_socket(&self) -> PathBuf {
        self.0.join("db.sock")
    }

    /// A bridge's OpenFlow socket.
    pub fn mgmt_socket(&self, bridge: &str) -> PathBuf {
        self.0.join(format!("{bridge}.mgmt"))
    }

    /// Where `ovs-ofctl snoop` connects.
    pub fn snoop_socket(&self, bridge: &str) -> PathBuf {
        self.0.join(format!("{bridge}.snoop"))
    }

    pub fn vswitchd_pid_file(&self) -> PathBuf {
        self.0.join("ovs-vswitchd.pid")
    }

    pub fn ovsdb_pid_file(&self) -> PathBuf {
        self.0.join("ovsdb-server.pid")
    }

    /// With [`Self::connections_file`], what the next daemon has after a crash.
    pub fn journal_file(&self) -> PathBuf {
        self.0.join("vswitch.journal")
    }

    pub fn connections_file(&self) -> PathBuf {
        self.0.join("vswitch.connections")
    }

    /// The appctl socket of the daemon whose process id is `pid`.
    pub fn control_socket(&self, pid: u32) -> PathBuf {
        self.0.join(format!("ovs-vswitchd.{pid}.ctl"))
    }
}
