//! One connection to the database.

use std::mem::take;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::OptionFuture;
use tokio::net::UnixStream;
use tokio::sync::{Notify, oneshot, watch};
use tracing::{debug, warn};
use vswitch_ofproto::history::Author;
use vswitch_ovsdb::ClientId;
use vswitch_ovsdb::jsonrpc::{Decoder, Message, ProtocolError};

use super::SharedDatabase;
use crate::net::client::process_behind;
use crate::net::listener::sleep_for;
use crate::net::stream::{READ_SIZE, Sender, Stream, receive, split};

const PROBE: &[u8] = br#"{"id":"echo","method":"echo","params":[]}"#;
const MAX_PROBE_LEN: usize = 256;

pub async fn serve_client(database: Arc<SharedDatabase>, stream: UnixStream) {
    let author = process_behind(&stream);
    match serve_stream(&database, Box::new(stream), author, watch::channel(None).1).await {
        Ok(()) => {}
        Err(error) if error.is::<std::io::Error>() => debug!("database client: {error}"),
        Err(error) => warn!("dropping a database client: {error}"),
    }
}

/// Serves a client. One that is silent for `probe_interval` is probed, and has as long again.
pub async fn serve_stream(
    database: &Arc<SharedDatabase>,
    stream: Stream,
    author: Author,
    mut probe_interval: watch::Receiver<Option<Duration>>,
) -> Result<()> {
    let mut client = Client::new(database, author);
    let ((mut reader, mut sender), mut buffer) = (split(stream), vec![0; READ_SIZE]);
    let (mut quiet_since, mut probed) = (Instant::now(), false);
    let until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
    loop {
        if client.wants_turn && client.turn.is_none() {
            client.begin_turn();
        }
        let probe = probe_interval.borrow_and_update().map(|it| until(quiet_since + it));
        let (is_waiting, deadline) = (client.turn.is_some(), client.standing.deadline.map(until));
        let is_listening = client.input.is_empty() && !client.standing.has_requests;
        tokio::select! {
            Some(outcome) = OptionFuture::from(client.turn.as_mut()) => {
                client.end_turn(outcome?)?;
            }
            sent = sender.send(&client.output[client.sent..]) => {
                client.sent += sent;
                match client.has_sent_all() {
                    true => client.wants_turn |= client.must_report_sending,
                    // A probe cannot overtake a long reply, so taking the reply counts as life.
                    false => (quiet_since, probed) = (Instant::now(), false),
                }
            }
            read = receive(&mut reader, &mut buffer), if is_listening => {
                let Ok(len @ 1..) = read else {
                    client.drain(sender).await?;
                    return Ok(read.map(drop)?);
                };
                (quiet_since, probed) = (Instant::now(), false);
                if !client.answer_probe(&buffer[..len]) {
                    (client.input, client.wants_turn) = (buffer[..len].into(), true);
                }
            }
            () = client.place.bell.notified(), if !is_waiting => client.wants_turn = true,
            () = sleep_for(deadline), if !is_waiting => client.wants_turn = true,
            Ok(()) = probe_interval.changed() => (quiet_since, probed) = (Instant::now(), false),
            () = sleep_for(probe), if !is_waiting => {
                ensure!(!probed, "no response to an inactivity probe");
                client.output.extend(PROBE);
                (quiet_since, probed) = (Instant::now(), true);
            }
        }
        // A client that is not heard is not silent.
        if !is_listening {
            (quiet_since, probed) = (Instant::now(), false);
        }
    }
}

/// A client's place in the server.
struct Place {
    database: Arc<SharedDatabase>,
    /// From its first turn on.
    id: OnceLock<ClientId>,
    author: Arc<Author>,
    bell: Arc<Notify>,
}

/// How a client stands with the server after a turn.
#[derive(Default)]
struct Standing {
    has_requests: bool,
    /// Whether the server holds, or is about to get, any bytes from it or for it.
    is_busy: bool,
    deadline: Option<Instant>,
}

