//! Which flow dropped a packet.
//!
//! A translation notes a *suspect* for each of its actions that can drop. The first packet that one
//! does drop opens an account in the ledger, or finds that of an earlier translation. Later drops
//! only add to it, so a flood takes no lock, and a packet that is forwarded costs nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use vswitch_conntrack::Zone;
use vswitch_dataplane::{Action, DpPort, DropReason, Port};
use vswitch_openflow::{OfPort, TableId, layout};
use vswitch_packet::{Key, Packet, Time, key};
use vswitch_report::{Culprit, Drops, Place};

use super::describe::{Namer, describe};
use crate::Switch;
use crate::bridge::BridgeId;
use crate::counters::Stamp;
use crate::rule::Rule;
use crate::state::State;
use crate::translate::Record;

const MAX_ACCOUNTS: usize = 4096;
/// Listed with the drops, since it often explains them.
const MALFORMED: &str = "malformed_but_switched";
const MALFORMED_MEANING: &str = "Not a drop: the packet has a broken IP or transport header.";

/// Where in a pipeline something happened, as exactly as translation knows.
#[derive(Clone)]
pub(crate) struct Site {
    pub bridge: BridgeId,
    pub in_port: OfPort,
    pub table: Option<TableId>,
    pub rule: Option<Arc<Rule>>,
}

/// Tells apart the actions of a translation that can drop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Verdict,
    Meter(u32),
    Commit(Zone),
    Upcall(u32),
}

pub(crate) struct Suspect {
    cause: Cause,
    input: DpPort,
    site: Site,
    account: OnceLock<Arc<Account>>,
}

struct Account {
    reason: DropReason,
    packets: AtomicU64,
    last: Stamp,
}

/// Ports and rules are known by their addresses, which the page keeps from being used again.
#[derive(PartialEq, Eq, Hash)]
struct Heading {
    port: usize,
    reason: DropReason,
    bridge: BridgeId,
    table: Option<TableId>,
    rule: Option<usize>,
}

#[derive(Clone)]
struct Page {
    account: Arc<Account>,
    port: Weak<Port>,
    site: Site,
    example: Key,
}

#[derive(Default)]
pub(super) struct Ledger(HashMap<Heading, Page>);

impl Cause {
    pub fn of(action: &Action) -> Option<Self> {
        match action {
            Action::Drop(_) => Some(Self::Verdict),
            Action::Meter(meter) => Some(Self::Meter(meter.id)),
            Action::Conntrack(request) => Some(Self::Commit(request.zone)),
            _ => None,
        }
    }
}

impl Suspect {
    pub fn new(cause: Cause, input: DpPort, site: Site) -> Self {
        Self { cause, input, site, account: OnceLock::new() }
    }
}

impl Record {
    fn suspect(&self, cause: Cause) -> Option<&Suspect> {
        self.suspects.iter().find(|suspect| suspect.cause == cause)
    }

    /// Where the flow is that `action` comes from, if the action can drop.
    pub(super) fn place_of(&self, action: &Action, namer: &mut Namer) -> Option<Place> {
        namer.place(&self.suspect(Cause::of(action)?)?.site)
    }
}

impl Ledger {
    fn open(&mut self, port: Weak<Port>, site: &Site, reason: DropReason, key: &Key) -> &Page {
        // Nothing shows the pages of a port that has gone, so they go before the ledger grows.
        if self.0.len() >= self.0.capacity().min(MAX_ACCOUNTS) {
            self.0.retain(|_, page| page.port.strong_count() > 0);
        }
        if self.0.len() >= MAX_ACCOUNTS {
            let mut pages: Vec<_> = self.0.drain().collect();
            pages.sort_by_cached_key(|(_, page)| Reverse(page.account.last.get()));
            self.0.extend(pages.into_iter().take(MAX_ACCOUNTS / 2));
        }
        let rule = site.rule.as_ref().map(|rule| Arc::as_ptr(rule).addr());
        let Site { bridge, table, .. } = *site;
        let heading = Heading { port: port.as_ptr().addr(), reason, bridge, table, rule };
        let page = self.0.entry(heading).or_insert_with(|| {
            let account = Arc::new(Account { reason, packets: 0.into(), last: Stamp::default() });
            Page { account, port, site: site.clone(), example: *key }
        });
        (page.site.in_port, page.example) = (site.in_port, *key);
        page
    }
}

