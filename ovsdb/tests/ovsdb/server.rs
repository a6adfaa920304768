//! What involves time or several clients.

use std::time::Duration;

use serde_json::{Value, json};
use vswitch_ovsdb::Transaction;
use vswitch_ovsdb::jsonrpc::{Message, ProtocolError};

use crate::harness::{Ours, Scratch, insert, request};

pub fn start() -> (Ours, Scratch) {
    let scratch = Scratch::new();
    (Ours::open(&scratch.path("db")), scratch)
}

pub fn wait_for(name: &str, timeout: Option<u64>) -> Value {
    json!({"op": "wait", "table": "Root", "where": [["name", "==", name]], "columns": [],
           "until": "!=", "rows": [], "timeout": timeout})
}

fn reply(id: Value, result: Result<Value, Value>) -> Message {
    Message::Reply { id, result }
}

#[test]
fn a_blocked_transaction_lets_others_pass_and_runs_when_it_can() {
    let (mut ours, _scratch) = start();
    let waiter = ours.server.connect();
    ours.send(waiter, json!(1), "transact", json!(["Test", insert("c"), wait_for("b", None)]));
    ours.send(waiter, json!(2), "transact", json!(["Test", wait_for("a", None), insert("b")]));
    assert_eq!(ours.call(waiter, "echo", json!([])), [reply(json!(0), Ok(json!([])))]);
    assert!(ours.names().is_empty());

    let mut transaction = Transaction::default();
    transaction.insert("Root", [("name", "a".into())]);
    ours.server.transact(&transaction, ours.now).unwrap();
    assert_eq!(ours.names(), ["a", "b", "c"]);
    assert_eq!(ours.server.ready_clients().collect::<Vec<_>>(), [waiter]);
    assert_eq!(ours.receive(waiter).len(), 2);
}

#[test]
fn a_blocked_transaction_times_out_or_is_cancelled() {
    let (mut ours, _scratch) = start();
    let client = ours.client;
    ours.send(client, json!(1), "transact", json!(["Test", wait_for("a", Some(500))]));
    ours.send(client, json!(2), "transact", json!(["Test", wait_for("a", Some(u64::MAX))]));
    ours.send(client, Value::Null, "cancel", json!([2]));
    assert_eq!(ours.receive(client), [reply(json!(2), Err(json!("canceled")))]);

    let deadline = ours.now + Duration::from_millis(500);
    assert_eq!(ours.server.deadline(), Some(deadline));
    ours.server.handle_timeout(deadline - Duration::from_millis(1));
    assert_eq!(ours.receive(client), []);
    ours.server.handle_timeout(deadline);
    let timed_out = json!([{"error": "timed out", "details": "\"wait\" timed out"}]);
    assert_eq!(ours.receive(client), [reply(json!(1), Ok(timed_out))]);
    assert_eq!(ours.server.deadline(), None);
}

#[test]
fn a_lock_passes_between_clients() {
    let (mut ours, _scratch) = start();
    let [first, second, thief] = [(); 3].map(|()| ours.server.connect());
    let locked = |yes: bool| [reply(json!(0), Ok(json!({"locked": yes})))];
    let told =
        |method: &str| [Message::Notification { method: method.into(), params: vec![json!("l")] }];
    assert_eq!(ours.call(first, "lock", json!(["l"])), locked(true));
    assert_eq!(ours.call(second, "lock", json!(["l"])), locked(false));
    assert_eq!(ours.call(thief, "steal", json!(["l"])), locked(true));
    assert_eq!(ours.receive(first), told("stolen"));
    ours.call(thief, "unlock", json!(["l"]));
    assert_eq!(ours.receive(first), told("locked"));
    ours.server.disconnect(first);
    assert_eq!(ours.receive(second), told("locked"));
}

#[test]
fn a_client_that_does_not_read_gets_the_net_change_later() {
    let (mut ours, _scratch) = start();
    let slow = ours.server.connect();
    ours.transact(insert("a"));
    ours.call(slow, "monitor_cond", json!(["Test", 1, {"Root": {"columns": ["note"]}}]));
    let generation = ours.server.generation();
    let note = |n: usize| format!("{n}{}", " ".repeat(60_000));
    for n in 0..100 {
        ours.transact(
            json!({"op": "update", "table": "Root", "where": [], "row": {"note": note(n)}}),
        );
    }
    assert_eq!(ours.server.generation(), generation, "the column is ephemeral");
    assert!(ours.receive(slow).len() < 20);
    let [Message::Notification { params, .. }] = &ours.receive(slow)[..] else {
        panic!("one update")
    };
    assert!(params[1].to_string().contains(&note(99)));
}

#[test]
fn a_client_that_only_writes_is_dropped() {
    let (mut ours, _scratch) = start();
    let echo = request(json!(0), "echo", json!([" ".repeat(1 << 20)]));
    for _ in 0..20 {
        ours.server.handle_input(ours.client, &echo, ours.now);
    }
    assert_eq!(ours.receive(ours.client).len(), 1);
    assert!(matches!(ours.server.take_output(ours.client, ours.now), Err(ProtocolError::Backlog)));
}

#[test]
fn garbage_ends_a_connection_after_the_replies_that_it_earned() {
    let (mut ours, _scratch) = start();
    let bytes = [request(json!(0), "echo", json!([])), b"oops".to_vec()].concat();
    ours.server.handle_input(ours.client, &bytes, ours.now);
    assert_eq!(ours.receive(ours.client).len(), 1);
    assert!(ours.server.take_output(ours.client, ours.now).is_err());
    assert_eq!(ours.server.ready_clients().count(), 0);
}

#[test]
fn a_string_that_ovs_could_not_read_back_is_refused() {
    let (mut ours, _scratch) = start();
    assert_eq!(ours.transact(insert("a\0"))[0]["error"], "syntax error");
    assert_eq!(
        ours.transact(json!({"op": "comment", "comment": "\0"}))[0]["error"],
        "syntax error"
    );
}

#[test]
fn a_row_can_be_named_early_and_takes_weak_references_with_it() {
    let (mut ours, _scratch) = start();
    let row = json!({"leaves": ["named-uuid", "l"], "friends": ["named-uuid", "l"]});
    let root = json!({"op": "insert", "table": "Root", "row": row});
    let leaf = json!({"op": "insert", "table": "Leaf", "uuid-name": "l", "row": {}});
    ours.call(ours.client, "transact", json!(["Test", root, leaf]));
    let db = ours.server.database();
    assert_eq!(db.follow(db.rows("Root").next().unwrap(), "friends").count(), 1);

    ours.transact(
        json!({"op": "update", "table": "Root", "where": [], "row": {"leaves": ["set", []]}}),
    );
    let db = ours.server.database();
    assert!(db.rows("Leaf").next().is_none());
    assert!(db.rows("Root").next().unwrap().get("friends").is_empty());
}
