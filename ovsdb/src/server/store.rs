//! A database as it is served: transactions run on it whole, and reach its file before they count.

use std::time::Duration;

use serde_json::Value;

use crate::database::Database;
use crate::edit::{Changes, Edit};
use crate::error::Result;
use crate::execute::{Context, Execution, Halt};
use crate::row::Row;
use crate::schema::{self, AtomicType, BaseType, Column, Schema, Table};
use crate::storage::Storage;
use crate::{Datum, random_uuid};

#[derive(Debug)]
pub(super) struct Store {
    pub db: Database,
    /// A database without a file is read-only.
    pub storage: Option<Storage>,
    /// How many transactions have reached the file.
    pub generation: u64,
}

pub(super) enum Outcome {
    /// The results to reply with, and what was changed.
    Done(Vec<Value>, Changes),
    Blocked {
        timeout: Option<Duration>,
    },
}

impl Store {
    /// The `_Server` database, which describes `served` and itself (ovsdb-server(5)).
    pub fn describing(served: &Schema) -> Self {
        let schema = server_schema();
        let table = &schema.tables[0];
        let mut db = Database::new(schema.clone());
        let mut edit = Edit::new(&mut db);
        for described in [served, &schema] {
            let values = [
                ("name", Datum::from(&described.name)),
                ("model", "standalone".into()),
                ("connected", true.into()),
                ("leader", true.into()),
                ("schema", described.to_json().to_string().into()),
                ("_version", random_uuid().into()),
            ];
            let position = |name| table.position(name).expect("_Server declares these columns");
            let values = values.map(|(name, datum)| (position(name), datum));
            edit.put(0, Row::new(table, random_uuid()).with(values));
        }
        edit.keep();
        Self { db, storage: None, generation: 0 }
    }

    pub fn transact(
        &mut self,
        operations: &[Value],
        waited: Duration,
        owns_lock: &dyn Fn(&str) -> bool,
    ) -> Outcome {
        let context = Context { read_only: self.storage.is_none(), waited, owns_lock };
        let mut execution = Execution::new(Edit::new(&mut self.db), &context);
        let mut results = Vec::with_capacity(operations.len());
        for operation in operations {
            match execution.run(operation) {
                Ok(result) => results.push(result),
                Err(Halt::Blocked { timeout }) => return Outcome::Blocked { timeout },
                Err(Halt::Failed(error)) => {
                    results.push(error.into());
                    results.resize(operations.len(), Value::Null);
                    return Outcome::Done(results, Changes::new());
                }
            }
        }
        let Execution { edit, comments, .. } = execution;
        match commit(edit, self.storage.as_mut(), &comments.join("\n")) {
            Ok((changes, stored)) => {
                self.generation += u64::from(stored);
                Outcome::Done(results, changes)
            }
            Err(error) => {
                results.push(error.into());
                Outcome::Done(results, Changes::new())
            }
        }
    }
}

fn commit(mut edit: Edit, storage: Option<&mut Storage>, comment: &str) -> Result<(Changes, bool)> {
    edit.check_deferred_rules()?;
    let stored = storage.map_or(Ok(false), |it| it.commit(edit.db(), edit.changes(), comment))?;
    Ok((edit.keep(), stored))
}

fn server_schema() -> Schema {
    use AtomicType::{Boolean, Integer, String, Uuid};
    let scalar = |name, kind| Column::new(name, schema::scalar(BaseType::new(kind)));
    let optional = |name, kind| Column::new(name, schema::optional(BaseType::new(kind)));
    let choices = Some(Datum::set(["standalone", "clustered", "relay"]));
    let columns = vec![
        scalar("name", String),
        Column::new("model", schema::scalar(BaseType { choices, ..BaseType::new(String) })),
        scalar("connected", Boolean),
        scalar("leader", Boolean),
        optional("schema", String),
        optional("cid", Uuid),
        optional("sid", Uuid),
        optional("index", Integer),
    ];
    Schema::new("_Server", "1.2.0", vec![Table::new("Database", columns)])
}
