//! What clients may cost the server.

use serde_json::{Value, json};
use vswitch_ovsdb::jsonrpc::Message;

use crate::harness::{Ours, insert, request};
use crate::server::{start, wait_for};

fn mebibytes(count: usize) -> String {
    "x".repeat(count << 20)
}

fn assert_served(ours: &mut Ours) {
    assert_eq!(ours.call(ours.client, "echo", json!([])).len(), 1);
}

#[test]
fn a_request_that_is_too_long_or_too_intricate_ends_its_connection() {
    let (mut ours, _scratch) = start();
    let opening = r#"{"id":0,"method":"echo","params":["#;
    for (rest, cause) in [
        (format!("\"{}", mebibytes(16)), "longer than the limit of 16777216 bytes"),
        ("{},".repeat(100_000), "too many values"),
        (format!("[{}", "0,".repeat(300_000)), "too many values"),
    ] {
        let client = ours.server.connect();
        ours.server.handle_input(client, (opening.to_owned() + &rest).as_bytes(), ours.now);
        let error = ours.server.take_output(client, ours.now).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_costliest_client_goes_when_requests_hold_too_much() {
    let text = mebibytes(7);
    let unfinished = format!(r#"{{"id":"{text}"#).into_bytes();
    let blocked = request(json!(text), "transact", json!(["Test", wait_for("a", None)]));
    let monitor = request(json!(0), "monitor", json!(["Test", text, {}]));
    let unread_echo = request(json!(0), "echo", json!([text]));
    for costly in [unfinished, blocked, monitor, unread_echo] {
        let (mut ours, _scratch) = start();
        let clients = [(); 5].map(|()| ours.server.connect());
        for client in clients {
            ours.server.handle_input(client, &costly, ours.now);
        }
        assert_eq!(clients.iter().filter(|&&it| ours.server.check(it).is_err()).count(), 1);
        assert_served(&mut ours);
    }
}

#[test]
fn long_updates_of_many_monitors_take_turns_and_the_reply_follows_them() {
    let (mut ours, _scratch) = start();
    for id in 0..12 {
        ours.call(ours.client, "monitor", json!(["Test", id, {"Root": {"columns": ["note"]}}]));
    }
    let insert = json!({"op": "insert", "table": "Root", "row": {"note": mebibytes(1)}});
    ours.send(ours.client, json!(0), "transact", json!(["Test", insert]));
    for id in 0..12 {
        let mut messages = ours.receive(ours.client).into_iter();
        let Some(Message::Notification { params, .. }) = messages.next() else { panic!("{id}") };
        assert_eq!(params[0], id);
        let is_answered = matches!(messages.next(), Some(Message::Reply { result: Ok(_), .. }));
        assert_eq!(is_answered, id == 11);
    }
    assert_served(&mut ours);
}

#[test]
fn a_client_that_lets_replies_pile_up_is_cut_off() {
    let (mut ours, _scratch) = start();
    let deaf = ours.server.connect();
    let select = json!({"op": "select", "table": "Root", "where": []});
    for id in 0..12 {
        ours.send(deaf, json!(id), "transact", json!(["Test", wait_for("a", None), select]));
    }
    let row = json!({"name": "a", "note": mebibytes(1)});
    ours.transact(json!({"op": "insert", "table": "Root", "row": row}));
    assert!(ours.server.check(deaf).is_err());
    assert_served(&mut ours);
}

#[test]
fn one_long_update_and_the_reply_after_it_are_delivered() {
    let (mut ours, _scratch) = start();
    ours.call(ours.client, "monitor", json!(["Test", 0, {"Root": {"columns": ["note"]}}]));
    let result =
        ours.transact(json!({"op": "insert", "table": "Root", "row": {"note": mebibytes(9)}}));
    assert!(result[0]["uuid"].is_array());
}

#[test]
fn monitors_locks_and_blocked_transactions_are_counted() {
    let (mut ours, _scratch) = start();
    type Params = fn(usize) -> Value;
    let kinds: [(&str, Params); 3] = [
        ("monitor", |n| json!(["Test", n, {}])),
        ("lock", |n| json!([format!("lock{n}")])),
        ("transact", |_| json!(["Test", wait_for("a", None)])),
    ];
    for (method, params) in kinds {
        let is_refused = |n: &usize| match ours.call(ours.client, method, params(*n)).pop() {
            Some(Message::Reply { result: Err(it), .. }) => it["error"] == "resources exhausted",
            _ => false,
        };
        assert_eq!((0..300).find(is_refused), Some(256), "{method}");
    }
}

#[test]
fn rows_cannot_be_selected_over_and_over() {
    let (mut ours, _scratch) = start();
    ours.transact(insert("a"));
    ours.transact(
        json!({"op": "update", "table": "Root", "where": [], "row": {"note": mebibytes(2)}}),
    );
    let names = json!({"op": "select", "table": "Root", "where": [], "columns": ["name"]});
    let all = json!({"op": "select", "table": "Root", "where": []});
    let params = [json!("Test"), names].into_iter().chain(vec![all; 12]).collect();
    let answer = ours.call(ours.client, "transact", params).pop();
    let Some(Message::Reply { result: Ok(results), .. }) = answer else { panic!("no results") };
    // Once fresh, once against that, and seven times in the 16 MiB to spare.
    assert!(results[9]["rows"].is_array());
    assert_eq!(results[10]["error"], "resources exhausted");
}

#[test]
fn a_transaction_that_would_visit_rows_without_end_is_refused() {
    let (mut ours, _scratch) = start();
    let mut transact = |operations: Vec<Value>| {
        let params: Value = std::iter::once(json!("Test")).chain(operations).collect();
        match ours.call(ours.client, "transact", params).pop() {
            Some(Message::Reply { result: Ok(results), .. }) => results.to_string(),
            other => panic!("{other:?}"),
        }
    };
    let rows = vec![json!({"op": "insert", "table": "Root", "row": {}}); 2000];
    let clauses = vec![json!(["note", "==", "none"]); 100];
    let scans = |count| vec![json!({"op": "delete", "table": "Root", "where": clauses}); count];
    for (count, is_refused) in [(100, false), (101, true)] {
        let results = transact([rows.clone(), scans(count)].concat());
        assert_eq!(results.contains("visits too many rows"), is_refused);
    }
}
