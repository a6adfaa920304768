//! Carrying OpenFlow sessions over connections.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::yield_now;
use vswitch_config::RateLimit;
use vswitch_ofproto::history::Author;
use vswitch_ofproto::{Session, SessionKind, SessionOptions, Switch};

use crate::net::endpoint::{ConnectedPeer, Service};
use crate::net::listener::sleep_for;
use crate::net::stream::{READ_SIZE, Sender, Stream, receive, split};

/// After this long, a session lets every other task have a turn.
const LONG_TURN: Duration = Duration::from_micros(150);
/// A client whose request comes this soon after an answer probably has another. Polling for that
/// takes less time than falling asleep and being woken.
const LOCK_STEP: Duration = Duration::from_micros(100);

/// These change without a new connection, on which some controllers delete every flow.
#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    pub probe_interval: Option<Duration>,
    pub async_messages: bool,
    pub max_backoff: Duration,
    pub packet_in_limit: Option<RateLimit>,
}

pub struct OpenFlow {
    pub switch: Arc<Switch>,
    pub bridge: String,
    pub kind: SessionKind,
    /// Whether sessions are logged and counted. The tools' comings and goings are not.
    pub watched: bool,
    pub settings: watch::Sender<Settings>,
}

impl Service for OpenFlow {
    const DEFAULT_PORT: u16 = 6653;

    fn max_backoff(&self) -> Duration {
        self.settings.borrow().max_backoff
    }

    async fn carry(
        &self,
        stream: Stream,
        client: Author,
        mut peer: ConnectedPeer<'_>,
    ) -> Result<()> {
        let (woken, mut changes) = (Arc::new(Notify::new()), self.settings.subscribe());
        let mut settings = *changes.borrow_and_update();
        let mut session = self.open_session(client, settings, Arc::clone(&woken))?;
        let (mut reader, mut sender) = split(stream);
        let mut input = vec![0; READ_SIZE];
        let (mut answered, mut is_in_lock_step) = (Instant::now(), false);
        loop {
            let start = Instant::now();
            if let Err(error) = session.poll() {
                // The output may end with the reason.
                sender.send_soon(session.output()).await;
                sender.finish().await;
                return Err(error.into());
            }
            if start.elapsed() > LONG_TURN {
                yield_now().await;
            }
            if self.watched {
                peer.set_role(session.is_established().then(|| session.role()));
            }
            let pause = session.deadline().map(|it| it - self.switch.dataplane().clock.real());
            tokio::select! {
                sent = sender.send(session.output()) => {
                    session.consume(sent);
                    answered = Instant::now();
                }
                read = receive(&mut reader, &mut input), if session.wants_input() => match read {
                    Ok(len @ 1..) => {
                        is_in_lock_step = answered.elapsed() < LOCK_STEP;
                        session.handle_bytes(&input[..len]);
                    }
                    end => {
                        drain(&mut session, &woken, sender).await?;
                        return Ok(end.map(drop)?);
                    }
                },
                // A session wakes itself when it has more to do, and others must have a turn first.
                () = woken.notified() => yield_now().await,
                _ = changes.changed() => {
                    let old = mem::replace(&mut settings, *changes.borrow_and_update());
                    session.reconfigure(self.options(settings));
                    if old.packet_in_limit != settings.packet_in_limit {
                        apply_limit(&session, settings);
                    }
                }
                () = sleep_for(pause) => {}
                // The client may be waiting for this very processor.
                () = yield_now(), if is_in_lock_step && start - answered < LOCK_STEP => thread::yield_now(),
            }
        }
    }
}

impl OpenFlow {
    pub fn reconfigure(&self, wanted: Settings) {
        self.settings.send_if_modified(|settings| mem::replace(settings, wanted) != wanted);
    }

    fn open_session(
        &self,
        client: Author,
        settings: Settings,
        woken: Arc<Notify>,
    ) -> Result<Session> {
        let (switch, wake) = (Arc::clone(&self.switch), move || woken.notify_one());
        let mut session = Session::new(switch, &self.bridge, client, self.options(settings), wake)?;
        apply_limit(&session, settings);
        session.limit_turns(LONG_TURN);
        if self.kind == SessionKind::Primary {
            session.keep_to_present_tables();
        }
        Ok(session)
    }

    fn options(&self, Settings { probe_interval, async_messages, .. }: Settings) -> SessionOptions {
        SessionOptions { kind: self.kind, probe_interval, async_messages }
    }
}

fn apply_limit(session: &Session, settings: Settings) {
    match settings.packet_in_limit {
        Some(RateLimit { per_second, burst }) => session.limit_packet_ins(per_second, burst),
        None => session.lift_packet_in_limit(),
    }
}

/// Serves the requests of a peer that has sent its last.
async fn drain(session: &mut Session, woken: &Notify, mut sender: Sender) -> Result<()> {
    loop {
        session.poll()?;
        let len = session.output().len();
        sender.send_soon(session.output()).await;
        session.consume(len);
        if len == 0 && woken.notified().now_or_never().is_none() {
            sender.finish().await;
            return Ok(());
        }
        yield_now().await;
    }
}
