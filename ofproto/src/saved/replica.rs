//! Following the [`Feed`](crate::Feed) of a switch that still runs, in order to take its place.
//!
//! Counters come last, once that switch has stopped. Until then nothing here may expire.

use std::collections::HashMap;

use vswitch_conntrack::SavedConnections;
use vswitch_pipeline::BridgeId;

use super::details;
use super::gathered::Gathered;
use super::invalid::{InvalidState, RestoreError, damaged};
use super::pipeline::{self, Pipeline, Rules};
use super::state::{SavedBridge, gather};
use crate::Switch;

#[derive(Default)]
pub struct Replica {
    bridges: HashMap<String, Followed>,
}

struct Followed {
    id: BridgeId,
    /// That of its pipeline in the sections.
    number: u64,
    rules: Rules,
}

impl Replica {
    /// As [`restore`](super::restore).
    pub fn add(&mut self, switch: &Switch, saved: SavedBridge) -> Result<usize, RestoreError> {
        let (name, number) = (saved.name.clone(), saved.number);
        let (id, rules) = saved.restore(switch, false)?;
        let flows = rules.len();
        self.bridges.insert(name, Followed { id, number, rules });
        Ok(flows)
    }

    /// Takes what the feed has given since, and returns the connection tracker's part of that.
    pub fn apply(
        &mut self,
        switch: &Switch,
        bytes: &[u8],
    ) -> Result<SavedConnections, RestoreError> {
        let mut all = Gathered::of(bytes)?;
        for (name, Followed { id, number, rules }) in &mut self.bridges {
            if let Some(change) = all.pipelines.remove(number) {
                let mut change = Pipeline::decode(change)?;
                change.forget_traffic();
                change.amend(switch, *id, rules)?;
            }
            if let Some(bridge) = all.bridges.get(name) {
                if bridge.pipeline != *number {
                    return Err(RestoreError::OtherMode);
                }
                details::check(&bridge.details).map_err(damaged)?;
                details::restore(switch, *id, &bridge.details);
            }
            all.addresses
                .get(name)
                .into_iter()
                .for_each(|it| details::restore_addresses(switch, *id, it));
            all.balances
                .get(name)
                .into_iter()
                .for_each(|it| details::restore_balances(switch, *id, it));
            all.table_modes
                .get(name)
                .into_iter()
                .for_each(|it| details::restore_table_modes(switch, *id, it));
            all.multicast
                .get(name)
                .into_iter()
                .for_each(|it| details::restore_multicast(switch, *id, it));
        }
        let connections = all.connections.ok_or_else(|| damaged("it lacks a section"))?;
        Ok(SavedConnections::decode(connections).map_err(damaged)?)
    }

    /// Adds the counters and ages of a whole copy, made after the other switch's last packet.
    pub fn credit(self, switch: &Switch, bytes: &[u8]) -> Result<(), InvalidState> {
        let mut all = gather(bytes)?;
        for (name, Followed { id, number, rules }) in self.bridges {
            all.pipelines
                .remove(&number)
                .into_iter()
                .for_each(|it| pipeline::credit(switch, id, it, &rules));
            if let Some(bridge) = all.bridges.get(&name) {
                details::check(&bridge.details).map_err(damaged)?;
                details::credit(switch, id, &bridge.details);
            }
            all.addresses
                .get(&name)
                .into_iter()
                .for_each(|it| details::credit_addresses(switch, id, it));
        }
        Ok(())
    }
}
