//! Giving the connection tracker's zones the timeouts and limits that the database has for them.

use std::collections::BTreeMap;

use vswitch_config::{Config, Zone as Settings};
use vswitch_conntrack::{Conntrack, Zone};

/// What the database gave last. Limits that it never gave are for `ovs-appctl` to set.
#[derive(Default)]
pub(super) struct Zones {
    zones: BTreeMap<u16, Settings>,
    default_limit: Option<u32>,
}

impl Zones {
    /// All datapaths share the one tracker.
    pub fn configure(&mut self, config: &Config, conntrack: &Conntrack) {
        let mut zones: BTreeMap<_, _> =
            config.datapaths.iter().flat_map(|datapath| datapath.zones.clone()).collect();
        for (zone, &limit) in &config.zone_limits {
            if let Some(zone) = *zone {
                zones.entry(zone).or_default().limit.get_or_insert(limit);
            }
        }
        let (old, none) = (std::mem::replace(&mut self.zones, zones), Settings::default());
        for number in old.keys().chain(self.zones.keys()) {
            let [old, new] = [&old, &self.zones].map(|zones| zones.get(number).unwrap_or(&none));
            let zone = Zone(*number);
            conntrack.set_zone_timeouts(zone, |state| new.timeouts.get(state).copied());
            match new.limit {
                Some(limit) => conntrack.set_zone_limit(zone, limit),
                None if old.limit.is_some() => conntrack.delete_zone_limit(zone),
                None => {}
            }
        }
        let limit = config.datapaths.iter().find_map(|datapath| datapath.default_zone_limit);
        let limit = limit.or(config.zone_limits.get(&None).copied());
        if std::mem::replace(&mut self.default_limit, limit).or(limit).is_some() {
            conntrack.set_default_zone_limit(limit.unwrap_or(0));
        }
    }
}
