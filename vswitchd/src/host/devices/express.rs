//! Giving the shortcut's few express places to the veths that receive the most.

use std::collections::HashMap;

use vswitch_dataplane::DpPort;
use vswitch_netdev::Attachment;

use super::device::Device;

/// Fewer packets between two inspections than this are not worth a change.
const MIN_PACKETS: u64 = 1000;

/// What each port had received at the last inspection.
#[derive(Default)]
pub(super) struct ExpressPlaces(HashMap<DpPort, u64>);

pub(super) struct Change {
    loser: Option<Attachment>,
    winner: Attachment,
}

impl ExpressPlaces {
    /// The one change that gains the most, if any gains much.
    pub fn review(&mut self, devices: &[&Device]) -> Option<Change> {
        let earlier = std::mem::take(&mut self.0);
        let measure = |device: &&'_ Device| {
            let (port, total) = (device.port.number, device.port.received.get().packets);
            let is_express = device.attachment()?.is_express()?;
            self.0.insert(port, total);
            Some((is_express, total.saturating_sub(*earlier.get(&port)?)))
        };
        let measured = Vec::from_iter(devices.iter().map(measure));
        let (loser, winner) = choose(&measured)?;
        let winner = devices[winner].attachment()?.clone();
        let loser = match winner.has_express_place() {
            true => None,
            false => Some(devices[loser?].attachment()?.clone()),
        };
        Some(Change { loser, winner })
    }
}

impl Change {
    pub async fn make(self) {
        if let Some(loser) = self.loser {
            loser.set_express(false).await;
        }
        self.winner.set_express(true).await;
    }
}

/// Takes whether each port is express, and its packets. Returns the busiest that is not, after any
/// express one that has under half as many.
fn choose(ports: &[Option<(bool, u64)>]) -> Option<(Option<usize>, usize)> {
    let those = |wanted| {
        let numbered = ports.iter().enumerate();
        numbered.filter_map(move |(at, port)| port.filter(|it| it.0 == wanted).map(|it| (it.1, at)))
    };
    let (most, winner) = those(false).max().filter(|&(packets, _)| packets >= MIN_PACKETS)?;
    let loser = those(true).min().filter(|&(packets, _)| packets < most / 2);
    Some((loser.map(|(_, at)| at), winner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_port_displaces_only_one_that_is_far_quieter() {
        let ports = |express, other| {
            [Some((true, 9000)), None, Some((true, express)), Some((false, other))]
        };
        assert_eq!(choose(&ports(0, 999)), None);
        assert_eq!(choose(&ports(0, 5000)), Some((Some(2), 3)));
        assert_eq!(choose(&ports(3000, 5000)), Some((None, 3)));
    }
}
