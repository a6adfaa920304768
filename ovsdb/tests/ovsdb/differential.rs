//! The same requests go to ovsdb-server and to ours, and all that comes back must agree.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};
use vswitch_ovsdb::jsonrpc::{Decoder, Message};
use vswitch_ovsdb::{Client, Database, Uuid};

use crate::harness::{Ours, Scratch, Stock, request};

struct Pair {
    ours: Ours,
    socket: UnixStream,
    decoder: Decoder,
    stock: Stock,
    scratch: Scratch,
}

impl Pair {
    fn start() -> Option<Self> {
        let scratch = Scratch::with_stock_database()?;
        let stock = scratch.serve("stock.db");
        let socket = UnixStream::connect(scratch.path("stock.sock")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let ours = Ours::open(&scratch.path("ours.db"));
        Some(Self { ours, socket, decoder: Decoder::new(usize::MAX), stock, scratch })
    }

    /// Returns the reply on which both agree.
    fn compare(&mut self, method: &str, params: Value) -> Value {
        let ours = self.ours.call(self.ours.client, method, params.clone());
        self.socket.write_all(&request(json!(0), method, params.clone())).unwrap();
        let mut theirs = Vec::new();
        while !matches!(theirs.last(), Some(Message::Reply { .. })) {
            match self.decoder.next_message().unwrap() {
                Some(message) => theirs.push(message),
                None => {
                    let mut chunk = [0; 4096];
                    let len = self.socket.read(&mut chunk).unwrap();
                    assert!(len > 0, "ovsdb-server hung up on {method} {params}");
                    self.decoder.feed(&chunk[..len]);
                }
            }
        }
        let [ours, theirs] = [ours, theirs].map(comparable);
        assert_eq!(ours.to_string(), theirs.to_string(), "{method} {params}");
        ours[1].clone()
    }
}

/// The notifications, in no particular order, and the reply that must follow them.
fn comparable(mut messages: Vec<Message>) -> Value {
    let to_json = |message: Message| {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        let mut json = serde_json::from_slice(&bytes).unwrap();
        normalise(&mut json);
        json
    };
    let reply = to_json(messages.pop().unwrap());
    let mut notifications: Vec<_> = messages.into_iter().map(to_json).collect();
    notifications.sort_by_key(Value::to_string);
    json!([notifications, reply])
}

/// Removes what may differ: prose, random versions, the order of rows and the spelling of reals.
fn normalise(json: &mut Value) {
    match json {
        Value::Object(members) => {
            members.retain(|name, _| name != "details" && name != "syntax");
            members.entry("_version").and_modify(|version| *version = json!("any"));
            members.values_mut().for_each(normalise);
            if let Some(Value::Array(rows)) = members.get_mut("rows") {
                rows.sort_by_key(Value::to_string);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Number(number) => {
            *json = json!(number.as_f64().map(|real| format!("{:.9}", real + 0.0)))
        }
        _ => {}
    }
}

#[test]
fn unusual_requests_get_the_same_answers() {
    let Some(mut pair) = Pair::start() else { return };
    for line in include_str!("requests.txt").lines().filter(|line| !line.starts_with('#')) {
        let line = line.replace('@', "00000000-0000-0000-0000-00000000000");
        let (method, params) = line.split_once(' ').unwrap();
        pair.compare(method, serde_json::from_str(params).unwrap());
    }
}

/// Not `friends`: ovsdb-server 3.1 can leave a dangling weak reference in a row that changes in the
/// transaction that collects its target.
fn columns(table: &str) -> Vec<&'static str> {
    let names = match table {
        "Root" => "name count maybe ratio note colour numbers labels leaves",
        "Leaf" => "flag next",
        _ => "level target",
    };
    names.split(' ').collect()
}

struct Generator(StdRng);

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.0).unwrap().clone()
    }

    fn some(&mut self, at_most: usize, make: impl Fn(&mut Self) -> Value) -> Vec<Value> {
        let mut items: Vec<_> = (0..self.0.random_range(0..=at_most)).map(|_| make(self)).collect();
        items.dedup();
        items
    }

    fn uuid(&mut self, table: &str) -> Uuid {
        Uuid::from_u64_pair(table.as_bytes()[0].into(), self.0.random_range(0..6))
    }

    fn column(&mut self, table: &str) -> &'static str {
        self.pick(&columns(table))
    }

    fn value(&mut self, column: &str) -> Value {
        let word = |it: &mut Self| json!(it.pick(&["a", "b", "c", "d", "é"]));
        let number = |it: &mut Self| json!(it.0.random_range(-1..8));
        let leaf = |it: &mut Self| json!(["uuid", it.uuid("Leaf")]);
        match column {
            "name" | "note" => word(self),
            "colour" => json!(self.pick(&["a", "b"])),
            "count" | "level" => number(self),
            "ratio" => json!(self.pick(&[0.0, 0.5, 2.0, 64.0])),
            "flag" => json!(self.0.random::<bool>()),
            "maybe" => json!(["set", self.some(1, number)]),
            "numbers" => json!(["set", self.some(2, number)]),
            "labels" => {
                json!(["map", self.some(2, |it| json!([word(it), it.0.random_range(0..2)]))])
            }
            "target" => json!(["uuid", self.uuid("Root")]),
            "next" => json!(["set", self.some(1, leaf)]),
            _ => json!(["set", self.some(2, leaf)]),
        }
    }

    fn row(&mut self, table: &str, columns: usize) -> Value {
        let columns: Vec<_> = (0..columns).map(|_| self.column(table)).collect();
        columns.into_iter().map(|column| (column, self.value(column))).collect()
    }

    /// A condition or a mutation, usually with a verb that suits the column.
    fn triple(&mut self, table: &str, for_numbers: &[&str], for_any: &[&str]) -> Value {
        let column = self.column(table);
        let is_number = ["count", "ratio", "maybe", "numbers"].contains(&column);
        let verbs = if is_number && self.0.random_bool(0.7) { for_numbers } else { for_any };
        let (verb, value) = (self.pick(verbs), self.value(column));
        // Multiplying an integer by zero kills ovsdb-server 3.1.
        let is_fatal = verb == "*=" && (value == 0 || value[1][0] == 0);
        json!([column, if is_fatal { "/=" } else { verb }, value])
    }

    fn clause(&mut self, table: &str) -> Value {
        self.triple(table, &["<", "<=", ">", ">="], &["==", "!=", "includes", "excludes"])
    }

    fn operation(&mut self) -> Value {
        let table = self.pick(&["Root", "Root", "Root", "Root", "Leaf", "Watcher"]);
        let mut op = match self.0.random_range(0..10) {
            0..3 => return self.insert(table),
            3..5 => json!({"op": "update", "row": self.row(table, 2)}),
            5..8 => {
                let mutation =
                    self.triple(table, &["+=", "-=", "*=", "/=", "%="], &["insert", "delete"]);
                json!({"op": "mutate", "mutations": [mutation]})
            }
            8 => json!({"op": "select", "columns": [self.column(table)]}),
            _ => json!({"op": "delete"}),
        };
        let by_uuid = json!(["_uuid", "==", ["uuid", self.uuid(table)]]);
        // With several rows, which of two errors comes first would depend on their order.
        let alone = op["op"] == "mutate" || self.0.random();
        op["where"] = json!([if alone { by_uuid } else { self.clause(table) }]);
        op["table"] = json!(table);
        op
    }

    fn insert(&mut self, table: &str) -> Value {
        json!({"op": "insert", "table": table, "uuid": self.uuid(table), "row": self.row(table, 3)})
    }

    fn transaction(&mut self) -> Value {
        let mut params = vec![json!("Test"), self.operation()];
        params.extend(self.some(1, Self::operation));
        if self.0.random_ratio(1, 4) {
            let leaf = self.insert("Leaf");
            let mutation = json!(["leaves", "insert", ["uuid", leaf["uuid"]]]);
            params.extend([
                leaf,
                json!({"op": "mutate", "table": "Root", "where": [], "mutations": [mutation]}),
            ]);
        }
        params.into()
    }
}

