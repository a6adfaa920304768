//! Connecting ports to the shortcut: its tc program must see a port's frames before the gate is opened.

use std::sync::Arc;

use vswitch_dataplane::shortcut::Table;

use super::{PortKind, Ports};
use crate::attachment::ShortcutUse;
use crate::bpf::Shortcut;
use crate::device::isolation::chains::Chains;
use crate::device::isolation::filter;
use crate::device::{Opened, relay};
use crate::error::Error;
use crate::host::nftables::Fate;
use crate::host::{Link, Netlink};
use crate::io::afpacket;

impl Ports {
    /// Decides whether the ports that are opened from now on use the shortcut, and returns its table if
    /// they can. Turning it on takes some tens of milliseconds.
    pub fn set_shortcut(&mut self, is_wanted: bool) -> Option<Arc<Table>> {
        let (handles, loan) = self.shortcut_handles();
        let load = || {
            Shortcut::load(&handles, loan).and_then(|it| afpacket::try_filters(&it).map(|()| it))
        };
        let explain = |cause| format!("the kernel does not take its BPF programs: {cause}");
        self.relay = Arc::default();
        self.shortcut = is_wanted.then(|| load().map(Arc::new).map_err(explain));
        self.shortcut_for(PortKind::System).map(|shortcut| Arc::clone(&shortcut.table))
    }

    /// Why the kernel cannot carry the shortcut, if that is wanted.
    pub fn shortcut_failure(&self) -> Option<String> {
        self.shortcut.clone()?.err()
    }

    /// Removes what the ports have shared, in this run or an earlier one. None may be open.
    pub async fn remove_relay(&self) -> Result<(), Error> {
        relay::remove(&Netlink::connect()?, self.owner).await
    }

    /// The same, unless the shortcut's flows are to go on through it.
    pub async fn remove_unused_relay(&self) -> Result<(), Error> {
        let is_used = self.with_chains(Chains::lead_to_relay).await.unwrap_or_default();
        if is_used { Ok(()) } else { self.remove_relay().await }
    }

    pub(super) fn shortcut_for(&self, kind: PortKind) -> Option<Arc<Shortcut>> {
        self.shortcut.clone()?.ok().filter(|_| kind != PortKind::AfXdp)
    }

    /// For a port that does not use the shortcut. `reason` counts only if no other does.
    pub(super) fn without_shortcut(&self, kind: PortKind, reason: impl ToString) -> ShortcutUse {
        match self.shortcut.as_ref().filter(|_| kind != PortKind::AfXdp) {
            None => ShortcutUse::Unwanted,
            Some(Err(cause)) => ShortcutUse::Impossible(cause.clone()),
            Some(Ok(_)) => ShortcutUse::Impossible(reason.to_string()),
        }
    }

    /// Cuts the host off from a veth by a chain, which leads to the shortcut if it can.
    pub(super) async fn chain_with_shortcut(
        &self,
        netlink: &Netlink,
        link: &Link,
        opened: &Opened,
        kind: PortKind,
    ) -> Result<ShortcutUse, Error> {
        let mut failure = String::new();
        if let Some((gate, shortcut)) = opened.gate.as_ref().zip(self.shortcut_for(kind)) {
            let relayed = async {
                let relay = self.relay(netlink, &shortcut).await?;
                self.block_with_chain(link, Fate::Forward(relay)).await.map(|()| relay)
            };
            match relayed.await {
                Ok(relay) => {
                    self.open_gate(gate, &shortcut, link.index, relay);
                    return Ok(ShortcutUse::On);
                }
                Err(cause) => failure = cause.to_string(),
            }
        }
        self.block_with_chain(link, Fate::Drop).await?;
        opened.gate.iter().for_each(|gate| gate.set_muted(false));
        Ok(self.without_shortcut(kind, failure))
    }

    async fn relay(&self, netlink: &Netlink, shortcut: &Shortcut) -> Result<u32, Error> {
        let mut prepared = self.relay.lock().await;
        match *prepared {
            Some(index) if netlink.link(index).await?.is_some() => Ok(index),
            _ => {
                let place = relay::prepare(netlink, self.owner).await?;
                self.install(netlink, place, shortcut.program()).await?;
                Ok(*prepared.insert(place.index))
            }
        }
    }

    /// For a device that the host is cut off from by a tc filter.
    pub(super) async fn filter_with_shortcut(
        &self,
        netlink: &Netlink,
        index: u32,
        opened: &Opened,
        kind: PortKind,
    ) -> Result<ShortcutUse, Error> {
        let mut failure = String::new();
        if let Some((gate, shortcut)) = opened.gate.as_ref().zip(self.shortcut_for(kind)) {
            match self.install(netlink, filter::first_place(index), shortcut.program()).await {
                Ok(()) => {
                    self.open_gate(gate, &shortcut, index, index);
                    return Ok(ShortcutUse::On);
                }
                Err(cause) => failure = cause.to_string(),
            }
        }
        filter::remove_first(netlink, index).await?;
        opened.gate.iter().for_each(|gate| gate.set_muted(false));
        Ok(self.without_shortcut(kind, failure))
    }
}
