//! The file of saved state, and a switch that takes it up.
//!
//! An input is a file without its checksum, and then a conversation for the restored connections.

use std::time::UNIX_EPOCH;

use vswitch_ofproto::saved::{self, BridgeContext, SaveContext, SavedState};
use vswitch_openflow::Version;
use vswitch_pipeline::model::Routing;
use vswitch_rig::tunnels::UNDERLAY;

use crate::testbed::{BRIDGE, Testbed};
use crate::{conntrack, flow_text, input};

const CHECKSUM_LEN: usize = 4;
const FIXTURE: &[u8] = include_bytes!("../../../vswitchd/tests/daemon/fixtures/v1/conf.db.state");

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input);
    let body = parts.next().expect("there is always one part");
    let _ = SavedState::decode(body);
    let Ok(state) = SavedState::decode(&[body, &crc32fast::hash(body).to_be_bytes()].concat())
    else {
        return;
    };
    let testbed = Testbed::empty();
    let (switch, dataplane) = (&testbed.switch, testbed.switch.dataplane());
    dataplane.clock.warp(state.clock.max(dataplane.clock.now()) - dataplane.clock.now());
    dataplane.conntrack.restore(state.connections, dataplane.clock.now());
    state.bridges.into_iter().for_each(|bridge| _ = saved::restore(switch, bridge));
    switch.expire();
    SavedState::decode(&save(&testbed)).expect("what was restored can be saved and read");

    conntrack::converse(&dataplane.conntrack, parts, dataplane.clock.now());
    testbed.exercise();
    SavedState::decode(&save(&testbed)).expect("what has run on can be saved and read");
}

fn save(testbed: &Testbed) -> Vec<u8> {
    let bridges = [BRIDGE, UNDERLAY].map(|name| (name.into(), BridgeContext::default()));
    let (routing, bridges) = (Routing::default(), bridges.into());
    saved::save(&testbed.switch, &SaveContext { database: 1, date: UNIX_EPOCH, routing, bridges })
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
        input::join(&[&[&file[..file.len() - CHECKSUM_LEN]], after].concat())
    };
    let fixture = FIXTURE[..FIXTURE.len() - CHECKSUM_LEN].to_vec();
    conntrack::seeds().iter().zip(flows.chunks(3)).map(seed).chain([fixture]).collect()
}
