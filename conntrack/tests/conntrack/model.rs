//! The table against a plain map.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use vswitch_conntrack::{Filter, Guess, Refusal, Request, Transport, Zone};
use vswitch_packet::key;

use crate::frames::udp;
use crate::tracker::*;

const ZONES: u16 = 3;
/// Enough for every stripe of the index to grow.
const MAX_CONNECTIONS: usize = 6000;
const ZONE_0_LIMIT: usize = 1500;

/// Zone, source port and destination port.
type Tuple = (u16, u16, u16);

#[derive(Default)]
struct Model {
    /// By original tuple: whether it was answered, and the second at which it expires.
    connections: BTreeMap<Tuple, (bool, u64)>,
    now: u64,
}

impl Model {
    fn wait(&mut self, seconds: u64) {
        self.now += seconds;
        self.connections.retain(|_, (_, expires)| *expires > self.now);
    }

    fn count(&self, zone: u16) -> usize {
        self.connections.range((zone, 0, 0)..(zone + 1, 0, 0)).count()
    }

    fn send(&mut self, tuple: Tuple, request: &Request) -> Result<&'static str, Refusal> {
        let reversed = (tuple.0, tuple.2, tuple.1);
        if let Some((answered, expires)) = self.connections.get_mut(&tuple) {
            *expires = self.now + if *answered { 120 } else { 30 };
            return Ok(if *answered { "est" } else { "new" });
        }
        if self.connections.remove(&reversed).is_some() && !request.force {
            self.connections.insert(reversed, (true, self.now + 120));
            return Ok("est|rpl");
        }
        if request.commit {
            if self.connections.len() == MAX_CONNECTIONS {
                return Err(Refusal::TableFull);
            }
            if tuple.0 == 0 && self.count(0) == ZONE_0_LIMIT {
                return Err(Refusal::ZoneLimit);
            }
            self.connections.insert(tuple, (false, self.now + 30));
        }
        Ok("new")
    }
}

fn assert_same(tracker: &Tracker, model: &Model) {
    let dump = tracker.ct.dump(None, tracker.now).into_iter().map(|connection| {
        let Transport::Ports { src, dst } = connection.original.transport else { panic!() };
        ((connection.zone.0, src, dst), model.now + connection.timeout.as_secs())
    });
    let mut dump: Vec<_> = dump.collect();
    dump.sort();
    assert!(dump.into_iter().eq(model.connections.iter().map(|(&tuple, &(_, at))| (tuple, at))));
    for zone in 0..ZONES {
        assert_eq!(
            tracker.ct.zone_limit(Zone(zone), tracker.now).count as usize,
            model.count(zone)
        );
    }
    assert_eq!(tracker.ct.len(tracker.now), model.connections.len());
}

#[test]
fn the_table_agrees_with_a_map() {
    let (mut tracker, mut model) = (Tracker::default(), Model::default());
    tracker.ct.set_max_connections(MAX_CONNECTIONS);
    tracker.ct.set_zone_limit(Zone(0), ZONE_0_LIMIT as u32);
    // Between two ports of one address, so that a tuple may be its own reverse.
    let mut packet = packet(&udp("10.0.0.1:1", "10.0.0.1:2"));
    let (mut rng, mut refusals) = (StdRng::seed_from_u64(2), Vec::new());
    let mut guess = Guess::default();
    for _ in 0..100_000 {
        let (zone, src, dst) =
            (rng.random_range(0..ZONES), rng.random_range(0..90), rng.random_range(0..90));
        match rng.random_range(0..20_000) {
            0 => {
                tracker.ct.flush(&Filter { zone: Some(Zone(zone)), ..Filter::default() });
                model.connections.retain(|tuple, _| tuple.0 != zone);
            }
            1..8 => {
                let seconds = rng.random_range(1..25);
                tracker.wait(seconds);
                model.wait(seconds);
            }
            8..11 => _ = tracker.ct.sweep(tracker.now),
            11..14 => assert_same(&tracker, &model),
            _ => {
                let commits = rng.random_bool(0.8);
                let force = commits && rng.random_bool(0.1);
                let request = Request { commit: commits, force, ..commit(zone) };
                vswitch_conntrack::untrack(&mut packet);
                packet.set(key::TP_SRC, src.into());
                packet.set(key::TP_DST, dst.into());
                // Half of the guesses are left over from other packets, and may be stale.
                if rng.random() {
                    guess = tracker
                        .ct
                        .guess_connection(tracker.ct.prefetch_bucket(&packet, request.zone));
                }
                let result = tracker.ct.execute_guessed(&mut packet, &request, guess, tracker.now);
                let expected = model.send((zone, src, dst), &request);
                assert_eq!(result.map(|()| state(&packet)), expected.map(String::from));
                refusals.extend(result.err());
            }
        }
    }
    assert_same(&tracker, &model);
    assert!(refusals.contains(&Refusal::TableFull) && refusals.contains(&Refusal::ZoneLimit));
}
