//! Lets a veth's tc filters act on its frames before the switch takes them.
//!
//! A packet socket sees a frame before the filters do, so it listens further on. The frames that
//! pass the filters are copied to an ifb device of the switch's, which discards them. Those that a
//! filter sends to an ifb device to be shaped, as the `bandwidth` plugin's does, are taken as they
//! leave that. The kernel hands these to the host past every hook, so each is first marked as meant
//! for another host.

use std::os::fd::AsFd;

use rtnetlink::LinkUnspec;

use crate::bpf::Disown;
use crate::device::Owner;
use crate::error::{During, Error};
use crate::host::tc::{Direction, Place, Program};
use crate::host::{Link, LinkKind, Netlink};

const PREFIX: &str = "vsf";

/// The indexes of the ifb devices by which a port's frames leave.
pub(crate) struct Detour {
    pub own: u32,
    pub shapers: Vec<u32>,
}

/// The port whose ifb device `link` is, if it is one of `owner`'s.
pub(crate) fn port_name(owner: Owner, link: &Link) -> Option<&str> {
    owner.port_of(PREFIX, link)
}

/// Prepares the detour of `link`, whose filters redirect frames to the devices `targets`.
pub(crate) async fn prepare(
    netlink: &Netlink,
    owner: Owner,
    link: &Link,
    targets: &[u32],
) -> Result<Detour, Error> {
    let own = netlink.find_or_add_ifb(&owner.device_name(PREFIX, &link.name)).await?;
    let settings = LinkUnspec::new_with_index(own).alias(&link.name).up();
    netlink.set_link(settings.build()).await.during("bring an ifb device up")?;

    let (disown, mut shapers) = (Disown::load(link.index).during("load a tc program")?, Vec::new());
    for &index in targets {
        if netlink.link(index).await?.is_some_and(|target| target.kind == LinkKind::Ifb) {
            netlink.add_filter_qdisc(index).await.during("add a tc qdisc")?;
            let (place, program) =
                (place(owner, &link.name, index), Program::Loaded(disown.as_fd()));
            netlink.set_filter(place, program, owner.class()).await.during("add a tc filter")?;
            shapers.push(index);
        }
    }
    Ok(Detour { own, shapers })
}

/// Undoes [`prepare`], if it was done for `device`, which may be gone.
pub(crate) async fn remove(netlink: &Netlink, owner: Owner, device: &str) -> Result<(), Error> {
    const ACTION: &str = "remove a tc filter";
    let Some(own) = netlink.link_named(&owner.device_name(PREFIX, device)).await? else {
        return Ok(());
    };
    for ifb in netlink.links().await?.iter().filter(|link| link.kind == LinkKind::Ifb) {
        let place = place(owner, device, ifb.index);
        if netlink.filter_at(place).await.during(ACTION)?.is_some() {
            netlink.delete_filter(place).await.during(ACTION)?;
            netlink.delete_unused_filter_qdisc(ifb.index).await.during(ACTION)?;
        }
    }
    netlink.delete_link(own.index).await
}

/// Several ports may share a shaper, so each has a filter of its own there.
fn place(owner: Owner, device: &str, shaper: u32) -> Place {
    let handle = (owner.digest(device) >> 32) as u32 | 1;
    Place { index: shaper, direction: Direction::Egress, handle }
}
