//! Running commands as one transaction, in which each sees what the earlier ones have done.

use std::borrow::Cow;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use vswitch_config::{Plan, RunDir};
use vswitch_ovsdb::{Database, Transaction, Uuid, random_uuid};

use super::bridges::Bridge;
use super::columns::{self, Mutator};
use super::command::{Command, Items};
use super::commit::{Waiting, commit};
use super::edits::Edit;
use super::listing::Listing;
use super::query::{self, Query};
use super::settings::Draft;
use super::values::Reader;
use crate::output::{plain, print_json, print_warnings};

/// As ovs-vsctl has it, to tell a missing bridge from a failure.
const NO_SUCH_BRIDGE: u8 = 2;

pub fn run(
    commands: &[Command],
    rundir: &RunDir,
    waiting: Waiting,
    json: bool,
    out: &mut impl Write,
) -> Result<ExitCode> {
    let mut answers = None;
    let warnings = commit(rundir, waiting, |db| {
        let mut chain = Chain::new(db, commands, json)?;
        answers = chain.run(commands)?;
        let transaction = if answers.is_some() { chain.transaction } else { Default::default() };
        Ok(Plan { transaction, warnings: Vec::new() })
    })?;
    print_warnings(&warnings);
    match answers.as_deref() {
        None => return Ok(NO_SUCH_BRIDGE.into()),
        Some([]) => {}
        Some([answer]) if json => print_json(answer, out)?,
        Some(answers) if json => print_json(&answers, out)?,
        Some(lines) => lines
            .iter()
            .filter_map(Value::as_str)
            .try_for_each(|it| writeln!(out, "{}", plain(it)))?,
    }
    Ok(ExitCode::SUCCESS)
}

struct Chain<'a> {
    original: Cow<'a, Database>,
    /// As the commands so far would leave it.
    db: Cow<'a, Database>,
    reader: Reader,
    transaction: Transaction,
    json: bool,
    /// The commands' values, or else their lines.
    answers: Vec<Value>,
}

impl<'a> Chain<'a> {
    fn new(db: &'a Database, commands: &[Command], json: bool) -> Result<Self> {
        let (reader, transaction, answers) = Default::default();
        let (original, db) = (Cow::Borrowed(db), Cow::Borrowed(db));
        let mut chain = Self { original, db, reader, transaction, json, answers };
        // A command may refer to a row that a later one creates.
        for command in commands {
            if let Command::Create { id: Some(id), .. } = command {
                chain.name(id, random_uuid())?;
            }
        }
        Ok(chain)
    }

    fn name(&mut self, id: &str, uuid: Uuid) -> Result<()> {
        ensure!(id.starts_with('@'), "--id={id}: the name must begin with @");
        ensure!(self.reader.ids.insert(id.to_owned(), uuid).is_none(), "--id={id} is given twice");
        Ok(())
    }

    /// `None` if `br-exists` finds no bridge.
    fn run(&mut self, commands: &[Command]) -> Result<Option<Vec<Value>>> {
        for (index, command) in commands.iter().enumerate() {
            match command {
                Command::Query(Query::BrExists { bridge })
                    if Bridge::named(&self.db, bridge).is_err() =>
                {
                    return Ok(None);
                }
                Command::Query(Query::Get { record, id: Some(id), .. }) => {
                    record
                        .find(&self.db)?
                        .map(|row| row.uuid())
                        .map_or(Ok(()), |it| self.name(id, it))?;
                }
                _ => {}
            }
            let step = self.step(command)?;
            if index + 1 < commands.len() && !step.is_empty() {
                self.db.to_mut().rehearse(&step)?;
            }
            match index {
                0 => self.transaction = step,
                _ => self.transaction.append(step, self.original.to_mut()),
            }
        }
        Ok(Some(std::mem::take(&mut self.answers)))
    }

    fn step(&mut self, command: &Command) -> Result<Transaction> {
        let (db, reader, mut listing) = (&*self.db, &self.reader, None);
        let root = vswitch_config::root(db).context("the Open_vSwitch table has no row")?;
        let mut edit = Edit::new(db, root, reader);
        let mutate = |edit: &mut Edit, Items { record, column, items }: &Items, mutator| {
            edit.change(record, |row, it| columns::mutate(row, column, mutator, items, reader, it))
        };
        match command {
            Command::AddBr { bridge, settings, may_exist } => {
                edit.add_bridge(bridge, settings, *may_exist)
            }
            Command::DelBr { bridge, if_exists } => edit.delete_bridge(bridge, *if_exists),
            Command::AddPort { bridge, port, settings, may_exist } => {
                edit.add_port(bridge, port, &[port], settings, *may_exist)
            }
            Command::AddBond { bridge, port, arguments, may_exist } => {
                let members = arguments.iter().map(String::as_str);
                let members = Vec::from_iter(members.take_while(|it| !it.contains('=')));
                ensure!(members.len() > 1, "a bond needs two interfaces or more");
                edit.add_port(bridge, port, &members, &arguments[members.len()..], *may_exist)
            }
            Command::DelPort { bridge, port, if_exists } => {
                edit.delete_port(bridge.as_deref(), port, *if_exists)
            }
            Command::SetController { bridge, targets } => edit.set_controllers(bridge, targets),
            Command::DelController { bridge } => edit.set_controllers(bridge, &[]),
            Command::SetManager { targets } => edit.set_managers(targets),
            Command::DelManager => edit.set_managers(&[]),
            Command::SetSsl { files } => edit.set_ssl(files),
            Command::DelSsl => edit.set_ssl(&[]),
            Command::SetFailMode { bridge, mode } => edit.set_fail_mode(bridge, mode),
            Command::DelFailMode { bridge } => edit.set_fail_mode(bridge, "[]"),
            Command::Set { record, settings } => {
                edit.change(record, |row, it| Draft::update(row, reader, settings, it))
            }
            Command::Add(items) => mutate(&mut edit, items, Mutator::Insert),
            Command::Remove(items) => mutate(&mut edit, items, Mutator::Delete),
            Command::Clear { record, columns } => {
                edit.change(record, |row, it| columns::clear(row, columns, it))
            }
            Command::Create { table, settings, id } => {
                let uuid = id.as_ref().map_or_else(random_uuid, |id| reader.ids[id]);
                listing = Some(Listing::Values(vec![(uuid.to_string(), json!(uuid))]));
                edit.create(table, uuid, settings)
            }
            Command::Destroy { table, records, if_exists, .. } => {
                edit.destroy(table, records, *if_exists)
            }
            Command::Query(query) => query::answer(query, db).map(|answer| listing = answer),
        }?;
        match listing {
            Some(listing) if self.json => self.answers.push(listing.into_json()),
            Some(listing) => self.answers.extend(listing.into_lines().into_iter().map(Value::from)),
            None => {}
        }
        Ok(edit.transaction)
    }
}
