//! Making namespaces without leaving the caller's.

use std::fs::{self, File};
use std::{io, panic, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// Settings that a namespace would otherwise inherit, or that would make IPv6 slow to start.
const SYSCTLS: [&str; 5] = [
    "ipv4/ip_forward",
    "ipv4/conf/all/rp_filter",
    "ipv4/conf/default/rp_filter",
    "ipv6/conf/default/accept_dad",
    "ipv6/conf/default/router_solicitations",
];

/// Makes a network and a mount namespace.
pub(crate) fn unshare_namespaces() -> io::Result<[File; 2]> {
    on_thread(|| {
        const NONE: Option<&str> = None;
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
        mount(NONE, "/run", Some("tmpfs"), MsFlags::empty(), NONE)?;
        mount(NONE, "/sys", Some("sysfs"), MsFlags::empty(), NONE)?;
        for name in SYSCTLS {
            fs::write(format!("/proc/sys/net/{name}"), "0")?;
        }
        Ok([File::open("/proc/thread-self/ns/net")?, File::open("/proc/thread-self/ns/mnt")?])
    })
}

/// Namespaces belong to threads, so the caller's stay as they are.
pub(crate) fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}
