//! Changing the database beside other clients, and waiting for the switch to follow.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use vswitch_config::{DATABASE, Plan, RunDir, root};
use vswitch_ovsdb::{Client, ClientError, Database, Row, Transaction};
use vswitch_report::Remark;

use crate::daemon;

/// How long a command waits.
#[derive(Clone, Copy)]
pub struct Waiting {
    /// Until the switch has acted on the change, and not only until the database has it.
    pub for_switch: bool,
    pub timeout: Option<Duration>,
}

/// Commits what `compose` asks for, and returns the warnings that result. If the rows that it
/// relied on change before the commit, `compose` runs again on fresh ones.
pub fn commit(
    rundir: &RunDir,
    waiting: Waiting,
    mut compose: impl FnMut(&Database) -> Result<Plan>,
) -> Result<Vec<String>> {
    let mut client = daemon::database(rundir)?;
    client.set_deadline(waiting.timeout.map(|timeout| Instant::now() + timeout));
    loop {
        let before = client.snapshot(DATABASE)?;
        let Some(root) = root(&before) else {
            initialise(&mut client)?;
            continue;
        };
        let Plan { mut transaction, mut warnings } = compose(&before)?;
        if transaction.is_empty() {
            return Ok(warnings);
        }
        let remarks = waiting.for_switch.then(|| daemon::remarks(rundir));
        transaction.verify(root, &[]);
        transaction.mutate(root, "next_cfg", "+=", 1);
        transaction.select(root, &["next_cfg"]);
        let results = match client.transact(DATABASE, &transaction) {
            Err(ClientError::Database(error)) if error.is_timeout() => continue,
            other => other?,
        };
        if let Some(earlier) = remarks {
            let next_cfg = results.last().and_then(|it| it["rows"][0]["next_cfg"].as_i64());
            let after = await_switch(&mut client, next_cfg.context("the server sent no next_cfg")?)
                .context("the change is in the database, but the switch has not confirmed it")?;
            warnings.extend(new_errors(&before, &after).chain(new_warnings(&before, &after)));
            let remarks = daemon::remarks(rundir).into_iter().filter(Remark::is_warning);
            warnings.extend(remarks.filter(|it| !earlier.contains(it)).map(describe));
        }
        return Ok(warnings);
    }
}

/// A database that ovsdb-tool has just created has no root row.
fn initialise(client: &mut Client) -> Result<(), ClientError> {
    let mut transaction = Transaction::default();
    transaction.push(json!({
        "op": "wait", "timeout": 0, "table": DATABASE, "where": [], "until": "==", "rows": [],
    }));
    transaction.insert(DATABASE, []);
    match client.transact(DATABASE, &transaction) {
        Err(ClientError::Database(error)) if error.is_timeout() => Ok(()),
        other => other.map(drop),
    }
}

/// Returns the database as it is once the switch has reached `next_cfg`.
fn await_switch(client: &mut Client, next_cfg: i64) -> Result<Database, ClientError> {
    let mut transaction = Transaction::default();
    transaction.push(json!({
        "op": "wait", "table": DATABASE, "where": [["cur_cfg", ">=", next_cfg]],
        "columns": [], "until": "!=", "rows": [],
    }));
    client.transact(DATABASE, &transaction)?;
    client.snapshot(DATABASE)
}

fn describe(Remark { name, text, .. }: Remark) -> String {
    if name.is_empty() { text } else { format!("{name}: {text}") }
}

fn new_errors<'a>(before: &'a Database, after: &'a Database) -> impl Iterator<Item = String> + 'a {
    after.rows("Interface").filter_map(|interface| {
        let error = interface.get("error");
        let is_old =
            before.row("Interface", interface.uuid()).is_some_and(|it| it.get("error") == error);
        let (name, cause) = (interface.get("name"), error.as_str()?);
        (!is_old).then(|| format!("could not set up {name}: {cause}"))
    })
}

fn new_warnings<'a>(
    before: &'a Database,
    after: &'a Database,
) -> impl Iterator<Item = String> + 'a {
    let warning = |interface: &'a Row| interface.get("status").get("warning");
    after.rows("Interface").filter_map(move |interface| {
        let text = warning(interface)?;
        let is_old = before.row("Interface", interface.uuid()).and_then(warning) == Some(text);
        let (name, text) = (interface.get("name"), text);
        (!is_old).then(|| format!("{name}: {text}"))
    })
}
