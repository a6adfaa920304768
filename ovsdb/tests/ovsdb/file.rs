//! The database file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};
use vswitch_ovsdb::{Schema, Server};

use crate::harness::{Ours, SCHEMA, Scratch, insert, schema};

/// Writes rows `a` and `b`. Returns the file, and where the record of each starts.
fn two_records(path: &Path) -> (Vec<u8>, [usize; 2]) {
    let mut ours = Ours::open(path);
    let starts = ["a", "b"].map(|name| {
        let start = fs::read(path).unwrap().len();
        ours.transact(insert(name));
        start
    });
    (fs::read(path).unwrap(), starts)
}

fn refusal(path: &Path) -> String {
    Server::open(path, schema()).unwrap_err().to_string()
}

#[test]
fn a_torn_last_record_is_set_aside() {
    let scratch = Scratch::new();
    let path = scratch.path("db");
    let (whole, [_, last]) = two_records(&path);
    let cuts = (last + 1..whole.len()).step_by(13).map(|len| whole[..len].to_vec());
    for torn in cuts.chain([[&whole[..last + 70], &[0; 200]].concat()]) {
        fs::write(&path, &torn).unwrap();
        Ours::open(&path).transact(insert("c"));
        assert_eq!(Ours::open(&path).names(), ["a", "c"]);
        assert_eq!(fs::read(scratch.path("db.torn")).unwrap(), torn[last..]);
    }
}

#[test]
fn damage_before_the_last_record_is_refused_and_left_alone() {
    let scratch = Scratch::new();
    let path = scratch.path("db");
    let (whole, [first, last]) = two_records(&path);
    for at in first..last {
        let mut damaged = whole.clone();
        damaged[at] = b'~';
        fs::write(&path, &damaged).unwrap();
        assert!(refusal(&path).contains(&format!("damaged at byte {first}")));
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
    fs::write(&path, "OVSDB CLUSTER 1 0\n").unwrap();
    assert!(refusal(&path).contains("cluster-to-standalone"));
}

#[test]
fn the_file_is_private_and_stays_small() {
    let scratch = Scratch::new();
    let (link, path) = (scratch.path("link"), scratch.path("db"));
    symlink("db", &link).unwrap();
    let mut ours = Ours::open(&link);
    ours.transact(json!({"op": "insert", "table": "Root", "row": {"note": "forgotten"}}));
    let labels = |n: usize| json!(["map", [[" ".repeat(50_000), n]]]);
    for n in 0..50 {
        ours.transact(
            json!({"op": "update", "table": "Root", "where": [], "row": {"labels": labels(n)}}),
        );
    }
    let metadata = fs::metadata(&path).unwrap();
    assert!(metadata.len() < 1 << 20 && link.is_symlink());
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    assert!(refusal(&path).contains("in use"));

    drop(ours);
    let select =
        json!({"op": "select", "table": "Root", "where": [], "columns": ["labels", "note"]});
    assert_eq!(
        Ours::open(&path).transact(select)[0]["rows"],
        json!([{"labels": labels(49), "note": ""}])
    );
}

/// The limit on file size is process-wide, so the test runs itself again under one.
#[test]
fn a_failed_write_fails_the_transaction_and_loses_nothing() {
    const LIMITED: &str = "OVSDB_TEST_FILE_SIZE_IS_LIMITED";
    let scratch = Scratch::new();
    if std::env::var_os(LIMITED).is_none() {
        let script = "trap '' XFSZ; ulimit -f 32; exec \"$0\" a_failed_write";
        let this = std::env::current_exe().unwrap();
        let output =
            scratch.command(&["sh", "-c", script]).arg(this).env(LIMITED, "1").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    let mut ours = Ours::open(&scratch.path("db"));
    ours.transact(insert("a"));
    let row = json!({"name": "big", "labels": ["map", [[" ".repeat(100_000), 1]]]});
    assert_eq!(
        ours.transact(json!({"op": "insert", "table": "Root", "row": row}))[1]["error"],
        "I/O error"
    );
    ours.transact(insert("b"));
    assert_eq!(ours.names(), ["a", "b"]);
    drop(ours);
    assert_eq!(Ours::open(&scratch.path("db")).names(), ["a", "b"]);
    assert!(!scratch.path("db.torn").exists());
}

#[test]
fn another_version_of_the_schema_loses_nothing() {
    for (version, merged) in [("0.9.0", "1.0.0"), ("1.10.0", "1.10.0")] {
        let mut other: Value = serde_json::from_str(SCHEMA).unwrap();
        other["version"] = json!(version);
        let columns = other["tables"]["Root"]["columns"].as_object_mut().unwrap();
        let kind = columns.remove("count").unwrap();
        columns.insert("extra".to_owned(), kind.clone());
        other["tables"]["Extra"] = json!({"isRoot": true, "columns": {"extra": kind}});

        let scratch = Scratch::new();
        let path = scratch.path("db");
        let mut server = Server::open(&path, Schema::parse(&other).unwrap()).unwrap();
        let mut transaction = vswitch_ovsdb::Transaction::default();
        let rows = ["Root", "Extra"]
            .map(|table| (table, transaction.insert(table, [("extra", 7.into())])));
        server.transact(&transaction, std::time::Instant::now()).unwrap();
        drop(server);

        Ours::open(&path)
            .transact(json!({"op": "update", "table": "Root", "where": [], "row": {"count": 3}}));
        let ours = Ours::open(&path);
        let db = ours.server.database();
        assert_eq!(db.schema().version.as_deref(), Some(merged));
        assert!(db.find("Root", "count", 3).is_some());
        for (table, uuid) in rows {
            assert_eq!(db.row(table, uuid).unwrap().get("extra").as_integer(), Some(7));
        }
    }
}

#[test]
fn we_and_ovs_lock_each_other_out() {
    let Some(scratch) = Scratch::with_stock_database() else { return };
    let stock = scratch.serve("stock.db");
    assert!(refusal(&scratch.path("stock.db")).contains("in use"));
    drop(stock);

    let mut ours = Ours::open(&scratch.path("stock.db"));
    ours.transact(insert("a"));
    ours.server.compact().unwrap();
    let compacted = scratch.run(&["ovsdb-tool", "compact", "stock.db"]);
    assert!(String::from_utf8_lossy(&compacted.stderr).contains("failed to lock"), "{compacted:?}");
    let query = r#"["Test", {"op": "select", "table": "Root", "where": [], "columns": ["name"]}]"#;
    assert_eq!(
        scratch.run(&["ovsdb-tool", "query", "stock.db", query]).stdout,
        b"[{\"rows\":[{\"name\":\"a\"}]}]\n"
    );
}
