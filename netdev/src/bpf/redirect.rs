//! The XDP program that hands each queue's frames to its socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, XskMap};
use aya::programs::Xdp;

use crate::error::{During, Error, os_error};
use crate::sys::{self, retry_while_busy};

/// Long enough for the program of a port that is being closed to go.
const DETACH_TIMEOUT: Duration = Duration::from_millis(250);
const GENERIC_MODE: u32 = 1 << 1;
const NATIVE_MODE: u32 = 1 << 2;

pub(crate) struct Redirect {
    object: Ebpf,
    /// Of the program in `object` that this kernel took.
    name: &'static str,
    sockets: XskMap<MapData>,
}

impl Redirect {
    pub(crate) fn load() -> Result<Self, Error> {
        const LOAD: &str = "load the XDP program";
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/redirect.o"));
        let mut object = super::load(object).during(LOAD)?;
        let sockets = super::take_map(&mut object, "sockets").during(LOAD)?;
        let mut load = |name| super::program::<Xdp>(&mut object, name).load().map(|()| name);
        let name = load("vswitch").or_else(|_| load("vswitch_single"));
        let name = name.map_err(super::refusal).during(LOAD)?;
        Ok(Self { object, name, sockets })
    }

    /// Has the driver run the program, for as long as the result is open. The inner error is the driver's
    /// refusal.
    pub(crate) fn attach_native(&self, index: u32) -> Result<io::Result<OwnedFd>, Error> {
        self.attach(index, NATIVE_MODE)
    }

    /// Has the kernel's generic code run the program.
    pub(crate) fn attach_generic(&self, index: u32) -> Result<OwnedFd, Error> {
        self.attach(index, GENERIC_MODE)?.during("attach the XDP program")
    }

    fn attach(&self, index: u32, mode: u32) -> Result<io::Result<OwnedFd>, Error> {
        let program = super::descriptor(&self.object, self.name);
        match retry_while_busy(DETACH_TIMEOUT, || sys::link_xdp(program, index, mode)) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST)) => {
                Err(Error::XdpBusy)
            }
            link => Ok(link),
        }
    }

    pub(crate) fn steer(&mut self, queue: u32, socket: BorrowedFd) -> Result<(), Error> {
        let added = self.sockets.set(queue, socket.as_raw_fd(), 0);
        added.map_err(os_error).during("give a socket to the XDP program")
    }
}
