//! The file of saved state, and a switch that takes it up.
//!
//! An input is a file, and then a conversation for the restored connections. The file's checksums are
//! put right.

use vswitch_ofproto::saved::{self, Replica, SavedState};
use vswitch_ofproto::{BridgeIdentity, Surroundings};
use vswitch_openflow::Version;
use vswitch_rig::tunnels::UNDERLAY;

use crate::testbed::{BRIDGE, Testbed};
use crate::{conntrack, flow_text, input};

/// The signature and the version.
const OPENING_LEN: usize = 16;
const SECTION_HEADER_LEN: usize = 6;
const CHECKSUM_LEN: usize = 4;
const VERSION_1: &[u8] = include_bytes!("../../../vswitchd/tests/daemon/fixtures/v1/conf.db.state");

fn with_right_checksums(file: &[u8]) -> Vec<u8> {
    let seal = |part: &mut [u8]| {
        if let Some((body, checksum)) = part.split_last_chunk_mut::<CHECKSUM_LEN>() {
            *checksum = crc32fast::hash(body).to_be_bytes();
        }
    };
    let mut file = file.to_vec();
    if file.starts_with(&VERSION_1[..OPENING_LEN]) {
        seal(&mut file);
        return file;
    }
    let mut rest = file.get_mut(OPENING_LEN..).unwrap_or_default();
    while let [_, _, a, b, c, d, ..] = *rest {
        let len = SECTION_HEADER_LEN + u32::from_be_bytes([a, b, c, d]) as usize + CHECKSUM_LEN;
        let section;
        (section, rest) = rest.split_at_mut(len.min(rest.len()));
        seal(section);
    }
    file
}

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input);
    let body = parts.next().expect("there is always one part");
    let _ = SavedState::decode(body);
    let file = with_right_checksums(body);
    let Ok(state) = SavedState::decode_journal(&file) else { return };
    let testbed = Testbed::empty();
    let (switch, dataplane) = (&testbed.switch, testbed.switch.dataplane());
    dataplane.clock.warp(state.clock.max(dataplane.clock.now()) - dataplane.clock.now());
    dataplane.conntrack.restore(state.connections, dataplane.clock.now());
    if file.len().is_multiple_of(2) {
        state.bridges.into_iter().for_each(|bridge| _ = saved::restore(switch, bridge));
    } else {
        let mut replica = Replica::default();
        state.bridges.into_iter().for_each(|bridge| _ = replica.add(switch, bridge));
        let _ = replica.apply(switch, &file[OPENING_LEN..]);
        let _ = replica.credit(switch, &file);
    }
    switch.expire();
    SavedState::decode(&save(&testbed)).expect("what was restored can be saved and read");

    conntrack::converse(&dataplane.conntrack, parts, dataplane.clock.now());
    testbed.exercise();
    SavedState::decode(&save(&testbed)).expect("what has run on can be saved and read");
}

fn save(testbed: &Testbed) -> Vec<u8> {
    let bridges = [BRIDGE, UNDERLAY].map(|name| (name.into(), BridgeIdentity::default())).into();
    testbed.switch.set_surroundings(Surroundings { bridges, ..Surroundings::default() });
    saved::save(&testbed.switch)
}

/// All but the fixture have a few flows, and stop half way through a conversation.
pub fn seeds() -> Vec<Vec<u8>> {
    let flows = Version::ALL.map(flow_text::generated).concat();
    let seed = |(conversation, flows): (&Vec<u8>, &[String])| {
        let testbed = Testbed::populated();
        let (switch, dataplane) = (&testbed.switch, testbed.switch.dataplane());
        testbed.flows("priority=0,actions=normal,group:1").expect("a sound flow");
        testbed.exercise();
        flows.iter().for_each(|flow| _ = testbed.flows(flow));
        switch.set_neighbour(
            UNDERLAY,
            [192, 0, 2, 2].into(),
            "2:0:0:0:0:9".parse().expect("a MAC"),
        );
        let parts: Vec<_> = input::parts(conversation).collect();
        let (before, after) = parts.split_at(parts.len() / 2);
        conntrack::converse(&dataplane.conntrack, before.iter().copied(), dataplane.clock.now());
        let file = save(&testbed);
        input::join(&[&[&file[..]], after].concat())
    };
    conntrack::seeds().iter().zip(flows.chunks(3)).map(seed).chain([VERSION_1.to_vec()]).collect()
}
