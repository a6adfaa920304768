//! The control socket's protocol: JSON-RPC requests whose parameters and results are text.

use anyhow::Result;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;
use vswitch_ovsdb::jsonrpc::{Decoder, Message};

use super::Reply;
use crate::daemon::Daemon;
use crate::listener::LINGER;

const MAX_REQUEST_LEN: usize = 4 << 20;
const READ_SIZE: usize = 16 << 10;

/// A command on its way to the daemon's main loop.
pub struct Request {
    method: String,
    params: Vec<Value>,
    reply: oneshot::Sender<Reply>,
    /// Closes once the reply has been written.
    delivered: oneshot::Receiver<()>,
}

impl Request {
    /// Runs the command. The future may be awaited, to let the reply reach the client.
    pub fn answer(self, daemon: &mut Daemon) -> impl Future<Output = ()> + use<> {
        let reply = match self.params.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
            Some(arguments) => super::execute(daemon, &self.method, &arguments),
            None => Err(format!("{:?} command has non-string argument", self.method)),
        };
        let _ = self.reply.send(reply);
        async move { drop(tokio::time::timeout(LINGER, self.delivered).await) }
    }
}

pub async fn serve_client(stream: UnixStream, daemon: mpsc::Sender<Request>) {
    if let Err(error) = converse(stream, daemon).await {
        debug!("appctl client: {error}");
    }
}

async fn converse(mut stream: UnixStream, daemon: mpsc::Sender<Request>) -> Result<()> {
    let (mut decoder, mut input) = (Decoder::new(MAX_REQUEST_LEN), vec![0; READ_SIZE]);
    loop {
        while let Some(message) = decoder.next_message()? {
            let Message::Request { id, method, params } = message else {
                anyhow::bail!("expected a request");
            };
            let ((reply, answer), (_delivering, delivered)) =
                (oneshot::channel(), oneshot::channel());
            daemon.send(Request { method, params, reply, delivered }).await?;
            let result = answer.await?.map(lines).map_err(lines);
            let mut output = Vec::new();
            Message::Reply { id, result }.encode(&mut output);
            stream.write_all(&output).await?;
        }
        match stream.read(&mut input).await? {
            0 => return Ok(()),
            len => decoder.feed(&input[..len]),
        }
    }
}

/// `ovs-appctl` prints what it gets, so the last line must be ended here.
fn lines(mut text: String) -> Value {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.into()
}
