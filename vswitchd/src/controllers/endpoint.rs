//! One target of one bridge: connecting to it or listening on it, and carrying its sessions.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};
use vswitch_ofproto::{Session, SessionKind, SessionOptions, Switch};
use vswitch_openflow::message::Role;
use vswitch_packet::Time;

use super::backoff::Backoff;
use super::target::Target;
use crate::listener::{self, LINGER, Listener, SocketFile, sleep_for};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub struct Settings {
    pub primary: bool,
    pub probe_interval: Option<Duration>,
    pub async_messages: bool,
    pub max_backoff: Duration,
}

/// Times are by the switch's clock.
#[derive(Clone, Default, PartialEq)]
pub struct Status {
    /// The role of each session that has finished its handshake.
    pub sessions: Vec<Role>,
    pub connecting: bool,
    pub listening: bool,
    pub bound_port: Option<u16>,
    pub last_error: Option<String>,
    pub connected_at: Option<Time>,
    pub disconnected_at: Option<Time>,
}

pub struct Endpoint {
    pub switch: Arc<Switch>,
    pub bridge: String,
    /// The bridge and the target, for the log.
    pub name: String,
    pub settings: Settings,
    /// Whether sessions are logged and counted. The tools' comings and goings are not.
    pub watched: bool,
    pub status: RefCell<Status>,
    pub status_changed: Arc<Notify>,
}

impl Endpoint {
    pub async fn run(self: Rc<Self>, target: Target) {
        let mut backoff = Backoff::new(self.settings.max_backoff);
        loop {
            let lasted = match self.attempt(&target).await {
                Ok(lasted) => lasted,
                Err(error) => {
                    self.fail(error.to_string());
                    Duration::ZERO
                }
            };
            sleep(backoff.after(lasted)).await;
        }
    }

    pub fn fail(&self, error: String) {
        if self.status.borrow().last_error.as_ref() != Some(&error) {
            warn!("{}: {error}", self.name);
        }
        self.update(|status| status.last_error = Some(error));
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.borrow_mut();
        let before = status.clone();
        change(&mut status);
        if *status != before {
            self.status_changed.notify_one();
        }
    }

    /// Returns how long the connection lasted. Listening lasts for ever.
    async fn attempt(self: &Rc<Self>, target: &Target) -> io::Result<Duration> {
        match target {
            Target::Tcp { host, port } => {
                let connect = async {
                    let stream = TcpStream::connect((host.as_str(), *port)).await?;
                    stream.set_nodelay(true).map(|()| stream)
                };
                self.dial(connect).await
            }
            Target::Unix(path) => self.dial(UnixStream::connect(path)).await,
            Target::ListenTcp(address) => {
                let listener = TcpListener::bind(address).await?;
                let port = listener.local_addr()?.port();
                self.update(|status| status.bound_port = Some(port));
                match self.listen(listener).await {}
            }
            Target::ListenUnix(path) => {
                match self.listen(SocketFile::bind(path.clone()).await?).await {}
            }
        }
    }

    async fn dial(
        &self,
        connect: impl Future<Output = io::Result<impl AsyncRead + AsyncWrite>>,
    ) -> io::Result<Duration> {
        self.update(|status| status.connecting = true);
        let attempt = async {
            let stream = timeout(CONNECT_TIMEOUT, connect).await??;
            let start = Instant::now();
            let ended = self.carry(stream).await;
            self.fail(ended.map_or_else(|error| error.to_string(), |()| "End of file".to_owned()));
            Ok(start.elapsed())
        };
        let lasted = attempt.await;
        self.update(|status| status.connecting = false);
        lasted
    }

    async fn listen(self: &Rc<Self>, listener: impl Listener<Stream: 'static>) -> Infallible {
        self.update(|status| (status.listening, status.last_error) = (true, None));
        let serve_client = |stream| {
            let this = Rc::clone(self);
            async move {
                match this.carry(stream).await {
                    Ok(()) => {}
                    Err(error) if error.is::<io::Error>() => debug!("{}: {error}", this.name),
                    Err(error) => info!("{}: closing a connection: {error}", this.name),
                }
            }
        };
        listener::serve(&self.name, listener, serve_client).await
    }

    /// Runs a session over `stream` until either ends.
    async fn carry(&self, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
        let Settings { primary, probe_interval, async_messages, .. } = self.settings;
        let kind = if primary { SessionKind::Primary } else { SessionKind::Service };
        let options = SessionOptions { kind, probe_interval, async_messages };
        let woken = Arc::new(Notify::new());
        let waker = Arc::clone(&woken);
        let wake = move || waker.notify_one();
        let mut session = Session::new(Arc::clone(&self.switch), &self.bridge, options, wake)?;

        let mut role = None;
        let ended = self.pump(stream, &mut session, &woken, &mut role).await;
        self.change_role(&mut role, None);
        ended
    }

    async fn pump(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        session: &mut Session,
        woken: &Notify,
        role: &mut Option<Role>,
    ) -> Result<()> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut input = vec![0; READ_SIZE];
        loop {
            if let Err(error) = session.poll() {
                // The output may end with the reason.
                let _ = timeout(LINGER, writer.write_all(session.output())).await;
                return Err(error.into());
            }
            self.change_role(role, session.is_established().then(|| session.role()));
            let pause = session.deadline().map(|it| it - self.switch.dataplane.clock.real());
            tokio::select! {
                written = writer.write(session.output()), if !session.output().is_empty() => {
                    session.consume(written?);
                }
                read = reader.read(&mut input), if session.wants_input() => match read? {
                    0 => return timeout(LINGER, drain(session, woken, writer)).await?,
                    len => session.handle_bytes(&input[..len]),
                },
                // A session wakes itself when it has more to do, and others must have a turn first.
                () = woken.notified() => yield_now().await,
                () = sleep_for(pause) => {}
            }
        }
    }

    /// A session has no role before its handshake and after its end.
    fn change_role(&self, role: &mut Option<Role>, new: Option<Role>) {
        let old = std::mem::replace(role, new);
        if old == new || !self.watched {
            return;
        }
        let now = Some(self.switch.dataplane.clock.now());
        self.update(|status| {
            if let Some(index) = status.sessions.iter().position(|&it| Some(it) == old) {
                status.sessions.remove(index);
            }
            status.sessions.extend(new);
            if old.is_none() {
                info!("{}: connected", self.name);
                (status.connected_at, status.last_error) = (now, None);
            } else if new.is_none() {
                status.disconnected_at = now;
            }
        });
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
            return Ok(());
        }
        yield_now().await;
    }
}
