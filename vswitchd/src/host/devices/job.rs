//! The slow work on one device.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;
use tracing::{info, warn};
use vswitch_config::DummyOptions;
use vswitch_dataplane::{Dummy, DummyShortcut, Placement, PortIo};
use vswitch_netdev::host::{self, Link, Shaping};
use vswitch_netdev::{Attachment, Error, PortKind, Ports, VhostSocket, VhostStatus, VhostUser};
use vswitch_ovsdb::Uuid;
use vswitch_packet::Mac;
use vswitch_packet::tunnel::Kind;

use super::cable::Cable;
use super::pcap::Pcap;
use crate::process::descriptors;

/// What carries a data plane port's frames.
#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    System,
    AfXdp,
    Internal,
    /// A bridge's own interface: internal if the daemon may create one, else in memory.
    Local,
    Memory(DummyOptions),
    VhostServer,
    VhostClient(PathBuf),
    /// Without `sockets`, the tunnel runs only through bridges.
    Tunnel {
        kind: Kind,
        udp_port: u16,
        sockets: bool,
    },
}

impl Backend {
    /// Whether the device is someone else's, and must exist before it can be opened.
    pub fn is_foreign(&self) -> bool {
        match self {
            Self::System | Self::AfXdp => true,
            Self::Internal | Self::Local | Self::Memory(_) | Self::Tunnel { .. } => false,
            Self::VhostServer | Self::VhostClient(_) => false,
        }
    }

    pub fn may_use_shortcut(&self) -> bool {
        self.marks_host() && *self != Self::AfXdp
    }

    /// Whether opening leaves something on the host that must be released.
    pub fn marks_host(&self) -> bool {
        match self {
            Self::System | Self::AfXdp | Self::Internal | Self::Local => true,
            Self::Tunnel { sockets, .. } => *sockets,
            Self::Memory(_) | Self::VhostServer | Self::VhostClient(_) => false,
        }
    }
}

/// What jobs open devices with.
#[derive(Clone)]
pub struct Means {
    pub ports: Ports,
    /// The model that takes the kernel's place in the shortcut, for ports in memory.
    pub model: Option<Arc<DummyShortcut>>,
    pub rundir: PathBuf,
    /// Where `dpdkvhostuser` ports listen.
    pub socket_folder: PathBuf,
    /// Rung when a guest has changed its vhost-user port.
    pub guests_changed: Arc<Notify>,
}

/// What to change of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub mac: Option<Mac>,
    pub mtu: Option<u32>,
    /// Whether the MTU is only that of the bridge's other ports.
    pub is_mtu_implied: bool,
    pub up: Option<bool>,
}

impl Settings {
    pub fn applied_to(self, link: &Link) -> Link {
        let mut link = link.clone();
        link.mac = self.mac.unwrap_or(link.mac);
        link.mtu = self.mtu.unwrap_or(link.mtu);
        link.up = self.up.unwrap_or(link.up);
        link.carrier &= link.up;
        link
    }
}

#[derive(Clone, Debug)]
pub struct WantedDevice {
    /// A new row gets a new attempt, since its writer waits for the verdict.
    pub row: Uuid,
    pub backend: Backend,
    pub settings: Settings,
    pub placement: Placement,
    pub shaping: Option<Shaping>,
}

/// Its steps are taken in this order.
#[derive(Default)]
pub struct Job {
    pub name: String,
    pub close: Option<PortIo>,
    /// The name that the host has for the device.
    pub release: Option<String>,
    /// A link's index, and what to change.
    pub adjust: Option<(u32, Settings)>,
    /// A link's index, and the queues that it is to have.
    pub shape: Option<(u32, Option<Shaping>)>,
    pub open: Option<WantedDevice>,
}

pub struct Outcome {
    pub name: String,
    /// What was changed, and why the rest was not.
    pub adjusted: Option<(Settings, Vec<String>)>,
    pub shaped: Option<Result<(), String>>,
    pub opened: Option<Result<(PortIo, OpenBackend), Fault>>,
}

/// The control side of an open port.
pub enum OpenBackend {
    Host(Attachment),
    /// `instead_of` says why there is no host interface, if one was wanted.
    Memory {
        dummy: Arc<Dummy>,
        cable: Option<Arc<Cable>>,
        instead_of: Option<String>,
    },
    Vhost(VhostUser, VhostStatus),
    /// Without an attachment, the tunnel runs only through bridges.
    Tunnel(Option<Attachment>),
}

pub struct Fault {
    pub message: String,
    /// Whether it may go away without the device changing.
    pub transient: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let lasting = matches!(
            error,
            Error::NoDevice
                | Error::BadName
                | Error::NotEthernet
                | Error::NotPermitted(_)
                | Error::MtuTooLargeForXdp { .. }
                | Error::StripsTags
        );
        Self { message: error.to_string(), transient: !lasting }
    }
}

impl Job {
    pub fn releasing(name: String) -> Self {
        Self { release: Some(name.clone()), name, ..Self::default() }
    }

