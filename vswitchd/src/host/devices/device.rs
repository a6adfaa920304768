//! An open device, and keeping it in step with the host and with its settings.

use std::sync::Arc;

use vswitch_dataplane::shortcut::Exit;
use vswitch_dataplane::{Dataplane, Dummy, Placement, Port};
use vswitch_netdev::host::{Link, LinkKind, Shaping};
use vswitch_netdev::{Attachment, ShortcutUse, VhostSocket};

use super::job::{OpenBackend, Settings};
use crate::host::processors::node_of_device;

pub const DEFAULT_MTU: u32 = 1500;

/// The route decides what fits a tunnel, so its port must not.
const TUNNEL_MTU: u32 = u32::MAX;

pub struct Device {
    pub port: Arc<Port>,
    /// Made up, with index 0, unless the device is the host's.
    pub link: Link,
    /// How often the carrier has come or gone.
    pub link_resets: u32,
    /// Why settings could not be applied.
    pub(super) faults: Vec<String>,
    pub(super) backend: OpenBackend,
    /// What was last asked of the link. It is asked once, so that a refusal is not repeated.
    requested: Settings,
    /// The same for its queues, and why it does not have them.
    shaping: Option<Option<Shaping>>,
    pub(super) shaping_fault: Option<String>,
    numa_node: Option<u32>,
    /// How many receive queues it opened with, and how many `n_rxq` asks for.
    queues: usize,
    wanted_queues: usize,
}

impl Device {
    /// `old` is the same port before it was closed, and hands on what outlasts that.
    pub(super) fn new(
        port: Arc<Port>,
        backend: OpenBackend,
        queues: usize,
        old: Option<Self>,
    ) -> Self {
        let mut link = Link::default();
        (link.up, link.carrier) = (true, true);
        match &backend {
            OpenBackend::Host(attachment) => link = attachment.link.clone(),
            OpenBackend::Memory { .. } => match &old {
                Some(old) if old.dummy().is_some() => link = old.link.clone(),
                _ => link.mtu = DEFAULT_MTU,
            },
            OpenBackend::Vhost(..) => (link.carrier, link.mtu) = (false, DEFAULT_MTU),
            OpenBackend::Tunnel(_) => link.mtu = TUNNEL_MTU,
        }
        port.set_mtu(link.mtu);
        let (link_resets, requested, faults) = match old.filter(|old| old.link.index == link.index)
        {
            Some(old) => (old.link_resets, old.requested, old.faults),
            None => Default::default(),
        };
        Self {
            numa_node: (link.kind == LinkKind::Nic).then(|| node_of_device(&link.name)).flatten(),
            queues,
            wanted_queues: 0,
            port,
            link,
            link_resets,
            faults,
            backend,
            requested,
            shaping: None,
            shaping_fault: None,
        }
    }

    /// Which I/O was picked.
    pub fn method(&self) -> &str {
        match &self.backend {
            OpenBackend::Host(attachment) | OpenBackend::Tunnel(Some(attachment)) => {
                &attachment.method
            }
            OpenBackend::Memory { .. } => "memory",
            OpenBackend::Vhost(..) => "vhost-user",
            OpenBackend::Tunnel(None) => "bridges only",
        }
    }

    /// Whether its frames can take the shortcut, if they should.
    pub fn shortcut_status(&self) -> Option<String> {
        match &self.attachment()?.shortcut {
            ShortcutUse::Unwanted => None,
            ShortcutUse::On => Some("on".to_owned()),
            ShortcutUse::Impossible(reason) => Some(format!("off: {reason}")),
        }
    }

    pub(super) fn exit(&self) -> Option<Exit> {
        match &self.backend {
            OpenBackend::Host(attachment) => attachment.exit(&self.link),
            OpenBackend::Memory { dummy, .. } => dummy.exit(self.link.mtu),
            OpenBackend::Vhost(..) => None,
            OpenBackend::Tunnel(attachment) => attachment.as_ref().and_then(|it| it.exit(&it.link)),
        }
    }

    /// How the device falls short of what was asked.
    pub fn shortcomings(&self) -> impl Iterator<Item = String> {
        let of_io = match &self.backend {
            OpenBackend::Host(attachment) => attachment.shortcoming.clone(),
            OpenBackend::Memory { instead_of, .. } => instead_of
                .as_ref()
                .map(|why| format!("the host has no interface for this port: {why}")),
            OpenBackend::Vhost(_, status) => status.fault.clone(),
            OpenBackend::Tunnel(_) => None,
        };
        let Self { queues, wanted_queues, .. } = self;
        let of_queues = (queues < wanted_queues).then(|| {
            format!("n_rxq is {wanted_queues}, but the device has {queues}; add queues with `ethtool -L`")
        });
        of_io
            .into_iter()
            .chain(of_queues)
            .chain(self.faults.iter().chain(&self.shaping_fault).cloned())
    }

    pub fn dummy(&self) -> Option<&Dummy> {
        match &self.backend {
            OpenBackend::Memory { dummy, .. } => Some(dummy),
            _ => None,
        }
    }

