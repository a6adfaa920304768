//! Opening devices as ports, and giving them back.
//!
//! Closing a port, by dropping its [`PortIo`], is what a daemon does when it stops: the device
//! stays cut off from the host's stack, and an internal port keeps its interface. Only
//! [`Ports::release`] undoes that.

mod shortcut;
mod succession;
mod tunnel;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vswitch_dataplane::shortcut::Way;
use vswitch_dataplane::{Drops, PortIo};
use vswitch_packet::Mac;

pub use self::succession::Inheritance;
use self::succession::Succession;
use crate::attachment::{Attachment, ShortcutUse};
use crate::bpf::{Express, Shortcut};
use crate::device::isolation::chains::Chains;
use crate::device::isolation::{detour, filter};
use crate::device::{self, Claim, Opened, Owner};
use crate::error::{During, Error};
use crate::handles::Handles;
use crate::host::ethtool::{self, Features};
use crate::host::nftables::Fate;
use crate::host::tc::Direction;
use crate::host::{Link, LinkKind, Netlink};
use crate::io::afpacket::{self, Role};
use crate::io::afxdp;
use crate::sys::off_runtime;
use crate::{bpf, internal};

const CHANGE_OFFLOADS: &str = "change the device's offloads";
const CHANGE_CHAINS: &str = "change nftables chains";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    /// An existing device, with I/O that works on any.
    System,
    /// An existing device, with AF_XDP both ways.
    AfXdp,
    /// An interface that the switch makes for the host. It starts down.
    Internal { mac: Option<Mac> },
}

/// The devices of one switch. No method blocks the runtime, and calls on different devices may
/// run at the same time.
#[derive(Clone)]
pub struct Ports {
    owner: Owner,
    /// `None` on a kernel without netfilter.
    chains: Option<Arc<Mutex<Chains>>>,
    /// If it is wanted: the shortcut, or why the kernel cannot carry it.
    shortcut: Option<Result<Arc<Shortcut>, String>>,
    /// The index of the relay that has the shortcut's program.
    relay: Arc<tokio::sync::Mutex<Option<u32>>>,
    succession: Arc<Mutex<Succession>>,
}

impl Ports {
    /// A switch is known by its run directory, given as the same absolute path on every start.
    pub fn new(rundir: &Path) -> Self {
        let owner = Owner::of(rundir);
        let chains = Chains::open(owner).ok().map(|it| Arc::new(Mutex::new(it)));
        Self { owner, chains, shortcut: None, relay: Arc::default(), succession: Arc::default() }
    }

    /// Opens the device `name`. If that fails, the host keeps what it had.
    pub async fn open(&self, name: &str, kind: PortKind) -> Result<(PortIo, Attachment), Error> {
        if !is_device_name(name) {
            return Err(Error::BadName);
        }
        let (netlink, handles) = (Netlink::connect()?, self.handles(name));
        let opened = match kind {
            PortKind::Internal { mac } => self.open_internal(&netlink, name, mac, &handles).await?,
            PortKind::System | PortKind::AfXdp => {
                self.open_existing(&netlink, name, kind, &handles).await?
            }
        };
        let (io, attachment) = with_handles(opened, &handles)?;
        // Later inspections count from here.
        if attachment.wants_inspection() || attachment.exit.is_some() {
            attachment.inspect(&Drops::default()).await?;
        }
        Ok((io, attachment))
    }

