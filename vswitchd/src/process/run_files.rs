//! Taking possession of the run directory.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tokio::time::sleep;
use vswitch_config::RunDir;

use crate::net::listener;

/// Holds the run directory against other daemons, until it is dropped.
pub struct RunFiles {
    /// Absolute, and without links.
    pub dir: RunDir,
    pid_files: [PidFile; 2],
}

impl RunFiles {
    /// Changes nothing that is already there.
    pub fn lock(dir: &RunDir) -> Result<Self> {
        let made = fs::create_dir_all(dir.path()).with_context(|| unusable(dir));
        let dir = made.and_then(|()| resolve(dir))?;
        let pid_files =
            [PidFile::lock(dir.vswitchd_pid_file())?, PidFile::lock(dir.ovsdb_pid_file())?];
        Ok(Self { dir, pid_files })
    }

    /// Waits for a daemon that has been taken over to let go.
    pub async fn lock_after_exit(dir: &RunDir) -> Result<Self> {
        let lock = async |path: PathBuf| loop {
            match PidFile::lock(path.clone()) {
                Err(error) if error.is::<AlreadyRunning>() => sleep(Duration::from_millis(1)).await,
                locked => return locked,
            }
        };
        let pid_files = [lock(dir.vswitchd_pid_file()).await?, lock(dir.ovsdb_pid_file()).await?];
        Ok(Self { dir: dir.clone(), pid_files })
    }

    /// Tells clients where to find the daemon.
    pub fn write_pid(&self) -> Result<()> {
        self.pid_files.iter().try_for_each(|PidFile { file, path }| {
            let line = format!("{}\n", std::process::id());
            // One that another program left may be open to all, and so to their locks.
            let written = file
                .set_permissions(fs::Permissions::from_mode(0o600))
                .and_then(|()| file.set_len(0))
                .and_then(|()| (&*file).write_all(line.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))
        })
    }
}

/// Makes it absolute, and without links.
pub fn resolve(dir: &RunDir) -> Result<RunDir> {
    dir.path().canonicalize().map(RunDir::new).with_context(|| unusable(dir))
}

/// The control sockets of the two daemons that this one stands for.
pub fn control_sockets(dir: &RunDir) -> [PathBuf; 2] {
    let pid = std::process::id();
    [dir.control_socket(pid), dir.path().join(format!("ovsdb-server.{pid}.ctl"))]
}

/// Removes the sockets that a killed daemon left.
pub async fn clear_stale_sockets(dir: &RunDir) -> Result<()> {
    for entry in fs::read_dir(dir.path())? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "ctl" || it == "mgmt") {
            listener::remove_if_stale(&path).await?;
        }
    }
    Ok(())
}

fn unusable(dir: &RunDir) -> String {
    format!("cannot use {} as the run directory; see --rundir", dir.path().display())
}

#[derive(Debug, thiserror::Error)]
#[error("{}: already running as pid {pid}; stop it, replace it with --take-over, or use another --rundir", path.display())]
struct AlreadyRunning {
    path: PathBuf,
    pid: i32,
}

struct PidFile {
    file: File,
    path: PathBuf,
}

impl PidFile {
    /// The lock is the process's, not the descriptor's, because OVS's tools ask who holds it.
    fn lock(path: PathBuf) -> Result<Self> {
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
        let failed = || format!("cannot lock {}", path.display());
        loop {
            let file = File::options().write(true).create(true).truncate(false).open(&path);
            let file = file.with_context(failed)?;
            match fcntl(&file, FcntlArg::F_SETLK(&lock)) {
                Err(Errno::EAGAIN | Errno::EACCES) => {
                    fcntl(&file, FcntlArg::F_GETLK(&mut lock)).with_context(failed)?;
                    bail!(AlreadyRunning { path: path.clone(), pid: lock.l_pid });
                }
                locked => locked.with_context(failed)?,
            };
            // A daemon that was just leaving may have removed the file that is now locked.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { file, path });
            }
        }
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
