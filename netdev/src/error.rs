//! Why a device could not be used, and what to do about it.

use std::io;

/// The messages leave out the device's name, which the caller has.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such device; create it, or correct the name")]
    NoDevice,
    #[error("not a device name; use 1 to 15 bytes, without '/', ':', '%' or white space")]
    BadName,
    #[error("not an Ethernet device")]
    NotEthernet,
    #[error("the device is part of a bridge or bond; free it with `ip link set DEVICE nomaster`")]
    Enslaved,
    #[error("the device is already a port of the switch with process id {0}; delete it there")]
    Claimed(i32),
    #[error("the name belongs to a device that this switch did not create; delete or rename it")]
    NameTaken,
    #[error("the device has another XDP program; stop its owner, or `ip link set DEVICE xdp off`")]
    XdpBusy,
    #[error(
        "the device has a {0} tc filter at pref 1, which the switch needs; remove it with \
         `tc filter del dev DEVICE ingress pref 1`, and add it at a higher pref"
    )]
    FilterInTheWay(String),
    #[error("queue {0} of the device has another AF_XDP socket; stop the program that holds it")]
    QueueBusy(u32),
    #[error("this kernel has no AF_XDP; use one that is built with CONFIG_XDP_SOCKETS")]
    NoAfXdp,
    #[error(
        "the MTU is {mtu}, and before Linux 6.6 AF_XDP takes at most {most}; lower it, or leave the \
         port's type empty"
    )]
    MtuTooLargeForXdp { mtu: u32, most: u32 },
    #[error(
        "the driver cannot turn rxvlan off, so AF_XDP would lose VLAN tags; leave the port's type empty"
    )]
    StripsTags,
    #[error("before Linux 6.4 an AF_XDP socket cannot pass to another process; restart instead")]
    XdpNotInheritable,
    #[error("cannot lock memory for AF_XDP; grant CAP_IPC_LOCK, or raise `ulimit -l`")]
    LockedMemory,
    #[error(
        "not permitted to {0}; run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and \
         CAP_IPC_LOCK"
    )]
    NotPermitted(&'static str),
    #[error("cannot {action}: {cause}")]
    Failed { action: &'static str, cause: io::Error },
}

impl Error {
    /// Explains the failure of `action`, a phrase that can follow "cannot".
    pub(crate) fn new(action: &'static str, cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::ENODEV) => Self::NoDevice,
            Some(libc::EPERM | libc::EACCES) => Self::NotPermitted(action),
            _ => Self::Failed { action, cause },
        }
    }
}

pub(crate) trait During<T> {
    /// Names the action that gave this result.
    fn during(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::new(action, cause.into()))
    }
}

/// The system's error behind a library's, if there is one.
pub(crate) fn os_error(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let code = std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error), io::Error::from_raw_os_error)
}
