//! What the server keeps for one client, and the limits on it.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::Value;

use super::monitor::Monitor;
use super::store::Store;
use crate::error::{Error, Result};
use crate::footprint;
use crate::jsonrpc::{Decoder, Message, ProtocolError};

const MAX_REQUEST_LEN: usize = 16 << 20;
const MAX_REQUEST_MEMORY: usize = 64 << 20;

/// With this much unsent, a client's requests wait and its updates are merged.
const CONGESTED_LEN: usize = 1 << 20;

/// Some output cannot wait: lock notifications, and the replies to blocked transactions. A client
/// that lets this much pile up, besides its longest message, is dropped.
const MAX_UNSENT: usize = 8 << 20;

/// How many monitors, locks and blocked transactions a client may have, each.
const MAX_PER_CLIENT: usize = 256;

/// A transaction that waits for the database to change.
#[derive(Debug)]
pub(super) struct Blocked {
    pub id: Value,
    pub database: usize,
    pub operations: Vec<Value>,
    /// The tables that the operations name, by position. No other can change their outcome.
    pub tables: BTreeSet<usize>,
    pub since: Instant,
    pub deadline: Option<Instant>,
    pub footprint: usize,
}

#[derive(Debug)]
pub(super) struct Session {
    input: Decoder,
    /// Whether the input was last found to hold no whole message.
    needs_input: bool,
    output: Vec<u8>,
    /// Replies that are held back until the updates before them fit in `output`.
    replies: Vec<u8>,
    /// How many monitors, from the first, must send their updates before `replies` can go.
    monitors_due: usize,
    /// The longest message of the output and the replies.
    longest: usize,
    /// The length of the last request, until it is answered.
    request_len: usize,
    /// Bytes of replies that may be copies of their requests, as for `echo`, and so count as the
    /// client's memory: those in the output, and those in the output last taken.
    echoed: [usize; 2],
    /// Why the connection must be closed.
    fault: Option<ProtocolError>,
    pub monitors: Vec<Monitor>,
    pub blocked: Vec<Blocked>,
    /// The locks that it has asked for and not unlocked.
    pub locks: BTreeSet<String>,
}

impl Blocked {
    pub fn new(id: Value, database: usize, operations: Vec<Value>, since: Instant) -> Self {
        let footprint = footprint::of(&id) + footprint::of_all(&operations);
        Self { id, database, operations, tables: BTreeSet::new(), since, deadline: None, footprint }
    }
}

impl Session {
    pub fn new() -> Self {
        let input = Decoder::new(MAX_REQUEST_LEN).with_memory_limit(MAX_REQUEST_MEMORY);
        let (output, replies, monitors_due, longest, request_len, echoed) = Default::default();
        let (fault, monitors, blocked, locks) = Default::default();
        Self {
            input,
            needs_input: true,
            output,
            replies,
            monitors_due,
            longest,
            request_len,
            echoed,
            fault,
            monitors,
            blocked,
            locks,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if self.input.buffered() > MAX_REQUEST_LEN {
            self.fail(ProtocolError::Backlog);
        }
        if self.fault.is_none() {
            self.input.feed(bytes);
            self.needs_input &= bytes.is_empty();
        }
    }

    /// The next message to serve, unless the client must first read what it has been sent.
    pub fn next_message(&mut self) -> Option<Message> {
        if self.fault.is_some() || self.is_congested() {
            return None;
        }
        let before = self.input.buffered();
        let message = self.input.next_message().map_err(|fault| self.fail(fault)).ok()?;
        self.request_len = before - self.input.buffered();
        self.needs_input = message.is_none() || self.input.buffered() == 0;
        message
    }

    pub fn has_requests(&self) -> bool {
        !self.needs_input && self.fault.is_none() && !self.is_congested()
    }

    pub fn is_idle(&self) -> bool {
        self.input.buffered() == 0 && !self.has_output() && self.replies.is_empty()
    }

    /// The memory that is in use because of what the client has sent, not what the database holds.
    /// It is none once the client has been cut off.
    pub fn footprint(&self) -> usize {
        if self.is_cut_off() {
            return 0;
        }
        let monitors = self.monitors.iter().map(Monitor::footprint);
        let blocked = self.blocked.iter().map(|job| job.footprint);
        let locks = self.locks.iter().map(|name| 2 * name.len());
        self.input.buffered()
            + monitors.chain(blocked).chain(locks).chain(self.echoed).sum::<usize>()
    }

    /// Ends the session. Its unserved requests, monitors and blocked transactions are dropped.
    pub fn fail(&mut self, fault: ProtocolError) {
        self.input = Decoder::new(0);
        self.monitors.clear();
        self.blocked.clear();
        self.output.append(&mut self.replies);
        if self.fault.is_none() || matches!(fault, ProtocolError::Backlog) {
            self.fault = Some(fault);
        }
    }

    /// Whether it must end even if the client never takes its output.
    pub fn is_cut_off(&self) -> bool {
        matches!(self.fault, Some(ProtocolError::Backlog))
    }

    pub fn is_congested(&self) -> bool {
        self.output.len() >= CONGESTED_LEN
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || self.fault.is_some()
    }

    /// What came before a fault is still delivered, and the fault after it.
    pub fn take_output(&mut self) -> Result<Vec<u8>, ProtocolError> {
        match self.fault.take_if(|_| self.output.is_empty()) {
            Some(fault) => Err(fault),
            None => {
                (self.longest, self.echoed) = (self.replies.len(), [0, self.echoed[0]]);
                Ok(std::mem::take(&mut self.output))
            }
        }
    }

    pub fn send(&mut self, message: &Message) {
        if self.output.len() + self.replies.len() - self.longest > MAX_UNSENT {
            return self.fail(ProtocolError::Backlog);
        }
        let is_reply = matches!(message, Message::Reply { .. });
        let queue = if is_reply { &mut self.replies } else { &mut self.output };
        let before = queue.len();
        message.encode(queue);
        let len = queue.len() - before;
        self.longest = self.longest.max(len);
        if is_reply {
            self.echoed[0] += len.min(std::mem::take(&mut self.request_len));
        }
    }

    /// Sends the updates for which there is room, and then the replies that waited for them. Each
    /// update may be as large as the database, so the monitors take turns.
    pub fn send_updates(&mut self, stores: &[Store]) {
        let mut served = 0;
        while served < self.monitors.len()
            && !(self.is_congested() && self.monitors[served].has_changes())
        {
            let monitor = &mut self.monitors[served];
            if let Some(update) = monitor.take_update(&stores[monitor.database].db) {
                self.send(&update);
            }
            served += 1;
        }
        if served < self.monitors.len() {
            self.monitors.rotate_left(served);
        }
        self.monitors_due = self.monitors_due.saturating_sub(served);
        if self.monitors_due == 0 {
            self.output.extend(std::mem::take(&mut self.replies));
        }
    }

    /// Updates go first: clients read their replica as soon as a transaction is answered.
    pub fn reply(&mut self, stores: &[Store], id: Value, result: Result<Value, Value>) {
        self.send(&Message::Reply { id, result });
        self.monitors_due = self.monitors.len();
        self.send_updates(stores);
    }
}

/// Refuses one more of `what` to a client that already has `count`.
pub(super) fn check_room(count: usize, what: &str) -> Result<()> {
    if count < MAX_PER_CLIENT {
        return Ok(());
    }
    Err(Error::new(
        "resources exhausted",
        format!("a client may have at most {MAX_PER_CLIENT} {what}"),
    ))
}