impl Page {
    fn culprit(&self, state: &State, namer: &mut Namer, now: Time) -> Option<Culprit> {
        // Without what conntrack has added, the example can be traced as it stands.
        let mut flow = layout::Flow::ZERO;
        flow.0[..key::WORDS].copy_from_slice(&self.example.0);
        flow.0[key::CT_WORDS].fill(0);
        flow.set(layout::IN_PORT, self.site.in_port.0.into());
        flow.set(layout::ACTSET_OUTPUT, OfPort::UNSET.0.into());
        Some(Culprit {
            place: namer.place(&self.site)?,
            outdated: self.site.rule.as_ref().is_some_and(|rule| !rule.is_visible(state.version)),
            packets: self.account.packets.load(Relaxed),
            idle_seconds: (now - self.account.last.get()).as_secs(),
            example: describe(&flow, namer.names(state.bridges.get(&self.site.bridge)?)),
        })
    }
}

impl Switch {
    pub(crate) fn charge(
        &self,
        record: &Record,
        cause: Cause,
        reason: DropReason,
        packet: &Packet,
        now: Time,
    ) {
        let Some(suspect) = record.suspect(cause) else { return };
        let open = || {
            let port = self.dataplane.port(suspect.input);
            let port = port.as_ref().map_or_else(Weak::new, Arc::downgrade);
            let state = self.state.read();
            let mut ledger = state.watch.ledger.lock();
            Arc::clone(&ledger.open(port, &suspect.site, reason, &packet.key).account)
        };
        let usual = suspect.account.get_or_init(open);
        let other = (usual.reason != reason).then(open);
        let account = other.as_ref().unwrap_or(usual);
        account.packets.fetch_add(1, Relaxed);
        account.last.advance(now);
    }

    /// What each port has dropped, by port and reason, with the flows that are to blame.
    pub fn drops(&self) -> Vec<Drops> {
        self.dataplane.sync();
        let mut all = BTreeMap::new();
        let ports = self.dataplane.ports();
        for port in &ports {
            let counts = port.drops.iter().map(|(it, packets)| (it.name(), it.meaning(), packets));
            let malformed = (MALFORMED, MALFORMED_MEANING, port.malformed.load(Relaxed));
            for (reason, meaning, packets) in counts.chain([malformed]).filter(|it| it.2 > 0) {
                let drops = Drops {
                    port: port.name.clone(),
                    reason: reason.into(),
                    meaning: meaning.into(),
                    packets,
                    culprits: Vec::new(),
                };
                all.insert((&port.name, reason, Arc::as_ptr(port)), drops);
            }
        }
        let state = self.state.read();
        let pages: Vec<_> = state.watch.ledger.lock().0.values().cloned().collect();
        let (mut namer, now) = (Namer::new(&state), self.now());
        let names: HashMap<_, _> = ports.iter().map(|it| (Arc::as_ptr(it), &it.name)).collect();
        for page in pages {
            let (port, reason) = (page.port.as_ptr(), page.account.reason.name());
            if let Some(drops) = names.get(&port).and_then(|&it| all.get_mut(&(it, reason, port))) {
                drops.culprits.extend(page.culprit(&state, &mut namer, now));
            }
        }
        for Drops { culprits, .. } in all.values_mut() {
            culprits.sort_by(|a, b| (b.packets, &a.place).cmp(&(a.packets, &b.place)));
        }
        all.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use vswitch_dataplane::Dataplane;

    use super::*;

    fn page<'a>(ledger: &'a mut Ledger, port: &Arc<Port>, bridge: usize) -> &'a Page {
        let (bridge, in_port) = (BridgeId(bridge as u32), OfPort(1));
        let site = Site { bridge, in_port, table: None, rule: None };
        ledger.open(Arc::downgrade(port), &site, DropReason::NoOutput, &Key::ZERO)
    }

    #[test]
    fn ports_that_come_and_go_leave_no_pages() {
        let (mut ledger, dataplane) = (Ledger::default(), Dataplane::new(Arc::default()));
        for _ in 0..100 {
            let port = dataplane.add_port("guest");
            page(&mut ledger, &port, 0);
            dataplane.remove_port(&port);
        }
        assert!(ledger.0.len() < 10, "{}", ledger.0.len());
    }

    #[test]
    fn a_full_ledger_keeps_the_accounts_that_dropped_last() {
        let (mut ledger, dataplane) = (Ledger::default(), Dataplane::new(Arc::default()));
        let port = dataplane.add_port("p1");
        let mut open = |bridge: usize, at: usize| {
            let page = page(&mut ledger, &port, bridge);
            page.account.last.advance(Time(at as u64));
            Arc::clone(&page.account)
        };
        let busy = open(0, 0);
        for step in 1..3 * MAX_ACCOUNTS {
            open(step, step);
            assert!(Arc::ptr_eq(&open(0, step), &busy));
        }
        assert!(ledger.0.len() <= MAX_ACCOUNTS);
    }
}
