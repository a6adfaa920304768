//! The agent's database connection.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::de::IoRead;
use serde_json::{Deserializer, StreamDeserializer, Value, json};
use vswitch_tests::{Host, TIMEOUT};

pub const DATABASE: &str = "Open_vSwitch";

pub struct Database {
    socket: UnixStream,
    incoming: StreamDeserializer<'static, IoRead<BufReader<UnixStream>>, Value>,
    last_id: u64,
    /// The monitored rows, by table and UUID. A column that holds many values has its last change.
    cache: BTreeMap<(String, String), Value>,
}

impl Database {
    /// As up to v2.6, which keeps no cache.
    pub fn dial(host: &Host) -> Self {
        let socket = UnixStream::connect(host.folder().join("db.sock")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let stream = BufReader::new(socket.try_clone().unwrap());
        let incoming = Deserializer::from_reader(stream).into_iter();
        Self { socket, incoming, last_id: 0, cache: BTreeMap::new() }
    }

    /// As from v2.7, which monitors every column of four tables.
    pub fn connect(host: &Host) -> Self {
        let mut this = Self::dial(host);
        let names = this.call("list_dbs", json!([])).unwrap();
        assert!(names.as_array().unwrap().contains(&json!(DATABASE)), "{names}");
        let schema = this.call("get_schema", json!([DATABASE])).unwrap();
        let requests = Value::from_iter([DATABASE, "Bridge", "Port", "Interface"].map(|table| {
            let columns = schema["tables"][table]["columns"].as_object().unwrap().keys();
            let select = json!({"initial": true, "insert": true, "delete": true, "modify": true});
            (table, json!({"columns": columns.collect::<Vec<_>>(), "select": select}))
        }));
        let since = "00000000-0000-0000-0000-000000000000";
        let snapshot =
            this.call("monitor_cond_since", json!([DATABASE, monitor(), requests, since]));
        let snapshot = snapshot.unwrap();
        assert!(snapshot[0] == false && snapshot[1].is_string(), "{snapshot}");
        this.update(&snapshot[2]);
        this
    }

    pub fn write(&mut self, message: &Value) {
        self.socket.write_all(message.to_string().as_bytes()).unwrap();
    }

    /// Returns the id that the request was given.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(&json!({"method": method, "params": params, "id": self.last_id}));
        self.last_id
    }

    /// The next response. The updates that come before it go into the cache, and no later ones.
    pub fn response(&mut self) -> Value {
        loop {
            let message = self.incoming.next().expect("the connection is open").unwrap();
            if message.get("method").is_none() {
                return message;
            }
            assert_eq!((&message["method"], &message["id"]), (&json!("update3"), &Value::Null));
            assert_eq!(message["params"][0], monitor());
            self.update(&message["params"][2]);
        }
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let id = self.send(method, params);
        let mut response = self.response();
        assert_eq!(response["id"], id, "{response}");
        match response["error"].take() {
            Value::Null => Ok(response["result"].take()),
            Value::String(error) => Err(error),
            other => panic!("the agent drops the connection on the error {other}"),
        }
    }

    /// Returns the result of each operation, none of which may fail.
    #[track_caller]
    pub fn transact(&mut self, operations: &[Value]) -> Value {
        let results = self.call("transact", transaction(operations)).unwrap();
        assert!(results.as_array().unwrap().iter().all(|it| it["error"].is_null()), "{results}");
        results
    }

