//! The control socket's protocol: JSON-RPC requests whose parameters and results are text.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;
use vswitch_ofproto::Switch;
use vswitch_ofproto::inspect::Sampler;
use vswitch_ovsdb::jsonrpc::{Decoder, Message};
use vswitch_report::command;

use super::capture::Feed;
use super::{Reply, reports, silence};
use crate::daemon::Daemon;
use crate::listener::LINGER;

const MAX_REQUEST_LEN: usize = 4 << 20;
const READ_SIZE: usize = 16 << 10;

/// What a client needs of the daemon's main loop.
pub struct Request {
    errand: Box<dyn FnOnce(&mut Daemon)>,
    /// Closes once the reply has been written.
    delivered: oneshot::Receiver<()>,
}

impl Request {
    /// Runs the command. The future may be awaited, to let the reply reach the client.
    pub fn answer(self, daemon: &mut Daemon) -> impl Future<Output = ()> + use<> {
        (self.errand)(daemon);
        async move { drop(tokio::time::timeout(LINGER, self.delivered).await) }
    }
}

pub async fn serve_client(stream: UnixStream, daemon: mpsc::Sender<Request>) {
    let client = Client { stream, daemon, delivering: None, sampler: Sampler::default() };
    if let Err(error) = client.converse().await {
        debug!("appctl client: {error}");
    }
}

struct Client {
    stream: UnixStream,
    daemon: mpsc::Sender<Request>,
    delivering: Option<oneshot::Sender<()>>,
    sampler: Sampler,
}

impl Client {
    async fn converse(mut self) -> Result<()> {
        let (mut decoder, mut input) = (Decoder::new(MAX_REQUEST_LEN), vec![0; READ_SIZE]);
        loop {
            while let Some(message) = decoder.next_message()? {
                let Message::Request { id, method, params } = message else {
                    anyhow::bail!("expected a request");
                };
                let (reply, capture) = self.obey(method, params).await?;
                let mut output = Vec::new();
                Message::Reply { id, result: reply.map(lines).map_err(lines) }.encode(&mut output);
                self.stream.write_all(&output).await?;
                self.delivering = None;
                if let Some(capture) = capture {
                    return capture.send(self.stream).await;
                }
            }
            match self.stream.read(&mut input).await? {
                0 => return Ok(()),
                len => decoder.feed(&input[..len]),
            }
        }
    }

    /// Two commands belong to the connection, and so are in no table.
    async fn obey(&mut self, name: String, params: Vec<Value>) -> Result<(Reply, Option<Feed>)> {
        let Ok(arguments) = serde_json::from_value::<Vec<String>>(params.into()) else {
            return Ok((Err(format!("{name:?} command has non-string argument")), None));
        };
        Ok(match (&*name, &arguments[..]) {
            (command::SAMPLE, []) => {
                let switch = self.switch().await?;
                (reports::json(&self.sampler.sample(&switch)), None)
            }
            (command::CAPTURE, [request]) => match Feed::start(&self.switch().await?, request) {
                Ok(feed) => (silence(), Some(feed)),
                Err(error) => (Err(error), None),
            },
            _ => {
                let execute = move |daemon: &mut Daemon| {
                    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
                    super::execute(daemon, &name, &arguments)
                };
                (self.ask(execute).await?, None)
            }
        })
    }

    async fn switch(&mut self) -> Result<Arc<Switch>> {
        self.ask(|daemon| Arc::clone(&daemon.switch)).await
    }

    async fn ask<T: 'static>(
        &mut self,
        work: impl FnOnce(&mut Daemon) -> T + 'static,
    ) -> Result<T> {
        let ((reply, answer), (delivering, delivered)) = (oneshot::channel(), oneshot::channel());
        self.delivering = Some(delivering);
        let errand = Box::new(|daemon: &mut Daemon| drop(reply.send(work(daemon))));
        // If the daemon is stopping the errand is dropped, and the answer says so.
        let _ = self.daemon.send(Request { errand, delivered }).await;
        Ok(answer.await?)
    }
}

/// `ovs-appctl` prints what it gets, so the last line must be ended here.
fn lines(mut text: String) -> Value {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.into()
}
