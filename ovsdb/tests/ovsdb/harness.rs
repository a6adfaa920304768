//! Our server driven in memory, and stock programs run in a scratch directory.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use vswitch_ovsdb::jsonrpc::{Decoder, Message};
use vswitch_ovsdb::{ClientId, Schema, Server};

pub const SCHEMA: &str = include_str!("test.ovsschema");

pub fn schema() -> Schema {
    Schema::parse(&serde_json::from_str(SCHEMA).unwrap()).unwrap()
}

pub fn request(id: Value, method: &str, params: Value) -> Vec<u8> {
    json!({"id": id, "method": method, "params": params}).to_string().into_bytes()
}

pub fn insert(name: &str) -> Value {
    json!({"op": "insert", "table": "Root", "row": {"name": name}})
}

pub struct Ours {
    pub server: Server,
    pub now: Instant,
    pub client: ClientId,
}

impl Ours {
    pub fn open(path: &Path) -> Self {
        let mut server = Server::open(path, schema()).unwrap();
        Self { client: server.connect(), server, now: Instant::now() }
    }

    pub fn send(&mut self, client: ClientId, id: Value, method: &str, params: Value) {
        self.server.handle_input(client, &request(id, method, params), self.now);
    }

    pub fn receive(&mut self, client: ClientId) -> Vec<Message> {
        let mut decoder = Decoder::new(usize::MAX);
        decoder.feed(&self.server.take_output(client, self.now).unwrap());
        std::iter::from_fn(|| decoder.next_message().unwrap()).collect()
    }

    /// Sends a request from `client`, and returns all that it then receives.
    pub fn call(&mut self, client: ClientId, method: &str, params: Value) -> Vec<Message> {
        self.send(client, json!(0), method, params);
        self.receive(client)
    }

    pub fn transact(&mut self, operation: Value) -> Value {
        match self.call(self.client, "transact", json!(["Test", operation])).pop() {
            Some(Message::Reply { result: Ok(results), .. }) => results,
            other => panic!("expected results, got {other:?}"),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        let rows = self.server.database().rows("Root");
        let mut names: Vec<_> = rows.filter_map(|row| row.get("name").as_str()).collect();
        names.sort();
        names
    }
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A directory with `stock.db`, made by ovsdb-tool; `None` if that is not installed.
    pub fn with_stock_database() -> Option<Self> {
        let scratch = Self::new();
        std::fs::write(scratch.path("schema"), SCHEMA).unwrap();
        if scratch.command(&["ovsdb-tool", "create", "stock.db", "schema"]).status().is_err() {
            assert!(std::env::var_os("CI").is_none(), "CI must have Open vSwitch installed");
            // Straight to the terminal, since Cargo hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or("?").to_owned();
            let _ = writeln!(std::io::stderr(), "SKIPPED {test}: Open vSwitch is not installed");
            return None;
        }
        Some(scratch)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.0).env("OVS_RUNDIR", self.0.path());
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        self.command(words).output().unwrap()
    }

    /// Serves `file` with ovsdb-server on `stock.sock`.
    pub fn serve(&self, file: &str) -> Stock {
        let words = ["ovsdb-server", file, "--remote=punix:stock.sock", "-voff"];
        std::fs::remove_file(self.path("stock.sock")).ok();
        let stock = Stock(self.command(&words).spawn().unwrap());
        let started = Instant::now();
        while std::os::unix::net::UnixStream::connect(self.path("stock.sock")).is_err() {
            assert!(started.elapsed() < Duration::from_secs(30), "ovsdb-server did not start");
            std::thread::sleep(Duration::from_millis(5));
        }
        stock
    }
}

pub struct Stock(Child);

impl Drop for Stock {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
