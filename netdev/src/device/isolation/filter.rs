//! Isolation by a tc filter that drops every frame.
//!
//! The device holds the filter, so it outlives the daemon with nothing pinned. It has a fixed place,
//! so the next daemon replaces it without a gap. Its class names the switch, and its program keeps
//! what must be undone when the device is given back.

use std::io;

use crate::device::Owner;
use crate::error::{During, Error};
use crate::host::Netlink;
use crate::host::ethtool::Features;
use crate::host::tc::{Direction, Filter, ISOLATION_HANDLE, Place, Program, SHORTCUT_HANDLE};

const LIST: &str = "list tc filters";

/// What the switch has changed of a device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changed {
    /// The offloads that were on.
    pub features: Features,
    added_qdisc: bool,
}

impl Changed {
    const ADDED_QDISC: u32 = 1 << 8;

    /// A filter without a memo has come with its qdisc, or cannot tell.
    fn of(filter: &Filter) -> Self {
        let memo = filter.memo().unwrap_or(Self::ADDED_QDISC);
        let features = Features::from_bits_truncate(memo as u8);
        Self { features, added_qdisc: memo & Self::ADDED_QDISC != 0 }
    }

    fn memo(self) -> u32 {
        u32::from(self.features.bits()) | if self.added_qdisc { Self::ADDED_QDISC } else { 0 }
    }
}

fn place(index: u32, direction: Direction) -> Place {
    Place { index, direction, handle: ISOLATION_HANDLE }
}

/// What any switch has changed, if the device has the filter.
pub(crate) async fn changed(netlink: &Netlink, index: u32) -> Result<Option<Changed>, Error> {
    let filter = netlink.filter_at(place(index, Direction::Ingress)).await.during(LIST)?;
    Ok(filter.as_ref().map(Changed::of))
}

/// Whether `owner` was the last switch to block the device's ingress.
pub(crate) async fn is_owned_by(
    netlink: &Netlink,
    index: u32,
    owner: Owner,
) -> Result<bool, Error> {
    let filter = netlink.filter_at(place(index, Direction::Ingress)).await.during(LIST)?;
    Ok(filter.is_some_and(|filter| filter.has_class(owner.class())))
}

/// Drops what the host's stack would receive from, or send to, the device, and remembers that
/// `features` were on.
pub(crate) async fn block(
    netlink: &Netlink,
    index: u32,
    direction: Direction,
    owner: Owner,
    features: Features,
) -> Result<(), Error> {
    let earlier = changed(netlink, index).await?.unwrap_or_default();
    let added_qdisc = netlink.add_filter_qdisc(index).await.during("add a tc qdisc")?;
    let changed = Changed { features, added_qdisc: added_qdisc || earlier.added_qdisc };
    let program = match direction {
        Direction::Ingress => Program::DropAll { memo: changed.memo() },
        Direction::Egress => Program::DropOwn,
    };
    let Err(error) = netlink.set_filter(place(index, direction), program, owner.class()).await
    else {
        return Ok(());
    };
    if added_qdisc {
        netlink.delete_unused_filter_qdisc(index).await.during("remove a tc qdisc")?;
    }
    Err(explain_refusal(netlink, index, direction, error).await)
}

/// Where a program sees the frames of a blocked device before they are dropped. Among filters of one
/// priority, the kernel puts a new one first.
pub(crate) fn first_place(index: u32) -> Place {
    Place { index, direction: Direction::Ingress, handle: SHORTCUT_HANDLE }
}

pub(crate) async fn remove_first(netlink: &Netlink, index: u32) -> Result<(), Error> {
    match netlink.delete_filter(first_place(index)).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.during("remove a tc filter"),
    }
}

async fn explain_refusal(
    netlink: &Netlink,
    index: u32,
    direction: Direction,
    error: io::Error,
) -> Error {
    let filters = netlink.filters(index, direction).await.unwrap_or_default();
    match filters.iter().find(|filter| filter.is_in_the_way()).and_then(Filter::kind) {
        Some(kind) if error.kind() == io::ErrorKind::InvalidInput => {
            Error::FilterInTheWay(kind.into())
        }
        _ => Error::new("add a tc filter", error),
    }
}

/// Gives the device's frames back to the host, whichever switch took them.
pub(crate) async fn lift(netlink: &Netlink, index: u32) -> Result<(), Error> {
    let Some(changed) = changed(netlink, index).await? else { return Ok(()) };
    remove_first(netlink, index).await?;
    netlink.delete_filter(place(index, Direction::Ingress)).await.during("remove a tc filter")?;
    if changed.added_qdisc {
        netlink.delete_unused_filter_qdisc(index).await.during("remove a tc qdisc")?;
    }
    Ok(())
}
