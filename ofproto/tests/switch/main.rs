//! The switch in memory: sessions, translation and the cache together.

mod cache;
mod coherence;
mod transactions;

use vswitch_rig::frames::Endpoint;

/// Enough for any test that is not about the limit.
const FLOW_LIMIT: usize = 10_000;

fn host(number: u8, port: u16) -> Endpoint {
    Endpoint::new(&format!("02:00:00:00:00:{number:02x}"), &format!("10.0.0.{number}:{port}"))
}