    /// Reads a row from the server, not from the cache. A missing one is null.
    #[track_caller]
    pub fn row(&mut self, table: &str, name: &str) -> Value {
        let select = json!({"op": "select", "table": table, "where": named(name)});
        self.transact(&[select])[0]["rows"].get(0).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn set(&mut self, table: &str, name: &str, row: Value) {
        let update = json!({"op": "update", "table": table, "where": named(name), "row": row});
        assert_eq!(self.transact(&[update])[0]["count"], 1);
    }

    /// Replaces one key of a map, or deletes it, in one operation.
    #[track_caller]
    pub fn set_key(&mut self, table: &str, column: &str, key: &str, value: Option<&str>) {
        let insert = value.map(|value| json!([column, "insert", ["map", [[key, value]]]]));
        let mutations: Vec<_> =
            [json!([column, "delete", key])].into_iter().chain(insert).collect();
        let mutate = json!({"op": "mutate", "table": table, "where": [], "mutations": mutations});
        assert_eq!(self.transact(&[mutate])[0]["count"], 1);
    }

    /// Blocks until a column has a value, and returns that.
    #[track_caller]
    pub fn await_value(&mut self, table: &str, name: &str, column: &str) -> Value {
        self.transact(&wait_and_select(table, name, column))[1]["rows"][0][column].take()
    }

    /// The UUID and the row that the cache has now.
    pub fn cached(&self, table: &str, name: &str) -> Option<(&str, &Value)> {
        let mut rows = self.cache.iter().filter(|(key, _)| key.0 == table);
        rows.find(|(_, row)| row["name"] == name).map(|(key, row)| (key.1.as_str(), row))
    }

    fn update(&mut self, tables: &Value) {
        for (table, rows) in tables.as_object().unwrap() {
            for (uuid, change) in rows.as_object().unwrap() {
                let key = (table.clone(), uuid.clone());
                let (verb, row) = change.as_object().unwrap().iter().next().unwrap();
                match verb.as_str() {
                    "initial" | "insert" => assert_eq!(self.cache.insert(key, row.clone()), None),
                    "delete" => assert!(self.cache.remove(&key).is_some(), "{key:?} is unknown"),
                    "modify" => {
                        let old = self.cache.get_mut(&key).and_then(Value::as_object_mut).unwrap();
                        old.extend(row.as_object().unwrap().clone());
                    }
                    _ => panic!("an update {change}"),
                }
            }
        }
    }

    /// Creates `br-int`, with no port.
    #[track_caller]
    pub fn create_bridge(&mut self, protocol: &str) {
        let protocols = json!(["set", ["OpenFlow10", protocol]]);
        let row = json!({"name": "br-int", "protocols": protocols, "datapath_type": "system"});
        self.transact(&[
            json!({"op": "insert", "table": "Bridge", "row": row, "uuid-name": "bridge"}),
            mutate_set(DATABASE, "bridges", "insert", json!(["named-uuid", "bridge"])),
        ]);
    }

    /// Creates a port, with the given columns in its Interface row.
    #[track_caller]
    pub fn create_port(&mut self, name: &str, mut interface: Value) {
        interface["name"] = name.into();
        let port = json!({"name": name, "interfaces": ["named-uuid", "iface"]});
        self.transact(&[
            json!({"op": "insert", "table": "Interface", "row": interface, "uuid-name": "iface"}),
            json!({"op": "insert", "table": "Port", "row": port, "uuid-name": "port"}),
            mutate_set("Bridge", "ports", "insert", json!(["named-uuid", "port"])),
        ]);
    }

    /// Only takes the port out of the bridge, and leaves its rows to the server.
    #[track_caller]
    pub fn delete_port(&mut self, name: &str) {
        let uuid = self.row("Port", name)["_uuid"].take();
        self.transact(&[mutate_set("Bridge", "ports", "delete", uuid)]);
    }
}

fn monitor() -> Value {
    json!({"databaseName": DATABASE, "id": "4f1f6f0e-5d0b-4c55-9d5e-7b0c3c1f2a10"})
}

pub fn named(name: &str) -> Value {
    json!([["name", "==", name]])
}

pub fn transaction(operations: &[Value]) -> Value {
    [json!(DATABASE)].iter().chain(operations).cloned().collect()
}

/// Changes a set in every row of a table. The one element goes as a bare atom.
pub fn mutate_set(table: &str, column: &str, mutator: &str, element: Value) -> Value {
    json!({"op": "mutate", "table": table, "where": [], "mutations": [[column, mutator, element]]})
}

pub fn wait_and_select(table: &str, name: &str, column: &str) -> [Value; 2] {
    let wait = json!({
        "op": "wait", "table": table, "where": named(name), "timeout": TIMEOUT.as_millis(),
        "columns": [column], "until": "!=", "rows": [{column: ["set", []]}],
    });
    [wait, json!({"op": "select", "table": table, "where": named(name), "columns": [column]})]
}
