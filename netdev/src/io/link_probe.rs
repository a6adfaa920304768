//! Asking the kernel whether a device can send, at a cost that a poll thread can bear.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use libc::c_int;

use crate::sys;

/// How long "up" is remembered. "Down" never is, so that no frame is lost when a link comes up.
const UP_CACHE_TIME: Duration = Duration::from_millis(1);

pub(super) struct LinkProbe {
    /// Names the device's namespace. An AF_XDP socket would refuse the question.
    socket: UnixDatagram,
    index: u32,
    running_at: Option<Instant>,
}

impl LinkProbe {
    pub(super) fn open(index: u32) -> io::Result<Self> {
        Ok(Self { socket: UnixDatagram::unbound()?, index, running_at: None })
    }

    /// Whether the device is set up, with or without a carrier.
    pub(super) fn is_enabled(&mut self) -> bool {
        self.has(libc::IFF_UP)
    }

    /// Whether the device is set up, and has a carrier.
    pub(super) fn is_running(&mut self) -> bool {
        self.has(libc::IFF_RUNNING)
    }

    /// It fails only if the device has gone.
    pub(super) fn set_down(&self) {
        sys::set_link_down(&self.socket, self.index).ok();
    }

    fn has(&mut self, flag: c_int) -> bool {
        let now = Instant::now();
        if self.running_at.is_some_and(|then| now - then < UP_CACHE_TIME) {
            return true;
        }
        let flags = sys::link_flags(&self.socket, self.index).unwrap_or(0);
        self.running_at = (flags & libc::IFF_RUNNING != 0).then_some(now);
        flags & flag != 0
    }
}
