//! Starting a switch with all that the other had, so that no packet meets a bridge without its flows.
//!
//! It starts with `flow-restore-wait`, which holds the packets back. Open vSwitch deletes the flows of
//! a bridge with controllers when that ends, so those are loaded again. The controllers must not begin
//! before that, and so have targets that lead nowhere until the end.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use vswitch_config::{Plan, root};
use vswitch_ovsdb::{Database, Datum, Row, Server, Transaction};

use super::inventory::{Inventory, ofport, snapshot};
use super::obstacles::lost_interfaces;
use super::service::{FOLDER, PATIENCE, Service};
use crate::ofctl::Context;
use crate::vsctl::{Waiting, commit};

const HOLD: &str = "flow-restore-wait";
/// In milliseconds. A bridge gives its controllers up after three of these, and may then fail open.
const LONG_PROBE: i64 = 3_600_000;

/// A port or an address that cannot be had goes to `weigh`, which decides whether to go on.
pub fn set_up(
    service: Service,
    inventory: &Inventory,
    context: &Context,
    mut weigh: impl FnMut(anyhow::Error) -> Result<()>,
) -> Result<()> {
    let path = service.database();
    write_database(service, inventory)
        .with_context(|| format!("cannot write {}", path.display()))?;
    service.forget(context)?;
    service.start()?;
    // Any change has the switch say that it has made its bridges.
    change(context, |db, transaction| {
        root(db).into_iter().for_each(|root| transaction.mutate(root, "next_cfg", "+=", 1));
    })?;
    change(context, |db, transaction| keep_identities(&inventory.db, db, transaction))?;
    check_interfaces(service, inventory, &snapshot(context)?).or_else(&mut weigh)?;
    inventory.pipelines.iter().try_for_each(|pipeline| pipeline.load(context))?;
    inventory.addressing.restore().or_else(&mut weigh)?;

    change(context, |db, transaction| {
        root(db)
            .into_iter()
            .for_each(|root| transaction.mutate(root, "other_config", "delete", HOLD));
    })?;
    for pipeline in &inventory.pipelines {
        if pipeline.is_lost(context)? {
            pipeline.load(context)?;
        }
    }
    change(context, |db, transaction| {
        for (old, parked) in counterparts(&inventory.db, db, "Controller") {
            transaction
                .update(parked, ["target", "inactivity_probe"].map(|it| (it, old.get(it).clone())));
        }
    })
}

fn change(context: &Context, compose: impl Fn(&Database, &mut Transaction)) -> Result<()> {
    let waiting = Waiting { for_switch: true, timeout: Some(PATIENCE) };
    let plan = |db: &Database| {
        let mut plan = Plan::default();
        compose(db, &mut plan.transaction);
        Ok(plan)
    };
    commit(&context.rundir, waiting, plan).map(drop)
}

fn counterparts<'a>(
    old: &'a Database,
    new: &'a Database,
    table: &'a str,
) -> impl Iterator<Item = (&'a Row, &'a Row)> {
    old.rows(table).filter_map(move |row| Some((row, new.row(table, row.uuid())?)))
}

/// The file that was there is kept beside the other copies.
fn write_database(service: Service, inventory: &Inventory) -> Result<()> {
    let (path, draft) = (service.database(), service.database().with_added_extension("moving"));
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.parent().expect("it is in a folder"))?;
    fs::write(&draft, &inventory.file)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o640))?;
    let mut server = Server::open(&draft, inventory.db.schema().clone())?;
    let (db, mut transaction) = (server.database(), Transaction::default());
    let root = root(db).context("it has no root row")?;
    transaction.mutate(root, "other_config", "delete", HOLD);
    transaction.mutate(root, "other_config", "insert", Datum::map([(HOLD, "true")]));
    let listens = |row: &&Row| row.get("target").as_str().is_some_and(|it| it.starts_with('p'));
    for controller in db.rows("Controller").filter(|it| !listens(it)) {
        let nowhere = format!("unix:moving-{}", controller.uuid());
        transaction.update(
            controller,
            [("target", nowhere.into()), ("inactivity_probe", LONG_PROBE.into())],
        );
    }
    server.transact(&transaction, Instant::now())?;
    if path.exists() {
        fs::copy(path, format!("{FOLDER}/replaced-{}.db", service.unit()))?;
    }
    Ok(fs::rename(draft, path)?)
}

/// Neighbours know a bridge by its address, and controllers by its datapath id. Each switch has its
/// own way to choose them for a bridge without a NIC.
fn keep_identities(old: &Database, new: &Database, transaction: &mut Transaction) {
    for (was, is) in counterparts(old, new, "Bridge") {
        let mac = |db: &Database| {
            db.find("Interface", "name", was.name()).map(|it| it.get("mac_in_use").clone())
        };
        let pairs = [
            ("hwaddr", mac(old), mac(new)),
            (
                "datapath-id",
                Some(was.get("datapath_id").clone()),
                Some(is.get("datapath_id").clone()),
            ),
        ];
        let changed = pairs.iter().filter(|(_, old, new)| old != new);
        let kept =
            Datum::map(changed.filter_map(|(key, old, _)| Some((*key, old.as_ref()?.as_str()?))));
        if !kept.is_empty() {
            transaction.mutate(is, "other_config", "insert", kept);
        }
    }
}

/// The flows know ports by their numbers.
fn check_interfaces(service: Service, inventory: &Inventory, db: &Database) -> Result<()> {
    let accepted = lost_interfaces(inventory, service);
    for (old, new) in counterparts(&inventory.db, db, "Interface") {
        let (name, Some(number)) = (old.name(), ofport(old)) else { continue };
        match ofport(new) {
            Some(now) => ensure!(now == number, "{name} has become port {now}, and was {number}"),
            None if accepted.iter().any(|lost| lost.0 == name) => {}
            None => {
                bail!("{}", new.get("error").as_str().unwrap_or(&format!("{name} did not open")))
            }
        }
    }
    Ok(())
}
