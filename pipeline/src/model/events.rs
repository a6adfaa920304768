//! Getting events from any thread to the sessions that want them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use vswitch_dataplane::Meter;
use vswitch_openflow::message::{
    AsyncConfig, Event, PacketIn, PortDesc, PortStatus, Role, RoleRequest, RoleStatus,
};
use vswitch_openflow::{Error, ErrorCode, OfPort, Version};
use vswitch_packet::Time;

/// Packet-ins that would exceed this are dropped.
const MAX_PACKET_BYTES: usize = 5 << 20;
/// One input port may hold this many times what is free, so that its flood leaves room for others.
const MAX_SHARE_OF_FREE: usize = 4;
/// What a packet-in costs besides its packet, roughly.
const PACKET_OVERHEAD: usize = 512;
/// Other events must not be lost, so a session that lets this many wait is closed.
const MAX_EVENTS: usize = 1 << 20;
/// One change can cause more than this at once, but only a peer that reads may keep them waiting.
const MANY_EVENTS: usize = 1 << 16;

/// What a session wants to hear.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub version: Version,
    pub role: Role,
    pub config: AsyncConfig,
    pub controller_id: u16,
    /// A service connection hears nothing until it asks.
    pub enabled: bool,
}

pub struct Mailbox {
    contents: Mutex<Contents>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Contents {
    /// None before the handshake.
    subscription: Option<Subscription>,
    events: VecDeque<Arc<Event>>,
    packets: PacketBytes,
    packet_limit: Option<Meter>,
    closed: Option<Closed>,
}

/// The memory of the packet-ins that wait.
#[derive(Default)]
struct PacketBytes {
    total: usize,
    by_port: HashMap<Option<OfPort>, usize>,
}

impl PacketBytes {
    fn has_room(&self, packet_in: &PacketIn) -> bool {
        let (port, bytes) = cost(packet_in);
        let held = self.by_port.get(&port).unwrap_or(&0) + bytes;
        held <= MAX_SHARE_OF_FREE * MAX_PACKET_BYTES.saturating_sub(self.total + bytes)
    }

    fn add(&mut self, packet_in: &PacketIn) {
        let (port, bytes) = cost(packet_in);
        *self.by_port.entry(port).or_default() += bytes;
        self.total += bytes;
    }

    fn remove(&mut self, packet_in: &PacketIn) {
        let (port, bytes) = cost(packet_in);
        let held = self.by_port.get_mut(&port).expect("the packet-in was added");
        *held -= bytes;
        if *held == 0 {
            self.by_port.remove(&port);
        }
        self.total -= bytes;
    }
}

/// Who pays for a packet-in, and how much.
fn cost(
    PacketIn { packet, userdata, continuation, metadata, .. }: &PacketIn,
) -> (Option<OfPort>, usize) {
    (metadata.in_port(), PACKET_OVERHEAD + packet.len() + userdata.len() + continuation.len())
}

#[derive(Clone, Copy, Debug)]
pub enum Closed {
    Dismissed,
    Overflowed,
}

impl Mailbox {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { contents: Mutex::default(), wake: Box::new(wake) })
    }

    pub fn subscription(&self) -> Option<Subscription> {
        self.contents.lock().subscription.clone()
    }

    pub fn subscribe(&self, subscription: Subscription) {
        self.contents.lock().subscription = Some(subscription);
    }

    pub fn update(&self, change: impl FnOnce(&mut Subscription)) {
        self.contents.lock().subscription.as_mut().map(change);
    }

    pub fn wake(&self) {
        (self.wake)();
    }

    pub fn queued(&self) -> usize {
        self.contents.lock().events.len()
    }

    pub fn is_crowded(&self) -> bool {
        self.queued() >= MANY_EVENTS
    }

    pub fn closed(&self) -> Option<Closed> {
        self.contents.lock().closed
    }

    pub fn take(&self) -> Option<Arc<Event>> {
        let mut contents = self.contents.lock();
        let event = contents.events.pop_front()?;
        if let Event::PacketIn(packet_in) = &*event {
            contents.packets.remove(packet_in);
        }
        if contents.events.is_empty() {
            contents.events.shrink_to(MANY_EVENTS);
        }
        Some(event)
    }

    pub fn limit_packets(&self, limit: Option<Meter>) {
        self.contents.lock().packet_limit = limit;
    }

    /// Returns whether the event was wanted, but found no room or was not admitted by the limit.
    fn offer(
        &self,
        event: &Arc<Event>,
        concerns: &dyn Fn(&Subscription) -> bool,
        admit: &dyn Fn(&Meter) -> bool,
    ) -> bool {
        let mut contents = self.contents.lock();
        if !contents.subscription.as_ref().is_some_and(|own| own.wants(event) && concerns(own)) {
            return false;
        }
        if let Event::PacketIn(packet_in) = &**event {
            if !contents.packets.has_room(packet_in)
                || !contents.packet_limit.as_ref().is_none_or(admit)
            {
                return true;
            }
            contents.packets.add(packet_in);
        }
        if contents.events.len() >= MAX_EVENTS {
            (contents.events, contents.packets) = Default::default();
            contents.closed = Some(Closed::Overflowed);
        } else {
            contents.events.push_back(Arc::clone(event));
        }
        if matches!(contents.events.len(), 0 | 1 | MANY_EVENTS) {
            self.wake();
        }
        false
    }
}

impl Subscription {
    fn wants(&self, event: &Event) -> bool {
        self.enabled && self.config.wants(event, self.version, self.role)
    }

    /// Only OpenFlow 1.0 sends the controller what matches no flow.
    pub fn wants_misses(&self) -> bool {
        self.enabled && self.version == Version::V10
    }
}

/// A bridge's sessions.
#[derive(Default)]
pub struct Listeners {
    mailboxes: Mutex<Vec<Arc<Mailbox>>>,
    /// The latest election among the controllers.
    generation: Mutex<Option<u64>>,
    last_logged: AtomicU64,
}

impl Listeners {
    pub fn join(&self, mailbox: &Arc<Mailbox>) {
        self.mailboxes.lock().push(Arc::clone(mailbox));
    }

    pub fn leave(&self, mailbox: &Arc<Mailbox>) {
        self.mailboxes.lock().retain(|other| !Arc::ptr_eq(other, mailbox));
    }

    /// Logs why a request was refused, at most once a second: a peer decides how often that is.
    pub fn log_refusal(&self, error: &Error, now: Time) {
        let second = (now - Time(0)).as_secs() + 1;
        if self.last_logged.swap(second, Ordering::Relaxed) != second {
            tracing::info!("refused an OpenFlow request: {error}");
        }
    }

    /// Closes every session.
    pub fn close_all(&self) {
        for mailbox in self.mailboxes.lock().drain(..) {
            mailbox.contents.lock().closed = Some(Closed::Dismissed);
            mailbox.wake();
        }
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
