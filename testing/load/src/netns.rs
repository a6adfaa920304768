//! Working in network namespaces.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::bind;
use socket2::{Domain, Socket, Type};

/// Moves this thread to the namespace with that path, or that name in `ip netns`.
pub fn enter(namespace: &Path) -> Result<()> {
    let path = Path::new("/run/netns").join(namespace);
    let failure = || format!("cannot enter the network namespace {}", path.display());
    setns(File::open(&path).with_context(failure)?, CloneFlags::CLONE_NEWNET).with_context(failure)
}

/// A socket that sends whole frames on a device of the current namespace.
pub fn open(device: &str) -> Result<Socket> {
    let address = nix::ifaddrs::getifaddrs()?
        .filter(|interface| interface.interface_name == device)
        .find_map(|interface| interface.address?.as_link_addr().copied())
        .with_context(|| format!("the namespace has no interface {device}"))?;
    let socket =
        Socket::new(Domain::PACKET, Type::RAW, None).context("cannot open a raw socket")?;
    bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}