/// With the output, if that was asked for.
type TurnOutcome = Result<(Standing, Option<Vec<u8>>), ProtocolError>;

impl Place {
    /// Hands over `input`, and has what is due done.
    fn take_turn(&self, input: &[u8], wants_output: bool) -> TurnOutcome {
        let id = *self.id.get_or_init(|| self.database.connect(&self.author, &self.bell));
        // Each of the two may serve a request, and the result of each must be seen.
        self.database.with(|server, now| server.handle_input(id, input, now));
        self.database.with(|server, now| {
            if server.deadline().is_some_and(|deadline| deadline <= now) {
                server.handle_timeout(now);
            }
            server.check(id)?;
            let output = wants_output.then(|| server.take_output(id, now)).transpose()?;
            let (has_requests, is_busy) = (server.has_requests(id), !server.is_idle(id));
            Ok((Standing { has_requests, is_busy, deadline: server.deadline() }, output))
        })
    }
}

/// It loses its place, with its locks, however its task ends.
struct Client {
    place: Arc<Place>,
    standing: Standing,
    turn: Option<oneshot::Receiver<TurnOutcome>>,
    wants_turn: bool,
    /// What the server gets in the next turn.
    input: Vec<u8>,
    output: Vec<u8>,
    sent: usize,
    /// Whether the server is waiting to hear that the output has been sent.
    must_report_sending: bool,
}

impl Client {
    fn new(database: &Arc<SharedDatabase>, author: Author) -> Self {
        let (id, bell, standing, turn, wants_turn, input, output, sent, must_report_sending) =
            Default::default();
        let place =
            Arc::new(Place { database: Arc::clone(database), id, author: Arc::new(author), bell });
        Self { place, standing, turn, wants_turn, input, output, sent, must_report_sending }
    }

    fn has_sent_all(&self) -> bool {
        self.sent == self.output.len()
    }

    fn begin_turn(&mut self) {
        let (place, input) = (Arc::clone(&self.place), take(&mut self.input));
        let wants_output = self.has_sent_all();
        if wants_output {
            (self.output, self.sent) = (Vec::new(), 0);
        }
        self.standing.is_busy |= !input.is_empty();
        self.wants_turn = false;
        let turns = &self.place.database.turns;
        self.turn = Some(turns.take(move || place.take_turn(&input, wants_output)));
    }

    fn end_turn(&mut self, outcome: TurnOutcome) -> Result<()> {
        let output;
        (self.standing, output) = outcome?;
        self.turn = None;
        self.must_report_sending = output.as_ref().is_none_or(|it| !it.is_empty());
        match output {
            Some(output) if self.output.is_empty() => self.output = output,
            // Behind the answer to a probe.
            Some(output) => self.output.extend(output),
            None => self.wants_turn |= self.has_sent_all(),
        }
        self.wants_turn |= self.standing.has_requests;
        Ok(())
    }

    /// Serves the rest of a client that has sent its last. It may have closed only that direction.
    async fn drain(&mut self, mut sender: Sender) -> Result<()> {
        while self.turn.is_some() || self.wants_turn || !self.has_sent_all() {
            if let Some(turn) = self.turn.take() {
                self.end_turn(turn.await?)?;
            }
            sender.send_soon(&self.output[self.sent..]).await;
            self.sent = self.output.len();
            if self.wants_turn || self.must_report_sending {
                self.begin_turn();
            }
        }
        sender.finish().await;
        Ok(())
    }

    /// Answers `input` if it is one short echo request, and no reply must be sent before it. So a
    /// client's probe does not wait for another's transaction.
    fn answer_probe(&mut self, input: &[u8]) -> bool {
        let is_first =
            !self.standing.is_busy && self.has_sent_all() && self.place.database.is_busy();
        if !is_first || input.len() > MAX_PROBE_LEN {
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

impl Drop for Client {
    fn drop(&mut self) {
        let place = Arc::clone(&self.place);
        let leave =
            move || place.id.get().into_iter().for_each(|&id| place.database.disconnect(id));
        drop(self.place.database.turns.take(leave));
    }
}
