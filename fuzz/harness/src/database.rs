//! A database in a folder of its own, with the schema and the requests of the OVSDB tests.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;
use vswitch_ovsdb::{FileError, Schema, Server};

const REQUESTS: &str = include_str!("../../../ovsdb/tests/ovsdb/requests.txt");

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let json = serde_json::from_str(include_str!("../../../ovsdb/tests/ovsdb/test.ovsschema"));
    Schema::parse(&json.expect("the schema is JSON")).expect("the schema is sound")
});

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("conf.db")
    }

    pub fn open(&self) -> Result<Server, FileError> {
        Server::open(&self.file(), SCHEMA.clone())
    }

    /// Checks that the file holds what `server` does.
    #[track_caller]
    pub fn assert_reopens(&self, server: Server) {
        let before = contents(&server);
        drop(server);
        assert_eq!(contents(&self.open().expect("our own file opens")), before);
    }
}

/// Each row, and each of its values that is stored.
fn contents(server: &Server) -> BTreeSet<String> {
    let (database, mut lines) = (server.database(), BTreeSet::new());
    let schema = database.schema().to_json();
    for (name, table) in schema["tables"].as_object().expect("a schema has tables") {
        for row in database.rows(name) {
            let stored = row.non_default().filter(|(column, _)| {
                table["columns"].get(&column.name).is_some_and(|own| own["ephemeral"] != true)
            });
            lines.extend(
                stored.map(|(column, value)| format!("{} {}={value}", row.uuid(), column.name)),
            );
            lines.insert(format!("{} in {name}", row.uuid()));
        }
    }
    lines
}

/// The tests' requests, as messages.
pub fn requests() -> Vec<String> {
    let request = |line: &str| {
        let line = line.replace('@', "00000000-0000-0000-0000-00000000000");
        let (method, params) = line.split_once(' ').expect("a method and its parameters");
        let params: Value = serde_json::from_str(params).expect("JSON");
        json!({"id": 1, "method": method, "params": params}).to_string()
    };
    REQUESTS.lines().filter(|line| !line.starts_with('#')).map(request).collect()
}
