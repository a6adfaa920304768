//! The XDP program that hands each queue's frames to its socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use aya::Ebpf;
use aya::maps::{MapData, XskMap};
use aya::programs::links::FdLink;
use aya::programs::{Xdp, XdpMode};

use crate::error::{During, Error, os_error};
use crate::sys::retry_while_busy;

/// Long enough for the program of a port that is being closed to go.
const DETACH_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct Redirect {
    object: Ebpf,
    /// Of the program in `object` that this kernel took.
    name: &'static str,
    sockets: XskMap<MapData>,
    /// A descriptor, so that the program goes with the process however that ends.
    _link: Option<FdLink>,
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
        Ok(Self { object, name, sockets, _link: None })
    }

    /// Has the driver run the program. The inner error is the driver's refusal.
    pub(crate) fn attach_native(&mut self, index: u32) -> Result<io::Result<()>, Error> {
        self.attach(index, XdpMode::Driver)
    }

    /// Has the kernel's generic code run the program.
    pub(crate) fn attach_generic(&mut self, index: u32) -> Result<(), Error> {
        self.attach(index, XdpMode::Skb)?.during("attach the XDP program")
    }

    fn attach(&mut self, index: u32, mode: XdpMode) -> Result<io::Result<()>, Error> {
        let program: &mut Xdp = super::program(&mut self.object, self.name);
        let attempt = || program.attach_to_if_index(index, mode).map_err(os_error);
        // If aya fell back to netlink, whose attachments outlive a crash, this detaches and fails.
        let link = retry_while_busy(DETACH_TIMEOUT, attempt)
            .and_then(|id| program.take_link(id).map_err(os_error)?.try_into().map_err(os_error));
        match link {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST)) => {
                Err(Error::XdpBusy)
            }
            link => Ok(link.map(|link| self._link = Some(link))),
        }
    }

    pub(crate) fn steer(&mut self, queue: u32, socket: BorrowedFd) -> Result<(), Error> {
        let added = self.sockets.set(queue, socket.as_raw_fd(), 0);
        added.map_err(os_error).during("give a socket to the XDP program")
    }
}
