//! Actions come back from storage as they went in, whatever version brought them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use vswitch_openflow::generate::Generator;
use vswitch_openflow::{Action, Names, Version, action};
use vswitch_property::for_all;

use crate::Flow;

fn stored(actions: &[Action]) -> Vec<u8> {
    let mut bytes = Vec::new();
    action::encode_stored(actions, &mut bytes);
    bytes
}

fn generated(seed: u64, version: Version) -> Vec<Action> {
    Flow::parse(&Generator::new(seed).flow(version)).checked(version).unwrap().sent(version).actions
}

#[test]
fn the_actions_of_every_version_read_back_the_same() {
    for version in Version::ALL {
        for_all(500, any::<u64>().no_shrink(), |seed| {
            let actions = generated(seed, version);
            assert_eq!(action::decode_stored(&stored(&actions)), Ok(actions));
        });
    }
}

#[test]
fn a_list_that_no_one_version_can_say_reads_back_the_same() {
    let text = "meter:1,mod_vlan_vid:10,set_vlan_vid:11,push_vlan:0x88a8,clone(mod_vlan_pcp:3),\
                enqueue:1:2,mod_tp_src:7,write_actions(set_vlan_pcp:1),goto_table:9";
    let actions = action::parse(text, &Names::default()).unwrap();
    assert_eq!(action::decode_stored(&stored(&actions)), Ok(actions));
}

#[test]
fn damaged_bytes_are_refused_or_give_a_list_that_can_be_stored_again() {
    for_all(500, (any::<u64>().no_shrink(), vec(any::<(Index, u8)>(), 1..4)), |(seed, writes)| {
        let mut bytes = stored(&generated(seed, Version::V13));
        for (at, byte) in writes {
            let at = at.index(bytes.len().max(1));
            bytes.get_mut(at).into_iter().for_each(|old| *old = byte);
        }
        if let Ok(actions) = action::decode_stored(&bytes) {
            assert!(action::decode_stored(&stored(&actions)).is_ok());
        }
    });
}
