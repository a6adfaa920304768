//! One controller's connection to a bridge, as a state machine that owns no socket.
//!
//! Requests are carried out strictly in order, each to its end, so a barrier has nothing to wait
//! for. While the peer is behind in reading, no more requests are taken and no more events are
//! encoded, which bounds what a slow peer can cost.

mod bundles;
mod changes;
mod monitors;
mod queries;
mod requests;
mod services;
mod tables;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use vswitch_dataplane::{Band, DpPort, DropReason, Meter, MeterUnit};
use vswitch_openflow::message::{self, AsyncConfig, Codec, Event, Role, Versions, Xid};
use vswitch_openflow::{Error, ErrorCode, Version};
use vswitch_packet::Time;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::{Closed, Listeners, Mail, Mailbox, NoSuchBridge, Part, Subscription};

use self::bundles::Bundles;
use self::monitors::Monitors;
use self::queries::FlowDump;
use crate::Switch;
use crate::history::Author;
use crate::switch::Target;

/// With this much waiting to be read or written, the session wants no more.
const HIGH_WATER: usize = 256 << 10;
/// The most steps in one [`Session::poll`], so that other sessions get their turn.
const TURN: usize = 1024;
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer may take nothing of its output, while many events wait for it.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// OpenFlow's default, which a service connection must set for itself.
const DEFAULT_MISS_SEND_LEN: u16 = 128;
/// How many characters of a message a debug log has.
const MAX_LOGGED: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionKind {
    /// A controller, which hears events from the start.
    Primary,
    /// A tool, or a controller that dials in: it hears none until it sets `miss_send_len`.
    Service,
    /// `ovs-ofctl snoop`, which is sent a copy of every message to and from a controller.
    Snooper,
}

#[derive(Clone, Copy, Debug)]
pub struct SessionOptions {
    pub kind: SessionKind,
    /// After this much silence the peer is sent an echo request, and after as much again dropped.
    pub probe_interval: Option<Duration>,
    /// Whether the session hears events without having asked for each kind.
    pub async_messages: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Protocol(#[from] Error),
    #[error("the peer has been silent for {0:?}")]
    Silent(Duration),
    #[error(
        "the bridge was deleted, changed its identity, or replaced the flows that were monitored"
    )]
    Dismissed,
    #[error("the peer does not read what it is sent")]
    Overflowed,
}

pub struct Session {
    switch: Arc<Switch>,
    bridge: BridgeId,
    /// What the log calls the session.
    name: String,
    client: Arc<Author>,
    target: Target,
    listeners: Arc<Listeners>,
    mailbox: Arc<Mailbox>,
    options: SessionOptions,
    versions: Versions,
    /// None until the peer's hello.
    codec: Option<Codec>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// When the peer was last heard, or probed.
    waiting_since: Time,
    probed: bool,
    /// Since when the peer has taken nothing of its output.
    stalled_since: Option<Time>,
    /// The events to send before the request that is waiting, once they have been counted.
    events_owed: Option<usize>,
    miss_send_len: u16,
    /// Since its last request of another kind.
    has_sent_packets: bool,
    wants_misses: bool,
    longest_turn: Duration,
    bundles: Bundles,
    /// The parts so far of a request that names tables.
    table_names: Vec<message::TableFeatures>,
    dump: Option<FlowDump>,
    monitors: Monitors,
    /// How much of the output snoopers have been given.
    snooped: usize,
}

