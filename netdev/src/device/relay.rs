//! A place to run the shortcut's tc program for veths, without a qdisc on them.
//!
//! A veth has room for one ingress qdisc, and the `bandwidth` plugin fails if that is taken. So the
//! veth's nftables chain passes each frame to this device, whose egress filter is the program. The device
//! stays down, so whatever the program leaves is dropped.

use super::Owner;
use crate::error::{During, Error};
use crate::host::Netlink;
use crate::host::tc::{Direction, Place, SHORTCUT_HANDLE};

const PREFIX: &str = "vsr";

/// Finds or makes the switch's relay, and returns the place for the program.
pub(crate) async fn prepare(netlink: &Netlink, owner: Owner) -> Result<Place, Error> {
    let index = netlink.find_or_add_ifb(&owner.device_name(PREFIX, "")).await?;
    netlink.add_filter_qdisc(index).await.during("add a tc qdisc")?;
    Ok(Place { index, direction: Direction::Egress, handle: SHORTCUT_HANDLE })
}

pub(crate) async fn remove(netlink: &Netlink, owner: Owner) -> Result<(), Error> {
    match netlink.link_named(&owner.device_name(PREFIX, "")).await? {
        Some(link) => netlink.delete_link(link.index).await,
        None => Ok(()),
    }
}
