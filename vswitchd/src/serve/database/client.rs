//! One connection to the database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use tokio::net::UnixStream;
use tokio::sync::{Notify, watch};
use tracing::{debug, warn};
use vswitch_ovsdb::jsonrpc::{Decoder, Message};
use vswitch_ovsdb::{ClientId, Server};

use super::SharedDatabase;
use crate::net::listener::sleep_for;
use crate::net::stream::{READ_SIZE, Stream, finish, receive, send};
use crate::process::threads::blocking;

const PROBE: &[u8] = br#"{"id":"echo","method":"echo","params":[]}"#;
const MAX_PROBE_LEN: usize = 256;

pub async fn serve_client(database: Arc<SharedDatabase>, stream: UnixStream) {
    match serve_stream(&database, Box::new(stream), watch::channel(None).1).await {
        Ok(()) => {}
        Err(error) if error.is::<std::io::Error>() => debug!("database client: {error}"),
        Err(error) => warn!("dropping a database client: {error}"),
    }
}

/// Serves a client. One that is silent for `probe_interval` is probed, and has as long again.
pub async fn serve_stream(
    database: &SharedDatabase,
    stream: Stream,
    mut probe_interval: watch::Receiver<Option<Duration>>,
) -> Result<()> {
    let mut client = Client::connect(database).await;
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut input = vec![0; READ_SIZE];
    let (mut quiet_since, mut probed) = (Instant::now(), false);
    let until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
    loop {
        let probe = probe_interval.borrow_and_update().map(|it| until(quiet_since + it));
        let len = tokio::select! {
            written = send(&mut writer, &client.output[client.sent..]) => {
                client.sent += written?;
                // A probe cannot overtake a long reply, so taking the reply counts as life.
                if !client.has_sent_all() {
                    (quiet_since, probed) = (Instant::now(), false);
                }
                if !client.has_sent_all() || client.is_idle {
                    continue;
                }
                0
            }
            read = receive(&mut reader, &mut input), if !client.has_requests => {
                let len @ 1.. = read? else { break };
                (quiet_since, probed) = (Instant::now(), false);
                if client.answer_probe(&input[..len]) {
                    continue;
                }
                len
            }
            () = tokio::task::yield_now(), if client.has_requests => 0,
            () = client.bell.notified() => 0,
            () = sleep_for(client.deadline.map(until)) => 0,
            Ok(()) = probe_interval.changed() => {
                (quiet_since, probed) = (Instant::now(), false);
                continue;
            }
            () = sleep_for(probe) => {
                ensure!(!probed, "no response to an inactivity probe");
                client.output.extend(PROBE);
                (quiet_since, probed) = (Instant::now(), true);
                continue;
            }
        };
        let start = Instant::now();
        client.take_turn(&input[..len]).await?;
        // The client cannot be heard while it waits for us.
        quiet_since += start.elapsed();
    }
    // The client may have closed only its own direction.
    let mut rest = client.output.split_off(client.sent);
    client.take_turn(&[]).await?;
    rest.append(&mut client.output);
    finish(writer, &rest).await;
    Ok(())
}

/// A client's place in the server, which it loses with its locks however its task ends.
struct Client<'a> {
    database: &'a SharedDatabase,
    id: ClientId,
    bell: Arc<Notify>,
    output: Vec<u8>,
    sent: usize,
    /// As of its last turn.
    has_requests: bool,
    is_idle: bool,
    deadline: Option<Instant>,
}

impl<'a> Client<'a> {
    async fn connect(database: &'a SharedDatabase) -> Self {
        let bell = Arc::new(Notify::new());
        let connect = |database: &SharedDatabase| {
            let mut served = database.served.lock();
            let id = served.server.connect();
            served.bells.insert(id, Arc::clone(&bell));
            id
        };
        let id = database.in_turn(connect).await;
        let (output, sent, has_requests, deadline) = Default::default();
        Self { database, id, bell, output, sent, has_requests, is_idle: true, deadline }
    }

    fn has_sent_all(&self) -> bool {
        self.sent == self.output.len()
    }

    /// Hands over `input`, has what is due done, and takes more output if the last has been sent.
    async fn take_turn(&mut self, input: &[u8]) -> Result<()> {
        let database = self.database;
        let act = |server: &mut Server, now| {
            server.handle_input(self.id, input, now);
            if server.deadline().is_some_and(|deadline| deadline <= now) {
                server.handle_timeout(now);
            }
            server.check(self.id)?;
            self.is_idle = server.is_idle(self.id) && self.has_sent_all();
            if self.has_sent_all() {
                (self.output, self.sent) = (server.take_output(self.id, now)?, 0);
            }
            (self.has_requests, self.deadline) = (server.has_requests(self.id), server.deadline());
            Ok(())
        };
        database.in_turn(|database| database.with(act)).await
    }

    /// Answers `input` if it is one short echo request, and nothing must be sent before the reply. So a
    /// client's probe does not wait for another's transaction.
    fn answer_probe(&mut self, input: &[u8]) -> bool {
        let is_first = self.is_idle && self.has_sent_all() && self.database.served.is_locked();
        if !is_first || input.len() > MAX_PROBE_LEN || self.bell.notified().now_or_never().is_some()
        {
            return false;
        }
        let mut decoder = Decoder::new(MAX_PROBE_LEN);
        decoder.feed(input.trim_ascii_end());
        match decoder.next_message() {
            Ok(Some(Message::Request { id, method, params }))
                if method == "echo" && decoder.buffered() == 0 =>
            {
                (self.output, self.sent) = (Vec::new(), 0);
                Message::Reply { id, result: Ok(params.into()) }.encode(&mut self.output);
                true
            }
            _ => false,
        }
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        blocking(|| {
            self.database.served.lock().bells.remove(&self.id);
            self.database.with(|server, _| server.disconnect(self.id));
        });
    }
}
