//! Getting events from any thread to the sessions that want them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use vswitch_dataplane::Meter;
use vswitch_openflow::Version;
use vswitch_openflow::message::{
    Event, PacketIn, PortDesc, PortStatus, Role, RoleRequest, RoleStatus,
};
use vswitch_openflow::{Error, ErrorCode};
use vswitch_packet::Time;

use super::flow_changes::FlowChanges;
use super::mailbox::{Mailbox, Subscription};

/// A bridge's sessions.
#[derive(Default)]
pub struct Listeners {
    mailboxes: Mutex<Vec<Arc<Mailbox>>>,
    /// Those of the sessions that have flow monitors.
    watchers: Mutex<Vec<Arc<Mailbox>>>,
    snoopers: Mutex<Vec<Arc<Mailbox>>>,
    /// The latest election among the controllers.
    generation: Mutex<Option<u64>>,
    last_logged: AtomicU64,
}

impl Listeners {
    pub fn join(&self, mailbox: &Arc<Mailbox>) {
        self.mailboxes.lock().push(Arc::clone(mailbox));
    }

    pub fn count(&self) -> usize {
        self.mailboxes.lock().len()
    }

    pub fn leave(&self, mailbox: &Arc<Mailbox>) {
        for list in [&self.mailboxes, &self.watchers, &self.snoopers] {
            list.lock().retain(|other| !Arc::ptr_eq(other, mailbox));
        }
    }

