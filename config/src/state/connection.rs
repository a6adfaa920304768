//! Controllers, managers, and the files that secure their connections.

use std::path::PathBuf;
use std::time::Duration;

use vswitch_ovsdb::{Database, Row, Uuid};

use super::Reader;
use crate::keyword::ControllerType;

const PROBE_MILLIS: u32 = 5000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub uuid: Uuid,
    /// As written, such as `tcp:192.0.2.1:6653` or `ptcp:6653`.
    pub target: String,
    /// By default a target that listens is a service, and one that connects is primary.
    pub kind: ControllerType,
    pub max_backoff: Duration,
    /// `None` turns probes off.
    pub inactivity_probe: Option<Duration>,
    pub enable_async_messages: bool,
    pub packet_in_limit: Option<RateLimit>,
    pub unsupported: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub per_second: u32,
    pub burst: u32,
}

impl Controller {
    pub(super) fn read(db: &Database, controller: &Row) -> Self {
        let mut row = Reader::new(db, controller);
        let target = row.text("target");
        let listens = target.starts_with('p');
        let default_kind = if listens { ControllerType::Service } else { ControllerType::Primary };
        let burst = row.number("controller_burst_limit");
        let limit =
            |per_second: u32| RateLimit { per_second, burst: burst.unwrap_or(per_second / 4) };
        Self {
            uuid: controller.uuid(),
            target,
            kind: row.keyword("type").unwrap_or(default_kind),
            max_backoff: max_backoff(&mut row),
            inactivity_probe: inactivity_probe(&mut row, PROBE_MILLIS),
            enable_async_messages: row.get("enable_async_messages").as_bool().unwrap_or(true),
            packet_in_limit: row.number("controller_rate_limit").map(limit),
            unsupported: row.finish(),
        }
    }
}

/// An OVSDB remote, in addition to `db.sock` in the run directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manager {
    pub uuid: Uuid,
    /// As written, such as `ptcp:6640:127.0.0.1`.
    pub target: String,
    pub max_backoff: Duration,
    /// `None` turns probes off.
    pub inactivity_probe: Option<Duration>,
    pub unsupported: Vec<String>,
}

impl Manager {
    pub(super) fn read(db: &Database, manager: &Row) -> Self {
        let mut row = Reader::new(db, manager);
        let target = row.text("target");
        // The kernel knows when the peer of a Unix socket is gone.
        let is_local = target.trim_start_matches('p').starts_with("unix:");
        let probe = inactivity_probe(&mut row, if is_local { 0 } else { PROBE_MILLIS });
        Self {
            uuid: manager.uuid(),
            target,
            max_backoff: max_backoff(&mut row),
            inactivity_probe: probe.map(|probe| probe.max(Duration::from_secs(1))),
            unsupported: row.finish(),
        }
    }
}

fn max_backoff(row: &mut Reader) -> Duration {
    Duration::from_millis(row.number::<u32>("max_backoff").unwrap_or(8000).into())
}

fn inactivity_probe(row: &mut Reader, default_millis: u32) -> Option<Duration> {
    let millis = row.number("inactivity_probe").unwrap_or(default_millis);
    (millis > 0).then(|| Duration::from_millis(millis.into()))
}

/// The PEM files for every `ssl:` and `pssl:` target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ssl {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_cert: PathBuf,
    pub unsupported: Vec<String>,
}

impl Ssl {
    pub(super) fn read(db: &Database, ssl: &Row) -> Self {
        let mut row = Reader::new(db, ssl);
        let ca_cert = row.text("ca_cert");
        if ca_cert == "none" {
            row.report("ca_cert=none is not supported: peers are always verified".to_owned());
        }
        Self {
            private_key: row.text("private_key").into(),
            certificate: row.text("certificate").into(),
            ca_cert: ca_cert.into(),
            unsupported: row.finish(),
        }
    }
}
