//! The control socket's protocol: JSON-RPC requests whose parameters and results are text.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, MutexGuard, Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tracing::{debug, warn};
use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::Sampler;
use vswitch_ovsdb::jsonrpc::{Decoder, Message};
use vswitch_report::command;

use super::capture::Feed;
use super::{Context, Reply, Run, reports, silence};
use crate::net::listener::CLOSE_TIMEOUT;
use crate::threads::blocking;

const MAX_REQUEST_LEN: usize = 4 << 20;
const MAX_REQUEST_MEMORY: usize = 16 << 20;
const READ_SIZE: usize = 16 << 10;
/// Requests and replies beyond this length are rationed, which bounds what clients can cost.
const LONG_MESSAGE: usize = 128 << 10;
/// The room for long replies that their clients have yet to read. A longer reply takes all of it.
const REPLY_MEMORY: usize = 32 << 20;
/// How long a client may take over each [`LONG_MESSAGE`] bytes of a reply that found no room.
const SLOW_READER_TIMEOUT: Duration = Duration::from_secs(2);

static LONG_REQUESTS: Semaphore = Semaphore::const_new(4);
static UNREAD_REPLIES: Semaphore = Semaphore::const_new(REPLY_MEMORY);
/// Each command has a lock, and what is none has the one of the empty name. It is held while the command
/// runs, and until its reply is delivered if that found no room.
static TURNS: LazyLock<HashMap<&str, Mutex<()>>> = LazyLock::new(|| {
    let names = super::commands(true).map(|command| command.name).chain([command::SAMPLE, ""]);
    names.map(|name| (name, Mutex::default())).collect()
});

/// What clients need of the daemon.
#[derive(Clone)]
pub struct Access {
    pub main_loop: mpsc::Sender<Request>,
    pub switch: Arc<Switch>,
    pub enable_dummy: bool,
}

/// What a client needs of the daemon's main loop.
pub struct Request {
    work_item: Box<dyn FnOnce(&mut Context) -> Deliver + Send>,
    /// Closes once the reply has been written.
    delivered: oneshot::Receiver<()>,
}

type Deliver = Box<dyn FnOnce()>;

/// A command that has run, and whose client still waits.
pub struct Answer {
    deliver: Deliver,
    delivered: oneshot::Receiver<()>,
}

impl Request {
    pub fn run(self, context: &mut Context) -> Answer {
        Answer { deliver: (self.work_item)(context), delivered: self.delivered }
    }
}

impl Answer {
    /// The future may be awaited, to let the reply reach the client.
    pub fn send(self) -> impl Future<Output = ()> + use<> {
        (self.deliver)();
        async move { drop(timeout(CLOSE_TIMEOUT, self.delivered).await) }
    }
}

pub async fn serve_client(stream: UnixStream, daemon: Access) {
    let client = Client { stream, daemon, delivering: None, sampler: Sampler::default() };
    match client.serve().await {
        Ok(()) => {}
        Err(error) if error.is::<io::Error>() => debug!("appctl client: {error}"),
        Err(error) => warn!("dropping an appctl client: {error}"),
    }
}

struct Client {
    stream: UnixStream,
    daemon: Access,
    delivering: Option<oneshot::Sender<()>>,
    sampler: Sampler,
}

impl Client {
    async fn serve(mut self) -> Result<()> {
        let mut decoder = Decoder::new(MAX_REQUEST_LEN).with_memory_limit(MAX_REQUEST_MEMORY);
        let (mut input, mut long_request) = (vec![0; READ_SIZE], None);
        loop {
            while let Some(message) = decoder.next_message()? {
                let Message::Request { id, method, params } = message else {
                    anyhow::bail!("expected a request");
                };
                let turn = TURNS.get(&*method).unwrap_or(&TURNS[""]).lock().await;
                let (reply, capture) = self.run_command(method, params).await?;
                let mut output = Vec::new();
                let reply = Message::Reply { id, result: reply.map(lines).map_err(lines) };
                blocking(|| { reply }.encode(&mut output));
                deliver(&mut self.stream, output, turn).await?;
                self.delivering = None;
                if let Some(capture) = capture {
                    return capture.send(self.stream).await;
                }
            }
            if decoder.buffered() <= LONG_MESSAGE {
                long_request = None;
            } else if long_request.is_none() {
                long_request = Some(LONG_REQUESTS.acquire().await?);
            }
            match self.stream.read(&mut input).await? {
                0 => return Ok(()),
                len => decoder.feed(&input[..len]),
            }
        }
    }

    /// Two commands belong to the connection, and so are in no table.
    async fn run_command(
        &mut self,
        name: String,
        params: Vec<Value>,
    ) -> Result<(Reply, Option<Feed>)> {
        let Ok(arguments) = serde_json::from_value::<Vec<String>>(params.into()) else {
            return Ok((Err(format!("{name:?} command has non-string argument")), None));
        };
        let switch = &self.daemon.switch;
        Ok(match (&*name, &arguments[..]) {
            (command::SAMPLE, []) => {
                (blocking(|| reports::json(&self.sampler.sample(switch))), None)
            }
            (command::CAPTURE, [request]) => match Feed::start(switch, request) {
                Ok(feed) => (silence(), Some(feed)),
                Err(error) => (Err(error), None),
            },
            _ => {
                let reply = self.run_listed(&name, arguments).await?;
                self.daemon.switch.settle();
                (reply, None)
            }
        })
    }

    async fn run_listed(&mut self, name: &str, arguments: Vec<String>) -> Result<Reply> {
        fn words(arguments: &[String]) -> Vec<&str> {
            arguments.iter().map(String::as_str).collect()
        }
        match super::find(name, arguments.len(), self.daemon.enable_dummy).map(|it| &it.run) {
            Ok(&Run::InDaemon(run)) => {
                self.ask(move |context| run(context, &words(&arguments))).await
            }
            Ok(&Run::OnSwitch(run)) => {
                Ok(blocking(|| run(&self.daemon.switch, &words(&arguments))))
            }
            Err(error) => Ok(Err(error)),
        }
    }

    async fn ask<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Context) -> T + Send + 'static,
    ) -> Result<T> {
        let ((reply, answer), (delivering, delivered)) = (oneshot::channel(), oneshot::channel());
        self.delivering = Some(delivering);
        let work_item = Box::new(|context: &mut Context| -> Deliver {
            let result = work(context);
            Box::new(|| drop(reply.send(result)))
        });
        // If the daemon is stopping the request is dropped, and the answer says so.
        let _ = self.daemon.main_loop.send(Request { work_item, delivered }).await;
        Ok(answer.await?)
    }
}

async fn deliver(stream: &mut UnixStream, reply: Vec<u8>, turn: MutexGuard<'_, ()>) -> Result<()> {
    let share = if reply.len() > LONG_MESSAGE { reply.len().min(REPLY_MEMORY) } else { 0 };
    if let Ok(_room) = UNREAD_REPLIES.try_acquire_many(share as u32) {
        drop(turn);
        return Ok(stream.write_all(&reply).await?);
    }
    for part in reply.chunks(LONG_MESSAGE) {
        timeout(SLOW_READER_TIMEOUT, stream.write_all(part))
            .await
            .context("it does not read its reply")??;
    }
    Ok(())
}

/// `ovs-appctl` prints what it gets, so the last line must be ended here.
fn lines(mut text: String) -> Value {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.into()
}