    /// Its MTU once `request` has been seen to, if it has one.
    pub fn coming_mtu(&self, request: Option<u32>) -> Option<u32> {
        match self.backend {
            OpenBackend::Host(_) => {
                request.filter(|_| self.faults.is_empty()).or(Some(self.link.mtu))
            }
            OpenBackend::Memory { .. } | OpenBackend::Vhost(..) => request.or(Some(DEFAULT_MTU)),
            OpenBackend::Tunnel(_) => None,
        }
    }

    /// For a vhost-user port, the keys of its `status`.
    pub fn guest_status(&self) -> Vec<(&'static str, String)> {
        let OpenBackend::Vhost(port, status) = &self.backend else { return Vec::new() };
        let mode =
            if matches!(port.socket(), VhostSocket::Connect(_)) { "client" } else { "server" };
        vec![
            ("mode", mode.into()),
            ("socket", port.socket().path().display().to_string()),
            ("status", if status.is_connected { "connected" } else { "disconnected" }.into()),
            ("num_of_vrings", (2 * status.queues).to_string()),
        ]
    }

    pub(super) fn place(&mut self, wanted: &Placement, dataplane: &Dataplane) {
        self.wanted_queues = wanted.queues.map_or(0, usize::from);
        dataplane
            .set_placement(&self.port, Placement { numa_node: self.numa_node, ..wanted.clone() });
    }

    /// Gives the data plane the queues that a guest has now. The next [`Self::request`] sets the carrier.
    pub(super) fn follow_guest(&mut self, dataplane: &Dataplane) {
        if let OpenBackend::Vhost(port, status) = &mut self.backend
            && let Some((new_status, io)) = port.take_change()
        {
            *status = new_status;
            dataplane.close_port(&self.port);
            dataplane.open_port(&self.port, io);
        }
    }

    /// Returns how many frames had arrived on the cable of a dummy.
    pub(super) fn drain_cable(&self) -> usize {
        let OpenBackend::Memory { dummy, cable: Some(cable), .. } = &self.backend else { return 0 };
        cable.deliver(dummy)
    }

    pub(super) fn set_link(&mut self, link: Link) {
        self.link_resets += u32::from(link.carrier != self.link.carrier);
        self.port.set_mtu(link.mtu);
        self.link = link;
    }

    /// Applies `wanted` if the device is in memory. Otherwise returns what the host must change.
    pub(super) fn request(&mut self, wanted: Settings) -> Option<Settings> {
        match self.backend {
            OpenBackend::Host(_) => self.request_of_host(wanted),
            OpenBackend::Memory { .. } | OpenBackend::Vhost(..) => {
                let lacks_guest =
                    matches!(&self.backend, OpenBackend::Vhost(_, it) if it.queues == 0);
                let mut link = wanted.applied_to(&self.link);
                (link.carrier, link.mtu) =
                    (link.up && !lacks_guest, wanted.mtu.unwrap_or(DEFAULT_MTU));
                self.set_link(link);
                None
            }
            OpenBackend::Tunnel(_) => None,
        }
    }

    /// Returns whether the host must be asked. At first, the link may have the queues of an earlier run.
    pub(super) fn request_shaping(&mut self, wanted: Option<&Shaping>) -> bool {
        let is_new = match &self.shaping {
            Some(before) => before.as_ref() != wanted,
            None => wanted.is_some() || self.link.has_htb,
        };
        if is_new || self.shaping.is_none() {
            self.shaping = Some(wanted.cloned());
        }
        is_new && matches!(self.backend, OpenBackend::Host(_))
    }

    fn request_of_host(&mut self, wanted: Settings) -> Option<Settings> {
        let before = std::mem::replace(&mut self.requested, Settings { up: None, ..wanted });
        if before != wanted {
            self.faults.clear();
        }
        // Under another name it may be the switch's own end of an interface that has moved away.
        let named = self.link.name == self.port.name;
        // An MTU that was lowered by hand stays until the other ports' changes, also across a restart.
        let was_lowered = self.link.mtu != DEFAULT_MTU && Some(self.link.mtu) < wanted.mtu;
        let keeps_mtu =
            wanted.is_mtu_implied && before.mtu.map_or(was_lowered, |it| Some(it) == wanted.mtu);
        let change = Settings {
            mac: wanted.mac.filter(|&mac| named && before != wanted && mac != self.link.mac),
            mtu: wanted
                .mtu
                .filter(|&mtu| named && before != wanted && !keeps_mtu && mtu != self.link.mtu),
            is_mtu_implied: false,
            up: wanted.up,
        };
        (change != Settings::default()).then_some(change)
    }

    pub(super) fn attachment(&self) -> Option<&Attachment> {
        match &self.backend {
            OpenBackend::Host(attachment) => Some(attachment),
            OpenBackend::Tunnel(attachment) => attachment.as_ref(),
            OpenBackend::Memory { .. } | OpenBackend::Vhost(..) => None,
        }
    }

    pub(super) fn needs_reopen(&self, link: &Link) -> bool {
        match &self.backend {
            OpenBackend::Host(attachment) => attachment.needs_reopen(link),
            OpenBackend::Tunnel(Some(attachment)) => attachment.needs_reopen(&attachment.link),
            OpenBackend::Memory { .. } | OpenBackend::Vhost(..) | OpenBackend::Tunnel(None) => {
                false
            }
        }
    }
}
