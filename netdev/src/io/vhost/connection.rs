//! Reading one front end's requests.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::sys::socket::{MsgFlags, recv};
use vhost::vhost_user::message::{FrontendReq, VhostUserHeaderFlag as Flag};
use vhost::vhost_user::{BackendReqHandler, Error, VhostUserBackendReqHandlerMut as _};
use vswitch_dataplane::PortIo;

use super::queues::Queues;
use super::session::Session;

/// Dropping it stops the rings.
pub struct VhostConnection {
    peer: UnixStream,
    session: Arc<Mutex<Session>>,
    requests: BackendReqHandler<Mutex<Session>>,
}

impl VhostConnection {
    pub fn new(peer: &UnixStream) -> io::Result<Self> {
        let session = Arc::default();
        let requests = BackendReqHandler::from_stream(peer.try_clone()?, Arc::clone(&session));
        Ok(Self { peer: peer.try_clone()?, session, requests })
    }

    /// Waits for a request and answers it. Returns false if either side has hung up instead.
    pub fn handle_request(&mut self) -> io::Result<bool> {
        let handled = match self.is_enabling() {
            true => self.enable_ring(),
            false => self.requests.handle_request(),
        };
        match handled.and_then(|()| self.session().update_rings()) {
            Ok(()) => Ok(true),
            Err(Error::Disconnected | Error::PartialMessage | Error::SocketBroken(_)) => Ok(false),
            Err(Error::ReqHandlerError(cause)) => Err(cause),
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }

    /// The queues of the rings that run now.
    pub fn io(&self) -> PortIo {
        self.queues().into_io()
    }

    pub(super) fn queues(&self) -> Queues {
        self.session().queues()
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().expect("only this thread has the session")
    }

    /// Leaves the request in the socket.
    fn is_enabling(&self) -> bool {
        let mut request = [0; 4];
        recv(self.peer.as_raw_fd(), &mut request, MsgFlags::MSG_PEEK) == Ok(request.len())
            && u32::from_ne_bytes(request) == u32::from(FrontendReq::SET_VRING_ENABLE)
    }

    /// QEMU enables rings before it has set any features, which the `vhost` crate would refuse.
    fn enable_ring(&mut self) -> Result<(), Error> {
        const VERSION: u32 = 1;
        let (mut header, mut body) = ([0u32; 3], [0u32; 2]);
        self.peer.read_exact(bytemuck::bytes_of_mut(&mut header)).map_err(Error::SocketBroken)?;
        let [request, flags, 8] = header else { return Err(Error::InvalidMessage) };
        self.peer.read_exact(bytemuck::bytes_of_mut(&mut body)).map_err(Error::SocketBroken)?;
        let [ring, is_enabled @ (0 | 1)] = body else { return Err(Error::InvalidMessage) };
        self.session().set_vring_enable(ring, is_enabled == 1)?;
        if flags & Flag::NEED_REPLY.bits() != 0 {
            let success = [request, VERSION | Flag::REPLY.bits(), 8, 0, 0];
            self.peer.write_all(bytemuck::bytes_of(&success)).map_err(Error::SocketBroken)?;
        }
        Ok(())
    }
}
