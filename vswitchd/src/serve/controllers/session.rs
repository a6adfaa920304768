//! Carrying OpenFlow sessions over connections.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, watch};
use tokio::task::yield_now;
use tokio::time::timeout;
use vswitch_config::RateLimit;
use vswitch_ofproto::{Session, SessionKind, SessionOptions, Switch};

use crate::net::endpoint::{ConnectedPeer, Service};
use crate::net::listener::{CLOSE_TIMEOUT, sleep_for};
use crate::net::stream::{READ_SIZE, Stream, finish, receive, send};

#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    pub primary: bool,
    pub probe_interval: Option<Duration>,
    pub async_messages: bool,
    pub max_backoff: Duration,
    /// Whether sessions are logged and counted. The tools' comings and goings are not.
    pub watched: bool,
}

pub struct OpenFlow {
    pub switch: Arc<Switch>,
    pub bridge: String,
    pub settings: Settings,
    /// Changes without a reconnection, on which some controllers delete every flow.
    pub packet_in_limit: watch::Sender<Option<RateLimit>>,
}

impl Service for OpenFlow {
    const DEFAULT_PORT: u16 = 6653;

    fn max_backoff(&self) -> Duration {
        self.settings.max_backoff
    }

    async fn carry(&self, stream: Stream, mut presence: ConnectedPeer<'_>) -> Result<()> {
        let woken = Arc::new(Notify::new());
        let mut session = self.open_session(Arc::clone(&woken))?;
        let mut limit = self.packet_in_limit.subscribe();
        apply_limit(&session, &mut limit);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut input = vec![0; READ_SIZE];
        loop {
            if let Err(error) = session.poll() {
                // The output may end with the reason.
                finish(writer, session.output()).await;
                return Err(error.into());
            }
            if self.settings.watched {
                presence.set_role(session.is_established().then(|| session.role()));
            }
            let pause = session.deadline().map(|it| it - self.switch.dataplane().clock.real());
            tokio::select! {
                sent = send(&mut writer, session.output()) => session.consume(sent?),
                read = receive(&mut reader, &mut input), if session.wants_input() => match read? {
                    0 => return timeout(CLOSE_TIMEOUT, drain(&mut session, &woken, writer)).await?,
                    len => session.handle_bytes(&input[..len]),
                },
                // A session wakes itself when it has more to do, and others must have a turn first.
                () = woken.notified() => yield_now().await,
                _ = limit.changed() => apply_limit(&session, &mut limit),
                () = sleep_for(pause) => {}
            }
        }
    }
}

impl OpenFlow {
    fn open_session(&self, woken: Arc<Notify>) -> Result<Session> {
        let Settings { primary, probe_interval, async_messages, .. } = self.settings;
        let kind = if primary { SessionKind::Primary } else { SessionKind::Service };
        let options = SessionOptions { kind, probe_interval, async_messages };
        let wake = move || woken.notify_one();
        Ok(Session::new(Arc::clone(&self.switch), &self.bridge, options, wake)?)
    }

    pub fn limit_packet_ins(&self, wanted: Option<RateLimit>) {
        self.packet_in_limit.send_if_modified(|limit| mem::replace(limit, wanted) != wanted);
    }
}

fn apply_limit(session: &Session, limit: &mut watch::Receiver<Option<RateLimit>>) {
    match *limit.borrow_and_update() {
        Some(RateLimit { per_second, burst }) => session.limit_packet_ins(per_second, burst),
        None => session.lift_packet_in_limit(),
    }
}

/// Serves the requests of a peer that has sent its last.
async fn drain(
    session: &mut Session,
    woken: &Notify,
    mut writer: impl AsyncWrite + Unpin,
) -> Result<()> {
    loop {
        session.poll()?;
        let len = session.output().len();
        // Its changes count even if it does not stay for the replies.
        let _ = writer.write_all(session.output()).await;
        session.consume(len);
        if len == 0 && woken.notified().now_or_never().is_none() {
            finish(writer, &[]).await;
            return Ok(());
        }
        yield_now().await;
    }
}
