//! What the control side knows of an open port, and how it learns that the port is outdated.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vswitch_dataplane::PortIo;

use crate::device::{Health, Opened};
use crate::error::Error;
use crate::host::{Link, LinkKind, Netlink};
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
    health: Option<Weak<dyn Health>>,
    findings: Arc<Findings>,
}

/// What inspections have found so far.
#[derive(Default)]
struct Findings {
    queues_changed: AtomicBool,
    losses: Mutex<Option<Losses>>,
}

#[derive(Clone, Copy)]
struct Losses {
    of_driver: u64,
    already_counted: u64,
}

impl Attachment {
    pub(crate) fn new(link: Link, opened: Opened) -> (PortIo, Self) {
        let Opened { io, method, shortcoming, health } = opened;
        let findings = Arc::default();
        (io, Self { link, method, shortcoming, follows_filters: false, health, findings })
    }

    /// Whether the port must be closed and opened again to serve `link`, the device as it is now.
    /// A larger MTU, another number of queues or a new tc filter can call for other I/O.
    pub fn needs_reopen(&self, link: &Link) -> bool {
        link.index != self.link.index
            || self.follows_filters && link.ingress_filters != self.link.ingress_filters
            || self.findings.queues_changed.load(Ordering::Relaxed)
            || self.health().is_some_and(|health| !health.suits(link))
    }

    /// Whether [`Self::inspect`] can find anything.
    pub fn wants_inspection(&self) -> bool {
        self.link.kind == LinkKind::Nic || self.health.is_some()
    }

    /// Looks for what no event reports. Returns how many frames the driver has dropped since the
    /// last call, and leaves the rest to [`Self::needs_reopen`].
    pub async fn inspect(&self) -> Result<u64, Error> {
        let (link, of_driver) = Netlink::connect()?.link_with_losses(self.link.index).await?;
        let (health, findings) = (self.health(), Arc::clone(&self.findings));
        let already_counted = off_runtime(move || {
            let Some(health) = health else { return 0 };
            findings.queues_changed.store(!health.has_every_queue(&link), Ordering::Relaxed);
            health.counted_drops()
        });
        let now = Losses { of_driver, already_counted: already_counted.await };
        let before = self.findings.losses.lock().replace(now).unwrap_or(now);
        let counted = now.already_counted.saturating_sub(before.already_counted);
        Ok(now.of_driver.saturating_sub(before.of_driver).saturating_sub(counted))
    }

    fn health(&self) -> Option<Arc<dyn Health>> {
        self.health.as_ref()?.upgrade()
    }
}
