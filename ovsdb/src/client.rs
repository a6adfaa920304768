//! A blocking JSON-RPC client for a Unix socket: `db.sock`, or an appctl control socket.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::database::{Database, RowId};
use crate::error::Error;
use crate::jsonrpc::{Decoder, Message, ProtocolError};
use crate::row::Row;
use crate::schema::Schema;
use crate::transaction::Transaction;

/// A reply can be a dump of millions of flows or connections.
const MAX_REPLY_LEN: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {}: {cause}; is the switch running?", path.display())]
    Connect { path: PathBuf, cause: io::Error },
    #[error("timed out waiting for the server")]
    TimedOut,
    #[error("the server closed the connection")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    /// The text of a JSON-RPC error, which is how an appctl command fails.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Database(#[from] Error),
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::TimedOut,
            _ => Self::Io(error),
        }
    }
}

#[derive(Debug)]
pub struct Client {
    stream: UnixStream,
    decoder: Decoder,
    deadline: Option<Instant>,
    last_id: u64,
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self, ClientError> {
        let stream = UnixStream::connect(path)
            .map_err(|cause| ClientError::Connect { path: path.to_owned(), cause })?;
        Ok(Self { stream, decoder: Decoder::new(MAX_REPLY_LEN), deadline: None, last_id: 0 })
    }

    /// Makes every call fail with [`ClientError::TimedOut`] once `deadline` has passed.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Sends a request and waits for its result, answering the server's probes meanwhile.
    pub fn call(&mut self, method: &str, params: Vec<Value>) -> Result<Value, ClientError> {
        self.last_id += 1;
        self.send(&Message::Request {
            id: self.last_id.into(),
            method: method.to_owned(),
            params,
        })?;
        loop {
            match self.receive()? {
                Message::Reply { id, result } if id == self.last_id => {
                    return result.map_err(refusal);
                }
                Message::Request { id, method, params } if method == "echo" => {
                    self.send(&Message::Reply { id, result: Ok(params.into()) })?;
                }
                _ => {}
            }
        }
    }

    /// Runs `transaction` on `database`, and returns the result of each operation.
    pub fn transact(
        &mut self,
        database: &str,
        transaction: &Transaction,
    ) -> Result<Vec<Value>, ClientError> {
        let params = std::iter::once(database.into()).chain(transaction.to_json()).collect();
        let results =
            serde_json::from_value(self.call("transact", params)?).map_err(Error::from)?;
        Ok(transaction.outcome(results)?)
    }

    /// A copy of `database` as it was at one instant.
    pub fn snapshot(&mut self, database: &str) -> Result<Database, ClientError> {
        #[derive(Deserialize)]
        struct Selected {
            rows: Vec<Map<String, Value>>,
        }
        let schema = Schema::parse(&self.call("get_schema", vec![database.into()])?)?;
        let mut select = Transaction::default();
        for table in &schema.tables {
            select.push(json!({"op": "select", "table": table.name, "where": []}));
        }
        let results = self.transact(database, &select)?;
        let mut db = Database::new(schema.clone());
        for (at, (table, result)) in schema.tables.iter().zip(results).enumerate() {
            for row in Selected::deserialize(result).map_err(Error::from)?.rows {
                let row = Row::new(table, Uuid::nil()).with(table.parse_row(&row, None)?);
                db.replace(RowId { table: at, uuid: row.uuid() }, Some(row), &mut Vec::new());
            }
        }
        Ok(db)
    }

    fn send(&mut self, message: &Message) -> Result<(), ClientError> {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        self.arm_timeout()?;
        Ok(self.stream.write_all(&bytes)?)
    }

    fn receive(&mut self) -> Result<Message, ClientError> {
        let mut chunk = [0; 1 << 16];
        loop {
            if let Some(message) = self.decoder.next_message()? {
                return Ok(message);
            }
            self.arm_timeout()?;
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err(ClientError::Closed),
                Ok(len) => self.decoder.feed(&chunk[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn arm_timeout(&self) -> Result<(), ClientError> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ClientError::TimedOut);
        }
        self.stream.set_read_timeout(left)?;
        Ok(self.stream.set_write_timeout(left)?)
    }
}

fn refusal(error: Value) -> ClientError {
    match error {
        Value::String(text) => ClientError::Refused(text),
        other => Error::deserialize(&other)
            .map_or_else(|_| ClientError::Refused(other.to_string()), ClientError::Database),
    }
}