/// The stored columns of every row.
fn contents(db: &Database) -> Vec<String> {
    let rows = ["Root", "Leaf", "Watcher"].into_iter().flat_map(|table| db.rows(table));
    let describe = |row: &vswitch_ovsdb::Row| {
        let stored = row.non_default().filter(|(column, _)| !column.ephemeral);
        let mut values: Value =
            stored.map(|(column, datum)| (&column.name, json!(datum))).collect();
        normalise(&mut values);
        format!("{} {values}", row.uuid())
    };
    rows.map(describe).collect()
}

#[test]
fn random_transactions_give_the_same_results_updates_and_files() {
    let Some(mut pair) = Pair::start() else { return };
    let mut generator = Generator(StdRng::seed_from_u64(1));
    // Not `_version`: OVS renews it when a row gains a dangling weak reference and loses it again.
    let all = ["Root", "Leaf", "Watcher"].map(|table| (table, json!({"columns": columns(table)})));
    pair.compare("monitor", json!(["Test", 1, Value::from_iter(all)]));
    let large = json!({"columns": columns("Root"), "where": [["count", ">", 2]]});
    pair.compare("monitor_cond", json!(["Test", 2, {"Root": large}]));
    let some_columns = json!({"Root": {"columns": ["labels", "leaves", "maybe"]}});
    pair.compare("monitor_cond_since", json!(["Test", 3, some_columns, Uuid::nil()]));
    for round in 0..3000 {
        pair.compare("transact", generator.transaction());
        if round % 50 == 0 {
            let clauses = generator.some(2, |it| it.clause("Root"));
            pair.compare("monitor_cond_change", json!([2, 2, {"Root": [{"where": clauses}]}]));
        }
    }
    assert!(pair.ours.server.generation() > 200, "too few transactions changed anything");

    // Each server must read the other's file.
    let expected = contents(pair.ours.server.database());
    let Pair { ours, stock, scratch, .. } = pair;
    drop((ours, stock));
    assert_eq!(contents(Ours::open(&scratch.path("stock.db")).server.database()), expected);
    let _stock = scratch.serve("ours.db");
    let served = Client::connect(&scratch.path("stock.sock")).unwrap().snapshot("Test").unwrap();
    assert_eq!(contents(&served), expected);
}
