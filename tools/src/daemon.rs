//! Reaching the daemon, and the commands of its control socket.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use vswitch_config::RunDir;
use vswitch_ovsdb::{Client, ClientError};
use vswitch_report::{Remark, command};

use crate::output::printable;

/// Runs an `ovs-appctl` command and prints its answer.
pub fn call(
    rundir: &RunDir,
    command: &str,
    arguments: impl IntoIterator<Item = String>,
    out: &mut impl Write,
) -> Result<()> {
    let answer = control(rundir)?.call(command, arguments.into_iter().map(Into::into).collect())?;
    Ok(write!(out, "{}", printable(answer.as_str().unwrap_or_default()))?)
}

/// Runs one of the commands that answer in JSON.
pub fn ask<T: DeserializeOwned>(
    daemon: &mut Client,
    name: &str,
    argument: Option<String>,
) -> Result<T> {
    let answer = daemon.call(name, argument.into_iter().map(Into::into).collect())?;
    serde_json::from_str(answer.as_str().unwrap_or_default())
        .context("cannot read the switch's answer; is vswitchd of another version?")
}

/// None, if the database is served by another switch.
pub fn remarks(rundir: &RunDir) -> Vec<Remark> {
    control(rundir).and_then(|mut it| ask(&mut it, command::REMARKS, None)).unwrap_or_default()
}

/// Connects to the socket that takes `ovs-appctl`'s commands.
pub fn control(rundir: &RunDir) -> Result<Client> {
    connect(&control_socket(rundir)?)
}

pub fn control_socket(rundir: &RunDir) -> Result<PathBuf> {
    let pid_file = rundir.vswitchd_pid_file();
    let pid = fs::read_to_string(&pid_file).map_err(|error| unreachable(&pid_file, error))?;
    let pid = pid.trim().parse().with_context(|| format!("{} holds no pid", pid_file.display()))?;
    Ok(rundir.control_socket(pid))
}

/// Connects to the database.
pub fn database(rundir: &RunDir) -> Result<Client> {
    connect(&rundir.db_socket())
}

fn connect(socket: &Path) -> Result<Client> {
    Client::connect(socket).map_err(|error| match error {
        ClientError::Connect { path, cause } => unreachable(&path, cause),
        other => other.into(),
    })
}

/// Explains why one of the daemon's sockets or files could not be opened, and what to do.
pub fn unreachable(path: &Path, error: io::Error) -> anyhow::Error {
    let path = path.display();
    match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("no permission to use {path}; run as root, or as a user who may write to it")
        }
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
            "the switch is not running: nothing answers at {path}; start vswitchd, or name its \
             run directory with --rundir"
        ),
        _ => anyhow!("cannot open {path}: {error}"),
    }
}