impl Session {
    /// Starts with a hello. `wake` is called, from any thread, when [`Self::poll`] has work.
    pub fn new(
        switch: Arc<Switch>,
        bridge: &str,
        client: Author,
        options: SessionOptions,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, NoSuchBridge> {
        let (mailbox, name) =
            (Mailbox::new(wake), format!("{}: {}", bridge.escape_debug(), client.0));
        let (bridge, listeners, versions) = switch.read(|state| {
            let bridge = state.named(bridge)?;
            bridge.listeners.join(&mailbox);
            let own = bridge.spec.versions.iter().copied().collect();
            let versions = if options.kind == SessionKind::Snooper { Versions::all() } else { own };
            Ok((bridge.id, Arc::clone(&bridge.listeners), versions))
        })?;
        let mut output = Vec::new();
        message::encode_hello(versions, Xid(0), &mut output);
        Ok(Self {
            waiting_since: switch.dataplane().clock.real(),
            switch,
            bridge,
            name,
            client: Arc::new(client),
            target: Target::Programmed,
            listeners,
            mailbox,
            options,
            versions,
            codec: None,
            input: Vec::new(),
            output,
            probed: false,
            stalled_since: None,
            events_owed: None,
            miss_send_len: if options.kind == SessionKind::Primary {
                DEFAULT_MISS_SEND_LEN
            } else {
                0
            },
            has_sent_packets: false,
            wants_misses: false,
            longest_turn: Duration::MAX,
            bundles: Bundles::default(),
            table_names: Vec::new(),
            dump: None,
            monitors: Monitors::default(),
            snooped: 0,
        })
    }

    /// Drops packet-ins beyond `rate` a second, once `burst` have come at once.
    pub fn limit_packet_ins(&self, rate: u32, burst: u32) {
        let meter = Meter::new(0, MeterUnit::Packets, [Band { rate, burst }], self.switch.now());
        self.mailbox.limit_packets(Some(meter));
    }

    pub fn lift_packet_in_limit(&self) {
        self.mailbox.limit_packets(None);
    }

    /// Has [`Self::poll`] begin no further request after `longest`, but ask to be called again.
    pub fn limit_turns(&mut self, longest: Duration) {
        self.longest_turn = longest;
    }

    /// Lets the session change only the tables that the bridge has now. A controller that is being
    /// removed may still be in the middle of its turn when the bridge loses its flows for that.
    pub fn keep_to_present_tables(&mut self) {
        let id = self.switch.read(|state| self.target.find(state, self.bridge).map(|it| it.id));
        self.target = id.map_or(self.target, Target::Tables);
    }

    /// Takes on new settings, without a new connection. `kind` cannot change.
    pub fn reconfigure(&mut self, options: SessionOptions) {
        let old = std::mem::replace(&mut self.options, options);
        if old.probe_interval != options.probe_interval {
            self.note_activity();
        }
        if old.async_messages != options.async_messages {
            self.resubscribe(|own| own.config = default_events(own.version, options));
        }
    }

    pub fn wants_input(&self) -> bool {
        self.input.len() < HIGH_WATER
    }

    /// Takes bytes from the peer. Any at all count as a sign of life.
    pub fn handle_bytes(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.note_activity();
    }

    /// Does what is due. After an error, send what is left of the output and close.
    pub fn poll(&mut self) -> Result<(), SessionError> {
        match self.mailbox.closed() {
            Some(Closed::Dismissed) => return Err(SessionError::Dismissed),
            Some(Closed::Overflowed) => return Err(SessionError::Overflowed),
            None => {}
        }
        for opening in self.bundles.expire(self.switch.bundle_timeout(), self.switch.now()) {
            self.refuse(&ErrorCode::OFPBFC_TIMEOUT.because("a bundle was left open"), &opening);
        }
        let mut input = std::mem::take(&mut self.input);
        let mut unread = input.as_slice();
        let result = self.take_turn(&mut unread);
        input.drain(..input.len() - unread.len());
        self.input = input;
        let result = result.map_err(SessionError::from).and_then(|()| self.check_timers());
        self.copy_to_snoopers(&[]);
        result
    }

    /// What is waiting to be sent to the peer.
    pub fn output(&self) -> &[u8] {
        &self.output
    }

    /// Notes that the first `len` bytes of the output have been sent.
    pub fn consume(&mut self, len: usize) {
        // A peer that works through a long reply is alive, though we are not listening to it.
        if self.output.len() >= HIGH_WATER && len > 0 {
            self.note_activity();
        }
        self.output.drain(..len);
        self.snooped = self.snooped.saturating_sub(len);
        self.stalled_since.take_if(|_| len > 0);
        if self.output.is_empty() {
            self.output.shrink_to(2 * HIGH_WATER);
        }
    }

    /// When [`Self::poll`] is next due, by the clock's real time.
    pub fn deadline(&self) -> Option<Time> {
        self.allowed_silence()
            .map(|allowed_silence| self.waiting_since + allowed_silence)
            .into_iter()
            .chain(
                self.bundles
                    .next_check(self.switch.now())
                    .map(|pause| self.switch.dataplane().clock.real() + pause),
            )
            .chain(self.stall_deadline())
            .min()
    }

    pub fn is_established(&self) -> bool {
        self.codec.is_some()
    }

    pub fn role(&self) -> Role {
        self.mailbox.subscription().map(|own| own.role).unwrap_or_default()
    }

    /// The events that came before a request go before its reply. Later ones wait for it, so that
    /// a flood of packet-ins cannot starve an echo.
    fn take_turn(&mut self, unread: &mut &[u8]) -> Result<(), Error> {
        let start = self.switch.dataplane().clock.real();
        for step in 0..TURN {
            if step > 0 && self.switch.dataplane().clock.real() - start > self.longest_turn {
                break;
            }
            if self.output.len() >= HIGH_WATER {
                return Ok(());
            }
            if self.continue_dump() || self.continue_flow_updates() {
                continue;
            }
            let Some(message) = message::frame(unread)? else {
                if self.send_event() || self.resume_monitors()? {
                    continue;
                }
                return Ok(());
            };
            self.events_owed =
                self.events_owed.unwrap_or_else(|| self.mailbox.queued()).checked_sub(1);
            if self.events_owed.is_some() {
                self.send_event();
            } else {
                *unread = &unread[message.len()..];
                self.copy_to_snoopers(message);
                self.handle_message(message)?;
            }
        }
        self.mailbox.wake();
        Ok(())
    }

    /// Returns whether there was one.
    fn send_event(&mut self) -> bool {
        match self.mailbox.take() {
            None => return false,
            Some(Mail::Event(event)) => self.encode_event(&event),
            Some(Mail::Flows(changes)) => self.start_flow_updates(changes),
            Some(Mail::MonitorsPaused) => self.pause_monitors(),
            Some(Mail::Copy(messages)) => self.output.extend(messages),
        }
        true
    }

    fn encode_event(&mut self, event: &Event) {
        self.log("is sent", event);
        if let Err(error) = self.codec().encode_event(event, &mut self.output) {
            tracing::debug!("cannot send an event: {error}");
            let packets = matches!(event, Event::PacketIn(_)).into();
            self.switch.dataplane().count_drops(DpPort::NONE, DropReason::NoHeadroom, packets);
        }
    }

    /// Copies the output that is new, and then a message that has been `received`.
    fn copy_to_snoopers(&mut self, received: &[u8]) {
        let sent = &self.output[std::mem::replace(&mut self.snooped, self.output.len())..];
        if self.options.kind == SessionKind::Primary {
            [sent, received]
                .into_iter()
                .for_each(|it| self.listeners.copy_to_snoopers(&self.mailbox, it));
        }
    }

    /// Fails only if the connection cannot go on.
    fn handle_message(&mut self, message: &[u8]) -> Result<(), Error> {
        let Some(codec) = self.codec else { return self.handle_hello(message) };
        if self.options.kind == SessionKind::Snooper {
            return Ok(());
        }
        let result = codec.decode_request(message).inspect(|(_, it)| self.log("sends", it));
        let result = result.and_then(|(to, request)| match requests::is_quick(&request) {
            true => self.handle_request(to, request, message),
            false => {
                Arc::clone(&self.switch).blocking(|| self.handle_request(to, request, message))
            }
        });
        if let Err(error) = result {
            self.refuse(&error, message);
        }
        Ok(())
    }

    fn handle_hello(&mut self, hello: &[u8]) -> Result<(), Error> {
        let version = message::negotiate(self.versions, hello)
            .inspect_err(|error| message::encode_hello_failure(hello, error, &mut self.output))?;
        self.codec = Some(Codec::new(version));
        let config = default_events(version, self.options);
        let (role, enabled) = (Role::Equal, self.options.kind == SessionKind::Primary);
        self.mailbox.subscribe(Subscription {
            version,
            offered: Versions::offered_by(hello)?,
            role,
            config,
            controller_id: 0,
            enabled,
            is_controller: enabled,
        });
        if self.options.kind == SessionKind::Snooper {
            self.listeners.add_snooper(&self.mailbox);
        }
        self.resubscribe(|_| {});
        Ok(())
    }

    fn codec(&self) -> Codec {
        self.codec.expect("requests and events come after the hello")
    }

    fn refuse(&mut self, error: &Error, request: &[u8]) {
        self.log("is sent", format_args!("error: {error}"));
        self.listeners.log_refusal(error, self.switch.dataplane().clock.real());
        self.codec().encode_error(error.code, request, &mut self.output);
    }

    fn log(&self, direction: &str, message: impl Display) {
        tracing::debug!("{} {direction} {:.MAX_LOGGED$}", self.name, message.to_string());
    }

    fn resubscribe(&mut self, change: impl FnOnce(&mut Subscription)) {
        self.mailbox.update(change);
        self.note_wants_misses(self.mailbox.subscription().is_some_and(|own| own.wants_misses()));
    }

    /// Has the packets that match no flow translated again, if the session has begun or ceased to want them.
    fn note_wants_misses(&mut self, wants: bool) {
        if std::mem::replace(&mut self.wants_misses, wants) != wants {
            self.switch.changed([Part::MissListeners(self.bridge)]);
        }
    }

    fn note_activity(&mut self) {
        (self.waiting_since, self.probed) = (self.switch.dataplane().clock.real(), false);
    }

    /// How long the peer may stay silent before something is done about it.
    fn allowed_silence(&self) -> Option<Duration> {
        if self.codec.is_some() { self.options.probe_interval } else { Some(HELLO_TIMEOUT) }
    }

    fn stall_deadline(&self) -> Option<Time> {
        self.stalled_since.filter(|_| self.mailbox.is_crowded()).map(|since| since + STALL_TIMEOUT)
    }

    fn check_timers(&mut self) -> Result<(), SessionError> {
        let now = self.switch.dataplane().clock.real();
        if self.stall_deadline().is_some_and(|deadline| now >= deadline) {
            return Err(SessionError::Overflowed);
        }
        if self.output.len() >= HIGH_WATER {
            self.stalled_since.get_or_insert(now);
        }
        let Some(silence) = self
            .allowed_silence()
            .filter(|&allowed_silence| now - self.waiting_since >= allowed_silence)
        else {
            return Ok(());
        };
        let silence = silence * (1 + u32::from(self.probed));
        let codec = self.codec.filter(|_| !self.probed).ok_or(SessionError::Silent(silence))?;
        codec.encode_probe(Xid(0), &mut self.output);
        // From now, not from the last word: it may be we who were held up.
        (self.waiting_since, self.probed) = (now, true);
        Ok(())
    }
}

fn default_events(version: Version, options: SessionOptions) -> AsyncConfig {
    if options.async_messages { AsyncConfig::new(version) } else { AsyncConfig::SILENT }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.listeners.leave(&self.mailbox);
        self.note_wants_misses(false);
        // It may be the last to hold any number of deleted flows.
        let held = (self.dump.take(), std::mem::take(&mut self.monitors));
        if held.0.is_some() || held.1.is_busy() {
            self.switch.blocking(|| drop(held));
        }
    }
}
