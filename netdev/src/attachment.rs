//! What the control side knows of an open port, and how it learns that the port is outdated.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vswitch_dataplane::shortcut::{Exit, Way};
use vswitch_dataplane::{DropReason, Drops, PortIo};

use crate::bpf::Express;
use crate::device::{Health, Opened};
use crate::error::Error;
use crate::handles::Held;
use crate::host::{Link, LinkKind, Losses, Netlink};
use crate::sys::off_runtime;

#[derive(Clone)]
pub struct Attachment {
    /// The device as it was on opening; follow it by its index. For an internal port this is the
    /// host's interface, or the switch's end of it if that has moved to another namespace.
    pub link: Link,
    /// The I/O that was picked, such as "afxdp (native, 4 queues)".
    pub method: String,
    /// Why that is not the best I/O, and what it costs.
    pub shortcoming: Option<String>,
    /// Whether the I/O depends on the device's tc filters.
    pub(crate) follows_filters: bool,
    pub shortcut: ShortcutUse,
    /// The device that the shortcut sends on, and how.
    pub(crate) exit: Option<(u32, Way)>,
    pub(crate) express: Option<Express>,
    /// What a process that takes over needs of the port.
    pub handles: Held,
    health: Option<Weak<dyn Health>>,
    findings: Arc<Findings>,
}

/// Whether the frames that a port receives can take the shortcut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShortcutUse {
    Unwanted,
    On,
    /// With the reason.
    Impossible(String),
}

/// What inspections have found so far.
#[derive(Default)]
struct Findings {
    is_outdated: AtomicBool,
    losses: Mutex<Option<Reading>>,
}

/// What a device has lost, and how much the switch has counted itself.
#[derive(Clone, Copy)]
struct Reading {
    of_device: Losses,
    rx_counted: u64,
    tx_counted: u64,
}

impl Attachment {
    pub(crate) fn new(link: Link, opened: Opened) -> (PortIo, Self) {
        let Opened { io, method, shortcoming, health, .. } = opened;
        let (follows_filters, exit, express, handles, findings) = Default::default();
        let shortcut = ShortcutUse::Unwanted;
        (
            io,
            Self {
                link,
                method,
                shortcoming,
                follows_filters,
                shortcut,
                exit,
                express,
                handles,
                health,
                findings,
            },
        )
    }

    /// How the shortcut can send on `link`, the device as it is now.
    pub fn exit(&self, link: &Link) -> Option<Exit> {
        let (device, way) = self.exit.filter(|_| link.carrier)?;
        let way = if way == Way::Plain && link.is_shaped { Way::Checked } else { way };
        Some(Exit { device, way, mtu: link.mtu })
    }

    /// For a veth in the shortcut, whether it is one of the few whose frames take a quicker way there.
    pub fn is_express(&self) -> Option<bool> {
        self.express.as_ref().map(Express::is_on)
    }

    /// Whether [`Self::set_express`] would find a place, without another port giving one up.
    pub fn has_express_place(&self) -> bool {
        self.express.as_ref().is_some_and(Express::has_place)
    }

    /// Does nothing where that cannot be. No frame is lost or reordered by it.
    pub async fn set_express(&self, is_wanted: bool) {
        let (Some(express), device) = (self.express.clone(), self.link.name.clone()) else {
            return;
        };
        off_runtime(move || match is_wanted {
            true => _ = express.turn_on(&device),
            false => express.turn_off(),
        })
        .await;
    }

    /// Whether the port must be closed and opened again to serve `link`, the device as it is now.
    /// A larger MTU, another number of queues or a new tc filter can call for other I/O.
    pub fn needs_reopen(&self, link: &Link) -> bool {
        link.index != self.link.index
            || self.follows_filters && link.ingress_filters != self.link.ingress_filters
            || self.findings.is_outdated.load(Ordering::Relaxed)
            || self.health().is_some_and(|health| !health.suits(link))
    }

    /// Whether [`Self::inspect`] can find anything, while the shortcut does not send here.
    pub fn wants_inspection(&self) -> bool {
        self.link.kind == LinkKind::Nic || self.health.is_some() || self.is_tunnel()
    }

    /// Looks for what no event reports. Adds to `drops` what the device has dropped unseen since the
    /// last call, and leaves the rest to [`Self::needs_reopen`].
    pub async fn inspect(&self, drops: &Drops) -> Result<(), Error> {
        let index = self.exit.map_or(self.link.index, |(device, _)| device);
        let found = Netlink::connect()?.link_with_losses(index).await;
        let is_lost = found.as_ref().map_or_else(|it| matches!(it, Error::NoDevice), |it| !it.0.up);
        self.findings.is_outdated.fetch_or(self.is_tunnel() && is_lost, Ordering::Relaxed);
        let (link, of_device) = found?;
        let (health, findings) = (self.health(), Arc::clone(&self.findings));
        let rx_counted = off_runtime(move || {
            let Some(health) = health else { return 0 };
            findings.is_outdated.store(!health.has_every_queue(&link), Ordering::Relaxed);
            health.counted_drops()
        });
        let rx_counted = rx_counted.await;
        let tx_counted = || drops.get(DropReason::TxRefused) + drops.get(DropReason::TxFailed);
        let mut last = self.findings.losses.lock();
        let mut now = Reading { of_device, rx_counted, tx_counted: tx_counted() };
        self.count_losses(last.unwrap_or(now), now, drops);
        now.tx_counted = tx_counted();
        *last = Some(now);
        Ok(())
    }

    fn count_losses(&self, before: Reading, now: Reading, drops: &Drops) {
        let new = |count: fn(&Reading) -> u64| count(&now).saturating_sub(count(&before));
        let (dropped, errors) =
            (new(|it| it.of_device.rx_dropped), new(|it| it.of_device.rx_errors));
        if self.is_tunnel() {
            drops.add(DropReason::RxDriver, dropped);
            drops.add(DropReason::BadTunnelHeader, errors);
        } else if self.wants_inspection() {
            drops.add(
                DropReason::RxDriver,
                (dropped + errors).saturating_sub(new(|it| it.rx_counted)),
            );
        }
        if self.exit.is_some() {
            let unseen = new(|it| it.of_device.tx).saturating_sub(new(|it| it.tx_counted));
            drops.add(DropReason::TxRefused, unseen);
        }
    }

    fn is_tunnel(&self) -> bool {
        matches!(self.exit, Some((_, Way::Tunnel)))
    }

    fn health(&self) -> Option<Arc<dyn Health>> {
        self.health.as_ref()?.upgrade()
    }
}
