//! The operations of a transaction (RFC 7047, section 5.2).

mod condition;
mod mutation;
mod selection;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

pub(crate) use condition::Condition;
use condition::Function;
use mutation::Mutation;
use selection::Selection;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::atom::{Atom, Names, check_text, is_identifier, parse_bare_uuid};
use crate::database::RowId;
use crate::edit::Edit;
use crate::error::{Error, Result};
use crate::row::Row;
use crate::schema::{Table, UUID, VERSION};

type Object = Map<String, Value>;

/// What the conditions of one transaction may cost, in tests of a clause on a row: about a second,
/// for which every other client waits.
const MAX_WORK: usize = 20_000_000;
/// What is done with a row that matches costs this many tests.
const WORK_OF_A_MATCH: usize = 20;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase", deny_unknown_fields)]
enum Operation {
    Insert(Insert),
    Select {
        table: String,
        r#where: Vec<Value>,
        columns: Option<Vec<String>>,
    },
    Update {
        table: String,
        r#where: Vec<Value>,
        row: Object,
    },
    Mutate {
        table: String,
        r#where: Vec<Value>,
        mutations: Vec<Value>,
    },
    Delete {
        table: String,
        r#where: Vec<Value>,
    },
    Wait(Wait),
    /// Every commit is durable, whatever it asks for.
    Commit {
        #[serde(rename = "durable")]
        _durable: bool,
    },
    Abort {},
    Comment {
        comment: String,
    },
    Assert {
        lock: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Insert {
    table: String,
    row: Object,
    uuid_name: Option<String>,
    uuid: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wait {
    table: String,
    r#where: Vec<Value>,
    columns: Option<Vec<String>>,
    until: Function,
    rows: Vec<Object>,
    timeout: Option<u64>,
}

/// What a transaction needs to know about whoever runs it.
pub(crate) struct Context<'a> {
    pub read_only: bool,
    /// How long the transaction has been blocked.
    pub waited: Duration,
    pub owns_lock: &'a dyn Fn(&str) -> bool,
}

/// Why a transaction stopped before its end.
pub(crate) enum Halt {
    Failed(Error),
    /// Run it again when the database changes, or when it has waited for `timeout`.
    Blocked {
        timeout: Option<Duration>,
    },
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Execution<'a> {
    pub edit: Edit<'a>,
    pub comments: Vec<String>,
    context: &'a Context<'a>,
    names: Names,
    defined_names: HashSet<String>,
    selection: Selection,
    work: usize,
}

impl<'a> Execution<'a> {
    pub fn new(edit: Edit<'a>, context: &'a Context<'a>) -> Self {
        let (names, defined_names, selection) = Default::default();
        Self { edit, comments: Vec::new(), context, names, defined_names, selection, work: 0 }
    }

    /// Runs one operation and returns its result.
    pub fn run(&mut self, json: &Value) -> Result<Value, Halt> {
        use Operation::*;
        if !json.is_object() {
            return Err(Error::expected("an operation", json).into());
        }
        Ok(match Operation::deserialize(json).map_err(Error::from)? {
            Insert(_) | Update { .. } | Mutate { .. } | Delete { .. } if self.context.read_only => {
                return Err(Error::new("not allowed", "the database is read-only").into());
            }
            Insert(insert) => self.insert(insert)?,
            Select { table, r#where, columns } => self.select(&table, &r#where, columns)?,
            Update { table, r#where, row } => self.update(&table, &r#where, &row)?,
            Mutate { table, r#where, mutations } => self.mutate(&table, &r#where, &mutations)?,
            Delete { table, r#where } => self.delete(&table, &r#where)?,
            Wait(wait) => self.wait(wait)?,
            Commit { .. } => json!({}),
            Abort {} => return Err(Error::new("aborted", "aborted by request").into()),
            Comment { comment } => {
                self.comments.push(check_text(&comment)?.to_owned());
                json!({})
            }
            Assert { lock } if (self.context.owns_lock)(&lock) => json!({}),
            Assert { lock } => {
                return Err(Error::new("not owner", format!("lock {lock} is not held")).into());
            }
        })
    }

    fn table(&self, name: &str) -> Result<(usize, std::sync::Arc<Table>)> {
        let schema = self.edit.db().schema();
        schema.resolve(name).map(|at| (at, schema.tables[at].clone()))
    }

    fn query(&mut self, table: usize, clauses: &[Value]) -> Result<Vec<Row>> {
        let db = self.edit.db();
        let condition =
            Condition::parse(&db.schema().tables[table], clauses, Some(&mut self.names))?;
        let candidates = db.candidates(table, |column| condition.required(column));
        self.work += candidates.len() * clauses.len().max(1);
        if self.work > MAX_WORK {
            let details = "the transaction visits too many rows; send it in parts";
            return Err(Error::new("resources exhausted", details));
        }
        let rows = candidates.into_iter().filter(|row| condition.all_hold(row));
        let rows: Vec<_> = rows.cloned().collect();
        self.work += rows.len() * WORK_OF_A_MATCH;
        Ok(rows)
    }

    fn insert(&mut self, insert: Insert) -> Result<Value> {
        let (at, table) = self.table(&insert.table)?;
        let chosen = insert.uuid.as_deref().map(parse_bare_uuid).transpose()?;
        let mut uuid = chosen.unwrap_or_else(crate::random_uuid);
        if let Some(name) = insert.uuid_name {
            uuid = self.define_name(name, uuid, chosen.is_some())?;
        }
        let id = RowId { table: at, uuid };
        if self.edit.db().get(id).is_some() || self.edit.changes().contains_key(&id) {
            let details = format!("table {} has, or just had, a row {uuid}", table.name);
            return Err(Error::new("duplicate uuid", details));
        }
        let mut values = table.parse_row(&insert.row, Some(&mut self.names))?;
        values.retain(|&(column, _)| column != UUID && column != VERSION);
        let row = Row::new(&table, uuid).with(values);
        // A default need not satisfy its column's constraints.
        for (at, column) in table.columns.iter().enumerate() {
            column.kind.check(row.at(at)).map_err(|error| table.error_in_column(at, error))?;
        }
        self.edit.put(at, row);
        Ok(json!({"uuid": Atom::from(uuid)}))
    }

    /// Gives `name` to a new row. Returns `uuid`, unless an earlier use already fixed another.
    fn define_name(&mut self, name: String, uuid: uuid::Uuid, chosen: bool) -> Result<uuid::Uuid> {
        if !is_identifier(&name) {
            return Err(Error::expected("an identifier as \"uuid-name\"", &name.into()));
        }
        if !self.defined_names.insert(name.clone()) {
            return Err(Error::new("duplicate uuid-name", format!("{name} names an earlier row")));
        }
        let named = *self.names.entry(name).or_insert(uuid);
        if chosen && named != uuid {
            return Err(Error::syntax(
                "a row with a \"uuid\" must be inserted before its name is used",
            ));
        }
        Ok(named)
    }

    fn select(
        &mut self,
        table: &str,
        clauses: &[Value],
        columns: Option<Vec<String>>,
    ) -> Result<Value> {
        let (at, table) = self.table(table)?;
        let mut rows = self.query(at, clauses)?;
        let columns = chosen_columns(&table, columns)?;
        if !columns.contains(&UUID) {
            let mut seen = BTreeSet::new();
            rows.retain(|row| seen.insert(row.project(&columns)));
        }
        let rows = rows.iter().map(|row| {
            let id = RowId { table: at, uuid: row.uuid() };
            self.selection.admit(id, row.to_json(columns.iter().copied()))
        });
        let rows: Value = rows.collect::<Result<_>>()?;
        Ok(Value::from_iter([("rows", rows)]))
    }

    fn update(&mut self, table: &str, clauses: &[Value], row: &Object) -> Result<Value> {
        let (at, table) = self.table(table)?;
        let values = table.parse_row(row, Some(&mut self.names))?;
        values.iter().try_for_each(|&(column, _)| table.check_mutable(column))?;
        self.change_rows(at, clauses, |row| Ok(row.with(values.iter().cloned())))
    }

    fn mutate(&mut self, table: &str, clauses: &[Value], mutations: &[Value]) -> Result<Value> {
        let (at, table) = self.table(table)?;
        let mutations = mutations.iter().map(|json| Mutation::parse(&table, json, &mut self.names));
        let mutations = mutations.collect::<Result<Vec<_>>>()?;
        self.change_rows(at, clauses, |row| mutations.iter().try_fold(row, |row, it| it.apply(row)))
    }

    fn change_rows(
        &mut self,
        table: usize,
        clauses: &[Value],
        change: impl Fn(Row) -> Result<Row>,
    ) -> Result<Value> {
        let rows = self.query(table, clauses)?;
        let count = rows.len();
        for row in rows {
            self.edit.put(table, change(row)?);
        }
        Ok(json!({"count": count}))
    }

    fn delete(&mut self, table: &str, clauses: &[Value]) -> Result<Value> {
        let (table, _) = self.table(table)?;
        let rows = self.query(table, clauses)?;
        for row in &rows {
            self.edit.remove(RowId { table, uuid: row.uuid() });
        }
        Ok(json!({"count": rows.len()}))
    }

    fn wait(&mut self, wait: Wait) -> Result<Value, Halt> {
        if !matches!(wait.until, Function::Equal | Function::NotEqual) {
            return Err(Error::syntax("\"until\" must be \"==\" or \"!=\"").into());
        }
        let (at, table) = self.table(&wait.table)?;
        let found = self.query(at, &wait.r#where)?;
        let columns = chosen_columns(&table, wait.columns)?;
        let found: BTreeSet<_> = found.iter().map(|row| row.project(&columns)).collect();
        let expected = wait.rows.iter().map(|row| {
            let values = table.parse_row(row, Some(&mut self.names))?;
            Ok(Row::new(&table, uuid::Uuid::nil()).with(values).project(&columns))
        });
        if (found == expected.collect::<Result<_>>()?) == (wait.until == Function::Equal) {
            return Ok(json!({}));
        }
        match wait.timeout.map(Duration::from_millis) {
            Some(timeout) if self.context.waited >= timeout => Err(Error::timed_out().into()),
            timeout => Err(Halt::Blocked { timeout }),
        }
    }
}

/// The columns of a `select` or `wait`, each once: all of them, unless some are named.
fn chosen_columns(table: &Table, names: Option<Vec<String>>) -> Result<Vec<usize>> {
    let Some(names) = names else { return Ok((0..table.columns.len()).collect()) };
    Ok(BTreeSet::from_iter(table.resolve_all(&names)?).into_iter().collect())
}

/// Reads `[column, verb, operand]`, where `role` says what the verb is: a function or a mutator.
fn parse_triple<'j, Verb: DeserializeOwned>(
    table: &Table,
    json: &'j Value,
    role: &str,
) -> Result<(usize, Verb, &'j Value)> {
    let Some([Value::String(column), verb @ Value::String(_), operand]) =
        json.as_array().map(Vec::as_slice)
    else {
        return Err(Error::expected(format_args!("[column, {role}, value]"), json));
    };
    let unknown = |_| Error::new(&format!("unknown {role}"), format!("no {role} named {verb}"));
    Ok((table.resolve(column)?, Verb::deserialize(verb).map_err(unknown)?, operand))
}
