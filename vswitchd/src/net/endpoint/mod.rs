//! One target of a controller or manager: connecting to it or listening on it, and keeping account
//! of its peers. What is said on a connection is up to a [`Service`].

mod backoff;
mod status;
mod target;
mod tls;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use backoff::Backoff;
use status::StatusTracker;
pub use status::{ConnectedPeer, Status};
pub use target::Target;
use target::Transport;
pub use tls::Tls;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{debug, info};
use vswitch_config::RunDir;
use vswitch_ofproto::Switch;
use vswitch_ofproto::history::Author;

use crate::net::client::process_behind;
use crate::net::listener::{self, Listener, SocketFile, TcpPort};
use crate::net::stream::Stream;
use crate::threads::Spawner;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A protocol, with its settings for one target.
pub trait Service: Send + Sync + 'static {
    const DEFAULT_PORT: u16;

    fn max_backoff(&self) -> Duration;

    /// Serves a peer until either side ends the connection.
    fn carry(
        &self,
        stream: Stream,
        client: Author,
        peer: ConnectedPeer<'_>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// What all endpoints share.
#[derive(Clone)]
pub struct EndpointContext {
    pub spawner: Spawner,
    pub switch: Arc<Switch>,
    pub dir: RunDir,
    pub tls: Tls,
    pub status_changed: Arc<Notify>,
}

impl EndpointContext {
    /// `name` is for the log.
    pub fn start<S: Service>(&self, name: String, target: &str, service: S) -> Running<S> {
        self.start_parsed(name, Target::parse(target, S::DEFAULT_PORT, self.dir.path()), service)
    }

    pub fn start_parsed<S: Service>(
        &self,
        name: String,
        target: Result<Target, String>,
        service: S,
    ) -> Running<S> {
        let tracker = StatusTracker::new(name, self);
        let target = target.map_err(|error| tracker.fail(error)).ok();
        let endpoint = Arc::new(Endpoint { service, tracker, tls: self.tls.clone() });
        let task = target.map(|target| self.spawner.spawn(Arc::clone(&endpoint).run(target)));
        Running { endpoint, task }
    }
}

/// An endpoint, which ends with its connections when this is dropped.
pub struct Running<S> {
    endpoint: Arc<Endpoint<S>>,
    task: Option<JoinHandle<()>>,
}

impl<S> Running<S> {
    pub fn service(&self) -> &S {
        &self.endpoint.service
    }

    pub fn status(&self) -> Status {
        self.endpoint.tracker.status()
    }
}

impl<S> Drop for Running<S> {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

struct Endpoint<S> {
    service: S,
    tracker: StatusTracker,
    tls: Tls,
}

impl<S: Service> Endpoint<S> {
    async fn run(self: Arc<Self>, target: Target) {
        let mut backoff = Backoff::new();
        loop {
            let other_files = self.tls.changed();
            let start = Instant::now();
            let (error, lasted) = match self.attempt(&target).await {
                Ok(ending) => (ending, start.elapsed()),
                Err(error) => (error, Duration::ZERO),
            };
            self.tracker.update(|status| status.connecting = false);
            self.tracker.fail(tls::explain(&error));
            tokio::select! {
                () = sleep(backoff.after(lasted, self.service.max_backoff())) => {}
                () = other_files => {}
            }
        }
    }

    /// Returns what ended the connection, if there was one. Listening lasts for ever.
    async fn attempt(self: &Arc<Self>, target: &Target) -> Result<anyhow::Error> {
        let (client, stream): (_, Stream) = match target {
            Target::Connect { transport, host, port } => {
                let stream = self.dial(TcpStream::connect((host.as_str(), *port))).await?;
                stream.set_nodelay(true)?;
                let client = transport.client_at(stream.peer_addr()?);
                match transport {
                    Transport::Tcp => (client, Box::new(stream)),
                    Transport::Tls => (client, self.tls.connect(host, stream).await?),
                }
            }
            Target::Unix(path) => {
                let stream = self.dial(UnixStream::connect(path)).await?;
                (process_behind(&stream), Box::new(stream))
            }
            Target::Listen { transport, address } => {
                if *transport == Transport::Tls {
                    self.tls.check()?;
                }
                let listener = TcpPort::bind(&self.tracker.name, *address).await?;
                let port = listener.address()?.port();
                self.tracker.update(|status| status.bound_port = Some(port));
                let serve = |stream| Arc::clone(self).serve_tcp(stream, *transport);
                match self.listen(listener, serve).await {}
            }
            Target::ListenUnix(path) => {
                let serve = |stream: UnixStream| {
                    Arc::clone(self).serve(process_behind(&stream), Box::new(stream))
                };
                match self.listen(SocketFile::bind(path.clone()).await?, serve).await {}
            }
        };
        let ended = self.service.carry(stream, client, self.tracker.admit()).await;
        Ok(ended.err().unwrap_or_else(|| anyhow::anyhow!("End of file")))
    }

    async fn dial<T>(&self, connect: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.tracker.update(|status| status.connecting = true);
        timeout(CONNECT_TIMEOUT, connect).await?
    }

    async fn listen<L: Listener, F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: L,
        serve_client: impl Fn(L::Stream) -> F,
    ) -> Infallible {
        self.tracker.update(|status| (status.listening, status.last_error) = (true, None));
        listener::serve(&self.tracker.name, listener, serve_client).await
    }

    async fn serve_tcp(self: Arc<Self>, stream: TcpStream, transport: Transport) {
        let Ok(peer) = stream.peer_addr() else { return };
        let client = transport.client_at(peer);
        if transport == Transport::Tcp {
            return self.serve(client, Box::new(stream)).await;
        }
        match self.tls.accept(stream).await {
            Ok(stream) => self.serve(client, stream).await,
            Err(error) => {
                let cause = tls::explain(&error);
                self.tracker.fail(format!("connection from {}: {cause}", peer.ip()));
            }
        }
    }

    async fn serve(self: Arc<Self>, client: Author, stream: Stream) {
        let name = &self.tracker.name;
        match self.service.carry(stream, client, self.tracker.admit()).await {
            Ok(()) => {}
            Err(error) if error.is::<io::Error>() => debug!("{name}: {error}"),
            Err(error) => info!("{name}: closing a connection: {error}"),
        }
    }
}

impl Transport {
    fn client_at(self, address: SocketAddr) -> Author {
        Author(format!("{}:{address}", if self == Self::Tls { "ssl" } else { "tcp" }))
    }
}
