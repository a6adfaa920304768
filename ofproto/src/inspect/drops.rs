//! `vswitchctl drops`: what each port has dropped, and which flows did it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use vswitch_openflow::{OfPort, layout};
use vswitch_packet::{Time, key};
use vswitch_pipeline::model::{DropEntry, State};
use vswitch_report::{DropSource, Drops};

use crate::Switch;
use crate::text::describe::{Namer, describe};

/// Listed with the drops, since it often explains them.
const MALFORMED: &str = "malformed_but_switched";
const MALFORMED_MEANING: &str = "Not a drop: the packet has a broken IP or transport header.";

/// By port and reason.
pub fn drops(switch: &Switch) -> Vec<Drops> {
    switch.dataplane().sync();
    let mut all = BTreeMap::new();
    let ports = switch.dataplane().ports();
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
    let names: HashMap<_, _> = ports.iter().map(|it| (Arc::as_ptr(it), &it.name)).collect();
    switch.read(|state| {
        let mut namer = Namer::new(state, switch.now());
        for entry in state.drop_log.entries() {
            let (port, reason) = (entry.port.as_ptr(), entry.counter.reason.name());
            if let Some(drops) = names.get(&port).and_then(|&it| all.get_mut(&(it, reason, port))) {
                drops.culprits.extend(culprit(&entry, state, &mut namer, switch.now()));
            }
        }
    });
    for Drops { culprits, .. } in all.values_mut() {
        culprits.sort_by(|a, b| (b.packets, &a.place).cmp(&(a.packets, &b.place)));
    }
    all.into_values().collect()
}

fn culprit(entry: &DropEntry, state: &State, namer: &mut Namer, now: Time) -> Option<DropSource> {
    let DropEntry { counter, location, example, .. } = entry;
    // Without what conntrack has added, the example can be traced as it stands.
    let mut flow = layout::Flow::ZERO;
    flow.0[..key::WORDS].copy_from_slice(&example.0);
    flow.0[key::CT_WORDS].fill(0);
    flow.set(layout::IN_PORT, location.in_port.0.into());
    flow.set(layout::ACTSET_OUTPUT, OfPort::UNSET.0.into());
    Some(DropSource {
        place: namer.place(location)?,
        outdated: location.rule.as_ref().is_some_and(|rule| !rule.is_current()),
        packets: counter.packets.load(Relaxed),
        idle_seconds: (now - counter.last.get()).as_secs(),
        example: describe(&flow, namer.names(state.bridges.get(&location.bridge)?)),
    })
}