    /// Has a session told of every change to flows, or no longer. It must begin within a transaction.
    pub fn set_watching(&self, mailbox: &Arc<Mailbox>, is_watching: bool) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|other| !Arc::ptr_eq(other, mailbox));
        watchers.extend(is_watching.then(|| Arc::clone(mailbox)));
    }

    pub fn are_watching(&self) -> bool {
        !self.watchers.lock().is_empty()
    }

    /// Only the transaction that has made the `changes` may call it.
    pub fn post_flows(&self, changes: FlowChanges) {
        let (changes, watchers) = (Arc::new(changes), self.watchers.lock().clone());
        watchers.iter().for_each(|mailbox| mailbox.offer_flows(&changes));
    }

    /// For when other tables take the place of those that the monitors follow.
    pub fn close_watchers(&self) {
        self.watchers.lock().drain(..).for_each(|mailbox| mailbox.close());
    }

    pub fn add_snooper(&self, mailbox: &Arc<Mailbox>) {
        self.snoopers.lock().push(Arc::clone(mailbox));
    }

    /// Copies a controller's messages to the snoopers, if it is the first of those with the highest role.
    pub fn copy_to_snoopers(&self, controller: &Arc<Mailbox>, messages: &[u8]) {
        let snoopers = self.snoopers.lock().clone();
        if snoopers.is_empty() || messages.is_empty() {
            return;
        }
        let rank = |mailbox: &Mailbox| {
            let role = mailbox.subscription().filter(|own| own.is_controller)?.role;
            [Role::Primary, Role::Equal, Role::Secondary].iter().position(|&it| it == role)
        };
        let mailboxes = self.mailboxes.lock();
        let chosen =
            mailboxes.iter().filter_map(|it| Some((rank(it)?, it))).min_by_key(|&(rank, _)| rank);
        if chosen.is_some_and(|(_, chosen)| Arc::ptr_eq(chosen, controller)) {
            snoopers.iter().for_each(|snooper| snooper.offer_copy(messages));
        }
    }

    /// Logs why a request was refused, at most once a second: a peer decides how often that is.
    pub fn log_refusal(&self, error: &Error, now: Time) {
        let second = (now - Time(0)).as_secs() + 1;
        if self.last_logged.swap(second, Ordering::Relaxed) != second {
            tracing::info!("refused an OpenFlow request: {error}");
        }
    }

    pub fn wake_all(&self) {
        self.mailboxes.lock().iter().for_each(|mailbox| mailbox.wake());
    }

    /// Closes every session.
    pub fn close_all(&self) {
        self.mailboxes.lock().drain(..).for_each(|mailbox| mailbox.close());
    }

    /// Closes the sessions that would now agree on another version. Neutron's agent adds a version
    /// while it starts, and fails if that takes its connection away.
    pub fn close_outdated(&self, versions: &[Version]) {
        let is_current = |own: Subscription| {
            versions.iter().filter(|&&it| own.offered.contains(it)).max() == Some(&own.version)
        };
        let mut mailboxes = self.mailboxes.lock();
        let outdated = mailboxes.extract_if(.., |it| !it.subscription().is_some_and(is_current));
        outdated.for_each(|mailbox| mailbox.close());
    }

    pub fn post(&self, event: Event) {
        self.deliver(event, &|_| true, &|_| true);
    }

    /// A session hears of a modification only if its version can show it.
    pub fn post_port_status(&self, status: PortStatus, before: Option<&PortDesc>) {
        let now = status.desc.clone();
        let shows = |own: &Subscription| before.is_none_or(|it| it.looks_unlike(&now, own.version));
        self.deliver(Event::PortStatus(status), &shows, &|_| true);
    }

    /// The sessions of this moment, for events that are posted later.
    pub fn snapshot(&self) -> Self {
        Self { mailboxes: self.mailboxes.lock().clone().into(), ..Self::default() }
    }

    /// Returns whether a session missed it, for want of room or by its rate limit.
    pub fn post_packet(
        &self,
        packet_in: PacketIn,
        controller_id: u16,
        admit: impl Fn(&Meter) -> bool,
    ) -> bool {
        self.deliver(Event::PacketIn(packet_in), &|own| own.controller_id == controller_id, &admit)
    }

    pub fn want_forwarded(&self) -> bool {
        self.mailboxes
            .lock()
            .iter()
            .any(|it| it.subscription().is_some_and(|own| own.config.wants_forwarded()))
    }

    /// Posts to every session but `source`.
    pub fn post_to_others(&self, event: Event, source: &Arc<Mailbox>) {
        let (event, mailboxes) = (Arc::new(event), self.mailboxes.lock());
        for mailbox in mailboxes.iter().filter(|other| !Arc::ptr_eq(other, source)) {
            mailbox.offer(&event, &|_| true, &|_| true);
        }
    }

    pub fn want_misses(&self) -> bool {
        let wants = |own: Subscription| own.wants_misses();
        self.mailboxes.lock().iter().any(|mailbox| mailbox.subscription().is_some_and(wants))
    }

    /// Changes the role of the session with `mailbox`. A new primary demotes the old.
    pub fn elect(&self, mailbox: &Arc<Mailbox>, request: RoleRequest) -> Result<RoleStatus, Error> {
        let mut generation = self.generation.lock();
        if let (Some(Role::Primary | Role::Secondary), Some(new)) =
            (request.role, request.generation)
        {
            // Generations wrap around.
            if let Some(old) = generation.filter(|&old| (new.wrapping_sub(old) as i64) < 0) {
                let detail = format!("generation {new} is older than {old}");
                return Err(ErrorCode::OFPRRFC_STALE.because(detail));
            }
            *generation = Some(new);
        }
        let status = |role| RoleStatus { role, generation: *generation };
        for other in self.mailboxes.lock().iter() {
            let role = other.subscription().map(|own| own.role);
            let new_role = match request.role {
                Some(role) if Arc::ptr_eq(other, mailbox) => role,
                Some(Role::Primary) if role == Some(Role::Primary) => {
                    other.offer(
                        &Arc::new(Event::RoleStatus(status(Role::Secondary))),
                        &|_| true,
                        &|_| true,
                    );
                    Role::Secondary
                }
                _ => continue,
            };
            other.update(|own| own.role = new_role);
        }
        Ok(status(mailbox.subscription().map(|own| own.role).unwrap_or_default()))
    }

    fn deliver(
        &self,
        event: Event,
        concerns: &dyn Fn(&Subscription) -> bool,
        admit: &dyn Fn(&Meter) -> bool,
    ) -> bool {
        let (event, mailboxes) = (Arc::new(event), self.mailboxes.lock());
        mailboxes.iter().filter(|mailbox| mailbox.offer(&event, concerns, admit)).count() > 0
    }
}
