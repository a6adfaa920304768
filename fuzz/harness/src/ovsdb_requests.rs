//! JSON-RPC from two clients to the database server.
//!
//! Each part of an input chooses a client, and has bytes for it to send.

use std::time::{Duration, Instant};

use vswitch_ovsdb::jsonrpc::Decoder;
use vswitch_ovsdb::{ClientId, Server};

use crate::database::{self, Scratch};
use crate::input::{self, Choices};

pub fn run(input: &[u8]) {
    let scratch = Scratch::new();
    let mut server = scratch.open().expect("a new database");
    let (clients, mut now) = ([server.connect(), server.connect()], Instant::now());
    for mut part in input::parts(input).map(Choices) {
        server.handle_input(part.one_of(&clients), part.0, now);
        now += Duration::from_secs(1);
        server.handle_timeout(now);
        clients.into_iter().for_each(|client| read_all(&mut server, client, now));
    }
    scratch.assert_reopens(server);
}

fn read_all(server: &mut Server, client: ClientId, now: Instant) {
    let mut decoder = Decoder::new(usize::MAX);
    while let Some(output) = server.take_output(client, now).ok().filter(|it| !it.is_empty()) {
        decoder.feed(&output);
    }
    while decoder.next_message().expect("the server speaks JSON-RPC").is_some() {}
}

pub fn seeds() -> Vec<Vec<u8>> {
    let requests = database::requests();
    // The others mean little without some rows.
    let filling =
        requests.iter().filter(|own| own.contains("\"insert\"")).max_by_key(|own| own.len());
    let seed = |requests: &[String]| {
        let turns =
            requests.iter().chain(filling).chain(requests).zip([0, 0, 1].into_iter().cycle());
        let parts = turns.map(|(request, client)| [&[client], request.as_bytes()].concat());
        input::join(&parts.collect::<Vec<_>>())
    };
    requests.chunks(2).map(seed).collect()
}
