//! vhost-user ports, whose frames lie in a virtual machine's own memory.
//!
//! The front end, such as QEMU, says on a Unix socket where that memory and its rings are. A thread
//! for each port serves the socket, and poll threads copy frames in and out of the rings.
//!
//! Nothing in that memory is trusted, and it may change at any moment. So each value is read once,
//! every address is looked up before it is used, and frames are copied before they are parsed.
//!
//! Buffers are given back in the order in which they were offered, within the batch that took them.
//! A ring's whole state is thus the index in its own memory, from which a new daemon can go on.

mod connection;
mod features;
mod memory;
mod queues;
mod ring;
mod session;
mod socket;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use vswitch_dataplane::PortIo;

pub use self::connection::VhostConnection;
use self::queues::Queues;
pub use self::socket::VhostSocket;
use self::socket::{Connector, State};

/// The control side of a port. Dropping it hangs up.
pub struct VhostUser {
    socket: VhostSocket,
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
}

/// What a front end has made of a port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VhostStatus {
    pub is_connected: bool,
    /// How many queues the guest receives on. With none, the port has no carrier.
    pub queues: usize,
    /// Why there is no front end, unless it just does not run.
    pub fault: Option<String>,
}

impl VhostUser {
    /// `changed` is called, on the port's thread, whenever [`Self::take_change`] has something.
    pub fn open(
        socket: VhostSocket,
        changed: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let state = Arc::new(State::new(changed));
        let connector = Connector::new(socket.clone(), Arc::clone(&state));
        let thread = thread::Builder::new().name("vhost-user".into()).spawn(|| connector.run())?;
        Ok(Self { socket, state, thread: Some(thread) })
    }

    pub fn socket(&self) -> &VhostSocket {
        &self.socket
    }

    /// The port's status and the queues that replace its present ones, if either has changed.
    pub fn take_change(&self) -> Option<(VhostStatus, PortIo)> {
        let (status, queues): (_, Queues) = self.state.change.lock().take()?;
        Some((status, queues.into_io()))
    }
}

impl Drop for VhostUser {
    fn drop(&mut self) {
        self.state.stop();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            thread.join().expect("the port's thread does not panic");
        }
    }
}
