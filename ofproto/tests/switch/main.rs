//! The switch in memory: sessions, translation and the cache together.

mod cache;
mod coherence;
mod connections;
mod eviction;
mod groups;
mod invalidation;
mod isolation;
mod journal;
mod learning;
mod limits;
mod monitors;
mod odd_packets;
mod ports;
mod restarts;
mod scale;
mod shortcut;
mod transactions;
mod tunnels;

use vswitch_dataplane::Engine;
use vswitch_ofproto::Switch;
use vswitch_rig::Rig;
use vswitch_rig::frames::Endpoint;

/// Enough for any test that is not about the limit.
const FLOW_LIMIT: usize = 10_000;

fn host(number: u8, port: u16) -> Endpoint {
    Endpoint::new(&format!("02:00:00:00:00:{number:02x}"), &format!("10.0.0.{number}:{port}"))
}

/// The frames that come of `frames`, each with its port.
fn forward(
    rig: &Rig,
    engine: &mut Engine<Switch>,
    port: u32,
    frames: &[Vec<u8>],
) -> Vec<(u32, Vec<u8>)> {
    rig.capture.during(|| rig.receive(engine, port, frames))
}

fn ports_of(sent: &[(u32, Vec<u8>)]) -> Vec<u32> {
    sent.iter().map(|&(port, _)| port).collect()
}
