//! Copies of a switch that changes: by its journal, and by a feed.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use vswitch_ofproto::saved::{Replica, SavedState, restore};
use vswitch_ofproto::{BridgeIdentity, Journal, Surroundings};
use vswitch_openflow::message::Request;
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{forward, host};

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Journal for Memory {
    fn append(&mut self, pieces: &[Vec<u8>]) -> bool {
        self.0.lock().unwrap().extend(pieces.concat());
        true
    }
}

/// Some of these are refused, some take flows with them, and the packet teaches one.
fn change_at_random(rig: &Rig, rng: &mut StdRng) {
    let [table, number, port] = [3, 4, 2].map(|count| rng.random_range(0..count));
    let flow = format!("table={table},priority={number},udp");
    let _ = match rng.random_range(0..9) {
        0 => rig.flows(&format!("add {flow},cookie={port},actions=output:{port}")),
        1 => rig.flows(&format!("add {flow},actions=group:{number}\ndelete table={port},udp")),
        2 => rig.flows(&format!(
            "add {flow},actions=learn(table=2,cookie={number},delete_learned,eth_dst=eth_src)"
        )),
        3 => rig.flows(&format!("modify table={table},actions=output:{number}")),
        4 => rig.flows(&format!("delete_strict {flow}")),
        5 => rig.groups(&format!("add_or_mod group_id={number},type=all,bucket=output:{port}")),
        6 => rig.groups(&format!("delete group_id={number}")),
        _ => {
            forward(rig, &mut rig.engine(0), 1, &[udp(host(number + 1, 1), host(9, 1))]);
            Ok(())
        }
    };
}

/// In the order of a dump.
fn describe(rig: &Rig) -> (Vec<String>, String) {
    let flows = rig.dump().into_iter().map(|(flow, ..)| flow).collect();
    (flows, format!("{:?}", rig.request(&Request::Groups(None)).unwrap()))
}

fn new_switch() -> Rig {
    let (rig, bridges) = (Rig::new(2), [("br0".into(), BridgeIdentity::default())].into());
    rig.switch.set_surroundings(Surroundings { bridges, ..Surroundings::default() });
    rig
}

#[test]
fn a_journal_that_was_begun_among_changes_always_gives_the_switch_back() {
    for seed in 0..20 {
        let (rig, rng, journal) =
            (new_switch(), &mut StdRng::seed_from_u64(seed), Memory::default());
        (0..30).for_each(|_| change_at_random(&rig, rng));
        let mut feed = rig.switch.feed();
        let write = |piece: &[u8]| journal.0.lock().unwrap().extend(piece);
        let Ok(_) = feed.copy(|piece| {
            (0..3).for_each(|_| change_at_random(&rig, rng));
            write(piece);
            Ok::<_, Infallible>(())
        });
        let Ok(()) = feed.into_journal(|rest| {
            write(rest);
            Ok::<_, Infallible>(Box::new(journal.clone()) as _)
        });
        for _ in 0..20 {
            rig.switch.settle();
            let (saved, new) =
                (SavedState::decode_journal(&journal.0.lock().unwrap()).unwrap(), Rig::new(2));
            saved.bridges.into_iter().for_each(|bridge| _ = restore(&new.switch, bridge).unwrap());
            assert_eq!(describe(&new), describe(&rig), "seed {seed}");
            (0..3).for_each(|_| change_at_random(&rig, rng));
        }
    }
}

#[test]
fn a_replica_follows_every_change() {
    for seed in 0..20 {
        let (rig, new, rng) = (new_switch(), Rig::new(2), &mut StdRng::seed_from_u64(seed));
        (0..30).for_each(|_| change_at_random(&rig, rng));
        let (mut feed, mut bytes, mut replica) =
            (rig.switch.feed(), Vec::new(), Replica::default());
        let Ok(_) = feed.copy(|piece| {
            bytes.extend(piece);
            Ok::<_, Infallible>(())
        });
        bytes.extend(feed.take());
        for bridge in SavedState::decode_journal(&bytes).unwrap().bridges {
            replica.add(&new.switch, bridge).unwrap();
        }
        for _ in 0..30 {
            (0..rng.random_range(0..8)).for_each(|_| change_at_random(&rig, rng));
            replica.apply(&new.switch, &feed.take()).unwrap();
            assert_eq!(describe(&new), describe(&rig), "seed {seed}");
        }
    }
}