    pub async fn run(self, means: Means) -> Outcome {
        let Self { name, close, release, adjust, shape, open } = self;
        if let Some(io) = close {
            tokio::task::spawn_blocking(|| drop(io)).await.expect("closing does not panic");
        }
        if let Some(device) = release {
            match means.ports.release(&device).await {
                Ok(()) => info!("released {device:?}"),
                Err(error) => warn!("cannot give {device:?} back to the host: {error}"),
            }
        }
        let mut outcome = Outcome { name, adjusted: None, shaped: None, opened: None };
        if let Some((index, settings)) = adjust {
            outcome.adjusted = Some(adjust_link(index, settings).await);
        }
        if let Some((index, shaping)) = shape {
            outcome.shaped =
                Some(host::set_shaping(index, shaping.as_ref()).await.map_err(|it| it.to_string()));
        }
        if let Some(want) = open {
            outcome.opened = Some(open_within_limit(&means, &outcome.name, want).await);
        }
        outcome
    }
}

async fn adjust_link(
    index: u32,
    Settings { mac, mtu, up, .. }: Settings,
) -> (Settings, Vec<String>) {
    let (mut done, mut faults) = (Settings::default(), Vec::new());
    let mut succeeded =
        |result: Result<(), Error>| result.map_err(|error| faults.push(error.to_string())).is_ok();
    if let Some(mac) = mac {
        done.mac = succeeded(host::set_mac(index, mac).await).then_some(mac);
    }
    if let Some(mtu) = mtu {
        done.mtu = succeeded(host::set_mtu(index, mtu).await).then_some(mtu);
    }
    if let Some(up) = up {
        done.up = succeeded(host::set_up(index, up).await).then_some(up);
    }
    (done, faults)
}

async fn open_within_limit(
    means: &Means,
    name: &str,
    want: WantedDevice,
) -> Result<(PortIo, OpenBackend), Fault> {
    let check =
        || descriptors::check_reserve().map_err(|message| Fault { message, transient: true });
    check()?;
    let opened = open_device(means, name, want).await?;
    check().map(|()| opened)
}

async fn open_device(
    means: &Means,
    name: &str,
    want: WantedDevice,
) -> Result<(PortIo, OpenBackend), Fault> {
    let kind = match want.backend {
        Backend::System => PortKind::System,
        Backend::AfXdp => PortKind::AfXdp,
        Backend::Internal | Backend::Local => PortKind::Internal { mac: want.settings.mac },
        Backend::Memory(options) => return open_in_memory(means, &options, None),
        Backend::VhostServer if name.contains('/') => {
            let message = "the name is also that of the port's socket, so it may have no '/'";
            return Err(Fault { message: message.into(), transient: false });
        }
        Backend::VhostServer => {
            return open_vhost(means, VhostSocket::Listen(means.socket_folder.join(name)));
        }
        Backend::VhostClient(path) => {
            return open_vhost(means, VhostSocket::Connect(means.rundir.join(path)));
        }
        Backend::Tunnel { sockets: false, .. } => {
            return Ok((PortIo::default(), OpenBackend::Tunnel(None)));
        }
        Backend::Tunnel { kind, udp_port, .. } => {
            let (io, attachment) = means.ports.open_tunnel(name, kind, udp_port).await?;
            return Ok((io, OpenBackend::Tunnel(Some(attachment))));
        }
    };
    match means.ports.open(name, kind).await {
        Ok((io, attachment)) => Ok((io, OpenBackend::Host(attachment))),
        Err(error @ Error::NotPermitted(_)) if want.backend == Backend::Local => {
            open_in_memory(means, &DummyOptions::default(), Some(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

/// It has no queues until a guest has set them up.
fn open_vhost(means: &Means, socket: VhostSocket) -> Result<(PortIo, OpenBackend), Fault> {
    let bell = Arc::clone(&means.guests_changed);
    let port = VhostUser::open(socket, move || bell.notify_one());
    let port = port.map_err(|error| Fault { message: error.to_string(), transient: true })?;
    Ok((PortIo::default(), OpenBackend::Vhost(port, VhostStatus::default())))
}

fn open_in_memory(
    means: &Means,
    options: &DummyOptions,
    instead_of: Option<String>,
) -> Result<(PortIo, OpenBackend), Fault> {
    let fault = |message| Fault { message, transient: true };
    let open = |path| Pcap::open(path).map_err(|error| fault(format!("{path:?}: {error}")));
    let mut pcap = options.tx_pcap.as_deref().map(open).transpose()?;
    let failed = |error: io::Error| fault(error.to_string());
    let cable = options.stream.as_ref().map(Cable::open).transpose().map_err(failed)?;
    let way_out = cable.as_ref().map(Arc::downgrade);
    let sink = move |frame: &[u8]| {
        pcap.as_mut().map_or(Ok(()), |pcap| pcap.write(frame))?;
        way_out.as_ref().and_then(Weak::upgrade).map_or(Ok(()), |cable| cable.send(frame))
    };
    let (mut dummy, io) = Dummy::open(sink, means.model.clone()).map_err(failed)?;
    if let Some(mut pcap) = options.rx_pcap.as_deref().map(open).transpose()? {
        dummy.capture(move |frame| pcap.write(frame));
    }
    let dummy = Arc::new(dummy);
    cable.iter().try_for_each(|cable| cable.attach(&dummy)).map_err(failed)?;
    Ok((io, OpenBackend::Memory { dummy, cable, instead_of }))
}
