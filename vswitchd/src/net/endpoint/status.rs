//! How an endpoint and its peers are doing.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};
use vswitch_ofproto::Switch;
use vswitch_openflow::message::Role;
use vswitch_packet::Time;

use super::EndpointContext;

/// Times are by the switch's clock.
#[derive(Clone, Default, PartialEq)]
pub struct Status {
    /// The role of each peer that has finished its handshake. Managers are all equal.
    pub peers: Vec<Role>,
    pub connecting: bool,
    pub listening: bool,
    pub bound_port: Option<u16>,
    pub last_error: Option<String>,
    pub connected_at: Option<Time>,
    pub disconnected_at: Option<Time>,
}

impl Status {
    /// The `status` column of a controller or manager. Without a status, it is not running.
    pub fn describe(status: Option<&Self>, now: Time) -> Vec<(&'static str, String)> {
        let Some(status) = status else { return vec![("state", "VOID".to_owned())] };
        let state = match status {
            _ if !status.peers.is_empty() => "ACTIVE",
            Self { connecting: true, .. } => "CONNECTING",
            Self { listening: true, .. } => "VOID",
            _ => "BACKOFF",
        };
        let seconds_since = |time| (now - time).as_secs().to_string();
        let details = [
            ("state", Some(state.to_owned())),
            ("last_error", status.last_error.clone()),
            ("bound_port", status.bound_port.map(|port| port.to_string())),
            ("n_connections", (status.peers.len() > 1).then(|| status.peers.len().to_string())),
            ("sec_since_connect", status.connected_at.map(seconds_since)),
            ("sec_since_disconnect", status.disconnected_at.map(seconds_since)),
        ];
        details.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

/// Keeps a status, and tells the log and the daemon when it changes.
pub(super) struct StatusTracker {
    pub name: String,
    status: Mutex<Status>,
    changed: Arc<Notify>,
    switch: Arc<Switch>,
}

impl StatusTracker {
    pub fn new(name: String, endpoints: &EndpointContext) -> Self {
        Self {
            name,
            status: Mutex::default(),
            changed: Arc::clone(&endpoints.status_changed),
            switch: Arc::clone(&endpoints.switch),
        }
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        let before = status.clone();
        change(&mut status);
        if *status != before {
            self.changed.notify_one();
        }
    }

    pub fn fail(&self, error: String) {
        if self.status.lock().last_error.as_ref() != Some(&error) {
            warn!("{}: {error}", self.name);
        }
        self.update(|status| status.last_error = Some(error));
    }

    pub fn admit(&self) -> ConnectedPeer<'_> {
        ConnectedPeer { tracker: self, role: None }
    }
}

/// A peer counts as connected from when it has a role until this is dropped.
pub struct ConnectedPeer<'a> {
    tracker: &'a StatusTracker,
    role: Option<Role>,
}

impl ConnectedPeer<'_> {
    pub fn set_role(&mut self, new: Option<Role>) {
        let old = std::mem::replace(&mut self.role, new);
        if old == new {
            return;
        }
        let now = Some(self.tracker.switch.dataplane().clock.now());
        self.tracker.update(|status| {
            if let Some(index) = status.peers.iter().position(|&it| Some(it) == old) {
                status.peers.remove(index);
            }
            status.peers.extend(new);
            if old.is_none() {
                info!("{}: connected", self.tracker.name);
                (status.connected_at, status.last_error) = (now, None);
            } else if new.is_none() {
                status.disconnected_at = now;
            }
        });
    }
}

impl Drop for ConnectedPeer<'_> {
    fn drop(&mut self) {
        self.set_role(None);
    }
}
