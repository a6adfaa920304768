//! What waits to be sent to one session, and how much may.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_dataplane::Meter;
use vswitch_openflow::message::{AsyncConfig, Event, PacketIn, Role, Versions};
use vswitch_openflow::{OfPort, Version};

use super::flow_changes::{FlowChanges, Milestone};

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
/// With more changes to flows waiting, a session's monitors pause.
const MAX_FLOW_CHANGES: usize = 1 << 14;
/// A session that snoops is closed if it lets more wait.
const MAX_COPIED_BYTES: usize = 16 << 20;

pub enum Mail {
    Event(Arc<Event>),
    Flows(Arc<FlowChanges>),
    /// From here on, the session is told only of removals until it has caught up.
    MonitorsPaused,
    /// Messages to or from a controller.
    Copy(Vec<u8>),
}

/// What a session wants to hear.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub version: Version,
    /// What the peer can speak.
    pub offered: Versions,
    pub role: Role,
    pub config: AsyncConfig,
    pub controller_id: u16,
    /// A service connection hears nothing until it asks.
    pub enabled: bool,
    /// Whether it is one of the bridge's controllers, and not a service connection.
    pub is_controller: bool,
}

pub struct Mailbox {
    contents: Mutex<Contents>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Contents {
    /// None before the handshake.
    subscription: Option<Subscription>,
    events: VecDeque<Mail>,
    flow_changes: usize,
    monitors_paused: Option<Milestone>,
    copied_bytes: usize,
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

    pub fn take(&self) -> Option<Mail> {
        let mut contents = self.contents.lock();
        let mail = contents.events.pop_front()?;
        match &mail {
            Mail::Event(event) if let Event::PacketIn(packet_in) = &**event => {
                contents.packets.remove(packet_in)
            }
            Mail::Flows(changes) => contents.flow_changes -= changes.list.len(),
            Mail::Copy(bytes) => contents.copied_bytes -= bytes.len(),
            Mail::Event(_) | Mail::MonitorsPaused => {}
        }
        if contents.events.is_empty() {
            contents.events.shrink_to(MANY_EVENTS);
        }
        Some(mail)
    }

    pub fn limit_packets(&self, limit: Option<Meter>) {
        self.contents.lock().packet_limit = limit;
    }

    /// Ends a pause of the monitors if nothing waits for them, and says when it began. No transaction may commit meanwhile.
    pub fn resume_monitors(&self) -> Option<Milestone> {
        let contents = &mut *self.contents.lock();
        contents.monitors_paused.take_if(|_| contents.flow_changes == 0)
    }

    pub(super) fn close(&self) {
        self.contents.lock().closed = Some(Closed::Dismissed);
        self.wake();
    }

    /// Only the transaction that has made the `changes` may call it.
    pub(super) fn offer_flows(&self, changes: &Arc<FlowChanges>) {
        let paused = self.contents.lock().monitors_paused;
        let changes = paused
            .map_or_else(|| Arc::clone(changes), |it| changes.removals_of_those_at(it).into());
        if changes.list.is_empty() {
            return;
        }
        let (contents, after) = (&mut *self.contents.lock(), changes.after);
        contents.flow_changes += changes.list.len();
        self.push(contents, Mail::Flows(changes));
        if paused.is_none() && contents.flow_changes > MAX_FLOW_CHANGES {
            contents.monitors_paused = Some(after);
            self.push(contents, Mail::MonitorsPaused);
        }
    }

    pub(super) fn offer_copy(&self, messages: &[u8]) {
        let contents = &mut *self.contents.lock();
        contents.copied_bytes += messages.len();
        self.push(contents, Mail::Copy(messages.into()));
    }

    /// Returns whether the event was wanted, but found no room or was not admitted by the limit.
    pub(super) fn offer(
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
        self.push(&mut contents, Mail::Event(Arc::clone(event)));
        false
    }

    fn push(&self, contents: &mut Contents, mail: Mail) {
        if contents.events.len() >= MAX_EVENTS || contents.copied_bytes > MAX_COPIED_BYTES {
            *contents = Contents {
                closed: Some(Closed::Overflowed),
                subscription: contents.subscription.take(),
                ..Contents::default()
            };
        } else {
            contents.events.push_back(mail);
        }
        if matches!(contents.events.len(), 0 | 1 | MANY_EVENTS) {
            self.wake();
        }
    }
}

impl Subscription {
    fn wants(&self, event: &Event) -> bool {
        // Whoever has asked for a role must hear that it has lost it.
        (self.enabled || matches!(event, Event::RoleStatus(_)))
            && self.config.wants(event, self.version, self.role)
    }

    /// Only versions before OpenFlow 1.3 send the controller what matches no flow.
    pub fn wants_misses(&self) -> bool {
        self.enabled && self.version < Version::V13
    }
}
