//! Trying a transaction on a client's copy of the database.

use std::time::Duration;

use serde_json::Value;

use crate::database::Database;
use crate::edit::Edit;
use crate::error::{Error, Result};
use crate::execute::{Context, Execution, Halt};
use crate::transaction::Transaction;

impl Database {
    /// Makes the changes of `step`, as a part of a longer transaction. The rules that only the end
    /// of that must meet, such as unique names, are left to the server.
    pub fn rehearse(&mut self, step: &Transaction) -> Result<()> {
        self.run(&step.operations)
    }

    fn run(&mut self, operations: &[Value]) -> Result<()> {
        let context = Context { read_only: false, waited: Duration::ZERO, owns_lock: &|_| false };
        let mut execution = Execution::new(Edit::new(self), &context);
        for operation in operations {
            execution.run(operation).map_err(|halt| match halt {
                Halt::Blocked { .. } => Error::timed_out(),
                Halt::Failed(error) => error,
            })?;
        }
        execution.edit.tidy_between_steps()?;
        execution.edit.keep();
        Ok(())
    }
}

impl Transaction {
    /// Adds a step that was composed after a rehearsal of the earlier ones. Checks run before all
    /// steps, so those that do not hold for the `original` rows are left out: they are about what
    /// an earlier step has made, and has checked.
    pub fn append(&mut self, step: Self, original: &mut Database) {
        let checks = step.checks.into_iter();
        self.checks.extend(checks.filter(|it| original.run(std::slice::from_ref(it)).is_ok()));
        self.operations.extend(step.operations);
    }
}
