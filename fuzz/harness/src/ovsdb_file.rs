//! The database file: its framing, its schema and its log.
//!
//! Each part of an input is a record. One that begins with `{` is given a right length and checksum.

use std::fs;
use std::time::Instant;

use sha1_smol::Sha1;

use crate::database::{self, Scratch};
use crate::input;

pub fn run(input: &[u8]) {
    let (scratch, bytes) =
        (Scratch::new(), input::parts(input).flat_map(framed).collect::<Vec<_>>());
    fs::write(scratch.file(), &bytes).expect("the folder is writable");
    match scratch.open() {
        Ok(mut server) => {
            server.compact().expect("the folder is writable");
            scratch.assert_reopens(server);
        }
        Err(error) => assert!(fs::read(scratch.file()).is_ok_and(|left| left == bytes), "{error}"),
    }
}

fn framed(record: &[u8]) -> Vec<u8> {
    if !record.starts_with(b"{") {
        return record.to_vec();
    }
    let header = format!("OVSDB JSON {} {}\n", record.len(), Sha1::from(record).digest());
    [header.as_bytes(), record].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scratch = Scratch::new();
    let mut server = scratch.open().expect("a new database");
    let client = server.connect();
    for request in database::requests() {
        server.handle_input(client, request.as_bytes(), Instant::now());
    }
    let file = fs::read_to_string(scratch.file()).expect("the file is text");
    let records: Vec<_> =
        file.lines().filter(|line| line.starts_with('{')).map(str::as_bytes).collect();
    let histories = (1..=records.len()).map(|len| input::join(&records[..len]));
    let bare = br#"{"name":"Test","tables":{"Leaf":{"columns":{"flag":{"type":"boolean"}}}}}"#;
    histories.chain([bare.to_vec(), framed(bare)]).collect()
}
