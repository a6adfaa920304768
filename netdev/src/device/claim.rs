//! Keeps two running switches from opening one device.
//!
//! A claim is a listening socket with an abstract name. Such names belong to a network namespace,
//! as devices do, and vanish with their process, so a claim is never stale.

use std::io;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::{During, Error};
use crate::handles::Handles;
use crate::sys::retry_while_busy;

const ACTION: &str = "claim the device";
const HANDLE: &str = "claim";
/// Long enough for a port that is being closed to finish.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct Claim {
    _listener: Option<Socket>,
}

impl Claim {
    pub(crate) fn take(index: u32, handles: &Handles) -> Result<Self, Error> {
        let listener = match handles.are_inherited() {
            true if handles.lack(HANDLE) => None,
            true => handles.take(HANDLE).during(ACTION)?.map(Socket::from),
            false => Self::bind(index)?,
        };
        if let Some(listener) = &listener {
            // This also makes it name this process.
            listener.listen(libc::SOMAXCONN).during(ACTION)?;
            handles.hold(HANDLE, listener);
        }
        Ok(Self { _listener: listener })
    }

    fn bind(index: u32) -> Result<Option<Socket>, Error> {
        let name = SockAddr::unix(format!("\0vswitch/device/{index}")).during(ACTION)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).during(ACTION)?;
        match retry_while_busy(RELEASE_TIMEOUT, || socket.bind(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                match holder(&socket, &name) {
                    Some(pid) => Err(Error::Claimed(pid)),
                    None => Ok(None),
                }
            }
            bound => bound.map(|()| Some(socket)).during(ACTION),
        }
    }
}

/// The process that holds `name`. Anyone can take a name, so only root and our own user count.
fn holder(socket: &Socket, name: &SockAddr) -> Option<i32> {
    socket.connect(name).ok()?;
    let peer = getsockopt(socket, PeerCredentials).ok()?;
    [0, geteuid().as_raw()].contains(&peer.uid()).then(|| peer.pid())
}
