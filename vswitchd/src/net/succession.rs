//! Listening sockets that pass from one process to the next. Clients that come meanwhile wait in their
//! backlogs, and whichever process goes on serves them.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::sync::watch;
use vswitch_netdev::{Held, Inherited};

static HELD: Mutex<Held> = Mutex::new(Vec::new());
static INHERITED: Mutex<Inherited> = Mutex::new(Vec::new());
static IS_ACCEPTING: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(true));

/// Offers a socket to a successor, until this is dropped. That must come before the socket is.
pub struct Offered(RawFd);

impl Offered {
    pub fn new(name: String, socket: impl AsFd) -> Self {
        let socket = socket.as_fd().as_raw_fd();
        HELD.lock().push((name, socket));
        Self(socket)
    }
}

impl Drop for Offered {
    fn drop(&mut self) {
        HELD.lock().retain(|&(_, socket)| socket != self.0);
    }
}

/// Shows `send` the sockets, none of which closes meanwhile.
pub fn with_offered<T>(send: impl FnOnce(&Held) -> T) -> T {
    send(&HELD.lock())
}

pub fn inherit(sockets: Inherited) {
    *INHERITED.lock() = sockets;
}

pub fn take_inherited(name: &str) -> Option<OwnedFd> {
    INHERITED.lock().extract_if(.., |(own, _)| own == name).next().map(|(_, socket)| socket)
}

pub fn set_accepting(is_accepting: bool) {
    IS_ACCEPTING.send_replace(is_accepting);
}

/// Runs `accept` only while clients are to be accepted. It must lose nothing when it is cancelled.
pub async fn while_accepting<F: Future>(accept: impl Fn() -> F) -> F::Output {
    let mut is_accepting = IS_ACCEPTING.subscribe();
    loop {
        let _ = is_accepting.wait_for(|&it| it).await;
        tokio::select! {
            biased;
            () = async { drop(is_accepting.wait_for(|&it| !it).await) } => {}
            accepted = accept() => return accepted,
        }
    }
}
