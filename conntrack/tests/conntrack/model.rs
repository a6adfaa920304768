//! The table against a plain map.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use vswitch_conntrack::{CommitError, ConnectionHint, Filter, Request, Transport, Zone};
use vswitch_packet::key;
use vswitch_property::for_all;

use crate::frames::udp;
use crate::tracker::*;

const ZONES: u16 = 3;
/// Enough for every stripe of the index to grow.
const MAX_CONNECTIONS: usize = 6000;
const ZONE_0_LIMIT: usize = 1500;

/// Zone, source port and destination port.
type Tuple = (u16, u16, u16);

/// Times are in seconds.
struct Connection {
    opened: u64,
    answered: bool,
    expires: u64,
}

impl Connection {
    fn refresh(&mut self, now: u64) {
        self.expires = now + if self.answered && now >= self.opened + 2 { 120 } else { 30 };
    }
}

#[derive(Default)]
struct Model {
    /// By original tuple.
    connections: BTreeMap<Tuple, Connection>,
    now: u64,
}

impl Model {
    fn wait(&mut self, seconds: u64) {
        self.now += seconds;
        self.connections.retain(|_, connection| connection.expires > self.now);
    }

    fn count(&self, zone: u16) -> usize {
        self.connections.range((zone, 0, 0)..(zone + 1, 0, 0)).count()
    }

    fn send(&mut self, tuple: Tuple, request: &Request) -> Result<&'static str, CommitError> {
        let reversed = (tuple.0, tuple.2, tuple.1);
        if let Some(connection) = self.connections.get_mut(&tuple) {
            connection.refresh(self.now);
            return Ok(if connection.answered { "est" } else { "new" });
        }
        if let Some(mut connection) = self.connections.remove(&reversed).filter(|_| !request.force)
        {
            connection.refresh(self.now);
            self.connections.insert(reversed, Connection { answered: true, ..connection });
            return Ok("est|rpl");
        }
        if request.commit {
            if self.connections.len() == MAX_CONNECTIONS {
                return Err(CommitError::TableFull);
            }
            if tuple.0 == 0 && self.count(0) == ZONE_0_LIMIT {
                return Err(CommitError::ZoneLimit);
            }
            let (opened, expires) = (self.now, self.now + 30);
            self.connections.insert(tuple, Connection { opened, answered: false, expires });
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
    assert!(dump.into_iter().eq(model.connections.iter().map(|(&tuple, it)| (tuple, it.expires))));
    for zone in 0..ZONES {
        assert_eq!(
            tracker.ct.zone_limit(Zone(zone), tracker.now).count as usize,
            model.count(zone)
        );
    }
    assert_eq!(tracker.ct.len(tracker.now), model.connections.len());
}

#[derive(Clone, Debug)]
struct Datagram {
    tuple: Tuple,
    commit: bool,
    force: bool,
    /// If not, the guess is left over from another packet, and may be stale.
    guesses: bool,
}

/// What happens between two bursts of packets.
#[derive(Clone, Debug)]
enum Event {
    Compare,
    Sweep,
    Wait(u64),
    Flush(u16),
}

/// Packets come in bursts, so that shrinking can drop thousands of them in one step.
fn rounds() -> impl Strategy<Value = Vec<(Vec<Datagram>, Event)>> {
    let datagram = ((0..ZONES, 0..90u16, 0..90u16), weighted(0.8), weighted(0.1), any::<bool>());
    let datagram = datagram.prop_map(|(tuple, commit, force, guesses)| Datagram {
        tuple,
        commit,
        force: commit && force,
        guesses,
    });
    let event = prop_oneof![
        3 => Just(Event::Compare),
        3 => Just(Event::Sweep),
        7 => (1..25u64).prop_map(Event::Wait),
        1 => (0..ZONES).prop_map(Event::Flush),
    ];
    vec((vec(datagram, 0..3000), event), 0..70)
}

#[test]
fn the_table_agrees_with_a_map() {
    let results = RefCell::new(Vec::new());
    for_all(3, rounds(), |rounds| {
        let (mut tracker, mut model) = (Tracker::default(), Model::default());
        tracker.ct.set_max_connections(MAX_CONNECTIONS);
        tracker.ct.set_zone_limit(Zone(0), ZONE_0_LIMIT as u32);
        // Between two ports of one address, so that a tuple may be its own reverse.
        let mut packet = packet(&udp("10.0.0.1:1", "10.0.0.1:2"));
        let mut guess = ConnectionHint::default();
        for (burst, event) in rounds {
            for Datagram { tuple: tuple @ (zone, src, dst), commit, force, guesses } in burst {
                let request = Request { zone: Zone(zone), commit, force, ..Request::default() };
                vswitch_conntrack::untrack(&mut packet);
                packet.set(key::TP_SRC, src.into());
                packet.set(key::TP_DST, dst.into());
                if guesses {
                    let hint = tracker.ct.prefetch_bucket(&packet, request.zone);
                    guess = tracker.ct.guess_connection(hint);
                }
                let result = tracker.ct.execute_from(0, &mut packet, &request, guess, tracker.now);
                let expected = model.send(tuple, &request);
                assert_eq!(result.map(|()| state(&packet)), expected.map(String::from));
                results.borrow_mut().push(result);
            }
            match event {
                Event::Compare => assert_same(&tracker, &model),
                Event::Sweep => _ = tracker.ct.sweep(tracker.now),
                Event::Wait(seconds) => {
                    tracker.wait(seconds);
                    model.wait(seconds);
                }
                Event::Flush(zone) => {
                    tracker.ct.flush(&Filter { zone: Some(Zone(zone)), ..Filter::default() });
                    model.connections.retain(|tuple, _| tuple.0 != zone);
                }
            }
        }
        assert_same(&tracker, &model);
    });
    // Checked over all cases, since a shrunk one need not reach the limits.
    let results = results.into_inner();
    assert!(results.len() >= 100_000, "only {} packets", results.len());
    assert!(
        results.contains(&Err(CommitError::TableFull))
            && results.contains(&Err(CommitError::ZoneLimit))
    );
}
