//! Opening a tunnel port: on the kernel's own device if the shortcut can use that, else on sockets.

use std::os::fd::AsFd;
use std::sync::Arc;

use vswitch_dataplane::shortcut::Way;
use vswitch_dataplane::{Drops, PortIo};
use vswitch_packet::tunnel::Kind;

use super::{PortKind, Ports};
use crate::attachment::{Attachment, ShortcutUse};
use crate::bpf::{Arrivals, Shortcut};
use crate::device::{Opened, tunnel};
use crate::error::{During, Error};
use crate::host::{Link, Netlink};
use crate::io::udp_tunnel;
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
        let netlink = Netlink::connect()?;
        let failure = match self.shortcut_for(PortKind::System).filter(|it| it.knows_tunnels) {
            None => "the kernel's BPF cannot see all of a tunnel's headers".to_owned(),
            Some(shortcut) => {
                match self.open_device(&netlink, (name, kind, udp_port), shortcut).await {
                    Ok(opened) => return Ok(opened),
                    Err(cause) => cause.to_string(),
                }
            }
        };
        tunnel::remove(&netlink, self.owner, name).await?;
        let (io, mut attachment) = attach(Link::default(), udp_tunnel::open(kind, udp_port)?);
        attachment.shortcut = self.without_shortcut(PortKind::System, failure);
        Ok((io, attachment))
    }

    async fn open_device(
        &self,
        netlink: &Netlink,
        port @ (_, kind, udp_port): (&str, Kind, u16),
        shortcut: Arc<Shortcut>,
    ) -> Result<(PortIo, Attachment), Error> {
        let load = move || {
            let loaded = Arrivals::load(&shortcut, kind == Kind::Geneve);
            loaded.inspect(|(arrivals, _)| arrivals.gate.open(&shortcut.table))
        };
        let (arrivals, program) = off_runtime(load).await.during("load a tc program")?;
        let link = tunnel::prepare(netlink, self.owner, port, program.as_fd()).await?;
        let (index, io) =
            (link.index, udp_tunnel::open_on_device(kind, udp_port, link.index, arrivals)?);
        let (io, mut attachment) = attach(Link { carrier: true, ..link }, io);
        (attachment.shortcut, attachment.exit) = (ShortcutUse::On, Some((index, Way::Tunnel)));
        attachment.inspect(&Drops::default()).await?;
        Ok((io, attachment))
    }
}

fn attach(link: Link, io: PortIo) -> (PortIo, Attachment) {
    let (shortcoming, health, gate) = Default::default();
    Attachment::new(link, Opened { io, method: "udp".into(), shortcoming, health, gate })
}
