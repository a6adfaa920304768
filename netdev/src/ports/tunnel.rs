//! Opening a tunnel port: on the kernel's own device if the shortcut can use that, else on sockets.

use std::os::fd::AsFd;
use std::sync::Arc;

use vswitch_dataplane::shortcut::Way;
use vswitch_dataplane::{Drops, PortIo};
use vswitch_packet::tunnel::Kind;

use super::{PortKind, Ports, with_handles};
use crate::attachment::{Attachment, ShortcutUse};
use crate::bpf::{Arrivals, Shortcut};
use crate::device::isolation::filter;
use crate::device::{Opened, tunnel};
use crate::error::{During, Error};
use crate::handles::Handles;
use crate::host::{Link, Netlink};
use crate::io::tunnel as sockets;
use crate::sys::off_runtime;

impl Ports {
    /// Opens the port `name`, which serves all tunnels of `kind` on `udp_port`. The attachment has a
    /// link only if the kernel has a device for it.
    pub async fn open_tunnel(
        &self,
        name: &str,
        kind: Kind,
        udp_port: u16,
    ) -> Result<(PortIo, Attachment), Error> {
        let (netlink, handles, port) =
            (Netlink::connect()?, self.handles(name), (name, kind, udp_port));
        let usable = self.shortcut_for(PortKind::System).filter(|it| it.knows_tunnels);
        let failure = match usable {
            _ if kind == Kind::Gre => "it does not carry GRE".to_owned(),
            None => "the kernel's BPF cannot see all of a tunnel's headers".to_owned(),
            Some(_) if handles.lack(Arrivals::HANDLE) => {
                "an earlier daemon used sockets".to_owned()
            }
            Some(shortcut) => match self.open_device(&netlink, port, shortcut, &handles).await {
                Err(cause) if !handles.are_inherited() => cause.to_string(),
                opened => return with_handles(opened?, &handles),
            },
        };
        // An attempt that failed has closed what it held.
        let handles = if handles.are_inherited() { handles } else { Handles::default() };
        if !handles.are_inherited() {
            tunnel::remove(&netlink, self.owner, name).await?;
        }
        let (io, mut attachment) =
            attach(kind, Link::default(), sockets::open(kind, udp_port, &handles)?);
        attachment.shortcut = self.without_shortcut(PortKind::System, failure);
        with_handles((io, attachment), &handles)
    }

    async fn open_device(
        &self,
        netlink: &Netlink,
        port @ (_, kind, udp_port): (&str, Kind, u16),
        shortcut: Arc<Shortcut>,
        handles: &Handles,
    ) -> Result<(PortIo, Attachment), Error> {
        let own = handles.clone();
        let load = move || {
            let loaded = Arrivals::load(&shortcut, &own);
            loaded.inspect(|(arrivals, _)| arrivals.gate.open(&shortcut, None))
        };
        let (arrivals, program) = off_runtime(load).await.during("load a tc program")?;
        let index = tunnel::prepare(netlink, self.owner, port).await?;
        self.install(netlink, filter::first_place(index), program.as_fd()).await?;
        let link = tunnel::start(netlink, index).await?;
        let io = sockets::open_on_device(kind, udp_port, index, arrivals, handles)?;
        let (io, mut attachment) = attach(kind, Link { carrier: true, ..link }, io);
        (attachment.shortcut, attachment.exit) = (ShortcutUse::On, Some((index, Way::Tunnel)));
        attachment.inspect(&Drops::default()).await?;
        Ok((io, attachment))
    }
}

fn attach(kind: Kind, link: Link, io: PortIo) -> (PortIo, Attachment) {
    let (shortcoming, health, gate) = Default::default();
    let method = if kind == Kind::Gre { "raw ip" } else { "udp" }.into();
    Attachment::new(link, Opened { io, method, shortcoming, health, gate })
}
