//! The schema, the typed state and the configuration file, on a real database.

mod coverage;
mod export;
mod file;
mod state;
mod stock;

use std::path::Path;
use std::time::Instant;

use tempfile::TempDir;
use vswitch_config::{Config, ConfigFile, Export, open_database};
use vswitch_ovsdb::{Datum, Row, Server, Transaction, Uuid};

struct Host {
    server: Server,
    dir: TempDir,
}

impl Host {
    fn new(toml: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let server = open_database(&dir.path().join("conf.db"), Instant::now()).unwrap();
        let mut host = Self { server, dir };
        host.apply(toml).unwrap();
        host
    }

    /// Returns the warnings. Also checks that applying the file again would change nothing, and
    /// that neither would applying an export.
    fn apply(&mut self, toml: &str) -> Result<Vec<String>, String> {
        let file = ConfigFile::parse(Path::new("f"), toml).map_err(|error| error.to_string())?;
        let plan = file.plan(self.server.database()).map_err(|error| error.to_string())?;
        self.commit(&plan.transaction);
        let again = file.plan(self.server.database()).unwrap().transaction;
        assert!(again.is_empty(), "{again:?}");
        self.export();
        Ok(plan.warnings)
    }

    /// An export, which must apply as no change.
    fn export(&self) -> String {
        let db = self.server.database();
        let text = Export::of(db).to_string();
        let plan = ConfigFile::parse(Path::new("export"), &text).unwrap().plan(db).unwrap();
        assert!(plan.transaction.is_empty(), "{text}\n{plan:?}");
        text
    }

    fn preview(&self, toml: &str) -> String {
        let file = ConfigFile::parse(Path::new("f"), toml).unwrap();
        let differences = file.preview(self.server.database()).unwrap().differences;
        differences.iter().map(ToString::to_string).collect()
    }

    fn commit(&mut self, transaction: &Transaction) {
        self.server.transact(transaction, Instant::now()).unwrap();
    }

    fn config(&self) -> Config {
        Config::read(self.server.database())
    }

    fn row(&self, table: &str, name: &str) -> &Row {
        self.server.database().find(table, "name", name).unwrap()
    }

    fn names(&self, table: &str) -> Vec<&str> {
        let rows = self.server.database().rows(table);
        let mut names: Vec<_> = rows.filter_map(|row| row.get("name").as_str()).collect();
        names.sort();
        names
    }

    fn set(&mut self, table: &str, name: &str, column: &str, value: impl Into<Datum>) {
        let mut transaction = Transaction::default();
        transaction.update(self.row(table, name), [(column, value.into())]);
        self.commit(&transaction);
    }

    /// Adds a port as another client would.
    fn add_port(&mut self, bridge: &str, name: &str) -> Uuid {
        let mut transaction = Transaction::default();
        let interface = transaction.insert("Interface", [("name", name.into())]);
        let port =
            transaction.insert("Port", [("name", name.into()), ("interfaces", interface.into())]);
        transaction.mutate(self.row("Bridge", bridge), "ports", "insert", port);
        self.commit(&transaction);
        port
    }
}
