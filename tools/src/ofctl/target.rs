//! Finding a switch's OpenFlow socket.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use vswitch_config::RunDir;
use vswitch_openflow::text::Span;

use crate::daemon;
use crate::output::plain;

const DEFAULT_PORT: u16 = 6653;

/// The two halves of a stream, which different threads can use.
pub type StreamHalves = (Box<dyn Read + Send>, Box<dyn Write + Send>);

pub enum Target {
    Bridge(String, RunDir),
    Unix(PathBuf),
    Tcp(String),
}

impl Target {
    pub fn parse(name: &str, rundir: &RunDir) -> Result<Self> {
        Ok(match name.split_once(':') {
            Some(("unix", path)) => Self::Unix(rundir.path().join(path)),
            Some(("tcp", host)) if host.ends_with(']') || !host.contains(':') => {
                Self::Tcp(format!("{host}:{DEFAULT_PORT}"))
            }
            Some(("tcp", address)) => Self::Tcp(address.into()),
            Some(_) => bail!("{name} is not a bridge's name, unix:PATH or tcp:HOST[:PORT]"),
            None if name.is_empty() => bail!("a bridge's name may not be empty"),
            None if name.contains('/') => Self::Unix(name.into()),
            None => Self::Bridge(name.into(), rundir.clone()),
        })
    }

    pub fn connect(&self, patience: Option<Duration>) -> Result<StreamHalves> {
        let unix = match self {
            Self::Tcp(address) => {
                let context = || format!("cannot connect to tcp:{address}");
                let stream = TcpStream::connect(address).with_context(context)?;
                stream.set_nodelay(true)?;
                stream.set_read_timeout(patience)?;
                return Ok((Box::new(stream.try_clone()?), Box::new(stream)));
            }
            Self::Unix(path) => {
                UnixStream::connect(path).map_err(|e| daemon::unreachable(path, e))?
            }
            Self::Bridge(name, rundir) => UnixStream::connect(rundir.mgmt_socket(name))
                .map_err(|error| missing_bridge(name, rundir, error))?,
        };
        unix.set_read_timeout(patience)?;
        unix.set_write_timeout(patience)?;
        Ok((Box::new(unix.try_clone()?), Box::new(unix)))
    }
}

fn missing_bridge(name: &str, rundir: &RunDir, error: io::Error) -> anyhow::Error {
    if error.kind() == ErrorKind::NotFound && UnixStream::connect(rundir.db_socket()).is_ok() {
        let files = fs::read_dir(rundir.path()).into_iter().flatten().flatten();
        let bridge =
            |file: DirEntry| Some(file.file_name().to_str()?.strip_suffix(".mgmt")?.to_owned());
        let hint = Span::from(name).hint(files.filter_map(bridge).collect::<BTreeSet<_>>());
        let advice = if hint.is_empty() { "; `vswitchctl show` lists the bridges" } else { &hint };
        return anyhow!("there is no bridge {}{advice}", plain(name));
    }
    daemon::unreachable(&rundir.mgmt_socket(name), error)
}
