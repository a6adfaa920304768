//! The container's network namespace.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::thread;

use nix::sched::{CloneFlags, setns};

use super::attachment::variable;
use super::error::{Code, OrCode, Result};
use super::netlink::Netlink;

pub struct Namespace {
    pub path: String,
    pub file: File,
    pub netlink: Netlink,
}

impl Namespace {
    pub fn from_environment() -> Result<Self> {
        let path = variable("CNI_NETNS")?;
        let context = format!("cannot enter the network namespace in CNI_NETNS ({path})");
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(error).or_code(Code::UnknownContainer, &context)
            }
            opened => opened.or_code(Code::Environment, &context),
        }?;
        if is_ours(&file).or_code(Code::Io, &context)? {
            let message = format!("CNI_NETNS ({path}) is the host's own namespace");
            return Err(Code::Environment.because(message));
        }
        let netlink = within(&file, Netlink::open).or_code(Code::Environment, &context)?;
        Ok(Self { path, file, netlink })
    }

    /// Sets a file under `/proc/sys/net`.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/net/{name}");
        within(&self.file, || fs::write(&path, value))
            .or_code(Code::Kernel, format!("cannot write the container's {path}"))
    }
}

fn is_ours(namespace: &File) -> io::Result<bool> {
    let (theirs, ours) = (namespace.metadata()?, fs::metadata("/proc/self/ns/net")?);
    Ok((theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino()))
}

/// A namespace belongs to a thread, so the caller stays where it is.
fn within<T: Send>(namespace: &File, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let visit = || {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        work()
    };
    thread::scope(|scope| scope.spawn(visit).join()).expect("the work does not panic")
}