    /// Undoes what opening `name` did to the host, in this run or an earlier one: deletes an
    /// internal port's interface, or gives a device back as it was. A device that this switch was
    /// not the last to open is left alone.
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
        // Where chains cannot be listed, none can have been made.
        let chained = self.with_chains(Chains::devices).await.unwrap_or_default();
        let mut names = BTreeSet::from_iter(chained);
        for link in netlink.links().await? {
            let makers = [internal::port_name, detour::port_name, device::tunnel::port_name];
            if let Some(name) = makers.iter().find_map(|port_name| port_name(self.owner, &link)) {
                names.insert(name.into());
            } else if filter::is_owned_by(&netlink, link.index, self.owner).await? {
                names.insert(link.name);
            }
        }
        Ok(names.into_iter().collect())
    }

    /// Cuts off again the devices that a firewall's reload or a new name has let through.
    pub async fn mend_isolation(&self, links: Arc<BTreeMap<u32, Link>>) -> Result<(), Error> {
        self.with_chains(move |chains| chains.mend(&links)).await.during(CHANGE_CHAINS)
    }

    async fn open_existing(
        &self,
        netlink: &Netlink,
        name: &str,
        kind: PortKind,
        handles: &Handles,
    ) -> Result<(PortIo, Attachment), Error> {
        let link = netlink.link_named(name).await?.ok_or(Error::NoDevice)?;
        if link.kind == LinkKind::NotEthernet {
            return Err(Error::NotEthernet);
        }
        if link.enslaved {
            return Err(Error::Enslaved);
        }
        let (index, own) = (link.index, handles.clone());
        let claim = off_runtime(move || Claim::take(index, &own)).await?;
        match link.kind {
            LinkKind::Veth => self.open_veth(netlink, link, claim, kind, handles).await,
            _ => self.open_other(netlink, link, claim, kind, handles).await,
        }
    }

    async fn open_veth(
        &self,
        netlink: &Netlink,
        link: Link,
        claim: Claim,
        kind: PortKind,
        handles: &Handles,
    ) -> Result<(PortIo, Attachment), Error> {
        // Without BPF, a frame that a filter has sent round an ifb device would reach the host.
        let may_chain = self.chains.is_some() && off_runtime(bpf::is_permitted).await;
        let follows_filters = may_chain && kind == PortKind::System;
        let detour = match link.ingress_filters.as_ref().filter(|_| follows_filters) {
            Some(targets) => self.take_detour(netlink, &link, targets).await.map(Some),
            None => Ok(None),
        };
        let taps = detour.as_ref().ok().cloned().flatten();
        let (device, has_detour, shortcut, own) =
            (link.clone(), taps.is_some(), self.shortcut_for(kind), handles.clone());
        let mut opened = off_runtime(move || match (kind, taps) {
            (PortKind::AfXdp, _) => afxdp::open(&device, claim, |_| Ok(()), &own),
            (_, Some(taps)) => afpacket::open(&device, claim, Role::Filtered(&taps), None, &own),
            (_, None) => afpacket::open(&device, claim, Role::Existing, shortcut.as_deref(), &own),
        })
        .await?;
        let chained = match (has_detour, may_chain) {
            (true, _) => {
                Some(self.without_shortcut(kind, "the device has tc filters on its way in"))
            }
            (_, true) => self.chain_with_shortcut(netlink, &link, &opened, kind).await.ok(),
            (_, false) => None,
        };
        let is_chained = chained.is_some();
        let shortcut = match chained {
            Some(shortcut) => filter::lift(netlink, link.index).await.map(|()| shortcut)?,
            None => {
                self.block_with_filter(netlink, &link, Features::empty()).await?;
                self.filter_with_shortcut(netlink, link.index, &opened, kind).await?
            }
        };
        match detour {
            Ok(Some(_)) => {}
            Ok(None) => detour::remove(netlink, self.owner, &link.name).await?,
            Err(cause) => {
                opened.shortcoming =
                    Some(format!("frames bypass the device's tc filters: {cause}"));
            }
        }
        let relayed = opened.gate.as_ref().filter(|_| is_chained && shortcut == ShortcutUse::On);
        let express = relayed.zip(self.shortcut_for(kind)).map(|(gate, it)| Express::new(gate, it));
        let (io, mut attachment) = self.attach(link.index, link, opened, kind, shortcut);
        (attachment.follows_filters, attachment.express) = (follows_filters, express);
        attachment.set_express(true).await;
        Ok((io, attachment))
    }

    /// Returns the devices at which the frames of `link` can then be taken.
    async fn take_detour(
        &self,
        netlink: &Netlink,
        link: &Link,
        targets: &[u32],
    ) -> Result<Vec<u32>, Error> {
        let detour = detour::prepare(netlink, self.owner, link, targets).await?;
        self.block_with_chain(link, Fate::CopyAndDrop(detour.own)).await?;
        Ok([detour.own].into_iter().chain(detour.shapers).collect())
    }

    async fn open_other(
        &self,
        netlink: &Netlink,
        link: Link,
        claim: Claim,
        kind: PortKind,
        handles: &Handles,
    ) -> Result<(PortIo, Attachment), Error> {
        let turned_off = filter::changed(netlink, link.index).await?.unwrap_or_default().features;
        let name = link.name.clone();
        let active = off_runtime(move || ethtool::active_features(&name));
        let active = active.await.during("read the device's offloads")?;
        let originally_on = turned_off | active;
        let opened = async {
            let (device, shortcut, own) = (link.clone(), self.shortcut_for(kind), handles.clone());
            let open =
                move || open_io(&device, claim, kind, originally_on, shortcut.as_deref(), &own);
            let opened = off_runtime(open).await?;
            self.block_with_filter(netlink, &link, originally_on).await?;
            let shortcut = self.filter_with_shortcut(netlink, link.index, &opened, kind).await?;
            Ok((opened, shortcut))
        };
        match opened.await {
            Ok((opened, shortcut)) => Ok(self.attach(link.index, link, opened, kind, shortcut)),
            Err(error) => {
                turn_on(&link, active).await.ok();
                Err(error)
            }
        }
    }

    async fn open_internal(
        &self,
        netlink: &Netlink,
        name: &str,
        mac: Option<Mac>,
        handles: &Handles,
    ) -> Result<(PortIo, Attachment), Error> {
        let (switch_end, created) =
            match internal::find_switch_end(netlink, self.owner, name).await? {
                Some(link) => (link, false),
                None => (internal::create(netlink, self.owner, name, mac).await?, true),
            };
        let attached = async {
            internal::prepare(netlink, self.owner, name, &switch_end).await?;
            let host_end = internal::configure_host_end(netlink, &switch_end, mac).await?;
            let link = netlink.link(switch_end.index).await?.ok_or(Error::NoDevice)?;
            let (index, kind) = (link.index, PortKind::Internal { mac });
            let (device, shortcut, own) = (link.clone(), self.shortcut_for(kind), handles.clone());
            let open = move || {
                afpacket::open(
                    &device,
                    Claim::take(index, &own)?,
                    Role::Internal,
                    shortcut.as_deref(),
                    &own,
                )
            };
            let opened = off_runtime(open).await?;
            let shortcut = self.filter_with_shortcut(netlink, index, &opened, kind).await?;
            Ok(self.attach(index, host_end.unwrap_or(link), opened, kind, shortcut))
        };
        let attached = attached.await;
        if attached.is_err() && created {
            netlink.delete_link(switch_end.index).await?;
        }
        attached
    }

    /// `device` is the index of the one that the I/O sends on.
    fn attach(
        &self,
        device: u32,
        link: Link,
        opened: Opened,
        kind: PortKind,
        shortcut: ShortcutUse,
    ) -> (PortIo, Attachment) {
        let (io, mut attachment) = Attachment::new(link, opened);
        let way = if kind == PortKind::System { Way::Plain } else { Way::Internal };
        attachment.exit = self.shortcut_for(kind).map(|_| (device, way));
        attachment.shortcut = shortcut;
        (io, attachment)
    }

    async fn release_device(&self, netlink: &Netlink, name: &str) -> Result<(), Error> {
        if device::tunnel::remove(netlink, self.owner, name).await? {
            return Ok(());
        }
        if let Some(switch_end) = internal::find_switch_end(netlink, self.owner, name).await? {
            return netlink.delete_link(switch_end.index).await;
        }
        let device = name.to_owned();
        self.with_chains(move |chains| chains.lift_own(&device)).await.during(CHANGE_CHAINS)?;
        detour::remove(netlink, self.owner, name).await?;
        let link = netlink.link_named(name).await?.ok_or(Error::NoDevice)?;
        if link.has_htb {
            netlink.unshape(link.index).await.during("remove linux-htb")?;
        }
        if !filter::is_owned_by(netlink, link.index, self.owner).await? {
            return Ok(());
        }
        let changed = filter::changed(netlink, link.index).await?.unwrap_or_default();
        let restored = turn_on(&link, changed.features).await;
        filter::lift(netlink, link.index).await.and(restored)
    }

    async fn block_with_chain(&self, link: &Link, fate: Fate) -> Result<(), Error> {
        let link = link.clone();
        self.with_chains(move |chains| chains.block(&link, fate)).await.during(CHANGE_CHAINS)
    }

    async fn block_with_filter(
        &self,
        netlink: &Netlink,
        link: &Link,
        originally_on: Features,
    ) -> Result<(), Error> {
        filter::block(netlink, link.index, Direction::Ingress, self.owner, originally_on).await?;
        let device = link.name.clone();
        self.with_chains(move |chains| chains.lift(&device)).await.during(CHANGE_CHAINS)
    }

    /// Does nothing on a kernel without netfilter.
    async fn with_chains<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Chains) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(chains) = self.chains.clone() else { return Ok(T::default()) };
        off_runtime(move || work(&mut chains.lock())).await
    }
}

