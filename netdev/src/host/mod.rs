//! The host's links, addresses, routes, neighbours and connections, as plain values.

mod attributes;
mod conntrack;
mod ctnetlink;
pub(crate) mod ethtool;
mod htb;
mod link;
mod link_requests;
mod netlink;
mod nfnetlink;
pub(crate) mod nftables;
mod routing;
pub(crate) mod tc;
mod watch;

use rtnetlink::LinkUnspec;
use vswitch_packet::Mac;

pub use conntrack::{KernelConntrack, NoConntrack, Removal};
pub use ethtool::Speed;
pub(crate) use htb::priority_of;
pub use htb::{QueueTally, ShapedQueue, Shaping};
pub(crate) use link::Losses;
pub use link::{Link, LinkKind};
pub(crate) use netlink::Netlink;
pub use routing::{Address, Neighbour, Route};
pub use watch::{Change, Snapshot, Watcher};

use crate::error::{During, Error};

pub async fn set_mtu(index: u32, mtu: u32) -> Result<(), Error> {
    Netlink::connect()?.set_mtu(index, mtu).await
}

pub async fn set_mac(index: u32, mac: Mac) -> Result<(), Error> {
    Netlink::connect()?.set_mac(index, mac).await
}

/// Sets the link's administrative state.
pub async fn set_up(index: u32, up: bool) -> Result<(), Error> {
    let link = LinkUnspec::new_with_index(index);
    let link = if up { link.up() } else { link.down() };
    Netlink::connect()?.set_link(link.build()).await.during("bring the device up or down")
}

/// Gives the link these queues, or with `None` takes away any that a switch gave it.
pub async fn set_shaping(index: u32, shaping: Option<&Shaping>) -> Result<(), Error> {
    let netlink = Netlink::connect()?;
    match shaping {
        Some(shaping) => netlink.shape(index, shaping).await.during("set up linux-htb"),
        None => netlink.unshape(index).await.during("remove linux-htb"),
    }
}

pub async fn queue_tallies(index: u32) -> Result<Vec<QueueTally>, Error> {
    Netlink::connect()?.queue_tallies(index).await.during("read the device's queues")
}
