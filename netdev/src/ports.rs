//! Opening devices as ports, and giving them back.
//!
//! Closing a port, by dropping its [`PortIo`], is what a daemon does when it stops: the device
//! stays cut off from the host's stack, and an internal port keeps its interface. Only
//! [`Ports::release`] undoes that.

use std::path::Path;

use vswitch_dataplane::PortIo;
use vswitch_packet::Mac;

use crate::afpacket::{self, Role};
use crate::claim::Claim;
use crate::error::{During, Error};
use crate::host::{Link, LinkKind, Netlink};
use crate::isolation::{self, Direction};
use crate::{afxdp, internal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    /// An existing device, with the I/O that suits it best.
    System,
    /// An existing device, with AF_XDP both ways.
    AfXdp,
    /// An interface that the switch makes for the host. It starts down.
    Internal { mac: Option<Mac> },
}

/// What the control side needs to know of an open port.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// The device as it was on opening; follow it by its index. For an internal port this is the
    /// host's interface, or the switch's end of it if that has moved to another namespace.
    pub link: Link,
    /// The I/O that was picked, such as "afxdp (native, 4 queues)".
    pub method: String,
    suits: fn(&Link) -> bool,
}

impl Attachment {
    /// Whether the port must be closed and opened again to serve `link`, the device as it is now.
    /// A larger MTU or a new qdisc can call for other I/O.
    pub fn needs_reopen(&self, link: &Link) -> bool {
        link.index != self.link.index || !(self.suits)(link)
    }
}

/// What a kind of I/O makes of a device.
pub(crate) struct Opened {
    pub io: PortIo,
    pub method: String,
    /// Whether the I/O is still right for the device after a change.
    pub suits: fn(&Link) -> bool,
}

impl Opened {
    fn attached_to(self, link: Link) -> (PortIo, Attachment) {
        (self.io, Attachment { link, method: self.method, suits: self.suits })
    }
}

/// Tells one switch's traces on the host from another's. The hash is FNV-1a, and must not change
/// between releases.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner(u64);

impl Owner {
    fn of(rundir: &Path) -> Self {
        let parts = rundir.iter().map(|part| part.to_string_lossy());
        parts.fold(Self(0xcbf2_9ce4_8422_2325), |owner, part| Self(owner.digest(&part)))
    }

    pub(crate) fn digest(self, text: &str) -> u64 {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        // The final bytes carry the last letters into the high bits.
        text.bytes().chain([0; 4]).fold(self.0, step)
    }

    pub(crate) fn class(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The devices of one switch. No method blocks the runtime, and calls on different devices may
/// run at the same time.
#[derive(Clone, Copy, Debug)]
pub struct Ports {
    owner: Owner,
}

impl Ports {
    /// A switch is known by its run directory, given as the same absolute path on every start.
    pub fn new(rundir: &Path) -> Self {
        Self { owner: Owner::of(rundir) }
    }

    /// Opens the device `name`. If that fails, the host keeps what it had.
    pub async fn open(&self, name: &str, kind: PortKind) -> Result<(PortIo, Attachment), Error> {
        if !is_device_name(name) {
            return Err(Error::BadName);
        }
        let netlink = Netlink::connect()?;
        match kind {
            PortKind::Internal { mac } => self.open_internal(&netlink, name, mac).await,
            _ => self.open_existing(&netlink, name, kind).await,
        }
    }

    /// Undoes what opening `name` did to the host, in this run or an earlier one: deletes an
    /// internal port's interface, or gives a device back to the host's stack. A device that is
    /// gone, or that this switch was not the last to open, is left alone.
    pub async fn release(&self, name: &str) -> Result<(), Error> {
        if !is_device_name(name) {
            return Ok(());
        }
        match self.release_device(&Netlink::connect()?, name).await {
            Err(Error::NoDevice) => Ok(()),
            result => result,
        }
    }

    /// The names of the ports that this switch has opened, in any run, and not released.
    pub async fn unreleased(&self) -> Result<Vec<String>, Error> {
        let netlink = Netlink::connect()?;
        let mut names = Vec::new();
        for link in netlink.links().await? {
            if let Some(name) = internal::port_name(self.owner, &link) {
                names.push(name.into());
            } else if self.isolates(&netlink, &link).await? {
                names.push(link.name);
            }
        }
        Ok(names)
    }

    async fn open_existing(
        &self,
        netlink: &Netlink,
        name: &str,
        kind: PortKind,
    ) -> Result<(PortIo, Attachment), Error> {
        let link = netlink.link_named(name).await?.ok_or(Error::NoDevice)?;
        if link.kind == LinkKind::NotEthernet {
            return Err(Error::NotEthernet);
        }
        if link.enslaved {
            return Err(Error::Enslaved);
        }
        let device = link.clone();
        let opened = off_runtime(move || open_io(&device, kind)).await?;
        isolation::block(netlink, link.index, Direction::Ingress, self.owner.class()).await?;
        Ok(opened.attached_to(link))
    }

    async fn open_internal(
        &self,
        netlink: &Netlink,
        name: &str,
        mac: Option<Mac>,
    ) -> Result<(PortIo, Attachment), Error> {
        let (switch_end, created) =
            match internal::find_switch_end(netlink, self.owner, name).await? {
                Some(link) => (link, false),
                None => (internal::create(netlink, self.owner, name).await?, true),
            };
        let attached = async {
            internal::prepare(netlink, self.owner, name, &switch_end).await?;
            let host_end = internal::configure_host_end(netlink, &switch_end, mac).await?;
            let link = netlink.link(switch_end.index).await?.ok_or(Error::NoDevice)?;
            let device = link.clone();
            let open = move || afpacket::open(&device, Claim::take(device.index)?, Role::Internal);
            Ok(off_runtime(open).await?.attached_to(host_end.unwrap_or(link)))
        };
        let attached = attached.await;
        if attached.is_err() && created {
            internal::delete(netlink, &switch_end).await?;
        }
        attached
    }

    async fn release_device(&self, netlink: &Netlink, name: &str) -> Result<(), Error> {
        if let Some(switch_end) = internal::find_switch_end(netlink, self.owner, name).await? {
            return internal::delete(netlink, &switch_end).await;
        }
        let link = netlink.link_named(name).await?.ok_or(Error::NoDevice)?;
        if self.isolates(netlink, &link).await? {
            isolation::lift(netlink, link.index).await.during("remove a tc filter")?;
        }
        Ok(())
    }

    async fn isolates(&self, netlink: &Netlink, link: &Link) -> Result<bool, Error> {
        let owned = isolation::is_owned_by(netlink, link.index, self.owner.class());
        owned.await.during("list tc filters")
    }
}

fn open_io(link: &Link, kind: PortKind) -> Result<Opened, Error> {
    let claim = Claim::take(link.index)?;
    if kind == PortKind::AfXdp || link.kind == LinkKind::Nic && afxdp::is_available() {
        afxdp::open(link, claim)
    } else {
        // XDP would cost a veth's peer its segmentation offload, and TCP most of its speed.
        afpacket::open(link, claim, Role::Existing)
    }
}

async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("opening a port does not panic")
}

/// The kernel's rule, and no '%', which it would replace with a number.
fn is_device_name(name: &str) -> bool {
    let forbidden = |letter: char| letter.is_whitespace() || "/:%\0".contains(letter);
    (1..libc::IFNAMSIZ).contains(&name.len())
        && !matches!(name, "." | "..")
        && !name.contains(forbidden)
}