/// Opens a device that is no veth, and leaves on what the I/O can bear of `originally_on`.
fn open_io(
    link: &Link,
    claim: Claim,
    kind: PortKind,
    originally_on: Features,
    shortcut: Option<&Shortcut>,
    handles: &Handles,
) -> Result<Opened, Error> {
    let turn_off = |features| {
        let changed = ethtool::change_features(&link.name, originally_on - features, features);
        changed.during(CHANGE_OFFLOADS)
    };
    if kind == PortKind::AfXdp {
        return afxdp::open(link, claim, turn_off, handles);
    }
    let opened = afpacket::open(link, claim, Role::Existing, shortcut, handles)?;
    // What LRO has joined cannot be cut into the same frames again.
    turn_off(Features::LRO)?;
    Ok(opened)
}

fn with_handles(
    (io, mut attachment): (PortIo, Attachment),
    handles: &Handles,
) -> Result<(PortIo, Attachment), Error> {
    attachment.handles = handles.finish().during("take the port over")?;
    Ok((io, attachment))
}

async fn turn_on(link: &Link, features: Features) -> Result<(), Error> {
    let name = link.name.clone();
    let change = move || ethtool::change_features(&name, features, Features::empty());
    off_runtime(change).await.during(CHANGE_OFFLOADS)
}

/// The kernel's rule, and no '%', which it would replace with a number.
fn is_device_name(name: &str) -> bool {
    let forbidden = |letter: char| letter.is_whitespace() || "/:%\0".contains(letter);
    (1..libc::IFNAMSIZ).contains(&name.len())
        && !matches!(name, "." | "..")
        && !name.contains(forbidden)
}
