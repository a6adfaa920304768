//! Changes as packets on another thread see them.

use std::sync::atomic::{AtomicBool, Ordering};

use vswitch_dataplane::DropReason;
use vswitch_openflow::Names;
use vswitch_openflow::message::text::parse_flow_file;
use vswitch_openflow::message::{
    BundleAdd, BundleCommand, BundleControl, BundleFlags, Change, Request,
};
use vswitch_rig::Rig;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, host};

pub fn bundle(rig: &Rig, text: &str) -> Result<(), String> {
    let lines = parse_flow_file(text, &Names::default()).unwrap();
    commit_bundle(rig, lines.into_iter().map(|line| Change::Flow(line.value)))
}

pub fn commit_bundle(rig: &Rig, changes: impl IntoIterator<Item = Change>) -> Result<(), String> {
    let flags = BundleFlags::ATOMIC;
    for change in changes {
        rig.command(&Request::BundleAdd(BundleAdd { bundle: 1, flags, change }))?;
    }
    rig.command(&Request::BundleControl(BundleControl {
        bundle: 1,
        command: BundleCommand::Commit,
        flags,
    }))
}

/// Replaces all flows with two that forward only if they are of the same generation.
fn generation(number: u32) -> String {
    format!(
        "delete\nactions=set_field:{number}->reg0,goto_table:1\ntable=1,reg0={number},actions=2"
    )
}

#[test]
fn packets_never_meet_half_a_bundle_or_a_failed_one() {
    let (rig, done) = (Rig::new(2), AtomicBool::new(false));
    bundle(&rig, &generation(0)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut engine = rig.engine(0);
            while !done.load(Ordering::Relaxed) {
                rig.receive(&mut engine, 1, &[udp(host(1, 1), host(2, 2))]);
            }
        });
        let fails = "delete\nactions=drop\ntable=1,actions=group:7";
        let outcomes = |number| (bundle(&rig, &generation(number)), bundle(&rig, fails));
        let more = |&number: &u32| number < 200 || rig.port(1).received.get().packets < 2000;
        let outcomes: Vec<_> = (1..).take_while(more).map(outcomes).collect();
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(|pair| *pair == (Ok(()), Err("OFPBAC_BAD_OUT_GROUP".into()))));
    });
    assert_eq!(rig.port(1).drops.iter().collect::<Vec<(DropReason, u64)>>(), []);
    assert_eq!((rig.port(2).sent.get(), rig.dump().len()), (rig.port(1).received.get(), 2));
}

#[test]
fn hits_that_are_credited_after_a_modification_still_count_unless_it_resets_them() {
    let rig = Rig::new(2);
    rig.flows("in_port=1,actions=resubmit(,1)\ntable=1,actions=2").unwrap();
    let mut engine = rig.engine(FLOW_LIMIT);
    rig.receive(&mut engine, 1, &vec![udp(host(1, 1), host(2, 2)); 5]);
    rig.flows("modify table=0,in_port=1,actions=drop\nmodify table=1,reset_counts,actions=drop")
        .unwrap();
    engine.credit();
    let packets: Vec<_> = rig.dump().into_iter().map(|(_, packets, _)| packets).collect();
    assert_eq!(packets, [5, 0]);
}
