//! Finding a port's front end, again and again.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, Type};

use super::VhostStatus;
use super::connection::VhostConnection;
use super::queues::Queues;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Requests come in bursts, and the switch hears only of where each one ends.
const QUIET_MILLIS: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VhostSocket {
    Connect(PathBuf),
    Listen(PathBuf),
}

impl VhostSocket {
    pub fn path(&self) -> &Path {
        let (Self::Connect(path) | Self::Listen(path)) = self;
        path
    }
}

/// What a port's thread shares with the control side.
pub(super) struct State {
    pub change: Mutex<Option<(VhostStatus, Queues)>>,
    changed: Box<dyn Fn() + Send + Sync>,
    is_stopped: AtomicBool,
    peer: Mutex<Option<UnixStream>>,
}

impl State {
    pub fn new(changed: impl Fn() + Send + Sync + 'static) -> Self {
        let (change, is_stopped, peer) = Default::default();
        Self { change, changed: Box::new(changed), is_stopped, peer }
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.peer.lock().iter().for_each(|peer| _ = peer.shutdown(Shutdown::Both));
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }
}

pub(super) struct Connector {
    socket: VhostSocket,
    listener: Option<UnixListener>,
    state: Arc<State>,
    published: (VhostStatus, Queues),
}

impl Connector {
    /// Listens at once if it can, since a script may start the front end as soon as the port exists.
    pub fn new(socket: VhostSocket, state: Arc<State>) -> Self {
        let listener =
            if let VhostSocket::Listen(path) = &socket { listen(path).ok() } else { None };
        Self { socket, listener, state, published: Default::default() }
    }

    pub fn run(mut self) {
        let mut fault = None;
        while !self.state.is_stopped() {
            match self.find_peer() {
                Ok(Some(peer)) => {
                    fault =
                        self.serve(peer).err().map(|it| format!("the front end was refused: {it}"));
                    self.state.peer.lock().take();
                }
                Ok(None) => {}
                Err(error) => fault = Some(format!("cannot use {:?}: {error}", self.socket.path())),
            }
            self.publish(
                VhostStatus { fault: fault.clone(), ..VhostStatus::default() },
                Queues::default(),
            );
            thread::park_timeout(RETRY_INTERVAL);
        }
        // Just after a take-over, the socket may still be the one that the old daemon has left.
        if let VhostSocket::Listen(path) = &self.socket
            && (self.listener.is_some() || listen(path).is_ok())
        {
            let _ = fs::remove_file(path);
        }
    }

    fn find_peer(&mut self) -> io::Result<Option<UnixStream>> {
        let peer = match (&self.socket, &self.listener) {
            (VhostSocket::Connect(path), _) => connect(path),
            (_, Some(listener)) => listener.accept().map(|(peer, _)| peer),
            (VhostSocket::Listen(path), None) => {
                self.listener = Some(listen(path)?);
                return Ok(None);
            }
        };
        let absences = [ErrorKind::NotFound, ErrorKind::ConnectionRefused, ErrorKind::WouldBlock];
        match peer {
            Err(error) if absences.contains(&error.kind()) => Ok(None),
            peer => peer.map(Some),
        }
    }

    /// Returns when either side hangs up.
    fn serve(&mut self, peer: UnixStream) -> io::Result<()> {
        let mut connection = VhostConnection::new(&peer)?;
        *self.state.peer.lock() = Some(peer.try_clone()?);
        while !self.state.is_stopped() {
            if poll(&mut [PollFd::new(peer.as_fd(), PollFlags::POLLIN)], QUIET_MILLIS) == Ok(0) {
                let queues = connection.queues();
                let status =
                    VhostStatus { is_connected: true, queues: queues.to_guest.len(), fault: None };
                self.publish(status, queues);
            }
            if !connection.handle_request()? {
                break;
            }
        }
        Ok(())
    }

    fn publish(&mut self, status: VhostStatus, queues: Queues) {
        let now = (status, queues);
        if now != self.published {
            *self.state.change.lock() = Some(now.clone());
            self.published = now;
            (self.state.changed)();
        }
    }
}

/// Does not wait for a front end that accepts nobody.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(path)?)?;
    socket.set_nonblocking(false)?;
    Ok(OwnedFd::from(socket).into())
}

/// Replaces a socket that nobody listens on. During a take-over the old daemon still does.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    if is_socket && connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true).map(|()| listener)
}
