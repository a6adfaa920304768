//! The XDP program that hands each queue's frames to its socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

use aya::maps::{MapData, XskMap};
use aya::programs::links::FdLink;
use aya::programs::{Xdp, XdpMode};
use aya::{Ebpf, EbpfLoader};
use parking_lot::Mutex;

use crate::error::{During, Error, os_error};
use crate::sys::retry_while_busy;

const PATIENCE: Duration = Duration::from_millis(250);

/// Making a loader parses all the kernel's types, which is slow, and our program needs none.
static LOADER: LazyLock<Mutex<EbpfLoader>> = LazyLock::new(|| {
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    Mutex::new(loader)
});

/// Attached through a descriptor, so that the program goes with the process however that ends.
pub(super) struct Program {
    sockets: XskMap<MapData>,
    /// Whether the driver runs the program, rather than the kernel's generic code.
    pub native: bool,
    _link: FdLink,
}

impl Program {
    pub(super) fn attach(index: u32) -> Result<Self, Error> {
        const LOAD: &str = "load the XDP program";
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/redirect.o"));
        let mut object: Ebpf = LOADER.lock().load(object).map_err(os_error).during(LOAD)?;
        let sockets = object.take_map("sockets").and_then(|map| map.try_into().ok());
        let sockets = sockets.expect("redirect.c defines the map");
        let program = object.program_mut("vswitch").and_then(|program| program.try_into().ok());
        let program: &mut Xdp = program.expect("redirect.c defines the program");
        program.load().map_err(os_error).during(LOAD)?;

        let (native, link) = match attach(program, index, XdpMode::Driver) {
            Err(error) if !is_occupied(&error) => (false, attach(program, index, XdpMode::Skb)),
            link => (true, link),
        };
        match link {
            Err(error) if is_occupied(&error) => Err(Error::XdpBusy),
            link => Ok(Self { sockets, native, _link: link.during("attach the XDP program")? }),
        }
    }

    pub(super) fn steer(&mut self, queue: u32, socket: BorrowedFd) -> Result<(), Error> {
        let added = self.sockets.set(queue, socket.as_raw_fd(), 0);
        added.map_err(os_error).during("give a socket to the XDP program")
    }
}

fn attach(program: &mut Xdp, index: u32, mode: XdpMode) -> io::Result<FdLink> {
    let attempt = || program.attach_to_if_index(index, mode).map_err(os_error);
    let id = retry_while_busy(PATIENCE, attempt)?;
    // If aya fell back to netlink, whose attachments outlive a crash, this detaches and fails.
    program.take_link(id).map_err(os_error)?.try_into().map_err(os_error)
}

fn is_occupied(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST))
}
