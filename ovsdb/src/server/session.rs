//! What the server keeps for one client, and the limits on it.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::Value;

use super::monitor::Monitor;
use super::store::Store;
use crate::error::{Error, Result};
use crate::jsonrpc::{Decoder, Message, ProtocolError};

const MAX_REQUEST_LEN: usize = 16 << 20;

/// With this much unsent, a client's requests wait and its updates are merged.
const CONGESTED: usize = 1 << 20;

/// Lock notifications and the replies to blocked transactions cannot wait. A client that lets
/// this much pile up is dropped.
const MAX_UNSENT: usize = 256 << 20;

/// How many monitors, locks and blocked transactions a client may have, each.
const MAX_HELD: usize = 256;

/// A transaction that waits for the database to change.
#[derive(Debug)]
pub(super) struct Blocked {
    pub id: Value,
    pub database: usize,
    pub operations: Vec<Value>,
    pub since: Instant,
    pub deadline: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Session {
    input: Decoder,
    output: Vec<u8>,
    /// Why the connection must be closed.
    fault: Option<ProtocolError>,
    pub monitors: Vec<Monitor>,
    pub blocked: Vec<Blocked>,
    /// The locks that it has asked for and not unlocked.
    pub locks: BTreeSet<String>,
}

impl Session {
    pub fn new() -> Self {
        let (output, monitors, blocked, locks) = Default::default();
        Self { input: Decoder::new(MAX_REQUEST_LEN), output, fault: None, monitors, blocked, locks }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if self.input.buffered() > MAX_REQUEST_LEN {
            self.fault.get_or_insert(ProtocolError::Backlog);
        }
        if self.fault.is_none() {
            self.input.feed(bytes);
        }
    }

    /// The next message to serve, unless the client must first read what it has been sent.
    pub fn next_message(&mut self) -> Option<Message> {
        if self.fault.is_some() || self.is_congested() {
            return None;
        }
        self.input.next_message().map_err(|fault| self.fault = Some(fault)).ok()?
    }

    pub fn is_congested(&self) -> bool {
        self.output.len() >= CONGESTED
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || self.fault.is_some()
    }

    /// What came before a fault is still delivered, and the fault after it.
    pub fn take_output(&mut self) -> Result<Vec<u8>, ProtocolError> {
        match self.fault.take_if(|_| self.output.is_empty()) {
            Some(fault) => Err(fault),
            None => Ok(std::mem::take(&mut self.output)),
        }
    }

    pub fn send(&mut self, message: &Message) {
        if self.output.len() > MAX_UNSENT {
            self.fault.get_or_insert(ProtocolError::Backlog);
        } else {
            message.encode(&mut self.output);
        }
    }

    pub fn send_updates(&mut self, stores: &[Store]) {
        let updates =
            self.monitors.iter_mut().filter_map(|it| it.take_update(&stores[it.database].db));
        for update in updates.collect::<Vec<_>>() {
            self.send(&update);
        }
    }

    /// Updates go first: clients read their replica as soon as a transaction is answered.
    pub fn reply(&mut self, stores: &[Store], id: Value, result: Result<Value, Value>) {
        self.send_updates(stores);
        self.send(&Message::Reply { id, result });
    }
}

/// Refuses one more of `what` to a client that already has `count`.
pub(super) fn check_room(count: usize, what: &str) -> Result<()> {
    if count < MAX_HELD {
        return Ok(());
    }
    Err(Error::new("resources exhausted", format!("a client may have at most {MAX_HELD} {what}")))
}
