//! What `ovs-ctl` records about the host in `external_ids`, where OVN and Neutron read it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use dns_lookup::{AddrInfoHints, LookupErrorKind};
use tracing::warn;
use vswitch_config::RunDir;
use vswitch_ovsdb::{Datum, Transaction};

use crate::serve::database::SharedDatabase;

/// At boot the name server may lie behind a bridge that has no address yet.
const LOOKUPS: u32 = 12;
const LOOKUP_INTERVAL: Duration = Duration::from_secs(5);

/// The host's name follows from another thread. `system_id` may be `random`.
pub fn record(database: &Arc<SharedDatabase>, system_id: &str, dir: &RunDir) -> Result<()> {
    match system_id {
        "random" => write(database, "system-id", &lasting_id()?, Existing::Keep)?,
        chosen => write(database, "system-id", chosen, Existing::Replace)?,
    }
    write(database, "rundir", &dir.path().to_string_lossy(), Existing::Replace)?;

    let root_ids = |db: &_| vswitch_config::root(db).map(|root| root.get("external_ids").clone());
    if root_ids(database.read().database()).is_some_and(|ids| ids.get("hostname").is_none()) {
        let database = Arc::downgrade(database);
        let record_name = move || match (full_name(), database.upgrade()) {
            (name, Some(database)) => write(&database, "hostname", &name?, Existing::Keep),
            (_, None) => Ok(()),
        };
        let work = move || record_name().unwrap_or_else(|error| warn!("{error:#}"));
        thread::Builder::new().name("hostname".into()).spawn(work)?;
    }
    Ok(())
}

#[derive(PartialEq)]
enum Existing {
    Keep,
    Replace,
}

fn write(database: &SharedDatabase, key: &str, value: &str, existing: Existing) -> Result<()> {
    let written = database.with(|server, now| {
        let mut transaction = Transaction::default();
        if let Some(root) = vswitch_config::root(server.database()) {
            if existing == Existing::Replace {
                transaction.mutate(root, "external_ids", "delete", key);
            }
            transaction.mutate(root, "external_ids", "insert", Datum::map([(key, value)]));
        }
        server.transact(&transaction, now)
    });
    written.map(drop).with_context(|| format!("cannot set external_ids:{key}"))
}

/// The id that OVS has had on this host, or else a new one.
fn lasting_id() -> Result<String> {
    let folder = env::var_os("OVS_SYSCONFDIR").map_or(PathBuf::from("/etc"), PathBuf::from);
    let path = folder.join("openvswitch/system-id.conf");
    let text = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(match encoding_rs::UTF_8.decode(&text).0.trim() {
        "" => vswitch_ovsdb::random_uuid().to_string(),
        id => id.to_owned(),
    })
}

/// What `hostname -f` prints, or the plain name if that fails.
fn full_name() -> Result<String> {
    let name = dns_lookup::get_hostname().context("cannot read the host's name")?;
    let hints = AddrInfoHints { flags: nix::libc::AI_CANONNAME, ..AddrInfoHints::default() };
    for _ in 0..LOOKUPS {
        match dns_lookup::getaddrinfo(Some(&name), None, Some(hints)) {
            Ok(found) => return Ok(found.flatten().find_map(|it| it.canonname).unwrap_or(name)),
            Err(error) if matches!(error.kind(), LookupErrorKind::Again) => {
                thread::sleep(LOOKUP_INTERVAL);
            }
            Err(_) => break,
        }
    }
    Ok(name)
}
